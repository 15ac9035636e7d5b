"""The JSON bodies of responses.

They are independent of the library's types, so a change there cannot alter the JSON. `model_validate` copies the
attributes of a library object by name, and raises if one is missing: give a renamed attribute a `validation_alias`.
"""

import operator
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from shapedex_server.api.tokens import Role


class _Model(BaseModel):
    model_config = ConfigDict(from_attributes=True, use_attribute_docstrings=True)


class Error(_Model):
    detail: str
    """A message for people. Its wording can change."""
    code: str
    """A stable identifier for programs."""


class Session(_Model):
    role: Role | None
    """Null if the client is not authenticated."""
    needs_token: bool


# Search


class SearchHit(_Model):
    id: int
    score: float
    """At most 1. Higher is more similar."""
    paths: list[str]
    extents: list[float]
    dimensions: list[float] | None
    """The sides of the tightest box in millimetres, longest first. Null until the shape is measured."""
    relative_sizes: list[float]
    """The size of each of `paths`, relative to the first. It is 1 unless their units differ."""
    copies: list[FoldedHit]
    """With `fold`, the duplicates of this shape that were removed from the list."""


class FoldedHit(SearchHit):
    mirrored: bool


class SearchResult(_Model):
    results: list[SearchHit]
    notes: list[str]
    note_codes: list[str]
    """A stable identifier for each of `notes`, in the same order."""


class QueryInterpretation(_Model):
    kind: Literal["class", "concept", "text", "filter"]
    name: str
    filter: dict[str, int | float | str | list[float]] = Field(default={}, exclude_if=operator.not_)
    """The filters that the text's measurements gave. Absent if there are none."""


class TextSearchResult(SearchResult):
    understood_as: QueryInterpretation


class Contribution(_Model):
    score: float
    share: float


class ScoreExplanation(_Model):
    id: int
    parts: dict[str, Contribution]


class ScoreExplanationList(_Model):
    likenesses: list[ScoreExplanation]


class FilterDefinition(_Model):
    name: str
    type: Literal["string", "integer"]
    label: str
    description: str
    choices: list[str]
    """Empty if any value is allowed."""
    example: str
    is_advanced: bool
    """Whether a form can hide it until it is asked for."""


class FilterList(_Model):
    filters: list[FilterDefinition]


# Shapes


class Shape(_Model):
    id: int
    paths: list[str]
    triangles: int
    points: int
    area: float
    extents: list[float]
    dimensions: list[float] | None
    """The sides of the tightest box in millimetres, longest first. Null until the shape is measured."""


class Hole(_Model):
    diameter: float
    depth: float
    through: bool
    position: list[float]
    """The midpoint of its axis."""
    axis: list[float]


class ShapeDetails(Shape):
    unit: str | None
    """Lengths are in millimetres. This is "mm" if the format or root states a unit, and null if it is assumed."""
    volume: float | None
    """Null unless the shape is closed and measured."""
    holes: list[Hole] | None
    """Null until the shape is measured."""
    upright: list[list[float]]
    """The rotation matrix that makes it upright along y."""


class ShapePage(_Model):
    results: list[Shape]
    next: int | None
    """The `after` of the next page. Null on the last page."""


# Status


class Root(_Model):
    path: str
    reachable: bool
    excludes: list[str]
    unit: str
    unavailable_reason: str | None
    host: str | None


class RootList(_Model):
    roots: list[Root]


class Activity(_Model):
    stage: str
    done: int
    total: int


class ActivityList(_Model):
    activities: list[Activity]


class EmbeddingStatus(_Model):
    shapes: int
    missing: int
    unavailable: str | None


class Failure(_Model):
    path: str
    error: str


class FileWarning(_Model):
    path: str
    code: str
    message: str


class Status(_Model):
    shapes: int
    files: int
    pending: int
    """Shapes that are stored but not fully searchable yet."""
    indexing: bool
    activities: list[Activity]
    learned: EmbeddingStatus
    failed: int
    failures: list[Failure]
    descriptors: dict[str, dict[str, int | float | str]]
    """The parameters of each descriptor."""
    missing: int
    """Files that have disappeared, and keep their ids until they expire."""
    roots: list[Root]
    unsupported: int
    """Model files in formats that are not read."""
    unsupported_files: list[Failure]
    warned: int
    """Indexed files in which something was repaired or omitted."""
    warnings: list[FileWarning]


# Classes and concepts


class ClassInfo(_Model):
    name: str
    source: str
    samples: int
    trained: list[str]


class ClassDetails(ClassInfo):
    script: str | None


class ClassList(_Model):
    classes: list[ClassInfo]


class Sample(_Model):
    number: int
    parameters: dict[str, float]


class SampleList(_Model):
    samples: list[Sample]


class Parameter(_Model):
    name: str
    low: float
    high: float


class Preview(_Model):
    name: str
    domain: list[Parameter]
    parameters: dict[str, float]
    vertices: list[float]
    """The x, y and z of each vertex, flattened."""
    faces: list[int]
    """The three vertex indices of each triangle, flattened."""


class ConceptInfo(_Model):
    name: str
    noun: str
    filter: str | None
    """The kind of its one-class classifier. Null until there are picks."""
    proposals: int
    picks: list[int]
    bundled: bool


class ConceptList(_Model):
    concepts: list[ConceptInfo]


class Proposal(Sample):
    thumbnail: str


class ProposalRound(_Model):
    name: str
    sheet: str
    """The URL of the contact sheet."""
    proposals: list[Proposal]


# Duplicates


class DuplicateMember(_Model):
    id: int
    path: str
    bytes: int
    relation: str
    scale: float
    deviation: float
    note: str | None
    wasted_bytes: int
    action: Literal["keep", "redundant", "review"]
    reason: str
    mirrored: bool
    file_id: int
    kept_path: str | None


class DuplicateGroup(_Model):
    id: int
    wasted_bytes: int
    members: list[DuplicateMember]


class DuplicateReport(_Model):
    groups: list[DuplicateGroup]
    group_count: int
    wasted_bytes: int
    unexamined: int
    """The number of shapes that have not been checked for duplicates yet."""


class DistinctPair(_Model):
    id: int
    file_ids: list[int]
    paths: list[str]


class DistinctPairList(_Model):
    pairs: list[DistinctPair]


class Comparison(_Model):
    relation: str
    scale: float
    mirrored: bool
    deviation: float
    mean_deviation: float
    note: str | None
    triangles: list[int]
    explanation: str
