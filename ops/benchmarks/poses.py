"""Retrieval metrics when the models are not upright."""

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from harness import create_instance, create_parser, get_psb_labels_path, list_psb_files, report_result


def main() -> None:
    options, rng = create_parser(__doc__).parse_args(), np.random.default_rng(0)
    rotation_samplers = {
        "As STL, a random half rotated to Z up": lambda: Rotation.from_euler("x", rng.choice([0, 90]), degrees=True),
        "As STL, each randomly rotated": lambda: Rotation.random(rng=rng),
    }
    for label, sample_rotation in rotation_samplers.items():
        with create_instance(learned=True) as instance:
            (models_directory := instance.directory / "models").mkdir()
            for file in list_psb_files(options):
                mesh = trimesh.load_mesh(file, process=False)
                vertices = sample_rotation().apply(np.array(mesh.vertices))
                trimesh.Trimesh(vertices, mesh.faces).export(models_directory / f"{file.stem}.stl")
            instance.run_command("ingest", models_directory)
            report_result(label, instance.evaluate_retrieval(get_psb_labels_path(options)))


if __name__ == "__main__":
    main()
