"""Decoding and number parsing for the text formats."""

import csv
import io
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from charset_normalizer import from_bytes

from shapedex.arrays import Array
from shapedex.errors import ParseError
from shapedex.io.formats.inventory import Inventory

# Keywords and numbers are ASCII; Latin-1 keeps the bytes of any other 8-bit text recoverable.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "latin_1"]
# Whitespace, NUL and the DOS end-of-file character.
PADDING_BYTES = b" \t\r\n\0\x1a"
_MAX_EXCERPT_LENGTH = 60
_MISSING_VALUES = {"", "na", "n/a", "#n/a", "null", "none"}
_NUMBER = re.compile(r"[-+−]?(?:(?:\d[\d.,]*+|[.,]\d++)(?:[ed][-+−]?\d++)?|nan|inf(?:inity)?)")
# How Microsoft's C runtime prints NaN and infinity.
_WINDOWS_NON_FINITE = re.compile(r"(?i)1[.,]#(?:[qs]nan|ind|inf)\d*+(?:e[-+]\d++)?|nan\((?:ind|snan)\)")
_UNGROUPED_COMMA = re.compile(r"(?<!\S)(?![-+]?[1-9]\d{0,2},\d{3}(?!\S))[^\s,]*+,")


def decode_text(data: bytes) -> str:
    """Decode `data` from its detected encoding, and normalise line endings to LF."""
    best_match = from_bytes(data, cp_isolation=_ENCODINGS, threshold=100, steps=1).best()
    return io.StringIO(str(best_match or ""), newline=None).read()


def normalize_non_finite(text: str) -> str:
    """Replace spellings such as `1.#QNAN`, which would otherwise be read as `1.` and a comment, with `nan`."""
    # Searches that begin with a rare literal are much faster than the substitution.
    has_match = re.search(r"#(?<=1[.,]#)", text) or re.search(r"\((?<=[nN]\()", text)
    return _WINDOWS_NON_FINITE.sub("nan", text) if has_match else text


def strip_comments(text: str, inventory: Inventory) -> str:
    """Remove `#` comments from `text`, and report their total length to `inventory`."""
    text = normalize_non_finite(text)
    stripped = re.sub(r"#.*", "", text)
    inventory.record_comment_length(len(text) - len(stripped))
    return stripped


def quote_excerpt(text: str) -> str:
    """The start of `text`, quoted and escaped for a message."""
    return repr(text.strip()[:_MAX_EXCERPT_LENGTH])


def record_unread_bytes(trailing_bytes: bytes, element_bytes: int, inventory: Inventory) -> None:
    """Add a warning if `trailing_bytes` is not padding, and could hold an element of `element_bytes`."""
    if len(trailing_bytes) >= element_bytes and trailing_bytes.strip(PADDING_BYTES):
        inventory.add_warning("unread_data", f"{len(trailing_bytes):,} bytes after its declared elements were not read")


def is_number(cell: str) -> bool:
    """Whether the lowercase `cell` looks like a number, with any separators."""
    return _NUMBER.fullmatch(cell) is not None


def is_missing_value(cell: str) -> bool:
    return cell in _MISSING_VALUES


def has_decimal_comma(text: str) -> bool:
    """Whether a comma in the whitespace-separated numbers of `text` cannot be a thousands separator."""
    return _UNGROUPED_COMMA.search(text) is not None


def split_cells(line: str, delimiter: str | None) -> list[str]:
    """The unquoted cells of `line`. A `delimiter` of None means any whitespace."""
    if '"' not in line:
        return [cell.strip() for cell in line.split(delimiter)]
    try:
        rows = csv.reader(
            [line if delimiter else " ".join(line.split())], delimiter=delimiter or " ", skipinitialspace=True
        )
        return [cell.strip() for cell in next(rows)]
    except csv.Error as error:
        raise ParseError(f"the line {quote_excerpt(line)} has a quoted cell that is too long") from error


def parse_coordinates(
    lines: Sequence[str],
    inventory: Inventory | None = None,
    columns: Sequence[int] = (0, 1, 2),
    delimiter: str | None = None,
) -> Array:
    """The three `columns` of each lowercase line, as `(n, 3) float64`. A missing value becomes NaN.

    Decimal commas are reported to `inventory`, which is None if the format allows them.
    """
    if not lines:
        return np.empty((0, 3))
    if lines[0].strip():
        with suppress(ValueError):
            points = np.loadtxt(lines, usecols=columns, delimiter=delimiter, ndmin=2, comments=None, quotechar='"')
            # `loadtxt` skips blank lines.
            if len(points) == len(lines):
                return points

    def select_coordinates(index: int, line: str) -> str:
        cells = split_cells(line, delimiter)
        values = ["nan" if is_missing_value(cells[i]) else cells[i] for i in columns if i < len(cells)]
        if len(values) < 3 and index == len(lines) - 1:
            raise ParseError(f"it may be truncated: its last vertex, {quote_excerpt(line)}, has no three coordinates")
        if len(values) < 3 or not all(map(is_number, values)):
            raise ParseError(f"vertex {index + 1:,} is not three numbers: {quote_excerpt(line)}")
        return " ".join(values)

    text = "\n".join(select_coordinates(index, line) for index, line in enumerate(lines))
    return parse_numbers(text, inventory=inventory).reshape(-1, 3)


def parse_numbers(text: str, dtype: type = np.float64, inventory: Inventory | None = None) -> Array:
    """The whitespace-separated numbers in `text`, as a flat array of `dtype`. `inventory` records decimal commas."""
    text = text.strip()
    with suppress(ValueError):
        return np.fromstring(text, dtype, sep=" ")
    is_integer = np.issubdtype(dtype, np.integer)
    # Word processors write U+2212 for a minus sign, and Fortran writes `d` for an exponent.
    text = re.sub(r"(?<=[\d.])[dD](?=[-+\d])", "e", text.rstrip(PADDING_BYTES.decode()).replace("−", "-"))
    if "," in text and not is_integer:
        text = _convert_decimal_commas(text, inventory)
    with suppress(ValueError):
        return np.fromstring(text, dtype, sep=" ")

    def parse_token(token: str) -> object:
        try:
            return dtype(token)
        except ValueError, OverflowError:
            raise ParseError(f"{quote_excerpt(token)} is not {'an integer' if is_integer else 'a number'}") from None

    return np.fromiter((parse_token(match[0]) for match in re.finditer(r"\S+", text)), dtype)


def _convert_decimal_commas(text: str, inventory: Inventory | None) -> str:
    """Replace the commas in `text` with points. Raises `ParseError` if they might separate thousands or values."""
    misplaced = re.search(r"(?<!\S)[^\s,]*+,(?:(?!\d)|[^\s,]*+,)\S*", text)
    example = misplaced or re.search(r"(?<!\S)[^\s,]*+,\S*", text)
    assert example is not None
    # `1,250` is a decimal if another comma cannot separate thousands, or if no number is a plain integer.
    might_group_thousands = not has_decimal_comma(text) and re.search(r"(?<!\S)[-+]?\d++(?!\S)", text)
    if misplaced or "." in text or might_group_thousands:
        raise ParseError(
            f"the comma in {quote_excerpt(example[0])} is ambiguous; "
            "write numbers with decimal points and no thousands separators"
        )
    if inventory is not None:
        inventory.add_warning("decimal_commas", "its commas were read as decimal points")
    return text.replace(",", ".")
