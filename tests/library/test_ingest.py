"""`Library.ingest` reports what it could not index, and continues."""

from models import build_model, save_mesh
from support import StageRecorder, get_nonzero_counts


def test_a_file_that_changes_after_the_scan_fails_alone(library, tmp_path):
    """Such a file is retried through the worker's private queue."""
    paths = [save_mesh(build_model("ring", 80 + seed), tmp_path / f"{seed}.stl") for seed in range(2)]

    def modify_file(stage_name):
        if stage_name == "Reading files":
            save_mesh(build_model("table", 80), paths[0])

    report = library.ingest(tmp_path, workers=1, progress=StageRecorder(modify_file))
    assert get_nonzero_counts(report) == {"added": 1, "failed": 1}
    assert (report.failures[0].path, report.failures[0].error) == (str(paths[0]), "it changed while it was being read")
    assert get_nonzero_counts(library.ingest(tmp_path, workers=1)) == {"added": 1, "unchanged": 1}
