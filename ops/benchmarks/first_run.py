"""Time the first commands with no database, compiled kernels or prepared model, then again in a second library."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from huggingface_hub.constants import HF_HOME

from harness import TEMPORARY_PREFIX, Instance, create_parser, list_psb_files, report_result


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--stride", type=int, default=45, help="use every nth model")
    options = parser.parse_args()
    query_file, *files = list_psb_files(options)[:: options.stride]
    # Whether embeddings are enabled, and the command's arguments.
    steps: dict[str, tuple[bool, Sequence[object]]] = {
        "`status`, which creates the database": (False, ["status"]),
        f"`ingest` of {len(files)} meshes, geometry only": (False, ["ingest", *files]),
        "Their embeddings": (True, ["reindex"]),
        "`search FILE`": (True, ["search", query_file]),
        "`find mug`, which trains the class": (True, ["find", "mug"]),
        "`compare`": (True, ["compare", query_file, files[0]]),
    }
    seconds_by_step: dict[str, list[float]] = {label: [] for label in steps}
    with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX) as directory:
        for name in ("first", "second"):
            instance = Instance(Path(directory, name), learned=False)
            instance.directory.mkdir()
            # The downloaded weights stay cached, since their download time depends on the network.
            instance.environment_overrides = {
                "NUMBA_CACHE_DIR": directory,
                "XDG_CACHE_HOME": directory,
                "HF_HOME": HF_HOME,
            }
            try:
                for label, (learned, arguments) in steps.items():
                    instance.learned = learned
                    seconds_by_step[label].append(instance.measure_command(*arguments).wall_seconds)
            finally:
                instance.run_command("db", "stop")
    for label, durations in seconds_by_step.items():
        report_result(label, " | ".join(f"{seconds:.1f} s" for seconds in durations))


if __name__ == "__main__":
    main()
