"""Detect the trailing zeros that an interrupted download or copy leaves in a preallocated file."""

from shapedex.arrays import Array
from shapedex.errors import ParseError
from shapedex.io.formats.inventory import Inventory

# An exporter may write this many all-zero elements, or this fraction of all elements if that is more.
_MAX_ZERO_ELEMENTS, _MAX_ZERO_FRACTION = 16, 0.01
_CAUSE = "as after an interrupted download or copy"


def strip_trailing_nuls(text: str, inventory: Inventory | None = None) -> str:
    """Remove trailing NULs from `text`. Raises `ParseError` if they begin within a line.

    NULs after a complete line may be padding. They are reported to `inventory`, which is None if the format declares
    element counts that reveal truncation.
    """
    stripped = text.rstrip("\0")
    # A single NUL is a C string terminator, and any data after a DOS end-of-file character is padding.
    if len(text) - len(stripped) > 1 and not stripped.endswith("\x1a"):
        if not stripped.endswith("\n"):
            raise ParseError(f"it is truncated: its last line ends in zero bytes, {_CAUSE}")
        if inventory is not None:
            inventory.add_warning("zero_filled", f"it ends in zero bytes, {_CAUSE}, so it may be truncated")
    return stripped


def check_trailing_zeros(rows: Array, element_name: str, inventory: Inventory) -> None:
    """Add a warning if `rows`, one per element, ends in all-zero rows, or raise `ParseError` if it ends in many."""
    if not len(rows) or rows[-1].any():
        return
    is_nonzero = rows.any(axis=tuple(range(1, rows.ndim)))
    trailing_count = int(is_nonzero[::-1].argmax()) if is_nonzero.any() else len(rows)
    # Depth cameras write zeros for missing pixels throughout a file.
    interior_count = len(rows) - trailing_count - is_nonzero.sum()
    message = f"the last {trailing_count:,} of its {len(rows):,} {element_name} are zero bytes, {_CAUSE}"
    if interior_count <= max(_MAX_ZERO_ELEMENTS, _MAX_ZERO_FRACTION * len(rows)) < trailing_count:
        raise ParseError(f"it is truncated: {message}")
    inventory.add_warning("zero_filled", f"{message}, so it may be truncated")
