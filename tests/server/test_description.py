import subprocess
import sys
from pathlib import Path

from shapedex import Generator
from shapedex.classes import class_rows
from shapedex.classes.generators.bundle import list_bundled_names, read_bundled_script

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def store_bundled_samples(connection, sample_count):
    """A bundled class without samples would be trained on 64, which takes ten seconds."""
    for name in list_bundled_names():
        generator = Generator.load(read_bundled_script(name), name)
        meshes = generator.build_meshes(generator.sample_parameters(sample_count, 0))
        class_rows.save_class(connection, name, "bundled", generator.script, [mesh.to_bytes() for mesh in meshes])


def test_fuzzed_responses_conform_to_the_openapi_document(cli, connection, serving, tmp_path):
    store_bundled_samples(connection, 3)
    program = Path(sys.executable).with_name("schemathesis")
    options = ["--checks", CHECKS, "--max-examples", "5", "--seed", "1", "--phases", "fuzzing"]
    # Training a class can exceed the default timeout of 10 seconds on a busy machine.
    options += ["--request-timeout", "120"]
    with serving(cli) as url:
        command = [program, "run", f"{url}/openapi.json", *options]
        process = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert process.returncode == 0, process.stdout[-6000:]
