"""Look up classes: the user's, and the bundled ones, which are stored on first use."""

from dataclasses import dataclass

from shapedex.classes import class_rows
from shapedex.classes.generators.bundle import list_bundled_names, read_bundled_script
from shapedex.db.connection import Connection
from shapedex.errors import NotFoundError


@dataclass(frozen=True)
class ClassInfo:
    name: str
    # "bundled", "script" or "examples".
    source: str
    # 0 for a bundled class that has not been used yet.
    samples: int
    # The methods for which it is trained. Others are trained on first use.
    trained: list[str]


@dataclass(frozen=True)
class ClassDetails(ClassInfo):
    script: str | None


def list_classes(connection: Connection) -> list[ClassInfo]:
    names = [*list_bundled_names(), *(stored_class.name for stored_class in class_rows.list_stored_classes(connection))]
    details_by_name = {details.name: details for name in names if (details := find_class(connection, name))}
    return [
        ClassInfo(name, details.source, details.samples, details.trained)
        for name, details in sorted(details_by_name.items())
    ]


def find_class(connection: Connection, name: str) -> ClassDetails | None:
    stored = class_rows.find_stored_class(connection, name)
    if stored and stored.source == "concept":
        return None
    is_user_defined = stored is not None and stored.source != "bundled"
    if not is_user_defined and (
        bundled_name := class_rows.find_equivalent_name(connection, name, list_bundled_names())
    ):
        script = read_bundled_script(bundled_name)
        # A bundled class whose script has changed in an upgrade counts as untrained.
        if stored is None or stored.script != script:
            return ClassDetails(bundled_name, "bundled", 0, [], script)
    if stored is None:
        return None
    return ClassDetails(stored.name, stored.source, stored.sample_count, sorted(stored.methods), stored.script)


def get_class(connection: Connection, name: str) -> ClassDetails:
    if (details := find_class(connection, name)) is None:
        raise NotFoundError(describe_unknown_class(name, [info.name for info in list_classes(connection)]))
    return details


def describe_unknown_class(name: str, alternatives: list[str]) -> str:
    return f"There is no class called {name!r}. Add it with `shapedex class add`, or try: {', '.join(alternatives)}."
