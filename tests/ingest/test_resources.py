"""Byte-identical models have equal resource digests exactly when their references resolve to equal files."""

import base64
import hashlib
import json
import os
import struct

import numpy as np
import pytest

from shapedex.ingest.tasks import parse_file
from shapedex.io import resources
from shapedex.io.formats import get_format_name
from shapedex.io.formats.parsing import inspect_file
from shapedex.io.resource_paths import get_resource_signature
from shapedex.io.sources import Source, get_stat_signature, open_archive
from support import build_zip

TRIANGLE = np.float32([[0, 0, 0], [1, 0, 0], [0, 1, 0]])
OBJ = "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n"
PLY = (
    "ply\nformat ascii 1.0\ncomment TextureFile Skin 1.png\nelement vertex 3\nproperty float x\nproperty float y\n"
    "property float z\nelement face 1\nproperty list uchar int vertex_indices\nend_header\n0 0 0 1 0 0 0 1 0 3 0 1 2\n"
)


def build_gltf(buffer_uri=None, **properties):
    buffer_uri = buffer_uri or "data:;base64," + base64.b64encode(TRIANGLE.tobytes()).decode()
    document = {
        "asset": {"version": "2.0"},
        "buffers": [{"uri": buffer_uri, "byteLength": 36}],
        "bufferViews": [{"buffer": 0, "byteLength": 36}],
        "accessors": [{"bufferView": 0, "componentType": 5126, "count": 3, "type": "VEC3"}],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}}]}],
    }
    return json.dumps(document | properties)


def build_obj_files(statement, library="a.mtl"):
    return {"a.obj": f"mtllib {library}\n{OBJ}", library: statement}


def build_step(entities):
    return f"ISO-10303-21;\nDATA;\n{entities}\nENDSEC;\nEND-ISO-10303-21;\n"


def write_files(directory, files):
    for name, contents in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)


def build_source(root, name, members=()):
    return Source(str(root), str(root / name), get_stat_signature((root / name).stat()), members)


def hash_model(source, name, data):
    inventory = inspect_file(data.encode() if isinstance(data, str) else data, get_format_name(name))
    return resources.hash_resources(source, get_format_name(name), inventory)[0]


def hash_directory(root, directory, files):
    """The first of `files` is the model."""
    write_files(root / directory, files)
    name = next(iter(files))
    return hash_model(build_source(root, f"{directory}/{name}"), name, files[name])


def hash_archive(root, archive_name, files):
    write_files(root, {archive_name: build_zip(files)})
    name = next(iter(files))
    return hash_model(build_source(root, archive_name, (0,)), name, files[name])


def is_current(source, result):
    return all(
        get_resource_signature(source, name) == signature for name, signature in result.external_resources.items()
    )


@pytest.fixture(autouse=True)
def close_archives():
    yield
    open_archive.cache_clear()


RESOURCE_CASES = {
    "material library": ({"a.obj": f"mtllib A.mtl\n{OBJ}"}, "A.mtl"),
    "library with spaces": ({"a.obj": f"mtllib my part #2.mtl\r\n{OBJ}"}, "my part #2.mtl"),
    "several libraries": ({"a.obj": f"mtllib b c.mtl d e.mtl\n{OBJ}", "b c.mtl": ""}, "d e.mtl"),
    "default library": ({"a.obj": f"mtllib renamed.mtl\n{OBJ}"}, "a.mtl"),
    "library without extension": (build_obj_files("map_Kd b.png", "materials"), "b.png"),
    "options": (build_obj_files("map_Kd -s 1 1 -clamp on -mm 0 1 -o .5 2 b.png"), "b.png"),
    "options and spaces": (build_obj_files("\tBUMP -bm 0.5 old wood.png"), "old wood.png"),
    "trailing options": (build_obj_files("bump old wood.png -bm 0.5"), "old wood.png"),
    "quotes": (build_obj_files('norm "old wood.png"'), "old wood.png"),
    "backslashes and case": (build_obj_files(r"map_Ks .\Maps\\Wood.PNG"), "maps/wood.png"),
    "windows path": (build_obj_files(r"map_Kd C:\Users\me\wood.png"), "wood.png"),
    "windows path suffix": (build_obj_files(r"map_Kd C:\Users\me\maps\wood.png"), "maps/wood.png"),
    "several fallbacks": (
        build_obj_files(r"map_Kd C:\maps\old wood.png") | {"wood.png": "", "maps/old wood.png": ""},
        "old wood.png",
    ),
    "stale relative path": (build_obj_files("map_Kd ../../elsewhere/wood.png"), "wood.png"),
    "relative to library": (build_obj_files("map_Kd wood.png", "m/a.mtl"), "m/wood.png"),
    "relative to model": (build_obj_files("map_Kd wood.png", "m/a.mtl"), "wood.png"),
    "code page": (build_obj_files("map_Kd дерево.png".encode("cp1251")), "дерево.png"),
    "decomposed unicode": (build_obj_files("map_Kd T\u00fcr.png"), "Tu\u0308r.png"),
    "ply": ({"a.ply": PLY}, "Skin 1.png"),
    "gltf image": ({"m/a.gltf": build_gltf(images=[{"uri": "../b%20c.png"}])}, "b c.png"),
    "gltf unused buffer": ({"a.gltf": build_gltf(buffers=[{"uri": "run.bin"}])}, "run.bin"),
    "gltf extension": ({"a.gltf": build_gltf(extensions={"KHR_audio": {"audio": [{"uri": "b.mp3"}]}})}, "b.mp3"),
    "dae 1.4": ({"a.dae": '<image id="a"><init_from>file:///C:/b%20&amp;.png</init_from></image>'}, "b &.png"),
    "dae 1.5": ({"a.dae": "<image><init_from>\n<ref><![CDATA[b.png]]></ref></init_from></image>"}, "b.png"),
    "dae document": (
        {"a.dae": '<instance_node url="m/b.dae#n"/>', "m/b.dae": '<a url="../a.dae#n"/><image><init_from>c.png<'},
        "m/c.png",
    ),
    "text fbx": ({"a.fbx": 'Texture: {\nRelativeFilename: "maps\\b.png"\n}'}, "maps/b.png"),
    "binary fbx": ({"a.fbx": b"Kaydara\x10RelativeFilenameS" + struct.pack("<I", 10) + b"maps\\b.png\0"}, "maps/b.png"),
    "step": ({"a.step": build_step(r"#1=DOCUMENT_FILE('T\X2\00FC\X0\r''s.stp','',$,#2,'','');")}, "Tür's.stp"),
}


@pytest.mark.parametrize(("files", "resource"), RESOURCE_CASES.values(), ids=RESOURCE_CASES)
def test_digest_depends_on_resource_contents_only(tmp_path, files, resource):
    # Valid as every kind of resource, so that a referenced model is not reported as unverifiable.
    variants = [files, files | {resource: build_step("/* red */")}, files | {resource: build_step("/* tan */")}]
    digests = [hash_directory(tmp_path, f"original{index}", variant) for index, variant in enumerate(variants)]
    assert None not in digests
    assert len(set(digests)) == 3
    assert digests == [
        hash_directory(tmp_path, f"duplicate/{index}", variant) for index, variant in enumerate(variants)
    ]
    assert digests == [hash_archive(tmp_path, f"{index}.zip", variant) for index, variant in enumerate(variants)]


@pytest.mark.parametrize(
    "files",
    [
        {"a.obj": f"# mtllib a.mtl\n{OBJ}", "a.mtl": ""},
        {"a.obj": f"usemtl red\n{OBJ}"},
        {"a.gltf": build_gltf()},
        {"a.dae": '<surface><init_from>id</init_from></surface><channel source="#a" target="node/x"/><a url="#b"/>'},
        {"a.fbx": 'Take: "a" {\nFileName: "a.tak"\n}'},
    ],
)
def test_digest_is_none_without_references(tmp_path, files):
    assert hash_directory(tmp_path, "a", files) is None


def test_swapped_textures_change_the_digest(tmp_path):
    files = build_obj_files("map_Kd b.png\nmap_Ks c.png")
    first = hash_directory(tmp_path, "first", files | {"b.png": "1", "c.png": "2"})
    assert first != hash_directory(tmp_path, "second", files | {"b.png": "2", "c.png": "1"})


def test_a_texture_with_a_legacy_member_name_makes_the_digest_location_specific(tmp_path):
    files = build_obj_files("map_Kd Tür.png")
    for name in ("red", "blue"):
        archive = build_zip(files | {"T_r.png": name}).replace(b"T_r.png", "Tür.png".encode("cp437"))
        write_files(tmp_path, {f"{name}.zip": archive})
    red, blue = (
        hash_model(build_source(tmp_path, name, (0,)), "a.obj", files["a.obj"]) for name in ("red.zip", "blue.zip")
    )
    assert red != blue


def test_inner_archive_resolves_into_outer_archive(tmp_path):
    files = build_obj_files("map_Kd ../b.png")
    write_files(tmp_path, {"outer.zip": build_zip({"inner.zip": build_zip(files), "b.png": "1"}), "b.png": "1"})
    digest = hash_model(build_source(tmp_path, "outer.zip", (0, 0)), "a.obj", files["a.obj"])
    assert digest == hash_directory(tmp_path, "inner", files)


@pytest.mark.parametrize("cause", ["outside root", "link to outside", "dangling link", "pipe", "too large"])
def test_unverifiable_resource_makes_the_digest_location_specific(tmp_path, monkeypatch, cause):
    files = build_obj_files("map_Kd ../b.png" if cause == "outside root" else "map_Kd b.png")
    monkeypatch.setattr(resources, "MAX_TOTAL_BYTES", 100)
    digests = []
    for parent in (tmp_path / "first", tmp_path / "second"):
        root = parent / "root"
        write_files(root, files | {"duplicate.obj": files["a.obj"], "../b.png": "equal"})
        if cause == "pipe":
            os.mkfifo(root / "b.png")
        elif cause == "too large":
            (root / "b.png").write_bytes(bytes(101))
        elif cause != "outside root":
            (root / "b.png").symlink_to("../b.png" if cause == "link to outside" else "absent.png")
        result, duplicate_result = (
            parse_file(build_source(root, name), "obj", ()) for name in ("a.obj", "duplicate.obj")
        )
        assert result.shape is not None
        assert result.resource_digest == duplicate_result.resource_digest
        digests.append(result.resource_digest)
    assert digests[0] != digests[1]


@pytest.mark.parametrize("statements", ["map_Kd b.<UDIM>.png", "\n".join(f"map_Kd {i}.png" for i in range(9))])
def test_references_that_cannot_be_enumerated_make_the_digest_location_specific(tmp_path, monkeypatch, statements):
    monkeypatch.setattr(resources, "MAX_REFERENCES", 5)
    files = build_obj_files(statements)
    assert hash_directory(tmp_path, "first", files) != hash_directory(tmp_path, "second", files)


@pytest.mark.parametrize("name", ["a\0.png", "a" * 300, "a" * 5000, ".", "/", "\ud800.png", "http://", "a.gltf/b"])
def test_invalid_texture_name_does_not_fail_the_model(tmp_path, name):
    write_files(tmp_path, {"a.gltf": build_gltf(images=[{"uri": name}])})
    source = build_source(tmp_path, "a.gltf")
    result = parse_file(source, "gltf", ())
    assert result.shape is not None
    assert b"\0" not in "".join(result.external_resources or {}).encode()


def test_signatures_detect_a_resource_that_appears_changes_or_disappears(tmp_path):
    write_files(tmp_path, build_obj_files(r"map_Kd C:\maps\Wood.png"))
    source, texture = build_source(tmp_path, "a.obj"), tmp_path / "WOOD.PNG"
    for change in (lambda: texture.write_text("1"), lambda: texture.write_text("22"), texture.unlink):
        result = parse_file(source, "obj", ())
        assert is_current(source, result)
        change()
        assert not is_current(source, result)
    assert get_resource_signature(source, "Wood.png") == ""


def test_indexed_digest_skips_parsing_but_yields_the_same_inventory(tmp_path):
    write_files(tmp_path, build_obj_files("map_Kd b.png") | {"b.png": "1"})
    source = build_source(tmp_path, "a.obj")
    first = parse_file(source, "obj", ())
    second = parse_file(source, "obj", {first.digest})
    assert second.shape is None
    assert second.extras == first.extras == ("materials",)
    assert (second.resource_digest, second.external_resources) == (first.resource_digest, first.external_resources)


def test_gltf_with_indexed_digest_is_parsed_if_its_buffer_is_external(tmp_path):
    document = build_gltf("A.BIN")
    write_files(tmp_path, {"a.gltf": document, "a.bin": (2 * TRIANGLE).tobytes()})
    result = parse_file(build_source(tmp_path, "a.gltf"), "gltf", {hashlib.sha256(document.encode()).digest()})
    assert result.shape.area == 2


def test_rejected_step_assembly_lists_its_parts(tmp_path):
    entities = "#1=DOCUMENT_FILE('parts\\\\Lid.stp','',$,#2,'','');\n#3=DOCUMENT_FILE('absent.stp','',$,#2,'','');"
    write_files(tmp_path, {"a.step": build_step(entities), "parts/lid.stp": build_step("")})
    result = parse_file(build_source(tmp_path, "a.step"), "step", ())
    assert "other files" in result.error
    assert result.external_resources["parts/lid.stp"]
    assert result.external_resources["absent.stp"] == ""
