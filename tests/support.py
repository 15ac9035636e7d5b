"""Helpers that several test modules import."""

import io
import time
import zipfile
from copy import replace

from shapedex import Library, Progress, Settings

_WAIT_TIMEOUT_SECONDS = 120


def wait_until(condition):
    """Poll `condition`, and return its first truthy result."""
    deadline = time.monotonic() + _WAIT_TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def open_library(database, **setting_overrides):
    """The image-text model is disabled unless `learned=True` is passed."""
    model_directory = Settings.from_environment().model_directory
    return Library(replace(database.settings, **{"model_directory": model_directory, **setting_overrides}))


def get_nonzero_counts(report):
    return {name: count for name, count in vars(report).items() if isinstance(count, int) and count}


def build_zip(members, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


class StageRecorder(Progress):
    """Records the name of each stage that has pending items, and calls `on_stage` with it."""

    def __init__(self, on_stage=lambda name: None):
        self.stage_names, self._on_stage = [], on_stage

    def begin_stage(self, name, total=None):
        if total:
            self.stage_names.append(name)
            self._on_stage(name)
