"""Load the meshes and images that a caller supplies. Input that could crash a parser is read in a subprocess."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from shapedex.cad.measure import measure_mesh
from shapedex.cad.measurements import Hole, Measurements
from shapedex.constants import REQUEST_TIMEOUT_SECONDS
from shapedex.errors import ParseError
from shapedex.geometry.mesh import Mesh
from shapedex.geometry.surface import build_proxy_surface
from shapedex.io.formats import FORMATS, get_format_name
from shapedex.io.formats.inventory import Inventory
from shapedex.io.formats.parsing import HEADER_BYTES, check_limits, parse_mesh
from shapedex.io.images import QueryImage, parse_image
from shapedex.io.inputs import IMAGE_FORMATS, MeshInput, Upload
from shapedex.io.resource_paths import read_resource
from shapedex.io.sources import Source, build_file_source, build_model_source, decompress_model
from shapedex.progress import Note
from shapedex.runtime.process_pool import ProcessPool
from shapedex.units import check_unit, get_millimetres_per_unit


@dataclass(frozen=True)
class FileInfo:
    """What is read from a model file."""

    # Including the `dropped` ones, which are degenerate or repeated.
    triangles: int
    dropped: int
    points: int
    # Lengths are in millimetres.
    area: float
    # The sides of the axis-aligned box, and those of the tightest box, longest first.
    extents: list[float]
    dimensions: list[float]
    # None unless the surface is closed.
    volume: float | None
    holes: list[Hole]
    # "mm" if its format or root states a unit. None if millimetres are only assumed.
    unit: str | None
    # What was repaired or omitted.
    warnings: list[Note]


@dataclass(frozen=True)
class IsolatedRunner:
    """A `TaskRunner` for a mesh that a client supplied. Tasks run under the limits of an upload."""

    process_pool: ProcessPool
    # Identifies the mesh in error messages.
    name: str

    def __call__[Result](self, function: Callable[..., Result], /, *arguments: Any) -> Result:
        try:
            return self.process_pool.call(function, *arguments, timeout_seconds=REQUEST_TIMEOUT_SECONDS)
        except ParseError as error:
            raise ParseError(f"Cannot compute the descriptors of {self.name}: {error}", error.code) from error


def inspect_model(path: str | os.PathLike[str], unit: str | None = None) -> FileInfo:
    """Read and measure the model file at `path` without a database. `unit` applies if its format has none."""
    check_unit(unit)
    with ProcessPool(1, is_background=False) as process_pool:
        return _call_with_source(partial(_inspect_source, default_unit=unit), os.fspath(path), process_pool)


def load_mesh(value: MeshInput, process_pool: ProcessPool) -> Mesh:
    """Convert `value` to a mesh. Errors name the file."""
    return process_mesh(_return_mesh, value, process_pool)


def process_mesh[Result](function: Callable[[Mesh], Result], value: MeshInput, process_pool: ProcessPool) -> Result:
    """Return `function` of the mesh of `value`. It runs in the process that parses, so a huge mesh is not copied."""
    if isinstance(value, Upload):
        with _name_errors(value.name):
            task = partial(_process_upload, function)
            return process_pool.call(task, value, timeout_seconds=REQUEST_TIMEOUT_SECONDS)
    if isinstance(value, str | os.PathLike):
        return _call_with_source(partial(process_source, function), os.fspath(value), process_pool)
    return function(value if isinstance(value, Mesh) else _convert_object(value))


def _return_mesh(mesh: Mesh) -> Mesh:
    return mesh


def prepare_query(mesh: Mesh) -> tuple[Mesh, Measurements]:
    """Return the surface that descriptors see, and the size, for which that surface is too coarse."""
    return build_proxy_surface(mesh), measure_mesh(mesh, with_holes=False)


def load_image(file: Upload | Path, process_pool: ProcessPool) -> QueryImage:
    """The format is detected from the contents, since a pasted image can have any name."""
    name = file.name if isinstance(file, Upload) else str(file)
    hint = "" if get_format_name(name) in IMAGE_FORMATS else f"; a model's name ends in one of .{', .'.join(FORMATS)}"
    with _name_errors(name, hint):
        if isinstance(file, Upload):
            return process_pool.call(parse_image, file.data, timeout_seconds=REQUEST_TIMEOUT_SECONDS)
        return parse_image(read_source(build_file_source(os.path.expanduser(file)), get_format_name(name)))  # noqa: PTH111


def read_source(source: Source, format_name: str) -> bytes:
    """Check the limits of the format before reading the whole file."""
    with source.open() as (file, size):
        check_limits(file.read(HEADER_BYTES), size, format_name)
        file.seek(0)
        return file.read()


def process_source[Result](function: Callable[[Mesh], Result], source: Source, format_name: str) -> Result:
    return function(parse_mesh(read_source(source, format_name), format_name, partial(read_resource, source)))


def _inspect_source(source: Source, format_name: str, default_unit: str | None) -> FileInfo:
    inventory = Inventory()
    mesh = parse_mesh(read_source(source, format_name), format_name, partial(read_resource, source), inventory)
    scale = get_millimetres_per_unit(unit := FORMATS[format_name].unit or default_unit)
    return FileInfo(
        triangles=len(mesh.faces) + mesh.dropped,
        dropped=mesh.dropped,
        points=len(mesh.vertices),
        area=mesh.area * scale**2,
        extents=(mesh.extents * scale).tolist(),
        **vars(measure_mesh(mesh).scale(scale)),
        unit=unit and "mm",
        warnings=[Note(code, message) for code, message in sorted(inventory.warnings.items())],
    )


def _call_with_source[Result](
    function: Callable[[Source, str], Result], path: str, process_pool: ProcessPool
) -> Result:
    """Call `function(source, format_name)`, in a subprocess if the format's reader is native code."""
    with _name_errors(path):
        # Path.expanduser raises on a name such as ~draft.stl.
        source, format_name = build_model_source(os.path.expanduser(path))  # noqa: PTH111
        if format_name in FORMATS and FORMATS[format_name].is_native:
            return process_pool.call(function, source, format_name)
        return function(source, format_name)


def _process_upload[Result](function: Callable[[Mesh], Result], upload: Upload) -> Result:
    """An upload cannot reference other files."""
    return function(parse_mesh(*decompress_model(upload.name, upload.data)))


def _convert_object(value: Any) -> Mesh:
    from shapedex.geometry.conversion import to_mesh

    return to_mesh(value, up_axis=_get_up_axis(value))


def _get_up_axis(value: Any) -> str:
    """A trimesh object has the up axis in its metadata, or else that of the format from which it was loaded."""
    metadata = getattr(value, "metadata", {})
    # `trimesh.load_mesh` discards the source, but names the mesh after its file.
    file_type = getattr(getattr(value, "source", None), "file_type", None) or metadata.get("name")
    file_format = FORMATS.get(get_format_name(f".{file_type}"))
    return str(metadata.get("up_axis", file_format.up_axis if file_format else "y"))


@contextmanager
def _name_errors(name: str, hint: str = "") -> Iterator[None]:
    try:
        yield
    except ParseError as error:
        raise ParseError(f"Cannot read {name}: {error}{hint}", error.code) from error
