"""Reproduce Grabner, Ullrich and Fellner 2015: classes trained from generators, and the affinity matrix."""

import time
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from harness import (
    Instance,
    add_max_calls_option,
    create_indexed_instance,
    create_parser,
    get_psb_directory,
    get_psb_labels_path,
    report_latency,
    report_result,
)
from shapedex import plot_precision_recall
from shapedex.classes import class_rows, training_rows
from shapedex.classes.learning.densities import build_density_scorer
from shapedex.db.connection import Connection
from shapedex.descriptors.distance_histogram import DistanceHistogramDescriptor
from shapedex.descriptors.registry import DescriptorConfig
from shapedex.evaluation.affinity import compute_affinity_matrix, compute_knn_affinity, diffuse_affinity
from shapedex.evaluation.metrics import compute_precision_curve, compute_retrieval_metrics
from shapedex.index.descriptor_rows import iterate_values
from shapedex.index.versions import get_active_version

PSB_LABELS_BY_CLASS = {"sedan car": "sedan", "commercial airplane": "commercial"}
TIMED_CLASS = "sedan car"
FLAGS_BY_RANKING = {
    "cells": ["--method", "cells", "--no-diffusion"],
    "words": ["--method", "words", "--no-diffusion"],
    "default": [],
}
TOP_COUNT = 16
KNN_RANK_SCALE = 20
RESTART_PROBABILITY = 0.15


def get_histogram_config(connection: Connection) -> DescriptorConfig:
    version = get_active_version(connection)
    assert version is not None
    [space] = version.select_geometric_spaces(DistanceHistogramDescriptor.name)
    return space.config


def report_retrieval(instance: Instance, labels_by_id: dict[int, str], output_directory: Path) -> None:
    for ranking, flags in FLAGS_BY_RANKING.items():
        curves = {}
        for name, label in PSB_LABELS_BY_CLASS.items():
            shape_ids = [hit["id"] for hit in instance.run_command("find", name, "--limit", 1000, *flags)["results"]]
            is_relevant = np.array([labels_by_id[shape_id] == label for shape_id in shape_ids])
            relevant_count = list(labels_by_id.values()).count(label)
            curves[name] = compute_precision_curve(is_relevant, relevant_count).tolist()
            average_precision = compute_retrieval_metrics(is_relevant, relevant_count)["map"]
            report_result(
                f"{name}, {ranking}",
                f"{is_relevant[:TOP_COUNT].sum()} of {relevant_count} in the top {TOP_COUNT} "
                f"| AP {average_precision:.3f}",
            )
            captions = {shape_id: labels_by_id[shape_id] for shape_id in shape_ids[:TOP_COUNT]}
            instance.write_contact_sheet(captions, output_directory / f"top {TOP_COUNT} {name} {ranking}.png")
        plot_precision_recall(curves, output_directory / f"precision recall {ranking}.png")


def report_class_latency(instance: Instance, shape_ids: list[int], max_calls: int | None) -> None:
    report, names = partial(report_latency, max_calls=max_calls), list(PSB_LABELS_BY_CLASS)
    for method in ("cells", "auto"):
        report(
            f"`shapedex class train --method {method}`: generating, training and scoring",
            lambda method: instance.run_command("class", "train", TIMED_CLASS, "--method", method),
            [method] * 3,
            setup=lambda: instance.run_command("class", "remove", TIMED_CLASS),
        )
    with instance.connect() as connection:
        config, stored_class = get_histogram_config(connection), class_rows.find_stored_class(connection, TIMED_CLASS)
        assert stored_class is not None
        density = training_rows.get_density(connection, stored_class.id, config)
        score_value = build_density_scorer(config.descriptor, density)
        values = (value for _, value in iterate_values(connection, config, shape_ids))
        report("Exact KDE of one stored shape, with deserialization", lambda _: score_value(next(values)), shape_ids)
        query = "SELECT * FROM shapedex.matching(%s, 20)"
        report("Trained class, SQL", lambda name: connection.execute(query, [name]).fetchall(), names * 100)
    with instance.start_server() as client:
        report("Trained class, HTTP", client.get, [f"/api/search?q={name}" for name in names] * 100)
    report("Trained class, `shapedex find`", lambda name: instance.run_command("find", name), names * 5)


def report_affinity(instance: Instance, labels_by_id: dict[int, str], output_directory: Path) -> None:
    """The matrix of all shapes is timed. Retrieval is evaluated on its submatrix of labelled shapes."""
    labelled_ids = sorted(labels_by_id, key=labels_by_id.__getitem__)
    with instance.connect() as connection:
        unlabelled_ids = [row.id for row in connection.execute("SELECT id FROM shape") if row.id not in labels_by_id]
        start = time.perf_counter()
        config = get_histogram_config(connection)
        descriptor = config.descriptor
        assert isinstance(descriptor, DistanceHistogramDescriptor)
        values = iterate_values(connection, config, labelled_ids + unlabelled_ids)
        full_matrix = compute_affinity_matrix(descriptor.get_histograms(value) for _, value in values)
        seconds = time.perf_counter() - start
    report_result(f"Affinity matrix of {len(full_matrix)} shapes, from stored values", f"{seconds:.1f} s")

    affinity = full_matrix[: len(labelled_ids), : len(labelled_ids)]
    matrices = {
        "Before diffusion": affinity,
        "Random walk to convergence": diffuse_affinity(affinity),
        "Random walk with restart on mutual neighbours": diffuse_affinity(
            compute_knn_affinity(affinity, KNN_RANK_SCALE), RESTART_PROBABILITY
        ),
    }
    labels = np.array([labels_by_id[shape_id] for shape_id in labelled_ids])
    figure, curves = Figure(figsize=(15, 5.3), layout="constrained"), {}
    for axes, (title, matrix) in zip(figure.subplots(1, len(matrices)), matrices.items(), strict=True):
        rankings = [order[order != query_index] for query_index, order in enumerate(np.argsort(-matrix, axis=1))]
        masks = [labels[ranking] == label for ranking, label in zip(rankings, labels, strict=True)]
        first_tier = np.mean([compute_retrieval_metrics(mask, mask.sum())["ft"] for mask in masks])
        report_result(f"Affinity: {title}", f"first tier {first_tier:.3f}")
        curves[title] = np.mean([compute_precision_curve(mask, mask.sum()) for mask in masks], axis=0)
        axes.imshow(matrix, cmap="hot", vmin=np.percentile(matrix, 1), vmax=np.percentile(matrix, 99))
        axes.set_title(title)
    figure.savefig(output_directory / "affinity.png", dpi=110)
    plot_precision_recall(curves, output_directory / "precision recall affinity.png")


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("out", type=Path, help="output directory for the curves, contact sheets and matrices")
    add_max_calls_option(parser)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    models_directory = get_psb_directory(options)
    with create_indexed_instance(options, models_directory, learned=False) as instance:
        labels_by_id = instance.get_labels(get_psb_labels_path(options))
        report_retrieval(instance, labels_by_id, options.out)
        report_class_latency(instance, list(labels_by_id), options.max_calls)
        instance.run_command("ingest", models_directory.with_name("train"), models_directory.with_name("test"))
        report_affinity(instance, labels_by_id, options.out)


if __name__ == "__main__":
    main()
