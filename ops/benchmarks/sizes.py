"""Search the ISO 4762 screws with a plain model of each nominal size: two cylinders, in a random pose."""

import re

import numpy as np
import trimesh
from manifold3d import Manifold
from scipy.spatial.transform import Rotation

from harness import create_indexed_instance, create_parser, report_result

# ISO 4762's head diameter by thread diameter. The head's height equals the thread diameter.
HEAD_DIAMETERS = {
    1.6: 3, 2: 3.8, 2.5: 4.5, 3: 5.5, 4: 7, 5: 8.5, 6: 10, 8: 13, 10: 16, 12: 18, 14: 21, 16: 24, 18: 27, 20: 30,
    22: 33, 24: 36, 27: 40, 30: 45, 33: 50, 36: 54, 42: 63, 48: 72, 56: 84, 64: 96,
}  # fmt: skip
SEGMENT_COUNTS = [12, 16, 24, 32, 64]


def parse_nominal_size(path: str) -> tuple[float, float]:
    """Return the thread diameter and the length in a name such as "Screw M2,5x8 ISO4762"."""
    match = re.search(r"M([\d.,]+)x(\d+(?:[.,]\d+)?)", path.rpartition("/")[2])
    assert match, path
    return float(match[1].replace(",", ".")), float(match[2].replace(",", "."))


def build_plain_screw(diameter: float, length: float, rng: np.random.Generator) -> trimesh.Trimesh:
    segments = int(rng.choice(SEGMENT_COUNTS))
    head = Manifold.cylinder(diameter, HEAD_DIAMETERS[diameter] / 2, quality=segments)
    mesh = (head + Manifold.cylinder(diameter + length, diameter / 2, quality=segments)).to_mesh64()
    vertices = Rotation.random(rng=rng).apply(np.array(mesh.vert_properties)) + rng.normal(0, 100, 3)
    return trimesh.Trimesh(vertices, mesh.tri_verts)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--count", type=int, help="the number of nominal sizes to sample; default: all")
    parser.add_argument("--geometry", action="store_true", help="index without embeddings")
    options = parser.parse_args()
    [directory] = options.data.resolve().glob("parts/ISO4762*")
    rng = np.random.default_rng(0)
    sizes = rng.permutation(sorted({parse_nominal_size(str(path)) for path in directory.glob("*.stl")}))[
        : options.count
    ]
    with (
        create_indexed_instance(options, directory, learned=not options.geometry) as instance,
        instance.open_library() as library,
    ):
        miss_count = 0
        for diameter, length in sizes.tolist():
            [hit] = library.search(build_plain_screw(diameter, length, rng), limit=1, same_size=True)
            if (diameter, length) not in map(parse_nominal_size, hit.paths):
                miss_count += 1
                report_result(f"M{diameter:g}x{length:g} finds", f"{hit.paths[0].rpartition('/')[2]}, {hit.dimensions}")
    report_result("The nominal size is first", f"{len(sizes) - miss_count} of {len(sizes)}")


if __name__ == "__main__":
    main()
