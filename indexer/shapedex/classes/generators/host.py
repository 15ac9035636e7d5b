"""Run generator scripts in the sandbox process, and validate their output."""

import json
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from shapedex.arrays import Array
from shapedex.constants import MAX_SAMPLES
from shapedex.errors import InvalidRequestError, ParseError
from shapedex.geometry.mesh import Mesh, canonicalize_mesh
from shapedex.geometry.polygons import triangulate_polygons

MAX_SCRIPT_CHARACTERS = 200_000
CALL_TIMEOUT_SECONDS = 2
BATCH_TIMEOUT_SECONDS = 60
MAX_MEMORY_BYTES = 256 * 1024**2
MAX_OUTPUT_BYTES = 64 * 1024**2
_MAX_MESSAGE_CHARACTERS = 300
_PACKAGE_DIRECTORY = Path(__file__).parent


class ScriptError(InvalidRequestError):
    """A generator script is invalid, threw an exception or exceeded a limit."""


@dataclass(frozen=True)
class Parameter:
    """A generator parameter and its range."""

    name: str
    low: float
    high: float


@dataclass(frozen=True)
class _Call:
    expression: str
    # Appended to the message if the call fails.
    error_suffix: str = ""


@dataclass(frozen=True)
class Generator:
    """A script that maps each point of `domain` to a mesh. A point has one coordinate for each parameter."""

    # Identifies the script in error messages.
    script_label: str
    script: str
    name: str
    domain: list[Parameter]

    @classmethod
    def load(cls, script: str, script_label: str) -> Generator:
        """Evaluate `script` for its name and domain. Raise ScriptError, naming `script_label`, if it is invalid."""
        if len(script) > MAX_SCRIPT_CHARACTERS:
            raise ScriptError(
                f"{script_label} is longer than {MAX_SCRIPT_CHARACTERS:,} characters: it has {len(script):,}."
            )
        [metadata] = _run_in_sandbox(script, script_label, [_Call("__getMetadata()")])
        try:
            domain = [Parameter(str(name), float(low), float(high)) for low, high, name in metadata["domain"]]
            return cls(script_label, script, str(metadata["name"]), domain)
        except (TypeError, ValueError, LookupError) as error:
            raise ScriptError(f"{script_label}: shapeName() or shapeDomain() returned a malformed value.") from error

    @property
    def lower_bounds(self) -> Array:
        return np.array([parameter.low for parameter in self.domain])

    @property
    def upper_bounds(self) -> Array:
        return np.array([parameter.high for parameter in self.domain])

    def map_from_unit_cube(self, points: Array) -> Array:
        """Map `points`, of shape `(..., parameter_count)`, from the unit cube to the domain."""
        return np.asarray(self.lower_bounds + points * (self.upper_bounds - self.lower_bounds))

    def map_to_unit_cube(self, points: Array) -> Array:
        """Map `points` from the domain to the unit cube. A constant parameter maps to 0."""
        widths = self.upper_bounds - self.lower_bounds
        return np.asarray((points - self.lower_bounds) / np.where(widths > 0, widths, 1))

    def restrict_domain(self, ranges: Mapping[str, tuple[float, float]]) -> Generator:
        """Return a generator in which each parameter named in `ranges` has that `(low, high)` range."""
        domain = [
            Parameter(parameter.name, *ranges[parameter.name]) if parameter.name in ranges else parameter
            for parameter in self.domain
        ]
        return replace(self, domain=domain)

    def sample_parameters(self, count: int, seed: int) -> Array:
        """Return `(count, parameter_count)` points, uniform over the domain.

        For one `seed`, the result for a smaller `count` is a prefix of the result for a larger one.
        """
        check_sample_count(count)
        return self.map_from_unit_cube(np.random.default_rng(seed).random((count, len(self.domain))))

    def build_meshes(self, points: Array) -> list[Mesh]:
        """Call the script's `shape()` on each row of `points`, `(count, parameter_count)`, in one sandbox process."""
        calls = [
            _Call(f"__buildMesh({json.dumps(point.tolist())})", f" (with {self._format_parameters(point)})")
            for point in points
        ]
        meshes = []
        for call, output in zip(calls, _run_in_sandbox(self.script, self.script_label, calls), strict=True):
            try:
                meshes.append(_parse_mesh(output))
            except (ParseError, TypeError, ValueError, LookupError, OverflowError) as error:
                raise ScriptError(
                    f"{self.script_label}: shape() returned an invalid mesh: {error}{call.error_suffix}"
                ) from error
        return meshes

    def label_parameters(self, point: Sequence[float] | Array) -> dict[str, float]:
        """Return the coordinates of `point`, keyed by parameter name."""
        return {parameter.name: float(value) for parameter, value in zip(self.domain, point, strict=True)}

    def _format_parameters(self, point: Array) -> str:
        return ", ".join(f"{name}={value:.6g}" for name, value in self.label_parameters(point).items())


def check_sample_count(count: int) -> None:
    if not 1 <= count <= MAX_SAMPLES:
        raise InvalidRequestError(f"The number of samples must be from 1 to {MAX_SAMPLES}, not {count}.")


def _parse_mesh(output: Any) -> Mesh:
    """Convert the output of `__buildMesh`, which is untrusted: a script can replace `JSON.stringify`."""
    vertices = np.array(output["vertices"], np.float64).reshape(-1, 3)
    indices, face_sizes = np.array(output["indices"], np.int64), np.array(output["faceSizes"], np.int64)
    if (face_sizes < 0).any() or face_sizes.sum() != indices.size:
        raise ValueError("its faces are malformed")
    return canonicalize_mesh(vertices, triangulate_polygons(vertices, indices, face_sizes))


def _run_in_sandbox(script: str, script_label: str, calls: Sequence[_Call]) -> list[Any]:
    """Evaluate each of `calls` after `script`, and return the decoded JSON results. Raise at the first failure."""
    # QuickJS gives every source the same file name. Padding moves all other code past the script's last line,
    # so that a line number identifies the script's stack frames.
    padding = "\n" * (len(script.splitlines()) + 1)
    prelude = "".join((_PACKAGE_DIRECTORY / name).read_text("utf-8") for name in ("modelling.js", "protocol.js"))
    job = {
        "prelude": padding + prelude,
        "script": script,
        "expressions": [padding + call.expression for call in calls],
        "timeout_seconds": CALL_TIMEOUT_SECONDS,
        "max_memory_bytes": MAX_MEMORY_BYTES,
        "max_output_bytes": MAX_OUTPUT_BYTES,
    }
    command = [sys.executable, "-P", str(_PACKAGE_DIRECTORY / "sandbox.py")]
    try:
        process = subprocess.run(
            command, input=json.dumps(job).encode(), capture_output=True, timeout=BATCH_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise ScriptError(
            f"{script_label}: a batch of {len(calls)} shapes timed out after {BATCH_TIMEOUT_SECONDS} seconds."
        ) from None

    output_lines, results = iter(process.stdout.splitlines()), []
    for call in calls:
        try:
            response = json.loads(next(output_lines))
            if "error" in response:
                raise ScriptError(f"{script_label}{_format_error(response['error'], len(padding))}{call.error_suffix}")
            results.append(json.loads(response["result"]))
        except StopIteration, ValueError, RecursionError:
            raise ScriptError(
                f"{script_label}: the script timed out or crashed the JavaScript engine{call.error_suffix}"
            ) from None
    return results


def _format_error(engine_error: str, script_line_count: int) -> str:
    """Turn a QuickJS message and stack trace into `, line N: message`, or `: message` if no frame is the script's."""
    message = re.split(r"\n    at |\nundefined$", engine_error)[0][:_MAX_MESSAGE_CHARACTERS]
    memory_limit = f"the limit of {MAX_MEMORY_BYTES // 1024**2} MiB of memory"
    message = {
        "InternalError: interrupted": f"the script timed out after {CALL_TIMEOUT_SECONDS} seconds",
        "InternalError: out of memory": f"the script exceeded {memory_limit}",
        # QuickJS throws null when it cannot allocate the error object.
        "null": f"the script threw null, or exceeded {memory_limit}",
    }.get(message, message)
    frame_lines = map(int, re.findall(r"<input>:(\d+)", engine_error))
    script_line = next((line for line in frame_lines if line <= script_line_count), None)
    return f": {message}" if script_line is None else f", line {script_line}: {message}"
