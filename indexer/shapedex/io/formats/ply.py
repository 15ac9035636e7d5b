"""Stanford PLY, binary or text, with polygon faces of mixed sizes or triangle strips."""

import re
from dataclasses import dataclass, field

import numpy as np

from shapedex.arrays import Array
from shapedex.errors import ParseError
from shapedex.geometry.jit import kernel
from shapedex.geometry.mesh import Mesh, check_element_count
from shapedex.geometry.polygons import concatenate_ranges, triangulate_polygons
from shapedex.geometry.scene import Part
from shapedex.io.formats import MIN_SPLAT_OPACITY
from shapedex.io.formats.context import ParseContext
from shapedex.io.formats.inventory import (
    COLOURS,
    LINES,
    MATERIALS,
    NORMALS,
    TEXTURE_COORDINATES,
    TEXTURES,
    TRAILING_DATA,
    UNRECOGNISED_DATA,
    Inventory,
    Reference,
)
from shapedex.io.formats.text import (
    PADDING_BYTES,
    decode_text,
    parse_numbers,
    quote_excerpt,
    record_unread_bytes,
    strip_comments,
)
from shapedex.io.formats.zero_fill import check_trailing_zeros, strip_trailing_nuls

_DTYPE_BY_TYPE = {
    # Sized names such as `float32`. A non-numeric dtype such as `object` would treat the file's bytes as pointers.
    **{name: np.dtype(scalar).str[1:] for name, scalar in np.sctypeDict.items() if np.dtype(scalar).kind in "biuf"},
    **{"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"},
    **{"float": "f4", "double": "f8"},
}
_BYTE_ORDER_BY_ENCODING = {"binary_little_endian": "<", "binary_big_endian": ">", "ascii": "<"}
_GEOMETRY_PROPERTIES = {"vertex": {"x", "y", "z"}, "face": {"vertex_indices"}}
_SPLAT_PROPERTIES = {"opacity", "scale_0"}
# A one-byte length and three two-byte indices.
_MIN_FACE_BYTES = 7
_NO_LISTS = np.empty(0, np.int64), np.empty(0, np.int64)
_EXTRA_BY_ELEMENT = {"edge": LINES, "material": MATERIALS, "camera": "cameras", "tristrips": "triangle strips"}
_EXTRA_BY_PROPERTY = {
    **dict.fromkeys(["red", "green", "blue", "alpha", "diffuse_red", "diffuse_green", "diffuse_blue"], COLOURS),
    **dict.fromkeys(["nx", "ny", "nz"], NORMALS),
    **dict.fromkeys(["s", "t", "u", "v", "texture_u", "texture_v", "texcoord", "texnumber"], TEXTURE_COORDINATES),
}


@dataclass
class _Element:
    count: int
    # Each property's value dtype and, for a list, the dtype of its length prefix.
    properties: dict[str, tuple[np.dtype, np.dtype | None]] = field(default_factory=dict)


type _Columns = dict[tuple[str, str], tuple[Array, Array]]


def check_header(header: bytes, size: int) -> None:
    """Check the declared face count, or the vertex count of a point cloud, against the limit."""
    if match := re.search(rb"element\s+(?:face|tristrips)\s+([1-9]\d{0,17})\s", header):
        check_element_count(int(match[1]), "faces")
    elif b"end_header" in header and (match := re.search(rb"element\s+vertex\s+(\d{1,18})\s", header)):
        check_element_count(int(match[1]), "points")


def parse_geometry(data: bytes, context: ParseContext) -> Part:
    inventory = context.inventory
    elements, body, byte_order = _split_file(data, inventory)
    _add_extras(elements, inventory)
    _check_vertex_element(elements)
    if isinstance(body, str):
        columns = _read_text_body(elements, body, inventory)
    else:
        columns, end_offset = _read_columns(elements, body, is_big_endian=byte_order == ">")
        trailing_bytes = body[end_offset:].tobytes()
        inventory.add_extra(TRAILING_DATA, trailing_bytes not in (b"", b"\n", b"\r\n"))
        record_unread_bytes(trailing_bytes, _MIN_FACE_BYTES, inventory)
    vertices = np.column_stack([columns["vertex", axis][0] for axis in "xyz"]).astype(np.float64)
    corners, sizes = _get_index_lists(columns, "face")
    strip_indices, strip_sizes = _get_index_lists(columns, "tristrips")
    if not isinstance(body, str) and data.endswith(b"\0"):
        check_trailing_zeros(sizes, "faces", inventory)
        # One zero index, or one vertex at the origin, is ordinary.
        check_trailing_zeros(strip_indices[:-1] | strip_indices[1:], "strip indices", inventory)
        if (not len(sizes) or list(elements)[-1] == "vertex") and not vertices[-2:].any():
            check_trailing_zeros(vertices, "vertices", inventory)
    triangles = triangulate_polygons(vertices, corners, sizes)
    if len(strip_sizes):
        return vertices, np.concatenate([triangles, _triangulate_strips(strip_indices, strip_sizes)])
    inventory.record_faces(len(vertices), corners, sizes)
    if not len(sizes):
        _check_point_cloud(elements)
        if elements["vertex"].properties.keys() >= _SPLAT_PROPERTIES:
            vertices = _remove_transparent_splats(vertices, columns["vertex", "opacity"][0], inventory)
    return vertices, triangles


def _check_vertex_element(elements: dict[str, _Element]) -> None:
    properties = elements.get("vertex", _Element(0)).properties
    if "packed_position" in properties or any(name.startswith("codebook") for name in elements):
        raise ParseError("compressed Gaussian splat files are not supported; export it as an uncompressed PLY")
    if not properties.keys() >= _GEOMETRY_PROPERTIES["vertex"]:
        raise ParseError("its header declares no vertices with x, y and z")
    for name in ("x", "y", "z", "opacity"):
        if name in properties and properties[name][1] is not None:
            raise ParseError(f"its header declares the vertex property `{name}` as a list")


def _check_point_cloud(elements: dict[str, _Element]) -> None:
    """Raise `ParseError` if `elements`, which has no readable faces, connects its vertices in another way."""
    for name, element in elements.items():
        # A range grid's indices only map pixels to points.
        has_indices = "vertex_indices" in element.properties and name not in ("range_grid", "edge")
        if element.count and (has_indices or name in ("face", "faces", "tristrips")):
            raise ParseError(f"it has {quote_excerpt(name)} elements, but no `face` elements with `vertex_indices`")
    # Edges that cannot reach every vertex only annotate a point cloud.
    if 0 < elements["vertex"].count <= 2 * elements.get("edge", _Element(0)).count:
        raise ParseError("it has `edge` elements, but no faces")


def _remove_transparent_splats(centres: Array, opacity_logits: Array, inventory: Inventory) -> Array:
    opacities = 1 / (1 + np.exp(-opacity_logits.astype(np.float64)))
    is_transparent = opacities < MIN_SPLAT_OPACITY * np.nanmax(opacities, initial=0)
    if is_transparent.any():
        message = f"{is_transparent.sum():,} of {len(centres):,} Gaussian splats omitted: almost transparent"
        inventory.add_warning("transparent_splats", message)
    return np.asarray(centres[~is_transparent])


def _get_index_lists(columns: _Columns, element_name: str) -> tuple[Array, Array]:
    """The concatenated int64 `vertex_indices` of an element, and the number of them in each row."""
    values, sizes = columns.get((element_name, "vertex_indices"), _NO_LISTS)
    indices = values.astype(np.int64)
    if values.dtype.kind == "f" and (is_fractional := indices != values).any():
        raise ParseError(f"the vertex index {values[is_fractional][0]:g} is not an integer")
    return indices, sizes


def serialize_mesh(mesh: Mesh) -> bytes:
    """Serialise `mesh` as binary PLY with double-precision vertices."""
    header = (
        f"ply\nformat binary_little_endian 1.0\nelement vertex {len(mesh.vertices)}\n"
        "property double x\nproperty double y\nproperty double z\n"
        f"element face {len(mesh.faces)}\nproperty list uchar int vertex_indices\nend_header\n"
    )
    faces = np.empty(len(mesh.faces), [("size", "u1"), ("indices", "<i4", 3)])
    faces["size"], faces["indices"] = 3, mesh.faces
    return header.encode() + mesh.vertices.astype("<f8").tobytes() + faces.tobytes()


def _split_file(data: bytes, inventory: Inventory) -> tuple[dict[str, _Element], Array | str, str]:
    """The declared elements, the body as a uint8 array or as text, and its byte order."""
    terminator = re.search(rb"(?i)[\r\n][ \t]*end_header[ \t]*(\r\n|\r|\n)", data)
    is_binary = terminator is not None and re.search(rb"(?i)format\s+binary", data[: terminator.start()]) is not None
    text = decode_text(data[: terminator.end()] if terminator and is_binary else data)
    sections = re.split(r"(?i)\n[ \t]*end_header", text, maxsplit=1)
    if len(sections) < 2 or not sections[0].lstrip().lower().startswith("ply"):
        raise ParseError("it does not begin with a complete PLY header")
    elements, byte_order = _parse_header(sections[0], is_binary, inventory)
    if terminator and is_binary:
        # If the header's lines end in CR alone, a following LF is the first byte of the body.
        has_line_feeds = b"\n" in data[: terminator.start() + 1]
        body_offset = terminator.end() if has_line_feeds else terminator.start(1) + 1
        return elements, np.frombuffer(data, np.uint8, offset=body_offset), byte_order
    body = strip_comments(strip_trailing_nuls(sections[1]), inventory)
    return elements, body.rstrip(PADDING_BYTES.decode()), byte_order


def _read_text_body(elements: dict[str, _Element], text: str, inventory: Inventory) -> _Columns:
    """Convert `text` to little-endian float64 values, so that one decoder handles both encodings."""

    def read_values(values: Array) -> _Columns:
        body = values.view(np.uint8)
        # Read-only like a binary body, so that Numba compiles only one specialisation.
        body.flags.writeable = False
        columns, end_offset = _read_columns(elements, body, is_text=True)
        if end_offset < len(body):
            raise ParseError("it contains more numbers than its header declares")
        return columns

    values = parse_numbers(text, inventory=inventory)
    try:
        return read_values(values)
    except ParseError:
        # Rows may wrap, so line breaks delimit them only if the numbers do not match the header.
        is_declared = _find_declared_values(elements, text, values)
        if is_declared is None:
            raise
    inventory.add_warning(
        "undeclared_values", f"numbers that its header does not declare were omitted: {(~is_declared).sum():,}"
    )
    return read_values(values[is_declared])


def _find_declared_values(elements: dict[str, _Element], text: str, values: Array) -> Array | None:
    """A mask of the declared `values`, or None unless each line of `text` begins with exactly one complete row."""
    line_sizes = np.array([size for line in text.split("\n") if (size := len(line.split()))], np.int64)
    stored_elements = [element for element in elements.values() if element.properties]
    if len(line_sizes) != sum(element.count for element in stored_elements) or line_sizes.sum() != len(values):
        return None
    line_starts, row_sizes = np.cumsum(line_sizes) - line_sizes, np.zeros_like(line_sizes)
    first_row = 0
    for element in stored_elements:
        rows = slice(first_row, first_row + element.count)
        for _, length_dtype in element.properties.values():
            if length_dtype is not None:
                lengths = values.take(line_starts[rows] + row_sizes[rows], mode="clip")
                if not ((lengths >= 0) & (lengths < line_sizes[rows])).all():
                    return None
                row_sizes[rows] += lengths.astype(np.int64)
            row_sizes[rows] += 1
            if (row_sizes[rows] > line_sizes[rows]).any():
                return None
        first_row = rows.stop
    is_declared = np.zeros(len(values), bool)
    is_declared[concatenate_ranges(line_starts, row_sizes)] = True
    return is_declared


def _parse_header(header: str, is_binary: bool, inventory: Inventory) -> tuple[dict[str, _Element], str]:
    """The elements by name, and the byte order as a NumPy prefix."""
    elements: dict[str, _Element] = {}
    byte_order = "<"
    properties = {}

    def get_dtype(type_name: str) -> np.dtype:
        if not is_binary:
            return np.dtype("<f8")
        if type_name not in _DTYPE_BY_TYPE:
            raise ParseError(f"its header has the unknown property type {quote_excerpt(type_name)}")
        return np.dtype(byte_order + _DTYPE_BY_TYPE[type_name])

    for texture_path in re.findall(r"(?im)^[ \t]*(?:comment|obj_info)[ \t]+texturefile:?[ \t]+(\S.*)", header):
        inventory.add_extra(TEXTURES)
        inventory.references.append(Reference((texture_path,)))
    inventory.record_comment_length(len(header))
    for line in strip_comments(header.lower(), inventory).split("\n"):
        match line.split():
            case ["format", encoding, *_] if encoding in _BYTE_ORDER_BY_ENCODING:
                byte_order = _BYTE_ORDER_BY_ENCODING[encoding]
            case ["element", name, count] if re.fullmatch(r"\d{1,18}", count) and name not in elements:
                elements[name] = _Element(int(count))
                properties = elements[name].properties
            case ["property", "list", length_type, value_type, name]:
                name = "vertex_indices" if name == "vertex_index" else name
                if is_binary and get_dtype(length_type).kind == "f":
                    raise ParseError(f"its header declares a list whose length is a {length_type}, not an integer")
                unique_name = f"{name} {len(properties)}" if name in properties else name
                properties[unique_name] = get_dtype(value_type), get_dtype(length_type)
            case ["property", value_type, name, *_] if value_type != "list":
                # A property with a duplicate name still occupies bytes in each row.
                properties[f"{name} {len(properties)}" if name in properties else name] = get_dtype(value_type), None
            case ["format" | "element" | "property", *_]:
                raise ParseError(f"its header has the invalid or repeated declaration {quote_excerpt(line)}")
            case [keyword, *_] if keyword not in ("ply", "comment", "obj_info"):
                inventory.add_extra(UNRECOGNISED_DATA)
    return elements, byte_order


def _add_extras(elements: dict[str, _Element], inventory: Inventory) -> None:
    for element_name, element in elements.items():
        if element_name not in _GEOMETRY_PROPERTIES:
            inventory.add_extra(_EXTRA_BY_ELEMENT.get(element_name, "custom elements"), element.count)
        elif element.count:
            property_names = element.properties.keys() - _GEOMETRY_PROPERTIES[element_name]
            inventory.extras |= {_EXTRA_BY_PROPERTY.get(name, f"{element_name} attributes") for name in property_names}


def _read_columns(
    elements: dict[str, _Element], body: Array, is_big_endian: bool = False, is_text: bool = False
) -> tuple[_Columns, int]:
    """Each geometry property's flat values and per-row sizes, by element and property name, and the end offset."""
    columns = {}
    offset = 0
    for element_name, element in elements.items():
        if not element.properties:
            continue
        dtypes = element.properties.values()
        item_sizes = np.array([(value.itemsize, length.itemsize if length else 0) for value, length in dtypes])
        starts, sizes, offset = _locate_values(body, offset, element.count, item_sizes, is_big_endian, is_text)
        if offset > len(body):
            raise ParseError(f"it is truncated within its {element.count:,} {quote_excerpt(element_name)} elements")
        for column, (name, (dtype, _)) in enumerate(element.properties.items()):
            if name == "opacity" or any(name in names for names in _GEOMETRY_PROPERTIES.values()):
                values = _gather_values(body, dtype, starts[:, column], sizes[:, column])
                columns[element_name, name] = values, sizes[:, column]
    return columns, offset


@kernel
def _locate_values(
    body: Array, offset: int, row_count: int, item_sizes: Array, is_big_endian: bool, is_text: bool
) -> tuple[Array, Array, int]:
    """The byte offsets and value counts, both `(row_count, properties)`, of the rows at `offset`, and their end offset.

    `item_sizes` is `(properties, 2)`: the bytes of a value, and of a list's length prefix or 0 for a scalar.
    The end offset exceeds `len(body)` if the rows are truncated.
    """
    truncated_offset = len(body) + 1
    is_count_plausible = 0 <= row_count <= (len(body) - offset) // len(item_sizes)
    starts = np.empty((row_count if is_count_plausible else 0, len(item_sizes)), np.int64)
    sizes = np.ones(starts.shape, np.int32)
    for row in range(len(starts)):
        for column in range(len(item_sizes)):
            prefix_bytes = item_sizes[column, 1]
            if offset + prefix_bytes > len(body):
                return starts, sizes, truncated_offset
            if prefix_bytes:
                bits = 0
                for byte_index in range(prefix_bytes):
                    bits = bits << 8 | body[offset + (byte_index if is_big_endian else prefix_bytes - 1 - byte_index)]
                size = np.int64(bits).view(np.float64) if is_text else float(bits)
                if not 0 <= size <= len(body):
                    return starts, sizes, truncated_offset
                sizes[row, column] = size
            starts[row, column] = offset + prefix_bytes
            offset += prefix_bytes + sizes[row, column] * item_sizes[column, 0]
    return starts, sizes, offset if is_count_plausible else truncated_offset


def _gather_values(body: Array, dtype: np.dtype, starts: Array, sizes: Array) -> Array:
    """Concatenate the `sizes[i]` values of `dtype` at each byte offset `starts[i]`."""
    if not sizes.any():
        return np.empty(0, dtype)
    # With a stride of one byte, element `i` is the possibly unaligned value at offset `i`.
    value_by_offset = np.ndarray(len(body) - dtype.itemsize + 1, dtype, body.data, strides=1)
    relative_offsets = concatenate_ranges(np.zeros_like(starts), sizes) * dtype.itemsize
    return np.asarray(value_by_offset[np.repeat(starts, sizes) + relative_offsets])


def _triangulate_strips(indices: Array, sizes: Array) -> Array:
    """Every three consecutive `indices` form a triangle. An index of -1, or the end of a row, restarts the strip."""
    indices = np.insert(indices.astype(np.int64), np.cumsum(sizes), -1)
    triangles = np.column_stack([indices[:-2], indices[1:-1], indices[2:]])
    return np.asarray(triangles[(triangles >= 0).all(axis=1)])
