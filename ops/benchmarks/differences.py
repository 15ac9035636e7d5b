"""Compare parts with seeded edits of themselves in random poses, against exact Boolean differences. No database."""

import argparse
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from manifold3d import Manifold, ManifoldError, Mesh64

from harness import report_result
from shapedex.duplicates.pair_comparison import Comparison, render_comparison
from shapedex.geometry.mesh import Mesh, canonicalize_mesh
from shapedex.io.formats.parsing import parse_mesh

# The modules are imported directly, since duplicates.py in this directory shadows the package tests/duplicates.
sys.path.append(str(Path(__file__).parents[2] / "tests/duplicates"))
from part_pairs import BASES, convert_to_mesh, create_base, rotate_mesh
from revisions import EDITS, ExpectedDifference, apply_edit, list_expected_differences

# A difference is detected if its kind is right, and its position is within this fraction of its diagonal.
_MAX_POSITION_ERROR = 0.25


def generate_parts(directory: Path | None, seed: int) -> Iterator[tuple[str, Manifold, Manifold]]:
    """Yield a label and two meshes of one part. Half of the generated parts have two different tessellations."""
    rng = np.random.default_rng(seed)
    paths = sorted(directory.rglob("*.stl")) if directory else []
    while True:
        if paths:
            path = paths[rng.integers(len(paths))]
            mesh = parse_mesh(path.read_bytes(), "stl")
            try:
                solid = Manifold(Mesh64(mesh.vertices, mesh.faces.astype(np.uint64)))
            except ManifoldError:
                continue
            if solid.volume() > 0 and len(solid.decompose()) == 1:
                yield path.name, solid, solid
        else:
            base, part_seed, segment_count = (
                str(rng.choice(BASES)),
                int(rng.integers(10**6)),
                rng.choice([64, 64, 40, 90]),
            )
            parts = create_base(base, part_seed, 64), create_base(base, part_seed, int(segment_count))
            yield f"{base} {part_seed}, {segment_count} segments", *parts


def compare_in_random_pose(first: Manifold, second: Manifold, seed: int) -> tuple[Comparison, float]:
    """Return the comparison and its CPU time."""
    meshes: list[Mesh] = [convert_to_mesh(first), rotate_mesh(convert_to_mesh(second), np.random.default_rng(seed))]
    meshes = [canonicalize_mesh(mesh.vertices, mesh.faces) for mesh in meshes]
    start = time.process_time()
    return render_comparison(*meshes).comparison, time.process_time() - start


def measure_errors(comparison: Comparison, expected: ExpectedDifference) -> tuple[float, float, float] | None:
    """Return the position and size errors in millimetres and the relative volume error, or None if it is missed."""
    errors = []
    for difference in comparison.differences:
        centre, size = expected.measure_box(difference.axes)
        position_error = float(np.linalg.norm(centre - difference.position))
        if difference.kind == expected.kind and position_error < _MAX_POSITION_ERROR * np.linalg.norm(size):
            volume_error = abs((difference.volume or np.nan) / expected.volume - 1)
            errors.append((position_error, float(np.abs(size - difference.size).max()), volume_error))
    return min(errors, default=None)


def measure_total_volume_error(comparison: Comparison, expected: list[ExpectedDifference]) -> float:
    """Return the relative error of the added and removed volumes, however they are divided into pieces."""
    errors = [
        sum(difference.volume or 0 for difference in comparison.differences if difference.kind == kind)
        - sum(piece.volume for piece in expected if piece.kind == kind)
        for kind in ("added", "removed")
    ]
    return float(np.abs(errors).sum() / sum(piece.volume for piece in expected))


def break_symmetry(solid: Manifold, reference: Mesh) -> Manifold:
    """Add two bosses, so that an edit has only one right position."""
    for seed in (1, 2):
        solid = apply_edit(solid, reference, "boss", seed)[1]
    return solid


def report_edits(directory: Path | None, count: int, seed: int) -> None:
    outcomes, errors, total_errors, seconds = defaultdict(list), [], [], []
    for index, (label, *parts) in enumerate(generate_parts(directory, seed)):
        if len(seconds) == count:
            break
        edit, edit_seed, reference = (
            (*EDITS, None)[index % (len(EDITS) + 1)],
            1000 * seed + index,
            convert_to_mesh(parts[0]),
        )
        first, second = (break_symmetry(part, reference) for part in parts)
        expected = []
        if edit:
            first, edited = apply_edit(first, reference, edit, edit_seed)
            second = apply_edit(second, reference, edit, edit_seed)[1]
            if not (expected := list_expected_differences(first, edited, edit)):
                continue
        comparison, duration = compare_in_random_pose(first, second, edit_seed)
        matches = [match for difference in expected if (match := measure_errors(comparison, difference))]
        is_exact = len(matches) == len(expected) == comparison.difference_count
        outcomes[edit or "no edit"].append((len(matches), len(expected), is_exact))
        errors += matches
        if expected:
            total_errors.append(measure_total_volume_error(comparison, expected))
        seconds.append(duration)
        if not is_exact:
            counts = f"{len(matches)} of {len(expected)} detected, {comparison.difference_count} listed"
            print(f"{index}: {label}, {edit}: {counts}", file=sys.stderr, flush=True)
    for edit, rows in outcomes.items():
        detected_count, expected_count, exact_count = np.sum(rows, axis=0)
        report_result(edit, f"{detected_count} of {expected_count} detected; {exact_count} of {len(rows)} lists exact")
    labels = "Position error, mm", "Size error, mm", "Relative volume error", "Error of a pair's total", "CPU seconds"
    for label, values in zip(labels, (*np.transpose(errors), total_errors, seconds), strict=True):
        report_result(f"{label}: p50, p95", "{:.3f}, {:.3f}".format(*np.nanpercentile(values, [50, 95])))
    report_result("Differences with a volume", f"{np.isfinite(errors)[:, 2].mean():.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", nargs="?", type=Path, help="STL files to edit; by default, generated parts")
    parser.add_argument("--count", type=int, default=100, help="number of pairs")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    report_edits(options.directory, options.count, options.seed)


if __name__ == "__main__":
    main()
