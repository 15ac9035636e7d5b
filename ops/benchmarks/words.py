"""Retrieval by free text, by class, by image and with relevance feedback. PSB's file names are only numbers."""

import io
from collections import defaultdict
from collections.abc import Set

import httpx
import numpy as np
from PIL import Image, ImageFilter, ImageOps

import shapedex
from harness import create_indexed_instance, create_parser, get_psb_directory, get_psb_labels_path, report_result
from shapedex.constants import EMBEDDING_METHOD, FUSED_METHOD
from shapedex.evaluation.metrics import compute_retrieval_metrics
from shapedex.geometry.render import build_camera, render_shaded_image

# The labels of either split that belong to each bundled class.
PSB_LABELS_BY_CLASS = {
    "sedan car": {"sedan"},
    "commercial airplane": {"commercial"},
    "chair": {"dining_chair", "desk_chair"},
    "table": {"rectangular", "round", "single_leg"},
    "vase": {"vase"},
    "humanoid": {"human", "human_arms_out", "walking"},
}
# This exceeds the size of a split, so every shape is ranked.
RESULT_LIMIT = 1000
FEEDBACK_DEPTH = 10
FEEDBACK_EXAMPLE_COUNT = 2
# No indexed view has this direction.
VIEW_DIRECTION = np.array([-0.75, 0.5, 0.7])
IMAGE_SIZE_PIXELS = 600
BORDER_PIXELS = (200, 60)
EDGE_THRESHOLD = 40


def get_result_ids(response: httpx.Response) -> list[int]:
    return [hit["id"] for hit in response.json()["results"]]


def select_ids(labels_by_id: dict[int, str], *labels: str) -> set[int]:
    return {shape_id for shape_id, label in labels_by_id.items() if label in labels}


def compute_average_precision(
    ranked_ids: list[int], relevant_ids: Set[int], excluded_ids: Set[int] = frozenset()
) -> float:
    is_relevant = np.array([shape_id in relevant_ids for shape_id in ranked_ids if shape_id not in excluded_ids])
    return compute_retrieval_metrics(is_relevant, len(relevant_ids - excluded_ids))["map"]


def render_query_images(mesh: shapedex.Mesh) -> dict[str, bytes]:
    """Return two JPEG images: a colour rendering on a dark background, and a line drawing."""
    brightness = render_shaded_image(mesh, build_camera(VIEW_DIRECTION, np.array([0, 1, 0])), IMAGE_SIZE_PIXELS)
    greyscale = ImageOps.expand(Image.fromarray((brightness * 255).astype(np.uint8)), BORDER_PIXELS)
    edges = greyscale.filter(ImageFilter.FIND_EDGES).point(lambda level: 0 if level > EDGE_THRESHOLD else 255)
    return {
        "screenshot": encode_jpeg(ImageOps.colorize(greyscale, "#28303a", "#ffb040")),
        "sketch": encode_jpeg(edges.filter(ImageFilter.MinFilter(3))),
    }


def encode_jpeg(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG")
    return buffer.getvalue()


def report_text_queries(client: httpx.Client, labels_by_id: dict[int, str]) -> None:
    def evaluate_query(text: str, method: str, *relevant_labels: str) -> float:
        response = client.get("/api/search", params={"q": text, "limit": RESULT_LIMIT, "method": method})
        return compute_average_precision(get_result_ids(response), select_ids(labels_by_id, *relevant_labels))

    labels = sorted(set(labels_by_id.values()))
    for title, method in {f"--method {EMBEDDING_METHOD}": EMBEDDING_METHOD, "default": FUSED_METHOD}.items():
        mean_precision = np.mean([evaluate_query(label.replace("_", " "), method, label) for label in labels])
        report_result(f"The {len(labels)} class names as text, {title}", f"mAP {mean_precision:.3f}")
    for name, class_labels in PSB_LABELS_BY_CLASS.items():
        class_precision = evaluate_query(name, FUSED_METHOD, *class_labels)
        text_precision = evaluate_query(name, EMBEDDING_METHOD, *class_labels)
        report_result(f"{name}: as a class, as free text", f"AP {class_precision:.3f} | {text_precision:.3f}")


def report_image_queries(client: httpx.Client, library: shapedex.Library, classes: list[set[int]]) -> None:
    """`classes` has the shape ids of each class. Its lowest id is the query."""
    precisions_by_style = defaultdict(list)
    for member_ids in classes:
        for style, data in render_query_images(library.shapes.get_mesh(min(member_ids))).items():
            response = client.post("/api/search", params={"limit": RESULT_LIMIT}, files={"file": ("query.jpg", data)})
            precisions_by_style[style].append(compute_average_precision(get_result_ids(response), member_ids))
    for style, precisions in precisions_by_style.items():
        report_result(f"A {style} of one member of each class", f"mAP {np.mean(precisions):.3f}")


def report_feedback(client: httpx.Client, classes: list[set[int]]) -> None:
    """`classes` is as in `report_image_queries`. The query and the feedback examples are excluded from scoring."""

    def search_ids(query_id: int, **feedback: list[int]) -> list[int]:
        return get_result_ids(client.get(f"/api/shapes/{query_id}/similar", params={"limit": RESULT_LIMIT, **feedback}))

    precisions = []
    for member_ids in classes:
        query_id = min(member_ids)
        initial_ranking = search_ids(query_id)
        top_ids = initial_ranking[:FEEDBACK_DEPTH]
        positive_ids = [shape_id for shape_id in top_ids if shape_id in member_ids][:FEEDBACK_EXAMPLE_COUNT]
        negative_ids = [shape_id for shape_id in top_ids if shape_id not in member_ids][:FEEDBACK_EXAMPLE_COUNT]
        excluded_ids = {query_id, *positive_ids, *negative_ids}
        if member_ids - excluded_ids:
            rankings = [
                initial_ranking,
                search_ids(query_id, like=positive_ids),
                search_ids(query_id, unlike=negative_ids),
                search_ids(query_id, like=positive_ids, unlike=negative_ids),
            ]
            precisions.append([compute_average_precision(ranking, member_ids, excluded_ids) for ranking in rankings])
    cells = " | ".join(f"{mean_precision:.3f}" for mean_precision in np.mean(precisions, axis=0))
    report_result(f"Feedback from the top {FEEDBACK_DEPTH}: none, positive, negative, both", f"mAP {cells}")


def main() -> None:
    options = create_parser(__doc__).parse_args()
    with (
        create_indexed_instance(options, get_psb_directory(options), learned=True) as instance,
        instance.start_server() as client,
        instance.open_library() as library,
    ):
        labels_by_id = instance.get_labels(get_psb_labels_path(options))
        classes = [select_ids(labels_by_id, label) for label in sorted(set(labels_by_id.values()))]
        report_text_queries(client, labels_by_id)
        report_image_queries(client, library, classes)
        report_feedback(client, classes)


if __name__ == "__main__":
    main()
