"""Generate the models of `shapedex demo` from the bundled generators."""

from pathlib import Path

from shapedex.atomic import create_atomically
from shapedex.classes.generators.bundle import list_bundled_names, read_bundled_script
from shapedex.classes.generators.host import Generator
from shapedex.io.formats import ply

_MODELS_PER_CLASS = 12
# Classes are trained with seed 0, so this seed keeps the demo models out of the training set.
_SEED = 1


def write_demo_models(output_directory: Path) -> None:
    """Create `output_directory`, with a subdirectory of PLY files for each class. Do nothing if it exists."""
    if output_directory.exists():
        return
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    with create_atomically(output_directory) as temporary_directory:
        for class_name in list_bundled_names():
            generator = Generator.load(read_bundled_script(class_name), class_name)
            meshes = generator.build_meshes(generator.sample_parameters(_MODELS_PER_CLASS, _SEED))
            class_directory = temporary_directory / class_name
            class_directory.mkdir(parents=True)
            for index, mesh in enumerate(meshes, 1):
                (class_directory / f"{class_name} {index}.ply").write_bytes(ply.serialize_mesh(mesh))
