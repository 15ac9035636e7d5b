"""Seeded mutation fuzzing of the glTF and 3MF readers: every input yields a mesh or a `ParseError`.

The readers are called directly, because `parse_mesh` would translate a library's exception to a `ParseError`.
"""

import copy
import json
import random
import re
import struct
from contextlib import suppress

import numpy as np
import pytest
import trimesh

from scenes import GLTF_EDITS, GltfDocument, build_zip, compress_with_draco
from shapedex.errors import ParseError
from shapedex.geometry import mesh as mesh_module
from shapedex.io.formats import gltf, threemf
from shapedex.io.formats.context import ParseContext
from shapedex.io.formats.inventory import Inventory

CASE_COUNT = 250
JSON_VALUES = [None, True, False, -1, 0, 1, 2, 3, 5, 0.5, 5126, 10**6, 2**31, 2**53, 10**400, 1e200, float("nan")]
JSON_VALUES += ["", "VEC4", "MAT4", "data:,\u00e9", "\ud800", [], {}, [0], [0, 0], [[]], [{}], [0, 0, 0], [1e200] * 3]
XML_VALUES = ["", "0", "1", "2", "3", "-1", "11", "1,5", "nan", "inf", "1e308", "9" * 30, "9" * 5000, "\u00b2", "other"]
XML_VALUES += ["0 " * 12, "1e308 " * 12, "/3D/3dmodel.model", "/_rels/.rels", "negative_part", "utf-16", "gbk"]


def add_instances(document):
    attributes = {
        "TRANSLATION": document.add_accessor(np.eye(3, dtype=np.float32)),
        "ROTATION": document.add_accessor(np.eye(3, 4, dtype=np.float32)),
    }
    extensions = {"EXT_mesh_gpu_instancing": {"attributes": attributes}, "KHR_node_visibility": {"visible": True}}
    document["nodes"] = [
        {"children": [1], "matrix": np.eye(4).ravel().tolist()},
        {"mesh": 0, "extensions": extensions, "weights": [1], "rotation": [0, 1, 0, 0]},
    ]
    document["extensionsRequired"] = list(extensions)


def use_splats(document):
    document.primitive["mode"] = 0
    document.primitive["attributes"]["KHR_gaussian_splatting:OPACITY"] = document.add_accessor(np.ones(4, np.float32))


def build_documents():
    for edit_document in [*GLTF_EDITS, add_instances, use_splats]:
        edit_document(document := GltfDocument())
        yield edit_document, json.loads(document.encode())


def build_packages():
    """Bambu Studio, PrusaSlicer 2, PrusaSlicer 3 and Cura projects, as the text of each member."""
    box = trimesh.creation.box()
    vertices = "".join(f'<vertex x="{x}" y="{y}" z="{z}"/>' for x, y, z in box.vertices)
    triangles = "".join(f'<triangle v1="{a}" v2="{b}" v3="{c}"/>' for a, b, c in box.faces)
    mesh = (
        '<object id="1" type="model">'
        f"<mesh><vertices>{vertices}</vertices><triangles>{triangles}</triangles></mesh></object>"
    )
    components = (
        '<components><component objectid="1"/>'
        '<component p:path="/b.model" objectid="1" transform="-1 0 0 0 1 0 0 0 1 0.5 0.5 0"/></components>'
    )
    cura_settings = '<metadata name="cura:infill_mesh">True</metadata><metadata name="mesh_node_objectid">9</metadata>'
    for settings, config_path, config in [
        (
            "",
            "model_settings.config",
            '<c><object id="2"><part id="1"/><part id="1" subtype="negative_part"/></object></c>',
        ),
        (
            "",
            "Slic3r_PE_model.config",
            '<c><object id="1"><volume firstid="0" lastid="3">'
            '<m key="volume_type" value="NegativeVolume"/></volume></object></c>',
        ),
        (
            "",
            "PrusaSlicer3_project.json",
            '{"objects": [{"id": 2, "volumes": [{"id": 1}, {"id": 1, "type": "NegativeVolume"}]}]}',
        ),
        (cura_settings, "plate_1.gcode", "G28"),
    ]:
        yield {
            "_rels/.rels": '<Relationships><Relationship Type="x/3dmodel" Target="/3D/3dmodel.model"/></Relationships>',
            "3D/3dmodel.model": '<?xml version="1.0" encoding="UTF-8"?><model unit="inch" requiredextensions="p">'
            f'<resources>{mesh}<object id="2">{settings}{components}</object></resources>'
            '<build><item objectid="2"/></build></model>',
            "b.model": f"<model>{mesh}</model>",
            f"Metadata/{config_path}": config,
        }


DOCUMENTS, PACKAGES = list(build_documents()), list(build_packages())


def mutate_bytes(generator, data):
    offset = generator.randrange(len(data) + 1)
    patch = generator.randbytes(generator.randrange(4))
    return data[:offset] + patch + generator.choice([b"", data[offset:], *[data[offset + len(patch) :]] * 4])


def list_json_slots(container):
    for key, value in container.items() if isinstance(container, dict) else enumerate(container):
        yield container, key
        if isinstance(value, dict | list):
            yield from list_json_slots(value)


def mutate_json(generator, document):
    document = copy.deepcopy(document)
    for _ in range(generator.randint(1, 2)):
        if not (slots := list(list_json_slots(document))):
            break
        (container, key), (other_container, other_key) = generator.choices(slots, k=2)
        if generator.random() < 0.2:
            del container[key]
        else:
            container[key] = copy.deepcopy(generator.choice([*JSON_VALUES, *[other_container[other_key]] * 5]))
    return document


def mutate_xml(generator, text):
    """Replace an attribute's value, or delete an attribute, or delete, repeat or move an empty element."""
    pattern, replacements = generator.choice(
        [
            (r'(?<==")[^"]*', XML_VALUES),
            (r' [\w:]+="[^"]*"', [""]),
            (r"<[^<>]*/>", ["", *re.findall(r"<[^<>]*/>", text)]),
        ]
    )
    matches = list(re.finditer(pattern, text))
    # Vertices and triangles would otherwise take nearly all mutations.
    weights = [0.1 if re.match("<(vertex|tri)", text[text.rfind("<", 0, match.end()) :]) else 1 for match in matches]
    if not matches:
        return text
    (match,) = generator.choices(matches, weights)
    return text[: match.start()] + generator.choice(replacements) + text[match.end() :]


def generate_gltf_structure(generator):
    return json.dumps(mutate_json(generator, generator.choice(DOCUMENTS)[1])).encode()


def generate_gltf_bytes(generator):
    # Corrupt Draco data can crash its native decoder, which only the process pool isolates.
    documents = [document for edit_document, document in DOCUMENTS if edit_document is not compress_with_draco]
    data = json.dumps(generator.choice(documents)).encode()
    if generator.random() < 0.5:
        data = struct.pack("<4sIII4s", b"glTF", 2, 20 + len(data), len(data), b"JSON") + data
    return mutate_bytes(generator, data)


def generate_3mf_structure(generator):
    members = dict(generator.choice(PACKAGES))
    for path in generator.choices([*members, "3D/3dmodel.model"], k=generator.randint(1, 2)):
        if path.endswith(".json"):
            members[path] = json.dumps(mutate_json(generator, json.loads(members[path])))
        else:
            members[path] = mutate_xml(generator, members[path])
    return build_zip(members)


def generate_3mf_bytes(generator):
    members = dict(generator.choice(PACKAGES))
    if generator.random() < 0.3:
        return mutate_bytes(generator, build_zip(members))
    path = generator.choice(list(members))
    return build_zip({**members, path: mutate_bytes(generator, members[path].encode())})


def check_reader(reader, data):
    """Return whether `data` yields a mesh."""
    with suppress(ParseError):
        reader.inspect_contents(data, Inventory())
    try:
        mesh = mesh_module.canonicalize_mesh(*reader.parse_geometry(data, ParseContext()))
    except ParseError as error:
        message = str(error)
    else:
        assert np.isfinite(mesh.vertices).all()
        assert len(mesh.faces) <= mesh_module.MAX_TRIANGLES
        return True
    # Messages are stored as UTF-8, and must not grow with the input.
    assert len(message.encode()) < 1000
    return False


@pytest.mark.parametrize(
    ("reader", "generate_input"),
    [
        (gltf, generate_gltf_structure),
        (gltf, generate_gltf_bytes),
        (threemf, generate_3mf_structure),
        (threemf, generate_3mf_bytes),
    ],
)
def test_mutated_file_yields_a_mesh_or_a_parse_error(reader, generate_input, monkeypatch):
    monkeypatch.setattr(mesh_module, "MAX_TRIANGLES", 10_000)
    outcomes = {check_reader(reader, generate_input(random.Random(seed))) for seed in range(CASE_COUNT)}
    assert outcomes == {False, True}
