"""Resolve the arguments of a search or comparison that can refer either to a file or to an indexed shape."""

import filecmp
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shapedex.constants import MILLIMETRES_PER_UNIT, REQUEST_TIMEOUT_SECONDS
from shapedex.errors import UnavailableError
from shapedex.io.archives.file_names import is_archive_file, strip_compression_suffix
from shapedex.io.formats import FORMATS, get_format_name
from shapedex.io.inputs import Upload
from shapedex.managers.arguments import to_path
from shapedex.managers.resources import Resources
from shapedex.search.query import is_shape_reference, to_shape_id
from shapedex.units import MILLIMETRES_BY_UNIT_NAME

if TYPE_CHECKING:
    from shapedex.duplicates.pair_comparison import Comparison
    from shapedex.geometry.mesh import Mesh
    from shapedex.search.encoding import Example


def find_unit(resources: Resources, value: Any) -> str | None:
    """Return the unit of a mesh input's coordinates, as its format, its root or its trimesh `units` state it."""
    path = _get_path(value)
    if name := value.name if isinstance(value, Upload) else path:
        if (file_format := FORMATS.get(get_format_name(strip_compression_suffix(str(name))))) is None:
            return None
        return file_format.unit or (_find_root_unit(resources, path) if path else None)
    millimetres = MILLIMETRES_BY_UNIT_NAME.get(str(getattr(value, "units", None)).lower())
    return next((unit for unit, factor in MILLIMETRES_PER_UNIT.items() if factor == millimetres), None)


def _find_root_unit(resources: Resources, path: Path) -> str | None:
    """Files can be inspected and compared without a library, so this neither creates one nor requires it."""
    from shapedex.catalog.roots import get_root_unit

    if (embedded := resources.database.embedded) and not embedded.data_directory.exists():
        return None
    with suppress(UnavailableError), resources.acquire_connection() as connection:
        return get_root_unit(connection, Path(os.path.realpath(path)))
    return None


def _load_archive_member(resources: Resources, value: Any) -> Mesh | None:
    """If `value` is the library's path for a member of an archive, return the stored mesh."""
    if not (path := _get_path(value)) or not any(map(is_archive_file, path.parent.parts)) or path.exists():
        return None
    from shapedex.catalog import files, listing
    from shapedex.geometry.mesh import Mesh

    with resources.acquire_connection() as connection:
        row = files.get_indexed_file(connection, path)
        return Mesh.from_bytes(listing.get_mesh_bytes(connection, row.shape_id or 0))


def load_examples(resources: Resources, inputs: list[Any]) -> list[Example]:
    if not inputs:
        return []
    from shapedex.search.encoding import load_example

    return [
        load_example(
            _load_archive_member(resources, value) or value, resources.process_pool, find_unit(resources, value)
        )
        for value in inputs
    ]


def compare_operands(resources: Resources, first: Any, second: Any, is_isolated: bool) -> Comparison:
    from shapedex.duplicates.pair_comparison import compare_meshes

    (first_mesh, first_unit), (second_mesh, second_unit) = (
        _load_operand(resources, value) for value in (first, second)
    )
    has_same_bytes = first_mesh.digest() == second_mesh.digest() and _have_same_bytes(first, second)
    arguments = first_mesh, second_mesh, has_same_bytes, (first_unit, second_unit)
    if is_isolated:
        return resources.process_pool.call(compare_meshes, *arguments, timeout_seconds=REQUEST_TIMEOUT_SECONDS)
    return compare_meshes(*arguments)


def _load_operand(resources: Resources, value: Any) -> tuple[Mesh, str | None]:
    """Return the mesh and its unit, which is None if unknown."""
    from shapedex.geometry.mesh import Mesh
    from shapedex.runtime.loading import load_mesh

    if is_shape_reference(value):
        from shapedex.catalog import listing

        with resources.acquire_connection() as connection:
            unit = listing.get_coordinate_unit(connection, shape_id := to_shape_id(value))
            return Mesh.from_bytes(listing.get_mesh_bytes(connection, shape_id)), unit
    mesh = _load_archive_member(resources, value) or load_mesh(value, resources.process_pool)
    return mesh, find_unit(resources, value)


def _have_same_bytes(first: Any, second: Any) -> bool:
    if isinstance(first, Upload) and isinstance(second, Upload):
        return first.data == second.data
    first_path, second_path = _get_path(first), _get_path(second)
    if not (first_path and second_path and first_path.is_file() and second_path.is_file()):
        return False
    return filecmp.cmp(first_path, second_path, shallow=False)


def _get_path(value: Any) -> Path | None:
    return to_path(value) if isinstance(value, str | os.PathLike) else None
