"""Retrieval metrics (NN, first tier, second tier, E, DCG, mAP), with ablations of the ranking."""

from pathlib import Path

from harness import create_indexed_instance, create_parser, get_psb_directory, get_psb_labels_path, report_result

# Flags of `shapedex evaluate`.
GEOMETRY_VARIANTS = ["", "--no-prefilter", "--no-diffusion"] + [
    f"--method {name}" for name in ("cells", "words", "reeb", "edges")
]
EMBEDDING_VARIANTS = ["", "--no-prefilter", "--no-diffusion", "--method learned"]


def main() -> None:
    options = create_parser(__doc__).parse_args()
    datasets: dict[str, tuple[Path, Path | str]] = {
        "PSB": (get_psb_directory(options), get_psb_labels_path(options)),
        "SHREC'07": (options.data / "shrec07", "folders"),
        "FabWave": (options.data / "fabwave", "folders"),
    }
    for dataset_name, (models_directory, labels) in datasets.items():
        for mode, learned, variants in (
            ("geometry", False, GEOMETRY_VARIANTS),
            ("with embeddings", True, EMBEDDING_VARIANTS),
        ):
            with create_indexed_instance(options, models_directory, learned) as instance:
                for flags in variants:
                    metrics = instance.evaluate_retrieval(labels, *flags.split())
                    report_result(f"{dataset_name} | {mode} | {flags or 'default'}", metrics)


if __name__ == "__main__":
    main()
