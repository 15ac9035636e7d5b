"""Samples of a class or concept, for a user to look at."""

from collections.abc import Sequence
from dataclasses import dataclass

from shapedex.arrays import Array
from shapedex.classes import class_rows
from shapedex.classes.class_lookup import get_class
from shapedex.classes.generators.host import Generator, check_sample_count
from shapedex.db.connection import Connection
from shapedex.geometry.contact_sheet import render_contact_sheet
from shapedex.geometry.mesh import Mesh
from shapedex.geometry.thumbnail import render_thumbnail


@dataclass(frozen=True)
class Sample:
    # Counted from 1.
    number: int
    # The generator's parameters. Empty for an example mesh.
    parameters: dict[str, float]
    mesh: Mesh


def build_samples(generator: Generator, numbers: Sequence[int], points: Array) -> list[Sample]:
    """Run `generator` on each row of the `(n, parameter_count)` array `points`."""
    rows = zip(numbers, points, generator.build_meshes(points), strict=True)
    return [Sample(number, generator.label_parameters(point), mesh) for number, point, mesh in rows]


def generate_samples(generator: Generator, count: int, seed: int = 0, offset: int = 0) -> list[Sample]:
    """Return `count` random samples, less the first `offset`. The same `seed` gives the same sequence."""
    return build_samples(generator, range(offset + 1, count + 1), generator.sample_parameters(count, seed)[offset:])


def list_class_samples(connection: Connection, name: str, count: int, seed: int, offset: int = 0) -> list[Sample]:
    """Generate samples of the class `name` or, if it has no generator, return its first examples."""
    check_sample_count(count)
    details = get_class(connection, name)
    if details.script:
        return generate_samples(Generator.load(details.script, details.name), count, seed, offset)
    stored_class = class_rows.find_stored_class(connection, name)
    meshes = class_rows.list_sample_meshes(connection, stored_class.id, count)[offset:] if stored_class else []
    return [Sample(number, {}, Mesh.from_bytes(data)) for number, data in enumerate(meshes, offset + 1)]


def render_sample_sheet(samples: Sequence[Sample]) -> bytes:
    """Return a PNG contact sheet on which each sample is captioned with its number."""
    check_sample_count(len(samples))
    thumbnails = [render_thumbnail(sample.mesh) for sample in samples]
    return render_contact_sheet(thumbnails, [str(sample.number) for sample in samples])
