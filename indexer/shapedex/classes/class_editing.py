"""Add, train and remove classes."""

from collections.abc import Sequence

from shapedex.classes import class_rows
from shapedex.classes.class_lookup import ClassDetails, get_class
from shapedex.classes.class_rows import ClassSource
from shapedex.classes.generators.host import Generator, check_sample_count
from shapedex.classes.training import Trainer
from shapedex.constants import DEFAULT_SAMPLES, FUSED_METHOD
from shapedex.db.connection import Connection
from shapedex.errors import InvalidRequestError
from shapedex.geometry.mesh import Mesh

MAX_NAME_LENGTH = 100


def add_script(
    connection: Connection,
    generator: Generator,
    name: str | None = None,
    count: int = DEFAULT_SAMPLES,
    seed: int = 0,
    replace: bool = False,
) -> str:
    """Store `generator` and `count` of its samples, and return the name of the class. A script error stores nothing."""
    meshes = generator.build_meshes(generator.sample_parameters(count, seed))
    return _save_class(connection, name or generator.name, "script", generator.script, meshes, replace)


def add_examples(connection: Connection, name: str, meshes: Sequence[Mesh], replace: bool = False) -> str:
    check_sample_count(len(meshes))
    return _save_class(connection, name, "examples", None, meshes, replace)


def _save_class(
    connection: Connection, name: str, source: ClassSource, script: str | None, meshes: Sequence[Mesh], replace: bool
) -> str:
    name = validate_name(name)
    with connection.transaction():
        class_rows.lock_name(connection, name)
        existing = class_rows.find_stored_class(connection, name)
        if existing and existing.source != "bundled" and not replace:
            raise InvalidRequestError(
                f"There is a class or concept called {existing.name!r} already. Replace it, or choose another name.",
                code="class_exists",
            )
        class_rows.save_class(connection, name, source, script, [mesh.to_bytes() for mesh in meshes])
    return name


def validate_name(name: str) -> str:
    """Return `name` with its whitespace normalized."""
    name = " ".join(name.split())
    if len(name) > MAX_NAME_LENGTH or not name.isprintable() or "/" in name or not any(map(str.isalnum, name)):
        raise InvalidRequestError(
            f"A name needs a letter or digit, no slash, and at most {MAX_NAME_LENGTH} characters: {name!r:.120}"
        )
    return name


def train_class(trainer: Trainer, name: str, method: str = FUSED_METHOD) -> ClassDetails:
    """Compute whatever a search by `method` lacks. In an empty library, the first ingest completes the training."""
    connection = trainer.connection
    with connection.transaction():
        class_rows.lock_name(connection, name)
        details = get_class(connection, name)
        if details.script and not details.samples:
            generator = Generator.load(details.script, details.name)
            meshes = generator.build_meshes(generator.sample_parameters(DEFAULT_SAMPLES, 0))
            _save_class(connection, details.name, "bundled", details.script, meshes, replace=True)
    trainer.train_in_active_version(details.name, method)
    return get_class(connection, name)


def remove_class(connection: Connection, name: str) -> ClassDetails:
    """A bundled class loses only its training."""
    details = get_class(connection, name)
    class_rows.delete_class(connection, details.name)
    return details
