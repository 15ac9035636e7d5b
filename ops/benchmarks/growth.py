"""Retrieval metrics of a library that grew incrementally from one file, against one from a single ingest."""

import shutil
from itertools import pairwise

import numpy as np

from harness import (
    create_indexed_instance,
    create_instance,
    create_parser,
    get_psb_directory,
    get_psb_labels_path,
    list_psb_files,
    report_result,
)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--steps", type=int, default=20, help="number of incremental ingests")
    options = parser.parse_args()
    labels_path = get_psb_labels_path(options)
    # In numeric order the classes arrive one after another, which is the worst case for fitted models.
    files = sorted(list_psb_files(options), key=lambda file: int(file.stem.removeprefix("m")))
    with create_indexed_instance(options, get_psb_directory(options), learned=False) as instance:
        report_result("In one ingest", instance.evaluate_retrieval(labels_path))
    with create_instance() as instance:
        (models_directory := instance.directory / "models").mkdir()
        for start, end in pairwise([0, *np.linspace(1, len(files), options.steps, dtype=int)]):
            for file in files[start:end]:
                shutil.copy(file, models_directory)
            instance.run_command("ingest", models_directory)
        report_result(f"In {options.steps} steps", instance.evaluate_retrieval(labels_path))


if __name__ == "__main__":
    main()
