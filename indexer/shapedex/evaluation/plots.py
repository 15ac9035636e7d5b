"""Plots of retrieval quality."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from shapedex.errors import InvalidRequestError
from shapedex.evaluation.metrics import RECALL_LEVELS


def plot_precision_recall(curves: Mapping[str, Sequence[float]], output_path: Path) -> None:
    """Write a plot of `curves`, each a label and its precision at `RECALL_LEVELS`, to the image file `output_path`."""
    figure = Figure(figsize=(5.5, 4.5), layout="constrained")
    axes = figure.subplots()
    for label, precision in curves.items():
        axes.plot(RECALL_LEVELS, precision, marker=".", label=label)
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02))
    axes.grid(alpha=0.3)
    axes.legend()
    try:
        figure.savefig(output_path, dpi=130)
    except (OSError, ValueError) as error:
        raise InvalidRequestError(f"Cannot write the plot to {output_path}: {error}") from error
