"""LAS and LAZ point clouds, decoded by laspy, in the coordinates of their reference system."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager

import laspy
import numpy as np

from shapedex.errors import ParseError
from shapedex.geometry.mesh import check_element_count
from shapedex.geometry.scene import NO_FACES, Part
from shapedex.io.formats.context import ParseContext
from shapedex.io.formats.inventory import POINTS, Inventory

# The signature, minor version, offset of the points, number of variable-length records (VLRs) and point count.
_HEADER = struct.Struct("<4s21xB70xII3xI")
# Version 1.4 has a 64-bit point count.
_EXTENDED_HEADER = struct.Struct("<247xQ")
_VLR_HEADER_BYTES = 54
_BATCH_BYTES = 32 * 1024**2


def check_header(header: bytes, size: int) -> None:
    if header.startswith(b"LASF") and len(header) >= _EXTENDED_HEADER.size:
        _, minor_version, _, _, point_count = _HEADER.unpack_from(header)
        check_element_count(_EXTENDED_HEADER.unpack_from(header)[0] if minor_version >= 4 else point_count, "points")


def parse_geometry(data: bytes, context: ParseContext) -> Part:
    _check_layout(data)
    with _translate_errors("its header is malformed"):
        reader = laspy.LasReader(io.BytesIO(data), laz_backend=laspy.LazBackend.Lazrs, read_evlrs=False)
    header = reader.header
    if not header.are_points_compressed:
        header.point_count = _count_records(header, len(data), context.inventory)
    check_element_count(header.point_count, "points")
    if not (np.isfinite([header.scales, header.offsets]).all() and header.scales.all()):
        raise ParseError("it is not valid LAS: a scale factor is zero, or a scale factor or offset is not finite")
    batches = [np.empty((0, 3), np.int32)]
    with _translate_errors("its compressed points are truncated or corrupt"):
        for records in reader.chunk_iterator(_BATCH_BYTES // header.point_format.size):
            batches.append(np.column_stack([records.X, records.Y, records.Z])[np.asarray(records.withheld) == 0])
    coordinates = np.concatenate(batches)
    if withheld_count := header.point_count - len(coordinates):
        context.inventory.add_warning("withheld_points", f"{withheld_count:,} points marked as withheld were omitted")
    # Double precision resolves millimetres at the offsets of map projections.
    return coordinates * header.scales + header.offsets, NO_FACES


def inspect_contents(data: bytes, inventory: Inventory) -> None:
    inventory.extras |= {POINTS, "point attributes"}


def _check_layout(data: bytes) -> None:
    """laspy loops over the declared number of VLRs, even past the end of the file."""
    if not data.startswith(b"LASF"):
        raise ParseError("it is not a LAS point cloud: it does not begin with `LASF`")
    if len(data) < _HEADER.size or (point_offset := _HEADER.unpack_from(data)[2]) > len(data):
        raise ParseError("it is truncated: it ends before its points")
    if _HEADER.unpack_from(data)[3] * _VLR_HEADER_BYTES > point_offset:
        raise ParseError("it is not valid LAS: it declares more variable-length records than it holds")


def _count_records(header: laspy.LasHeader, size: int, inventory: Inventory) -> int:
    """The number of uncompressed point records to read from a file of `size` bytes."""
    start, declared_count = header.offset_to_point_data, int(header.point_count)
    section_offsets = (header.start_of_first_evlr, header.start_of_waveform_data_packet_record)
    end = min([size, *(offset for offset in section_offsets if offset >= start)])
    record_count = int((end - start) // header.point_format.size)
    if record_count < declared_count:
        raise ParseError(f"it is truncated: {declared_count:,} points declared, {record_count:,} found")
    # A writer that streams its output cannot update the count.
    if record_count and not declared_count:
        inventory.add_warning("wrong_point_count", f"0 points are declared, and {record_count:,} were read")
        return record_count
    if record_count > declared_count:
        inventory.add_warning("unread_data", f"data after its {declared_count:,} declared points was not read")
    return declared_count


@contextmanager
def _translate_errors(cause: str) -> Iterator[None]:
    try:
        yield
    except MemoryError, KeyboardInterrupt, SystemExit:
        raise
    # A panic in the Rust decompressor derives from BaseException, and its class cannot be imported.
    except BaseException as error:
        raise ParseError(f"it is not valid LAS: {cause}") from error
