"""Measure retrieval on a labelled library: each file is a query against all others, through the real search."""

import os.path
from collections import Counter, defaultdict
from copy import replace
from dataclasses import dataclass

import numpy as np

from shapedex.catalog.filters import Filter
from shapedex.constants import MAX_LIMIT
from shapedex.db.connection import Connection
from shapedex.errors import InvalidRequestError
from shapedex.evaluation.labels import label_files
from shapedex.evaluation.metrics import compute_precision_curve, compute_retrieval_metrics
from shapedex.progress import Progress
from shapedex.search.examples import search_by_example
from shapedex.search.query import Query, SearchOptions


@dataclass(frozen=True)
class Evaluation:
    queries: int
    classes: int
    # The mean of each metric over the queries.
    measures: dict[str, float]
    # The mean precision at each recall level.
    precision: list[float]


def evaluate_retrieval(connection: Connection, labels: str, options: SearchOptions, progress: Progress) -> Evaluation:
    """Unlabelled files are ignored. Files that contain the same shape are adjacent in a ranking, as in a search."""
    rows = connection.execute("SELECT path, shape_id FROM library ORDER BY path").fetchall()
    shape_id_by_path: dict[str, int] = dict(rows)
    label_by_path = label_files(shape_id_by_path, labels)
    class_sizes = Counter(label_by_path.values())
    query_paths = [path for path, label in label_by_path.items() if class_sizes[label] > 1]
    if not query_paths:
        raise InvalidRequestError(f"No two indexed files share a class under {labels!r}. Ingest the models first.")
    paths_by_shape_id = defaultdict(list)
    for path in label_by_path:
        paths_by_shape_id[shape_id_by_path[path]].append(path)
    directory = os.path.commonpath(list(label_by_path)) if len(label_by_path) < len(rows) else None
    options = replace(options, limit=min(len(rows), MAX_LIMIT), filter=Filter(folder=directory))

    progress.begin_stage("Querying", len(query_paths))
    metrics, curves = [], []
    for query_path in query_paths:
        query_id, label = shape_id_by_path[query_path], label_by_path[query_path]
        hits = search_by_example(connection, Query(shape_ids=[query_id]), options).hits
        ranked_paths = (
            path for shape_id in (query_id, *(hit.id for hit in hits)) for path in paths_by_shape_id[shape_id]
        )
        relevance = np.array([label_by_path[path] == label for path in ranked_paths if path != query_path])
        metrics.append(compute_retrieval_metrics(relevance, class_sizes[label] - 1))
        curves.append(compute_precision_curve(relevance, class_sizes[label] - 1))
        progress.advance()
    means = {name: float(np.mean([values[name] for values in metrics])) for name in metrics[0]}
    class_count = len({label_by_path[path] for path in query_paths})
    return Evaluation(len(query_paths), class_count, means, np.mean(curves, axis=0).tolist())
