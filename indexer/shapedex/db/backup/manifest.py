"""The metadata of a backup. The field names are JSON keys, in manifest.json and in the CLI's output."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from psycopg import sql

# Increment this when an older release could no longer restore the file correctly.
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Relation:
    schema: str
    name: str

    @property
    def identifier(self) -> sql.Identifier:
        return sql.Identifier(self.schema, self.name)

    @property
    def is_in_user_schema(self) -> bool:
        return self.schema != "shapedex"


@dataclass(frozen=True)
class Table(Relation):
    # Column name to type name, in column order. Generated columns are omitted.
    columns: dict[str, str]
    # Whether the rows are in COPY's binary format rather than its text format.
    binary: bool
    # The row count.
    rows: int = 0


@dataclass(frozen=True)
class SequenceState(Relation):
    last_value: int
    is_called: bool


@dataclass(frozen=True)
class Index:
    """An index on a table in the schema shapedex."""

    name: str
    table: str
    unique: bool
    # The text that follows USING in CREATE INDEX.
    definition: str


@dataclass(frozen=True)
class Manifest:
    # The format version.
    shapedex_backup: int
    release: str
    created: str
    revision: str
    pgvector_schema: str
    tables: list[Table]
    counters: list[SequenceState]
    indexes: list[Index]
    # Labels of the user objects outside Shapedex's schemas that the backup contains.
    own: list[str]
    # Descriptions of the objects that the backup omits.
    left_out: list[str]


@dataclass(frozen=True)
class BackupSummary:
    """The result of a backup or a restore."""

    file: str
    bytes: int
    created: str
    revision: str
    shapes: int
    # Labels of the user objects outside Shapedex's schemas that were included.
    own: list[str]
    # Descriptions of the objects that were omitted.
    left_out: list[str]
    # Labels of the user objects in the target database that a restore replaced or dropped.
    replaced: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)

    @classmethod
    def from_manifest(cls, path: Path, manifest: Manifest) -> Self:
        return cls(
            file=str(path),
            bytes=path.stat().st_size,
            created=manifest.created,
            revision=manifest.revision,
            shapes=sum(table.rows for table in manifest.tables if (table.schema, table.name) == ("shapedex", "shape")),
            own=manifest.own,
            left_out=manifest.left_out,
        )
