"""The functions that indexing runs in subprocesses. None of them uses the database."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shapedex.arrays import Array, serialize_arrays
from shapedex.cad.measure import measure_mesh
from shapedex.cad.measurements import Measurements
from shapedex.catalog.shapes import NewShape
from shapedex.descriptors.base import GeometricDescriptor, TrainedDescriptor
from shapedex.descriptors.registry import DescriptorConfig, build_descriptors, compute_descriptors
from shapedex.duplicates.comparison.normalized_mesh import NormalizedMesh
from shapedex.duplicates.relations import Match
from shapedex.errors import ParseError
from shapedex.geometry.mesh import Mesh, canonicalize_mesh
from shapedex.geometry.pose import normalize_pose
from shapedex.geometry.surface import build_proxy_surface
from shapedex.geometry.thumbnail import render_thumbnail
from shapedex.geometry.upright import get_default_upright
from shapedex.io.formats.inventory import Inventory, ResourceKind
from shapedex.io.formats.parsing import inspect_file, parse_mesh
from shapedex.io.resource_paths import get_resource_signature, read_resource
from shapedex.io.resources import hash_resources
from shapedex.io.sources import FileAccessError, Source
from shapedex.runtime.loading import read_source
from shapedex.settings import Settings

# The thumbnail is rendered again if the estimated and default up directions have a smaller cosine.
_MIN_UPRIGHT_COSINE = 0.95


@dataclass(frozen=True)
class ParseResult:
    """If `shape` and `error` are both None, `digest` is that of a stored file, and parsing was skipped."""

    digest: bytes | None = None
    shape: NewShape | None = None
    error: str | None = None
    # The stat signature of each path at which a resource was searched for, relative to the model.
    external_resources: dict[str, str] | None = None
    # What the file contains besides triangles, as noun phrases that complete "It holds ...".
    extras: tuple[str, ...] = ()
    # The SHA-256 of every file that it references, directly or transitively. None if it references none.
    resource_digest: bytes | None = None
    warnings: dict[str, str] | None = None


class UprightCorrection(NamedTuple):
    rotation: list[list[float]]
    thumbnail: bytes


def parse_file(source: Source, format_name: str, stored_digests: Collection[bytes]) -> ParseResult:
    """Raises `FileAccessError` if the file, or a geometry buffer that exists, cannot be read."""
    data = read_source(source, format_name)
    hasher = hashlib.sha256(data)
    buffer_signatures: dict[str, str] = {}

    def read_buffer(name: str) -> bytes:
        buffer_signatures[name] = get_resource_signature(source, name)
        buffer = read_resource(source, name)
        hasher.update(buffer)
        return buffer

    def build_result(inventory: Inventory, shape: NewShape | None = None, error: str | None = None) -> ParseResult:
        resource_digest, signatures = hash_resources(source, format_name, inventory)
        extras = tuple(sorted(inventory.extras))
        return ParseResult(
            hasher.digest(),
            shape,
            error,
            signatures | buffer_signatures or None,
            extras,
            resource_digest,
            inventory.warnings,
        )

    if hasher.digest() in stored_digests:
        inventory = inspect_file(data, format_name)
        # With external buffers, equal bytes do not imply equal geometry.
        if not any(reference.kind is ResourceKind.GEOMETRY_BUFFER for reference in inventory.references):
            return build_result(inventory)

    inventory = Inventory()
    try:
        mesh = parse_mesh(data, format_name, read_buffer, inventory)
    except ParseError as error:
        # An absent buffer has the signature "", so the file is read again when the buffer appears.
        if isinstance(error, FileAccessError) and all(buffer_signatures.values()):
            raise
        return build_result(inventory, error=str(error))
    del data
    return build_result(inventory, _build_shape(mesh))


def _build_shape(mesh: Mesh) -> NewShape:
    surface = build_proxy_surface(mesh)
    return NewShape(
        digest=mesh.digest(),
        triangles=len(mesh.faces),
        points=len(mesh.vertices),
        area=mesh.area,
        extents=mesh.extents.tolist(),
        fingerprint=NormalizedMesh(mesh).compute_fingerprint() if len(mesh.faces) else None,
        upright=get_default_upright(mesh).tolist(),
        mesh=mesh.to_bytes(),
        surface=None if surface is mesh else surface.to_bytes(),
        thumbnail=render_thumbnail(surface),
    )


def extract_local_features(surface: bytes, descriptor: TrainedDescriptor) -> Array:
    return descriptor.extract_local_features(normalize_pose(Mesh.from_bytes(surface)))


def compute_values(
    surface: bytes, configs: Sequence[DescriptorConfig], settings: Settings
) -> tuple[list[bytes], UprightCorrection | None]:
    """Return the serialized values, and a correction if one estimates another up direction than the format's."""
    mesh = Mesh.from_bytes(surface)
    values, correction = compute_descriptors(mesh, configs, settings), None
    for rotation in (value["upright"].astype(float) for value in values if "upright" in value):
        if rotation[1] @ get_default_upright(mesh)[1] < _MIN_UPRIGHT_COSINE:
            correction = UprightCorrection(rotation.tolist(), render_thumbnail(mesh, rotation))
    return [serialize_arrays(value) for value in values], correction


def measure_stored_mesh(mesh: bytes) -> Measurements:
    return measure_mesh(Mesh.from_bytes(mesh))


def compare_stored_meshes(first: bytes, second: bytes) -> Match:
    from shapedex.duplicates.comparison.classification import classify_relation

    return classify_relation(NormalizedMesh(Mesh.from_bytes(first)), NormalizedMesh(Mesh.from_bytes(second)))


def load_kernels() -> None:
    """Process a small mesh, so that the first real file does not wait for imports and compilation."""
    mesh = canonicalize_mesh(np.eye(4, 3, dtype=np.float32), np.array([[0, 1, 2], [0, 1, 3], [0, 2, 3]], np.int32))
    render_thumbnail(mesh)
    measure_mesh(mesh, with_holes=False)
    NormalizedMesh(mesh).compute_fingerprint()
    for descriptor in build_descriptors({}):
        if isinstance(descriptor, TrainedDescriptor):
            descriptor.extract_local_features(normalize_pose(mesh))
        elif isinstance(descriptor, GeometricDescriptor):
            descriptor.compute(normalize_pose(mesh), {})
