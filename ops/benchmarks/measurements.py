"""Check the dimensions, volumes and holes of generated and real parts, and time them. It needs no database."""

import argparse
import re
import statistics
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from harness import report_result
from shapedex.arrays import Array
from shapedex.cad.measure import measure_mesh
from shapedex.cad.measurements import Hole
from shapedex.geometry.mesh import Mesh, sample_surface
from shapedex.geometry.proximity import TriangleBVH
from shapedex.io.formats import FORMATS, get_format_name
from shapedex.io.formats.parsing import parse_mesh
from step_cylinders import StepCylinder, read_concave_cylinders

sys.path.append(str(Path(__file__).parents[2] / "tests/cad"))
from machine_parts import convert_solid, create_cylinder, generate_case, list_errors

# A concave STEP cylinder is a hole if it covers this angle. The first is the reference; the others show its influence.
_COVERAGE_THRESHOLDS_DEGREES = (270, 330, 360)
_DIAMETER_TOLERANCE = 0.02
_POSITION_TOLERANCE_MILLIMETRES = 0.2
# ISO 4762: the head diameter of each thread diameter. The height of the head is the thread diameter.
_HEAD_DIAMETERS = {
    **{1.6: 3, 2: 3.8, 2.5: 4.5, 3: 5.5, 4: 7, 5: 8.5, 6: 10, 8: 13, 10: 16, 12: 18, 14: 21, 16: 24, 18: 27},
    **{20: 30, 22: 33, 24: 36, 27: 40, 30: 45, 33: 50, 36: 54, 42: 63, 48: 72, 56: 84, 64: 96},
}


def list_model_files(directory: Path) -> list[Path]:
    return sorted(path for path in directory.rglob("*") if get_format_name(path.name) in FORMATS)


def read_mesh(path: Path) -> Mesh:
    return parse_mesh(path.read_bytes(), get_format_name(path.name))


def format_fraction(count: int, total: int) -> str:
    return f"{count} of {total} ({count / total:.1%})"


def report_generated_parts(count: int, first_seed: int) -> None:
    error_counts = Counter[str]()
    for seed in range(first_seed, first_seed + count):
        part, mesh, unit = generate_case(seed)
        if errors := list_errors(part, measure_mesh(mesh).scale(unit)):
            print(part.label, errors, file=sys.stderr, flush=True)
        error_counts.update(errors.keys())
        error_counts["size"] += "dimensions" in errors or "holes" in errors
        error_counts["any"] += bool(errors)
    for label, key in (
        ("dimensions within 1%, the exact hole count, diameters within 2%", "size"),
        ("also depths within 3%, through or blind, and volume within 0.5%", "any"),
    ):
        report_result(f"Generated parts: {label}", format_fraction(count - error_counts[key], count))


def report_screws(directory: Path) -> None:
    paths, match_count = sorted(directory.glob("ISO4762*/*.stl")), 0
    for seed, path in enumerate(paths):
        size = re.search(r"M([\d.]+)x(\d+)", path.name.replace(",", "."))
        assert size
        diameter, length, segments = float(size[1]), float(size[2]), (12, 16, 24, 32, 64)[seed % 5]
        head = create_cylinder(_HEAD_DIAMETERS[diameter], 0, diameter, segments)
        plain = convert_solid(head + create_cylinder(diameter, 0, diameter + length, segments), seed)
        actual, expected = (measure_mesh(mesh, with_holes=False).dimensions for mesh in (read_mesh(path), plain))
        if np.allclose(actual, expected, rtol=0.01):
            match_count += 1
        else:
            print(path.name, actual, expected, file=sys.stderr)
    report_result(
        "ISO 4762 screws within 1% of a plain screw in a random pose", format_fraction(match_count, len(paths))
    )


def align_twin(twin: Mesh, step_mesh: Mesh) -> Mesh:
    """Return `twin` in the frame of `step_mesh`. Some were exported translated, or rotated by right angles."""
    centre, step_centre = ((mesh.vertices.min(axis=0) + mesh.vertices.max(axis=0)) / 2 for mesh in (twin, step_mesh))
    tree, samples = TriangleBVH(step_mesh), sample_surface(twin, 2000)[0] - centre

    def compute_distance(rotation: Array) -> float:
        points = samples @ rotation.T + step_centre
        return float(np.linalg.norm(tree.find_nearest(points)[0] - points, axis=1).mean())

    rotation = min(Rotation.create_group("O").as_matrix(), key=compute_distance)
    return Mesh((twin.vertices - centre) @ rotation.T + step_centre, twin.faces)


def is_match(hole: Hole, cylinder: StepCylinder) -> bool:
    position, (low, high) = np.array(hole.position), cylinder.height_range
    return (
        abs(hole.diameter / (2 * cylinder.radius) - 1) < _DIAMETER_TOLERANCE
        and abs(cylinder.axis @ hole.axis) > 0.999
        and cylinder.compute_axis_distance(position) < _POSITION_TOLERANCE_MILLIMETRES
        and low < (position - cylinder.origin) @ cylinder.axis < high
    )


def report_step_twins(directory: Path) -> None:
    paths = list_model_files(directory)
    counts = {(source, angle): Counter[str]() for source in ("STL", "STEP") for angle in _COVERAGE_THRESHOLDS_DEGREES}
    for path in (path for path in paths if get_format_name(path.name) == "step"):
        cylinders, step_mesh = read_concave_cylinders(path.read_bytes()), read_mesh(path)
        twin = align_twin(read_mesh(path.parents[1] / "STL" / f"{path.stem}.stl"), step_mesh)
        holes = {"STL": measure_mesh(twin).holes, "STEP": measure_mesh(step_mesh).holes}
        for (source, angle), count in counts.items():
            expected = [cylinder for cylinder in cylinders if cylinder.coverage_degrees >= angle]
            count.update(expected=len(expected), detected=len(holes[source]))
            for hole in holes[source]:
                if match := next((cylinder for cylinder in expected if is_match(hole, cylinder)), None):
                    expected.remove(match)
                    count["matched"] += 1
    for (source, angle), count in counts.items():
        precision, recall = (format_fraction(count["matched"], count[key]) for key in ("detected", "expected"))
        label = f"Holes in the {source} meshes, against STEP cylinders of at least {angle}°"
        report_result(label, f"precision {precision}, recall {recall}")


def report_time(directory: Path) -> None:
    meshes = [read_mesh(path) for path in list_model_files(directory)]
    for with_holes in (True, False):
        milliseconds = []
        # The first round loads the kernels.
        for mesh in meshes[:20] + meshes:
            start = time.process_time()
            measure_mesh(mesh, with_holes)
            milliseconds.append(1000 * (time.process_time() - start))
        milliseconds = milliseconds[-len(meshes) :]
        summary = f"mean {statistics.mean(milliseconds):.1f} ms, p50 {statistics.median(milliseconds):.1f} ms"
        label = f"Core time on the {len(meshes)} meshes of {directory.name}, {with_holes=}"
        report_result(label, f"{summary}, maximum {max(milliseconds):.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="contains printing, parts and psb/train")
    parser.add_argument("--count", type=int, default=1050, help="number of generated parts")
    parser.add_argument("--seed", type=int, default=100_000, help="seed of the first generated part")
    parser.add_argument("--only", choices=["generated", "screws", "twins", "time"], help="run one measurement")
    options = parser.parse_args()
    if options.only in (None, "generated"):
        report_generated_parts(options.count, options.seed)
    if options.only in (None, "screws"):
        report_screws(options.data / "parts")
    if options.only in (None, "twins"):
        report_step_twins(options.data / "printing")
    if options.only in (None, "time"):
        report_time(options.data / "printing")
        report_time(options.data / "psb/train")


if __name__ == "__main__":
    main()
