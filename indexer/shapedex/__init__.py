"""3D shape search on PostgreSQL. Start with `Library.open()`.

The names in `__all__` and `shapedex.constants` are the public API. Each name is imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shapedex.atomic import create_atomically as create_atomically
    from shapedex.cad.measurements import Hole as Hole
    from shapedex.catalog.activity import Activity as Activity
    from shapedex.catalog.filters import FILTER_FIELDS as FILTER_FIELDS
    from shapedex.catalog.filters import Filter as Filter
    from shapedex.catalog.filters import FilterField as FilterField
    from shapedex.catalog.listing import Shape as Shape
    from shapedex.catalog.listing import ShapeDetails as ShapeDetails
    from shapedex.catalog.roots import Root as Root
    from shapedex.catalog.status import EmbeddingStatus as EmbeddingStatus
    from shapedex.catalog.status import Failure as Failure
    from shapedex.catalog.status import FileWarning as FileWarning
    from shapedex.catalog.status import Status as Status
    from shapedex.classes.class_lookup import ClassDetails as ClassDetails
    from shapedex.classes.class_lookup import ClassInfo as ClassInfo
    from shapedex.classes.concept_learning import ProposalRound as ProposalRound
    from shapedex.classes.concept_lookup import ConceptInfo as ConceptInfo
    from shapedex.classes.generators.demo import write_demo_models as write_demo_models
    from shapedex.classes.generators.host import Generator as Generator
    from shapedex.classes.generators.host import Parameter as Parameter
    from shapedex.classes.samples import Sample as Sample
    from shapedex.classes.samples import generate_samples as generate_samples
    from shapedex.classes.samples import render_sample_sheet as render_sample_sheet
    from shapedex.db.backup.manifest import BackupSummary as BackupSummary
    from shapedex.duplicates.distinct_pairs import DistinctPair as DistinctPair
    from shapedex.duplicates.pair_comparison import Comparison as Comparison
    from shapedex.duplicates.relations import RELATIONS as RELATIONS
    from shapedex.duplicates.relations import Relation as Relation
    from shapedex.duplicates.report import DuplicateGroup as DuplicateGroup
    from shapedex.duplicates.report import DuplicateMember as DuplicateMember
    from shapedex.duplicates.report import DuplicateReport as DuplicateReport
    from shapedex.embedding.model import ImageTextModel as ImageTextModel
    from shapedex.errors import EmbeddingsUnavailableError as EmbeddingsUnavailableError
    from shapedex.errors import InvalidRequestError as InvalidRequestError
    from shapedex.errors import LibraryClosedError as LibraryClosedError
    from shapedex.errors import ModelUnavailableError as ModelUnavailableError
    from shapedex.errors import NotFoundError as NotFoundError
    from shapedex.errors import ParseError as ParseError
    from shapedex.errors import ShapedexError as ShapedexError
    from shapedex.errors import UnavailableError as UnavailableError
    from shapedex.evaluation.plots import plot_precision_recall as plot_precision_recall
    from shapedex.evaluation.retrieval import Evaluation as Evaluation
    from shapedex.geometry.mesh import Mesh as Mesh
    from shapedex.geometry.thumbnail import render_thumbnail as render_thumbnail
    from shapedex.ingest.report import IngestReport as IngestReport
    from shapedex.io.export import ExportFormat as ExportFormat
    from shapedex.io.export import export_mesh as export_mesh
    from shapedex.io.inputs import Upload as Upload
    from shapedex.library import Library as Library
    from shapedex.progress import Note as Note
    from shapedex.progress import Progress as Progress
    from shapedex.runtime.loading import FileInfo as FileInfo
    from shapedex.runtime.loading import inspect_model as inspect_model
    from shapedex.search.embeddings import Embeddings as Embeddings
    from shapedex.search.explanation import Contribution as Contribution
    from shapedex.search.explanation import ScoreExplanation as ScoreExplanation
    from shapedex.search.results import FoldedHit as FoldedHit
    from shapedex.search.results import QueryInterpretation as QueryInterpretation
    from shapedex.search.results import SearchHit as SearchHit
    from shapedex.search.results import SearchResult as SearchResult
    from shapedex.settings import Settings as Settings
    from shapedex.settings import read_boolean_variable as read_boolean_variable
    from shapedex.units import format_dimensions as format_dimensions
    from shapedex.units import format_quantity as format_quantity

_NAMES_BY_MODULE = {
    "atomic": "create_atomically",
    "cad.measurements": "Hole",
    "catalog.activity": "Activity",
    "catalog.filters": "FILTER_FIELDS Filter FilterField",
    "catalog.listing": "Shape ShapeDetails",
    "catalog.roots": "Root",
    "catalog.status": "EmbeddingStatus Failure FileWarning Status",
    "classes.class_lookup": "ClassDetails ClassInfo",
    "classes.concept_learning": "ProposalRound",
    "classes.concept_lookup": "ConceptInfo",
    "classes.generators.demo": "write_demo_models",
    "classes.generators.host": "Generator Parameter",
    "classes.samples": "Sample generate_samples render_sample_sheet",
    "db.backup.manifest": "BackupSummary",
    "duplicates.distinct_pairs": "DistinctPair",
    "duplicates.pair_comparison": "Comparison",
    "duplicates.relations": "RELATIONS Relation",
    "duplicates.report": "DuplicateGroup DuplicateMember DuplicateReport",
    "embedding.model": "ImageTextModel",
    "errors": "EmbeddingsUnavailableError InvalidRequestError LibraryClosedError ModelUnavailableError "
    "NotFoundError ParseError ShapedexError UnavailableError",
    "evaluation.plots": "plot_precision_recall",
    "evaluation.retrieval": "Evaluation",
    "geometry.mesh": "Mesh",
    "geometry.thumbnail": "render_thumbnail",
    "ingest.report": "IngestReport",
    "io.export": "ExportFormat export_mesh",
    "io.inputs": "Upload",
    "library": "Library",
    "progress": "Note Progress",
    "runtime.loading": "FileInfo inspect_model",
    "search.embeddings": "Embeddings",
    "search.explanation": "Contribution ScoreExplanation",
    "search.results": "FoldedHit QueryInterpretation SearchHit SearchResult",
    "settings": "Settings read_boolean_variable",
    "units": "format_dimensions format_quantity",
}
_MODULE_BY_NAME = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}

# Type checkers use the imports above, and would accept any name if they saw `__getattr__`.
if not TYPE_CHECKING:
    __all__ = sorted(_MODULE_BY_NAME)

    def __getattr__(name: str) -> object:
        if name == "constants":
            return import_module("shapedex.constants")
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module 'shapedex' has no attribute {name!r}")
        return getattr(import_module(f"shapedex.{_MODULE_BY_NAME[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
