"""Parse the arguments of a search. A query of ids or text loads no numerical library."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from io import IOBase
from numbers import Integral, Number
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shapedex.catalog.filters import Filter
from shapedex.catalog.shape_record import ShapeRecord
from shapedex.constants import DEFAULT_LIMIT, FUSED_METHOD, MAX_EXAMPLES, MAX_LIMIT, MAX_TEXT_LENGTH
from shapedex.errors import InvalidRequestError
from shapedex.io.archives.file_names import strip_compression_suffix
from shapedex.io.formats import FORMATS, get_format_name
from shapedex.io.inputs import IMAGE_FORMATS, MeshInput

if TYPE_CHECKING:
    from PIL.Image import Image

type ShapeReference = int | ShapeRecord
type QueryItem = ShapeReference | MeshInput | Image
type QueryInput = QueryItem | Iterable[QueryItem]


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    limit: int = DEFAULT_LIMIT
    method: str = FUSED_METHOD
    diffusion: bool = True
    filter: Filter = field(default_factory=Filter)
    # Return one hit for each group of duplicates.
    fold: bool = False
    # Rank by shape and real size together.
    same_size: bool = False
    # Score every shape, without the prefilter.
    exhaustive: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.limit, Integral) or isinstance(self.limit, bool):
            raise InvalidRequestError(f"limit must be an integer, not {self.limit!r}.")
        if not 1 <= self.limit <= MAX_LIMIT:
            raise InvalidRequestError(f"limit must be from 1 to {MAX_LIMIT}, not {self.limit}.")


@dataclass
class Query:
    text: str | None = None
    # Indexed shapes: the positive examples, and the negative ones.
    shape_ids: list[int] = field(default_factory=list)
    unlike_ids: list[int] = field(default_factory=list)
    # Meshes, images and files that are not loaded yet.
    inputs: list[Any] = field(default_factory=list)


def parse_query(
    value: QueryInput | None,
    text: str | None = None,
    like: ShapeReference | Iterable[ShapeReference] = (),
    unlike: ShapeReference | Iterable[ShapeReference] = (),
) -> Query:
    """Classify each item of `value` as an id, text, or an input to load."""
    query, texts = Query(unlike_ids=to_shape_ids(unlike, "unlike")), [] if text is None else [text]
    for item in iterate_items(value):
        if is_shape_reference(item):
            query.shape_ids.append(to_shape_id(item))
        elif isinstance(item, str) and not _is_path(item):
            texts.append(item)
        elif item is None or isinstance(item, Number) or (isinstance(item, list) and not _is_single_object(item)):
            raise InvalidRequestError(
                f"A query is a path, an id, text, a mesh, a NumPy array or an image, not {item!r:.100}."
            )
        elif isinstance(item, bytes | bytearray | IOBase):
            raise InvalidRequestError("To search with a file's contents, pass shapedex.Upload(name, data).")
        else:
            query.inputs.append(item)
    query.shape_ids += to_shape_ids(like, "like")
    example_count = len(query.shape_ids) + len(query.inputs)
    if len(texts) > 1 or (texts and query.inputs):
        raise InvalidRequestError(f"The text {texts[0]!r:.100} can be combined only with the ids of indexed shapes.")
    if texts:
        query.text = _normalize_text(texts[0])
    elif not 1 <= example_count <= MAX_EXAMPLES:
        raise InvalidRequestError(f"A search takes from 1 to {MAX_EXAMPLES} examples, not {example_count}.")
    return query


def iterate_items(value: Any) -> Iterator[Any]:
    """Yield the items of a collection, or else `value` itself. An array or a `(vertices, faces)` pair is one item."""
    if value is None:
        return
    if isinstance(value, Mapping):
        raise InvalidRequestError(f"Expected one item or a list of them, not a {type(value).__name__}.")
    is_collection = (
        isinstance(value, Iterable)
        and not isinstance(value, str | bytes | bytearray | IOBase)
        and not _is_single_object(value)
    )
    yield from value if is_collection else [value]


def is_shape_reference(value: object) -> bool:
    return isinstance(value, Integral | ShapeRecord) and not isinstance(value, bool)


def to_shape_id(value: Any, parameter_name: str = "shape") -> int:
    if not is_shape_reference(value):
        raise InvalidRequestError(f"{parameter_name} must be a shape id, a hit or a shape, not {value!r:.100}.")
    return value.id if isinstance(value, ShapeRecord) else operator.index(value)


def to_shape_ids(values: Any, parameter_name: str) -> list[int]:
    return [to_shape_id(value, parameter_name) for value in iterate_items(values)]


def _is_single_object(value: Any) -> bool:
    if hasattr(value, "vertices") or hasattr(value, "geometry"):
        return True
    if hasattr(value, "ndim"):
        # A one-dimensional array is a list of ids.
        return bool(value.ndim != 1)
    return (
        isinstance(value, list | tuple)
        and len(value) == 2
        and all(map(_is_matrix, value))
        and (isinstance(value, tuple) or _has_integer_entries(value[1]))
    )


def _is_matrix(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and isinstance(value[0], list | tuple) and not any(map(_is_matrix, value[:1]))
    return getattr(value, "ndim", None) == 2


def _has_integer_entries(matrix: Any) -> bool:
    """Two greyscale images are not a mesh, so the matrix must also have the width of a triangle or a quad."""
    return len(matrix) > 0 and len(matrix[0]) in (3, 4) and isinstance(matrix[0][0], Integral)


def _is_path(text: str) -> bool:
    """A mistyped file name must raise an error, and a word must not depend on the working directory."""
    if get_format_name(strip_compression_suffix(text)) in (*FORMATS, *IMAGE_FORMATS):
        return True
    return text.startswith(("/", "./", "../", "~/")) or (bool(Path(text).suffix) and Path(text).is_file())


def _normalize_text(text: object) -> str:
    if not isinstance(text, str):
        raise InvalidRequestError(f"text must be a string, not {text!r:.100}.")
    text = " ".join(text.split())
    if not any(map(str.isalnum, text)) or len(text) > MAX_TEXT_LENGTH:
        raise InvalidRequestError(f"A search needs a letter or digit, and at most {MAX_TEXT_LENGTH:,} characters.")
    return text
