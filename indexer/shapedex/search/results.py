"""The results of a search."""

import base64
import html
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, overload

from shapedex.catalog.shape_record import ShapeRecord
from shapedex.progress import Note
from shapedex.units import format_dimensions

# A notebook stores every thumbnail that it displays.
_MAX_DISPLAYED_HITS = 100
_GRID_STYLE = "display:grid;grid-template-columns:repeat(auto-fill,minmax(140px,1fr));gap:12px"
_CELL_STYLE = "margin:0;text-align:center;font-size:12px;overflow-wrap:anywhere"


@dataclass(frozen=True)
class SearchHit(ShapeRecord):
    id: int
    # At most 1. Higher is more similar.
    score: float
    # The files that contain the shape. Those that match the filter come first.
    paths: list[str]
    # In millimetres: the sides of its axis-aligned box, and those of its tightest box, longest first.
    extents: list[float]
    # None until the shape is measured.
    dimensions: list[float] | None
    # Those lengths are the first path's. This has a factor for each path, which is 1 unless its unit is another.
    relative_sizes: list[float]
    # With `fold`, the duplicates of this shape that were removed from the list.
    copies: list[FoldedHit] = field(default_factory=list)


@dataclass(frozen=True)
class FoldedHit(SearchHit):
    # Whether it is a mirror image of the hit into which it was folded.
    mirrored: bool = False


@dataclass(frozen=True)
class QueryInterpretation:
    # "filter" if the text has only measurements. `name` is then empty.
    kind: Literal["class", "concept", "text", "filter"]
    name: str
    # The conditions that the text's measurements gave, by field of `Filter`.
    filter: dict[str, Any] = field(default_factory=dict)


@dataclass
class SearchResult(Sequence[SearchHit]):
    """The hits, best first. Jupyter displays it as a grid of thumbnails."""

    hits: list[SearchHit]
    # None unless the query was text.
    understood_as: QueryInterpretation | None = None
    notes: list[Note] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._load_thumbnails: Callable[[list[int]], dict[int, bytes]] | None = None

    def set_thumbnail_loader(self, load_thumbnails: Callable[[list[int]], dict[int, bytes]]) -> None:
        self._load_thumbnails = load_thumbnails

    def __len__(self) -> int:
        return len(self.hits)

    def __iter__(self) -> Iterator[SearchHit]:
        return iter(self.hits)

    @overload
    def __getitem__(self, index: int) -> SearchHit: ...
    @overload
    def __getitem__(self, index: slice) -> list[SearchHit]: ...
    def __getitem__(self, index: int | slice) -> SearchHit | list[SearchHit]:
        return self.hits[index]

    def __getstate__(self) -> dict[str, Any]:
        """The loader holds the database URL, whose password must not be pickled."""
        return vars(self) | {"_load_thumbnails": None}

    def _repr_html_(self) -> str:
        hits = self.hits[:_MAX_DISPLAYED_HITS]
        thumbnails = self._load_thumbnails([hit.id for hit in hits]) if self._load_thumbnails and hits else {}
        cells = "".join(_render_cell(hit, thumbnails.get(hit.id)) for hit in hits)
        remarks = [note.message for note in self.notes]
        if len(hits) < len(self.hits) or not hits:
            remarks.append(f"Showing {len(hits):,} of {len(self.hits):,} hits." if hits else "No hits.")
        return f'<div style="{_GRID_STYLE}">{cells}</div>' + "".join(f"<p>{html.escape(text)}</p>" for text in remarks)


def _render_cell(hit: SearchHit, thumbnail: bytes | None) -> str:
    path = hit.paths[0] if hit.paths else ""
    name = html.escape(path.rpartition("/")[2])
    source = thumbnail and f"data:image/png;base64,{base64.b64encode(thumbnail).decode()}"
    image = f'<img src="{source}" alt="{name}" style="width:100%">' if source else ""
    # The classes stop MathJax from typesetting a file name that contains dollar signs.
    details = f"id {hit.id}, {hit.score:.3f}" + (f"<br>{format_dimensions(hit.dimensions)}" if hit.dimensions else "")
    caption = f'<figcaption class="tex2jax_ignore mathjax_ignore">{name}<br>{details}</figcaption>'
    return f'<figure style="{_CELL_STYLE}" title="{html.escape(path)}">{image}{caption}</figure>'
