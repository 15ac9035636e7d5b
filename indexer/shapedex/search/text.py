"""Search by text: a class, a concept or free text. For a trained class or concept, no numerical library is loaded."""

import shlex
from copy import replace

from shapedex.catalog import listing
from shapedex.catalog.filters import Filter
from shapedex.catalog.status import has_missing_embeddings
from shapedex.classes import class_lookup, class_rows, concept_lookup
from shapedex.constants import EMBEDDING_METHOD, FUSED_METHOD
from shapedex.db.connection import Connection, open_snapshot
from shapedex.errors import EmbeddingsUnavailableError, InvalidRequestError, NotFoundError
from shapedex.index.validation import validate_method
from shapedex.progress import Note
from shapedex.search.context import SearchContext
from shapedex.search.examples import search_by_example
from shapedex.search.execution import (
    OPTIONS_SQL,
    VECTORS_SQL,
    execute_ranking,
    note_missing_measurements,
    require_indexed,
)
from shapedex.search.measurement_phrases import Extraction, extract_conditions
from shapedex.search.query import Query, SearchOptions
from shapedex.search.results import QueryInterpretation, SearchHit, SearchResult

_MAX_NAMED_FILES = 200
_CLASS_RANKING_SQL = f"search_by_class(%(text)s, {OPTIONS_SQL}, %(shape_ids)s::bigint[], %(unlike_ids)s::bigint[])"
_FREE_TEXT_RANKING_SQL = f"""rank_text(
    %(text)s, NULL, {VECTORS_SQL}, 1,
    get_shape_vectors(%(shape_ids)s::bigint[]), get_shape_vectors(%(unlike_ids)s::bigint[]), {OPTIONS_SQL})"""


def search_by_text(context: SearchContext, query: Query, options: SearchOptions) -> SearchResult:
    """Turn the measurements in `query.text` into filters, and search for the remaining words."""
    if options.same_size:
        raise InvalidRequestError('same_size applies only to a search by example. In text, write "40 x 40 x 20 mm".')
    extraction = extract_conditions(text := str(query.text))
    with context.acquire_connection() as connection:
        if extraction.conditions and _is_name(connection, text, Filter(**extraction.conditions)):
            extraction = Extraction(text)
        conditions = extraction.omit_overridden(options.filter.conditions)
        options = replace(options, filter=replace(options.filter, **conditions))
        notes = note_missing_measurements(connection, options)
        has_words = any(map(str.isalnum, extraction.text))
        if not has_words:
            result = _search_filter(connection, query, options)
    if has_words:
        result = _search_words(context, replace(query, text=extraction.text), options)
    if extraction.conditions and (unused_text := extraction.unused_text):
        notes.append(Note("measurement_ignored", f"The measurements in {unused_text!r} were not used as filters."))
    assert result.understood_as is not None
    return SearchResult(result.hits, replace(result.understood_as, filter=conditions), notes + result.notes)


def _is_name(connection: Connection, text: str, text_filter: Filter) -> bool:
    """Return whether `text` names a class, or names files that `text_filter` would all exclude.

    The numbers of "40x40 mm fan duct" or "3 hole punch" need not describe the model itself.
    """
    query = """SELECT bool_or(EXISTS (SELECT FROM filter_shapes(%s::jsonb) WHERE file_id = named.id OFFSET 0))
               FROM (SELECT id FROM file WHERE path_terms @@ build_terms_query(%s) AND shape_id IS NOT NULL
                     LIMIT %s) AS named"""
    connection.execute("SELECT validate_filter(%s::jsonb)", [text_filter.to_json()])
    [(has_match,)] = connection.execute(query, [text_filter.to_json(), text, _MAX_NAMED_FILES], prepare=False)
    return has_match is False or _interpret_text(connection, text, FUSED_METHOD)[0].kind != "text"


def _search_filter(connection: Connection, query: Query, options: SearchOptions) -> SearchResult:
    if query.shape_ids:
        hits = search_by_example(connection, query, options).hits
    else:
        ranking_sql = "rank_by_filter(%(limit)s::integer, %(filter)s::jsonb, %(unlike_ids)s::bigint[])"
        hits = execute_ranking(connection, ranking_sql, vars(query), options)
    return SearchResult(hits, QueryInterpretation("filter", ""))


def _search_words(context: SearchContext, query: Query, options: SearchOptions) -> SearchResult:
    """Search for the class or concept that `query.text` names, which is trained on first use, or else for free text."""
    assert query.text is not None
    with context.acquire_connection() as connection:
        if query.shape_ids or query.unlike_ids:
            require_indexed(connection, [*query.shape_ids, *query.unlike_ids], options.method)
        interpretation, is_trained = _interpret_text(connection, query.text, options.method)
        if is_trained:
            return _search_class(connection, interpretation, query, options)
        notes = _check_free_text(connection, query.text, options.method) if interpretation.kind == "text" else []
    if interpretation.kind == "text":
        return SearchResult(_search_free_text(context, query, options, notes), interpretation, notes)
    _train_class_or_concept(context, interpretation, options.method)
    with context.acquire_connection() as connection:
        return _search_class(connection, interpretation, query, options)


def _interpret_text(connection: Connection, text: str, method: str) -> tuple[QueryInterpretation, bool]:
    """Also return whether `text` names a class or concept that is trained for `method`."""
    if method != EMBEDDING_METHOD:
        if details := class_lookup.find_class(connection, text):
            return QueryInterpretation("class", details.name), method in details.trained
        if (concept := concept_lookup.find_concept(connection, text)) and concept.filter:
            stored_class = class_rows.find_stored_class(connection, concept.name)
            return QueryInterpretation("concept", concept.name), bool(stored_class and method in stored_class.methods)
    return QueryInterpretation("text", text), False


def _train_class_or_concept(context: SearchContext, interpretation: QueryInterpretation, method: str) -> None:
    context.require_blocking(f"train the {interpretation.kind} {interpretation.name!r}")
    from shapedex.classes.class_editing import train_class

    with context.open_trainer(interpretation.name) as trainer:
        if interpretation.kind == "class":
            train_class(trainer, interpretation.name, method)
        else:
            from shapedex.classes.concept_learning import train_concept

            train_concept(trainer, interpretation.name, method)


def _search_class(
    connection: Connection, interpretation: QueryInterpretation, query: Query, options: SearchOptions
) -> SearchResult:
    hits = execute_ranking(connection, _CLASS_RANKING_SQL, vars(query) | {"text": interpretation.name}, options)
    if not hits and not connection.execute("SELECT FROM index_version WHERE is_active").rowcount:
        listing.require_empty_library(connection)
    return SearchResult(hits, interpretation)


def _check_free_text(connection: Connection, text: str, method: str) -> list[Note]:
    """Raise unless `method` matches free text. Return the notes on `text`."""
    notes = [] if method == EMBEDDING_METHOD else _suggest_concept(connection, text)
    if method not in (FUSED_METHOD, EMBEDDING_METHOD):
        validate_method(connection, method)
        raise _build_not_found_error(connection, text, f"Free text is not matched by the method {method!r}.", notes)
    return notes


def _search_free_text(
    context: SearchContext, query: Query, options: SearchOptions, notes: list[Note]
) -> list[SearchHit]:
    """A shape without an embedding is matched only by its name, and a note on that is appended to `notes`."""
    from shapedex.search.encoding import TextEncoder

    text = str(query.text)
    try:
        with TextEncoder(context, text).open_snapshot() as (connection, vectors):
            if has_missing_embeddings(connection):
                message = "Some shapes have no embedding yet, so only their names were searched."
                notes.append(Note("embeddings_incomplete", message))
            parameters = vars(query) | {"vectors": vectors or None}
            return execute_ranking(connection, _FREE_TEXT_RANKING_SQL, parameters, options)
    except EmbeddingsUnavailableError as error:
        if options.method == EMBEDDING_METHOD:
            raise
        cause = str(error)
    with context.acquire_connection() as connection, open_snapshot(connection):
        hits = execute_ranking(connection, _FREE_TEXT_RANKING_SQL, vars(query) | {"vectors": None}, options)
        # If only the filter excludes the matches, the text was understood.
        if not hits and not connection.execute("SELECT FROM find_path_matches(%s, '{}', NULL)", [text]).rowcount:
            raise _build_not_found_error(connection, text, cause, notes)
    notes.append(Note("names_only", f"Only file and folder names were searched. {cause}"))
    return hits


def _suggest_concept(connection: Connection, text: str) -> list[Note]:
    if (parts := concept_lookup.split_adjective_noun(connection, text)) is None:
        return []
    adjective, noun = parts
    name = shlex.quote(f"{adjective} {noun.name}")
    message = (
        f"{noun.name!r} is a known class, but {adjective!r} has not been taught. To teach it, "
        f"`shapedex concept propose {name}` shows samples, and `shapedex concept learn {name} NUMBER...` takes about "
        "five that match."
    )
    return [Note("unknown_adjective", message)]


def _build_not_found_error(connection: Connection, text: str, cause: str, notes: list[Note]) -> NotFoundError:
    names = [info.name for info in class_lookup.list_classes(connection)]
    names += [info.name for info in concept_lookup.list_concepts(connection) if info.filter]
    advice = [note.message for note in notes] or [class_lookup.describe_unknown_class(text, names)]
    return NotFoundError(" ".join([cause, *advice]), code="text_not_understood")
