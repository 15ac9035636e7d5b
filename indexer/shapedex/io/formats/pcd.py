"""Point Cloud Library (PCD) files: text, binary and LZF-compressed."""

import io
import re
import struct
from typing import cast

import numpy as np
from pypcd4.pypcd4 import Encoding, MetaData, PointCloud

from shapedex.arrays import Array
from shapedex.errors import ParseError
from shapedex.geometry.mesh import check_element_count
from shapedex.geometry.scene import NO_FACES, Part
from shapedex.io.formats import check_byte_count
from shapedex.io.formats.context import ParseContext
from shapedex.io.formats.inventory import POINTS, Inventory

_MAX_HEADER_BYTES = 65_536
_DATA_LINE = re.compile(rb"(?im)^[ \t]*+DATA[ \t]++\w++[ \t]*+\r?\n")
# The longest feature descriptor of the Point Cloud Library has about 2,000 values.
_MAX_VALUES_PER_POINT = 10_000
# The compressed and uncompressed size.
_COMPRESSION_HEADER = struct.Struct("<II")
# An LZF back reference of 3 bytes expands to at most 264.
_MAX_LZF_RATIO = 88
_AXES = ("x", "y", "z")


def check_header(header: bytes, size: int) -> None:
    if _DATA_LINE.search(header):
        _parse_header(header)


def parse_geometry(data: bytes, context: ParseContext) -> Part:
    metadata, body_offset = _parse_header(data[:_MAX_HEADER_BYTES])
    if not metadata.points:
        raise ParseError("it declares no points")
    parse_points = _parse_text if metadata.data == Encoding.ASCII else _parse_binary
    return parse_points(data[body_offset:], metadata, context.inventory), NO_FACES


def inspect_contents(data: bytes, inventory: Inventory) -> None:
    inventory.add_extra(POINTS)
    inventory.add_extra("point attributes", len(_parse_header(data[:_MAX_HEADER_BYTES])[0].fields) > len(_AXES))


def _parse_header(header: bytes) -> tuple[MetaData, int]:
    """Return the metadata and the offset of the points. pypcd4 alone rejects older versions and omitted entries."""
    if not (data_line := _DATA_LINE.search(header)):
        raise ParseError("it is not a Point Cloud Library file, or is truncated: it has no `DATA` line")
    lines = header[: data_line.end()].decode("utf-8-sig", errors="replace").lower().splitlines()
    entries = {words[0]: words[1:] for line in lines if (words := line.partition("#")[0].split())}
    fields = entries.get("fields") or entries.get("columns", [])
    if not set(_AXES) <= set(fields):
        raise ParseError("its points have no x, y and z fields")
    try:
        height = int(entries.get("height", ["1"])[0])
        point_count = int(entries["points"][0]) if "points" in entries else int(entries["width"][0]) * height
        metadata = MetaData.model_validate(
            {
                # Padding fields share one name, but NumPy requires unique names.
                "fields": [name if name in _AXES else f"field{index}" for index, name in enumerate(fields)],
                "size": entries.get("size", [4] * len(fields)),
                "type": [name.upper() for name in entries.get("type", ["f"] * len(fields))],
                "count": entries.get("count", [1] * len(fields)),
                "width": point_count,
                "points": point_count,
                "data": entries["data"][0],
            }
        )
    except (ValueError, LookupError) as error:
        raise ParseError("it is not valid PCD: a header entry is missing or has an invalid value") from error
    if {len(metadata.size), len(metadata.type), len(metadata.count)} != {len(fields)}:
        raise ParseError("it is not valid PCD: FIELDS, SIZE, TYPE and COUNT differ in length")
    if any(fields.count(axis) != 1 or metadata.count[fields.index(axis)] != 1 for axis in _AXES):
        raise ParseError("it is not valid PCD: a point has several values for x, y or z")
    if (value_count := sum(metadata.count)) > _MAX_VALUES_PER_POINT:
        raise ParseError(f"each point has {value_count:,} values; the limit is {_MAX_VALUES_PER_POINT:,}")
    check_element_count(metadata.points, "points")
    return metadata, data_line.end()


def _parse_text(body: bytes, metadata: MetaData, inventory: Inventory) -> Array:
    """pypcd4 accepts only single spaces as delimiters, and checks no count."""
    columns = [sum(metadata.count[: metadata.fields.index(axis)]) for axis in _AXES]
    if b"," in body:
        inventory.add_warning("decimal_commas", "its commas were read as decimal points")
    stream = io.BytesIO(body.replace(b",", b"."))
    try:
        points = np.loadtxt(stream, usecols=columns, ndmin=2) if body.strip() else np.empty((0, 3))
    except ValueError as error:
        raise ParseError("it is truncated or not valid PCD: a line lacks a number for x, y or z") from error
    _check_point_count(metadata, len(points))
    if len(points) > metadata.points:
        inventory.add_warning(
            "wrong_point_count", f"{metadata.points:,} points are declared, and {len(points):,} were read"
        )
    return points


def _parse_binary(body: bytes, metadata: MetaData, inventory: Inventory) -> Array:
    try:
        record_bytes = metadata.build_dtype().itemsize
    except KeyError as error:
        raise ParseError("it is not valid PCD: a field's SIZE does not suit its TYPE") from error
    byte_count = metadata.points * record_bytes
    if metadata.data == Encoding.BINARY:
        _check_point_count(metadata, len(body) // record_bytes)
        # The Point Cloud Library pads files with zeros.
        if body[byte_count:].strip(b"\0\r\n"):
            inventory.add_warning("unread_data", f"data after its {metadata.points:,} declared points was not read")
    else:
        _check_compressed_sizes(body, byte_count)
    try:
        stream = cast(io.BufferedReader, io.BytesIO(metadata.compose_header().encode() + body))
        records = PointCloud.from_fileobj(stream).pc_data
    # The decompressor returns None for data that exceeds the declared size, which causes a TypeError.
    except (ValueError, RuntimeError, TypeError) as error:
        raise ParseError("it is not valid PCD: its compressed points are corrupt") from error
    with np.errstate(invalid="ignore"):
        return np.stack([records[axis] for axis in _AXES], axis=1, dtype=np.float64)


def _check_point_count(metadata: MetaData, found_count: int) -> None:
    if found_count < metadata.points:
        raise ParseError(f"it is truncated: {metadata.points:,} points declared, {found_count:,} found")


def _check_compressed_sizes(body: bytes, expected_size: int) -> None:
    check_byte_count(expected_size, "its uncompressed size")
    compressed_size, size = _COMPRESSION_HEADER.unpack_from(body[: _COMPRESSION_HEADER.size].ljust(8, b"\xff"))
    if _COMPRESSION_HEADER.size + compressed_size > len(body):
        raise ParseError("it is truncated: it ends within its compressed points")
    if size != expected_size or size > _MAX_LZF_RATIO * compressed_size:
        raise ParseError("it is not valid PCD: the size of its compressed points does not match its header")
