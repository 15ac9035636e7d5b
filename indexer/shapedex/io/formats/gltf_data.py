"""Decode a glTF file's JSON document, buffers, buffer views, accessors and Draco data."""

import base64
import struct
from functools import cache
from typing import Any
from urllib.parse import unquote

import meshopt
import numpy as np

from shapedex.arrays import Array
from shapedex.errors import ParseError
from shapedex.geometry.mesh import check_element_count
from shapedex.io.formats import check_byte_count
from shapedex.io.formats.context import ResourceReader
from shapedex.io.formats.gltf_extensions import DRACO, MESHOPT_EXTENSIONS, build_extension_error, get_extension
from shapedex.io.formats.json_object import JsonObject

# Magic, version and total length, then the length and type of the JSON chunk.
_GLB_HEADER = struct.Struct("<4sIII4s")
_CHUNK_HEADER_BYTES = 8
_DTYPE_BY_COMPONENT_TYPE = {5120: "<i1", 5121: "<u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_ACCESSOR_TYPE_BY_WIDTH = {1: "SCALAR", 3: "VEC3", 4: "VEC4", 16: "MAT4"}


class Asset:
    """The glTF or GLB file in `data`. Buffers are loaded on first use, external ones through `read_resource`."""

    def __init__(self, data: bytes, read_resource: ResourceReader | None) -> None:
        json_chunk, self._binary_chunk = _split_glb(data) if data.startswith(b"glTF") else (data, memoryview(b""))
        self.document = JsonObject.parse(json_chunk, "its JSON")
        version = self.document.get_object("asset").properties.get("version")
        if not isinstance(version, str | int | float):
            raise ParseError("it is JSON but not glTF: it has no asset.version")
        if not str(version).startswith("2"):
            raise _build_version_error(version)
        self._read_resource = read_resource
        self._get_buffer = cache(self._load_buffer)
        self._get_buffer_view = cache(self._load_buffer_view)

    def read_accessor(self, accessor_index: int, width: int, expected_count: int | None = None) -> Array:
        """The accessor's `(count, width)` values, after sparse substitution and dequantisation."""
        accessor = self.document.get_element("accessors", accessor_index)
        count, dtype = accessor.get_integer("count"), _get_dtype(accessor)
        if accessor.get_string("type") != _ACCESSOR_TYPE_BY_WIDTH[width]:
            raise accessor.build_error("type", _ACCESSOR_TYPE_BY_WIDTH[width])
        if expected_count not in (None, count):
            raise accessor.build_error("count", f"{expected_count:,}, the count of the accessors that it accompanies")
        check_element_count(count // 3, "triangles")
        if "bufferView" in accessor:
            values = self._read_rows(accessor, count, width, dtype)
        else:
            values = np.zeros((count, width), dtype)
        if "sparse" in accessor and (sparse := accessor.get_object("sparse")).properties:
            indices, sparse_count = sparse.get_object("indices"), sparse.get_integer("count")
            row_indices = self._read_rows(indices, sparse_count, 1, _get_dtype(indices))[:, 0]
            check_index_range(row_indices, count, indices.path)
            values = values.copy()
            values[row_indices] = self._read_rows(sparse.get_object("values"), sparse_count, width, dtype)
        return _dequantize_values(accessor, values)

    def _load_buffer(self, buffer_index: int) -> memoryview:
        buffer = self.document.get_element("buffers", buffer_index)
        if "uri" not in buffer:
            return self._binary_chunk
        uri = buffer.get_string("uri")
        if uri[:5].lower() == "data:":
            try:
                return memoryview(base64.b64decode(uri.partition(",")[2]))
            except ValueError as error:
                raise ParseError(f"the data URI of {buffer.path} is truncated or is not Base64") from error
        if self._read_resource is None:
            raise ParseError(f"its geometry is in another file, {uri[:100]!r}; send it as GLB instead")
        return memoryview(self._read_resource(unquote(uri).replace("\\", "/")))

    def _load_buffer_view(self, view_index: int) -> memoryview:
        view = self.document.get_element("bufferViews", view_index)
        compression = next(filter(None, (get_extension(view, name) for name in MESHOPT_EXTENSIONS)), None)
        byte_range = compression or view
        offset, length = byte_range.get_integer("byteOffset", 0), byte_range.get_integer("byteLength")
        data = self._get_buffer(byte_range.get_integer("buffer"))[offset : offset + length]
        if len(data) < length:
            raise ParseError(f"it is truncated: buffer view {view_index} has {len(data):,} of {length:,} bytes")
        if not compression:
            return data
        count, stride = compression.get_integer("count"), compression.get_integer("byteStride")
        check_byte_count(count * stride, f"the uncompressed size of buffer view {view_index}")
        mode: Any = compression.get_string("mode")
        filter_name: Any = compression.get_string("filter", "NONE")
        try:
            rows = meshopt.decode_gltf_buffer(bytes(data), count, stride, mode, filter_name)
        except (ValueError, RuntimeError) as error:
            raise ParseError(f"the meshopt data in buffer view {view_index} is corrupt") from error
        return memoryview(np.asarray(rows).tobytes())

    def _read_rows(self, accessor: JsonObject, count: int, width: int, dtype: str) -> Array:
        """A `(count, width)` view of the buffer. `accessor` may also be the `indices` or `values` of a sparse one."""
        view_index, item_size = accessor.get_integer("bufferView"), np.dtype(dtype).itemsize
        view, row_size = self.document.get_element("bufferViews", view_index), width * item_size
        stride = view.get_integer("byteStride", 0) or row_size
        if stride < row_size:
            raise view.build_error("byteStride", f"at least {row_size}, the element size of {accessor.path}")
        data, offset = self._get_buffer_view(view_index), accessor.get_integer("byteOffset", 0)
        if not count:
            return np.empty((0, width), dtype)
        if offset + (count - 1) * stride + row_size > len(data):
            raise ParseError(f"it is truncated: {accessor.path} exceeds the bounds of buffer view {view_index}")
        return np.ndarray((count, width), dtype, data, offset, (stride, item_size))

    def decode_draco(self, view_index: int) -> Any:
        import DracoPy

        try:
            return DracoPy.decode(bytes(self._get_buffer_view(view_index)))
        except (DracoPy.FileTypeException, ValueError, TypeError, RuntimeError) as error:
            raise ParseError(f"the Draco data in buffer view {view_index} is corrupt") from error


class Primitive:
    """The vertex attributes and indices of `definition`, an element of a mesh's `primitives`."""

    def __init__(self, asset: Asset, definition: JsonObject) -> None:
        self._asset, self._definition = asset, definition
        self.attributes = definition.get_object("attributes")
        self._draco = get_extension(definition, DRACO)
        self.is_draco = self._draco is not None
        self._draco_mesh: Any = asset.decode_draco(self._draco.get_integer("bufferView")) if self._draco else None
        if not self.is_draco:
            self._check_position_data()

    def read_attribute(self, name: str, width: int, expected_count: int | None = None) -> Array:
        accessor_index = self.attributes.get_integer(name)
        draco_ids = self._draco.get_object("attributes") if self._draco else None
        if draco_ids is None or (name != "POSITION" and name not in draco_ids):
            return self._asset.read_accessor(accessor_index, width, expected_count)
        attribute = self._draco_mesh.get_attribute_by_unique_id(draco_ids.get_integer(name))
        values = np.asarray(attribute["data"] if attribute else [])
        if values.shape[1:] != (width,) or expected_count not in (None, len(values)):
            raise ParseError(f"the Draco data of {self._definition.path} has no valid {name} attribute")
        return _dequantize_values(self._asset.document.get_element("accessors", accessor_index), values)

    def read_indices(self, vertex_count: int) -> Array:
        """The flat vertex indices, which are consecutive if the primitive is not indexed."""
        if hasattr(self._draco_mesh, "faces"):
            return np.ravel(self._draco_mesh.faces)
        if self.is_draco or "indices" not in self._definition:
            return np.arange(vertex_count)
        indices = self._asset.read_accessor(self._definition.get_integer("indices"), 1).ravel()
        check_index_range(indices, vertex_count, f"{self._definition.path}.indices")
        return indices

    def _check_position_data(self) -> None:
        """An accessor without data is all zeros, unless an extension supplies it. Writers may not list that one."""
        accessor = self._asset.document.get_element("accessors", self.attributes.get_integer("POSITION"))
        if "bufferView" not in accessor and "sparse" not in accessor:
            for name in [*self._definition.get_object("extensions"), *accessor.get_object("extensions")]:
                raise build_extension_error(name)


def check_index_range(indices: Array, count: int, path: str) -> None:
    """Raise `ParseError` unless `indices`, the values of the property at `path`, are integers in `range(count)`."""
    if indices.dtype.kind == "f":
        raise ParseError(f"the values of {path} are not integers")
    if indices.size and (indices.min() < 0 or indices.max() >= count):
        raise ParseError(f"{path} has an index that is out of range for {count:,} elements")


def _dequantize_values(accessor: JsonObject, values: Array) -> Array:
    """Map integer `values` to [-1, 1] or [0, 1] if `accessor` is `normalized`."""
    if not accessor.get_boolean("normalized", False) or np.dtype(dtype := _get_dtype(accessor)).kind == "f":
        return values
    return np.asarray(np.maximum(values / np.iinfo(dtype).max, -1))


def _split_glb(data: bytes) -> tuple[bytes, memoryview]:
    """The JSON chunk and the binary chunk of a GLB container."""
    if len(data) < _GLB_HEADER.size:
        raise ParseError(f"it is truncated: its GLB header has {len(data)} of {_GLB_HEADER.size} bytes")
    _, version, total_length, json_length, _ = _GLB_HEADER.unpack_from(data)
    if version != 2:
        raise _build_version_error(version)
    if total_length > len(data):
        raise ParseError(f"it is truncated: {total_length:,} bytes declared, {len(data):,} found")
    json_end = _GLB_HEADER.size + json_length
    return data[_GLB_HEADER.size : json_end].rstrip(b"\0"), memoryview(data)[json_end + _CHUNK_HEADER_BYTES :]


def _get_dtype(accessor: JsonObject) -> str:
    if dtype := _DTYPE_BY_COMPONENT_TYPE.get(accessor.get_integer("componentType")):
        return dtype
    raise accessor.build_error("componentType", f"one of {', '.join(map(str, _DTYPE_BY_COMPONENT_TYPE))}")


def _build_version_error(version: object) -> ParseError:
    return ParseError(f"it is glTF version {ascii(version).strip("'")[:20]}; only version 2 is supported")
