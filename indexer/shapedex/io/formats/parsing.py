"""Parse a file's bytes into a canonical mesh, with the reader of its format."""

import importlib
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import ModuleType

import numpy as np

from shapedex.errors import ParseError
from shapedex.geometry.mesh import Mesh, canonicalize_mesh
from shapedex.geometry.repair import repair_geometry
from shapedex.io.formats import FORMATS, check_byte_count, describe_unsupported_format
from shapedex.io.formats.context import ParseContext, ResourceReader
from shapedex.io.formats.inventory import UNRECOGNISED_DATA, Inventory
from shapedex.io.formats.media_types import describe_foreign_content

HEADER_BYTES = 4096


def check_limits(header: bytes, size: int, file_format: str) -> None:
    """Raise `ParseError` if a file's `size`, or a count in `header` (its first `HEADER_BYTES`), exceeds a limit."""
    check_byte_count(size)
    if file_format in FORMATS and FORMATS[file_format].has_header_counts:
        _import_reader(file_format).check_header(header, size)


def parse_mesh(
    data: bytes, file_format: str, read_resource: ResourceReader | None = None, inventory: Inventory | None = None
) -> Mesh:
    """Parse `data`, whose format is the key `file_format` of `FORMATS`.

    `read_resource` loads external geometry buffers; without it, a file that has any is rejected. `inventory` receives
    the file's extras and references, even if parsing fails. A `ParseError` omits the file name, which callers add.
    """
    if inventory is not None and not _is_single_pass(file_format):
        _fill_inventory(data, file_format, inventory)
    context = ParseContext(inventory or Inventory(), read_resource)
    with _open_reader(data, file_format, context.inventory) as reader:
        vertices, faces = reader.parse_geometry(data, context)
        vertices, kept_faces, warnings = repair_geometry(vertices, faces)
        mesh = canonicalize_mesh(vertices, kept_faces)
        for code, message in warnings.items():
            context.inventory.add_warning(code, message)
        return replace(mesh, up_axis=FORMATS[file_format].up_axis, dropped=len(faces) - len(mesh.faces))


def inspect_file(data: bytes, file_format: str) -> Inventory:
    """The extras and references of `data`, without building a mesh. Invalid `data` raises no error."""
    inventory = Inventory()
    _fill_inventory(data, file_format, inventory)
    return inventory


def _is_single_pass(file_format: str) -> bool:
    return file_format in FORMATS and FORMATS[file_format].is_single_pass


def _fill_inventory(data: bytes, file_format: str, inventory: Inventory) -> None:
    try:
        with _open_reader(data, file_format, inventory) as reader:
            if _is_single_pass(file_format):
                reader.parse_geometry(data, ParseContext(inventory))
            else:
                reader.inspect_contents(data, inventory)
    except ParseError:
        inventory.is_complete = False


def _import_reader(file_format: str) -> ModuleType:
    """Imported on demand, because several readers load large native libraries."""
    return importlib.import_module(f"{__package__}.{FORMATS[file_format].reader}")


@contextmanager
def _open_reader(data: bytes, file_format: str, inventory: Inventory) -> Iterator[ModuleType]:
    """Yield the reader of `file_format`. Translate its errors to `ParseError`, and record them in `inventory`."""
    try:
        _check_data(data, file_format)
        # Non-finite values are handled after parsing, so arithmetic on them needs no warning.
        with _translate_errors(data, file_format), np.errstate(invalid="ignore", over="ignore"):
            yield _import_reader(file_format)
    except ParseError:
        inventory.add_extra(UNRECOGNISED_DATA)
        raise


@contextmanager
def _translate_errors(data: bytes, file_format: str) -> Iterator[None]:
    """Replace a reader's error if `data` is another type of file, or if the message is a library's."""
    try:
        yield
    except (ParseError, ValueError, LookupError, OverflowError, struct.error) as error:
        if message := describe_foreign_content(data, file_format):
            raise ParseError(message) from error
        if isinstance(error, ParseError):
            raise
        raise ParseError(f"it is not valid {file_format.upper()}: its data is malformed or truncated") from error


def _check_data(data: bytes, file_format: str) -> None:
    if message := describe_unsupported_format(file_format):
        raise ParseError(message, code="unsupported_format")
    if file_format not in FORMATS:
        raise ParseError(f"its name does not end in one of .{', .'.join(FORMATS)}")
    if not data:
        raise ParseError("it is empty")
    if data.startswith(b"version https://git-lfs"):
        raise ParseError("it is a Git LFS pointer; run `git lfs pull` to fetch the model")
    check_limits(data[:HEADER_BYTES], len(data), file_format)
