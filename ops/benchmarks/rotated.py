"""How often a randomly rotated, scaled, translated and re-exported model ranks its original first."""

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from harness import (
    EXPORT_FORMATS,
    create_indexed_instance,
    create_parser,
    get_psb_directory,
    list_psb_files,
    report_result,
)


def transform_randomly(mesh: trimesh.Trimesh, rng: np.random.Generator) -> trimesh.Trimesh:
    """Apply a random similarity transform, with a scale from 0.01 to 100, and shuffle the faces."""
    vertices = Rotation.random(rng=rng).apply(np.array(mesh.vertices)) + rng.normal(size=3)
    return trimesh.Trimesh(vertices * 10 ** rng.uniform(-2, 2), rng.permutation(mesh.faces))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--count", type=int, default=200, help="number of queries")
    options = parser.parse_args()
    rng, files, correct_count = np.random.default_rng(0), list_psb_files(options), 0
    with (
        create_indexed_instance(options, get_psb_directory(options), learned=True) as instance,
        instance.start_server() as client,
    ):
        for query_index, file_index in enumerate(rng.choice(len(files), options.count, replace=False)):
            original_path, file_format = files[file_index], EXPORT_FORMATS[query_index % len(EXPORT_FORMATS)]
            mesh = transform_randomly(trimesh.load_mesh(original_path, process=False), rng)
            upload = {"file": (f"query.{file_format}", mesh.export(file_type=file_format))}
            [hit] = client.post("/api/search?limit=1", files=upload).json()["results"]
            if str(original_path) in hit["paths"]:
                correct_count += 1
            else:
                report_result(f"First result for {original_path.name}", f"{hit['paths'][0]}, score {hit['score']:.4f}")
    report_result("Original ranked first", f"{correct_count} of {options.count}")


if __name__ == "__main__":
    main()
