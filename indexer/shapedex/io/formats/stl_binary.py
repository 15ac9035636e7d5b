"""The facets of a binary STL file, including one whose size contradicts its header."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shapedex.arrays import Array
from shapedex.errors import ParseError
from shapedex.geometry.jit import kernel
from shapedex.geometry.mesh import MAX_COORDINATE
from shapedex.io.formats.inventory import COLOURS, MATERIALS, TRAILING_DATA, Inventory
from shapedex.io.formats.media_types import check_foreign_content
from shapedex.io.formats.text import PADDING_BYTES, record_unread_bytes
from shapedex.io.formats.zero_fill import check_trailing_zeros

# A binary file is a free-text comment, a uint32 facet count and the facets.
COMMENT_BYTES, COUNT_BYTES = 80, 4
HEADER_BYTES = COMMENT_BYTES + COUNT_BYTES
FACET_DTYPE = np.dtype([("normal", "<f4", 3), ("vertices", "<f4", (3, 3)), ("attribute", "<u2")])
_FACET_BYTES = FACET_DTYPE.itemsize
# The normal and the vertices.
_VECTOR_BYTES = 48
# Older versions of Blender fill every attribute with two spaces.
_BLANK_ATTRIBUTE = 0x2020
# Smaller than the rounding residue of real coordinates. Misaligned or foreign bytes often decode to less.
_MIN_COORDINATE = 1e-25
_NOT_STL_MESSAGE = "it is not STL: it contains neither text facets nor binary facets"


def get_declared_count(data: bytes) -> int:
    return int.from_bytes(data[COMMENT_BYTES:HEADER_BYTES], "little")


def matches_declared_size(header: bytes, size: int) -> bool:
    return HEADER_BYTES + get_declared_count(header) * _FACET_BYTES == size


def parse_vertices(data: bytes, inventory: Inventory) -> Array:
    """Three vertices for each facet in `data`."""
    if len(data) < HEADER_BYTES:
        raise ParseError("it is not STL, or is truncated within its header")
    facets = np.frombuffer(data, FACET_DTYPE, (len(data) - HEADER_BYTES) // _FACET_BYTES, HEADER_BYTES)
    vertices = facets["vertices"] if matches_declared_size(data, len(data)) else _recover_facets(data, inventory)
    check_trailing_zeros(vertices, "triangles", inventory)
    attributes, comment = facets["attribute"][: len(vertices)], data[:COMMENT_BYTES].upper()
    has_blank_attributes = not attributes.any() or (attributes == _BLANK_ATTRIBUTE).all()
    inventory.add_extra(COLOURS, b"COLOR=" in comment or not has_blank_attributes)
    inventory.add_extra(MATERIALS, b"MATERIAL=" in comment)
    return vertices.reshape(-1, 3)


def _recover_facets(data: bytes, inventory: Inventory) -> Array:
    """The `(n, 3, 3)` vertices of a file whose size does not match its facet count."""
    declared_count, body = get_declared_count(data), np.frombuffer(data, np.uint8, offset=HEADER_BYTES)
    if len(body) < _FACET_BYTES:
        raise ParseError(_NOT_STL_MESSAGE if data.isascii() and data[HEADER_BYTES - 1] else "it is truncated")
    bounds = _select_layout(body, declared_count)
    vectors = _gather_vectors(body, bounds)
    is_facet = _find_plausible_facets(vectors)
    if 2 * is_facet[: declared_count or None].sum() < len(is_facet[: declared_count or None]):
        raise ParseError(_NOT_STL_MESSAGE)
    if declared_count > len(vectors):
        raise ParseError(f"it is truncated: {declared_count:,} triangles declared, {len(vectors):,} found")

    # Records after the declared ones are further facets, or else padding or an exporter's footer.
    is_padding = (vectors[declared_count:, 1:] == vectors[declared_count:, 1:2]).all(axis=(1, 2))
    surplus_indices = np.flatnonzero(is_facet[declared_count:] & ~is_padding)
    surplus_count = int(surplus_indices[-1]) + 1 if len(surplus_indices) else 0
    if 2 * is_facet[declared_count : declared_count + surplus_count].sum() <= surplus_count:
        surplus_count = 0
    facet_count = declared_count + surplus_count
    trailing_bytes = data[HEADER_BYTES + bounds[facet_count] :]
    if surplus_count or bounds[facet_count] != facet_count * _FACET_BYTES or len(trailing_bytes) >= _FACET_BYTES:
        # An uncompressed archive of STL files also has plausible records.
        check_foreign_content(data, "stl")
    if surplus_count:
        if len(trailing_bytes) < _FACET_BYTES and not trailing_bytes.strip(PADDING_BYTES).isascii():
            raise ParseError(f"it is truncated within triangle {facet_count + 1:,}")
        message = f"its header declares {declared_count:,} triangles, but {facet_count:,} were found and read"
        inventory.add_warning("wrong_facet_count", message)
    elif not declared_count:
        raise ParseError("it is not STL, or holds no geometry: its header declares 0 triangles, and none follows")
    if bounds[facet_count] != facet_count * _FACET_BYTES:
        inventory.add_warning("facet_size", f"its facets are not {_FACET_BYTES} bytes each; only vertices were read")
    inventory.add_extra(TRAILING_DATA, trailing_bytes)
    record_unread_bytes(trailing_bytes, _FACET_BYTES, inventory)
    return vectors[:facet_count, 1:]


def _select_layout(body: Array, declared_count: int) -> Array:
    """The offset of each record in `body`, then the last one's end, for the layout that decodes most plausibly."""
    layouts = [np.arange(0, len(body) + 1, _FACET_BYTES)]
    # The specification makes the attribute a count of following bytes, although most exporters store a colour in it.
    counted_bounds = _locate_counted_records(body)
    if len(counted_bounds) > 1 and (np.diff(counted_bounds) != _FACET_BYTES).any():
        is_exact = len(counted_bounds) == declared_count + 1 and counted_bounds[-1] == len(body)
        # The first layout wins a tie.
        if is_exact or len(counted_bounds) > max(declared_count // 2, 2):
            layouts.insert(0 if is_exact else 1, counted_bounds)
    # Exporters that write a C struct pad the attribute or omit it.
    record_bytes, remainder_bytes = divmod(len(body), declared_count or 1)
    if declared_count > 1 and not remainder_bytes and record_bytes >= _VECTOR_BYTES and record_bytes % _FACET_BYTES:
        layouts.append(np.arange(0, len(body) + 1, record_bytes))

    def score_layout(bounds: Array) -> float:
        vectors = _gather_vectors(body, bounds[: declared_count + 1] if declared_count else bounds)
        has_unit_normal = np.abs(np.linalg.norm(vectors[:, 0], axis=1) - 1) < 0.01
        # A shift by whole floats leaves coordinates plausible, but moves one into the normal.
        return float(np.mean(_find_plausible_facets(vectors) & (has_unit_normal | ~vectors[:, 0].any(axis=1))))

    return max(layouts, key=score_layout) if len(layouts) > 1 else layouts[0]


@kernel
def _locate_counted_records(body: Array) -> Array:
    """The bounds of the complete records in `body`, if each is followed by as many bytes as its attribute says."""
    bounds, record_count = np.zeros(len(body) // _FACET_BYTES + 1, np.int64), 0
    while bounds[record_count] + _FACET_BYTES <= len(body):
        end = bounds[record_count] + _FACET_BYTES
        end += np.int64(body[end - 2]) + 256 * np.int64(body[end - 1])
        if end > len(body):
            break
        record_count += 1
        bounds[record_count] = end
    return bounds[: record_count + 1]


def _gather_vectors(body: Array, bounds: Array) -> Array:
    """`(n, 4, 3)`: the normal and vertices of each record."""
    return np.asarray(sliding_window_view(body, _VECTOR_BYTES)[bounds[:-1]].view("<f4").reshape(-1, 4, 3))


def _find_plausible_facets(vectors: Array) -> Array:
    """A mask of the records whose coordinates have usual magnitudes, and are not just text decoded as floats."""
    magnitudes = np.abs(vectors[:, 1:])
    is_usual = (magnitudes == 0) | ((magnitudes > _MIN_COORDINATE) & (magnitudes <= MAX_COORDINATE))
    record_bytes = vectors.view(np.uint8)
    is_text = ((record_bytes >= ord("\t")) & (record_bytes <= ord("~"))).all(axis=(1, 2))
    return np.asarray(is_usual.all(axis=(1, 2)) & ~is_text)
