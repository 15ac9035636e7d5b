"""Parsing of the scene formats, on minimal synthetic files."""

import json
import re

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from scenes import (
    GLTF_EDITS,
    MESH_XML,
    VERTICES,
    GltfDocument,
    add_morph_target,
    add_skin,
    build_3mf,
    build_zip,
    compress_with_draco,
    parse_with_warnings,
)
from shapedex.errors import ParseError
from shapedex.geometry.scene import Node, flatten_scene
from shapedex.io.formats.parsing import parse_mesh
from shapedex.io.inputs import Upload
from shapedex.runtime.loading import load_mesh


@pytest.mark.parametrize("edit_document", GLTF_EDITS)
def test_gltf_encodings_yield_the_same_rectangle(edit_document):
    gltf = GltfDocument()
    edit_document(gltf)
    assert gltf.parse_area_and_extents() == (2, [2, 1, 0])


@given(st.integers(0, 10**6))
def test_gltf_node_and_instance_transforms_compose(seed):
    rotation, gltf = Rotation.random(rng=seed), GltfDocument()
    translations = np.float32([[0, 0, 0], [0, 0, 5]])
    instancing = {"EXT_mesh_gpu_instancing": {"attributes": {"TRANSLATION": gltf.add_accessor(translations)}}}
    parent_matrix = np.eye(4)
    parent_matrix[:3] = [[0, 1, 0, 7], [3, 0, 0, 8], [0, 0, 1, 9]]
    child_node = {"mesh": 0, "extensions": instancing, "rotation": rotation.as_quat().tolist(), "scale": [1, 2, 3]}
    gltf["nodes"] = [{"children": [1], "matrix": parent_matrix.T.ravel().tolist()}, child_node]
    expected = (
        rotation.apply(np.vstack(VERTICES + translations[:, None]) * [1, 2, 3]) @ parent_matrix[:3, :3].T
        + parent_matrix[:3, 3]
    )
    vertices = parse_mesh(json.dumps(gltf).encode(), "gltf").vertices
    assert np.sort(vertices, axis=0) == pytest.approx(np.sort(expected, axis=0), abs=1e-4)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([{"children": [index + 1, index + 1]} for index in range(60)] + [{"mesh": 0}], "triangles; the limit"),
        ([{"children": [index + 1]} for index in range(5000)] + [{"mesh": 0}], "nested more than"),
        ([{"children": [1]}, {"mesh": 0, "children": [0]}], "contains itself"),
        ([{"children": [index + 1, index + 1]} for index in range(60)] + [{}], "no geometry"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_exponential_deep_or_cyclic_scene_graph_is_rejected(nodes, message):
    gltf = GltfDocument()
    gltf.update(nodes=nodes, scenes=[{"nodes": [0]}])
    with pytest.raises(ParseError, match=message):
        gltf.parse_area_and_extents()


OBJECT_XML = f'<object id="1">{MESH_XML}</object>'


def test_3mf_object_ids_are_scoped_to_their_model_file():
    other_model = f'<model><resources><object id="1">{MESH_XML}</object></resources></model>'
    components = (
        '<component p:path="/b.model" objectid="1" transform="0 1 0 1 0 0 0 0 1 0 0 3"/><component objectid="2"/>'
    )
    resources = f'<object id="2">{MESH_XML}</object><object id="1"><components>{components}</components></object>'
    mesh = parse_mesh(build_3mf(resources, unit="inch", **{"b.model": other_model}), "3mf")
    assert mesh.extents == pytest.approx([50.8, 50.8, 76.2])


def test_3mf_omits_slicer_modifiers():
    resources = f'<object id="1">{MESH_XML}</object><object id="2" type="other">{MESH_XML}</object>'
    build = '<item objectid="1"/><item objectid="2" transform="1 0 0 0 1 0 0 0 1 0 0 3"/>'
    config = """<config><object id="1"><volume firstid="1" lastid="1">
        <metadata key="volume_type" value="ParameterModifier"/></volume></object></config>"""
    assert parse_mesh(build_3mf(resources, build, **{"Metadata/Slic3r_PE_model.config": config}), "3mf").area == 1


DAE = """<?xml version="1.0"?><COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema" version="1.4.1">
<asset><unit meter="0.01"/><up_axis>Z_UP</up_axis></asset>
<library_geometries><geometry id="g"><mesh><source id="s"><float_array id="a" count="12">0 0 0 2 0 0 2 1 0 0 1 0
</float_array><technique_common><accessor source="#a" count="4" stride="3"><param name="X" type="float"/>
<param name="Y" type="float"/><param name="Z" type="float"/></accessor></technique_common></source>
<vertices id="v"><input semantic="POSITION" source="#s"/></vertices>
<polylist count="1"><input semantic="VERTEX" source="#v" offset="0"/><vcount>4</vcount><p>0 1 2 3</p></polylist>
</mesh></geometry></library_geometries><library_visual_scenes><visual_scene id="all">
<node id="n"><instance_geometry url="#g"/><node><translate>0 0 5</translate><instance_geometry url="#g"/></node></node>
</visual_scene></library_visual_scenes><scene><instance_visual_scene url="#all"/></scene></COLLADA>"""
FBX = """; FBX 7.4.0 project file
FBXHeaderExtension: {
FBXVersion: 7400
}
GlobalSettings: {
Properties70: {
P: "UnitScaleFactor", "double", "Number", "",2.54
}
}
Objects: {
Geometry: 1, "Geometry::", "Mesh" {
Vertices: *12 {
a: 0,0,0,2,0,0,2,1,0,0,1,0
}
PolygonVertexIndex: *4 {
a: 0,1,2,-4
}
}
Model: 2, "Model::a", "Mesh" {
Version: 232
Properties70: {
P: "Lcl Scaling", "Lcl Scaling", "", "A",100,100,100
}
}
}
Connections: {
C: "OO",2,0
C: "OO",1,2
}
"""
# One triangular face, in inches.
STEP = """ISO-10303-21;HEADER;FILE_DESCRIPTION((''),'2;1');FILE_NAME('','',(''),(''),'','','');
FILE_SCHEMA(('AUTOMOTIVE_DESIGN'));ENDSEC;DATA;
#1=APPLICATION_CONTEXT('');#2=PRODUCT_CONTEXT('',#1,'');#3=PRODUCT('a','a','',(#2));
#4=PRODUCT_DEFINITION_FORMATION('','',#3);#5=PRODUCT_DEFINITION_CONTEXT('',#1,'');#6=PRODUCT_DEFINITION('','',#4,#5);
#7=PRODUCT_DEFINITION_SHAPE('','',#6);#8=SHAPE_DEFINITION_REPRESENTATION(#7,#9);
#9=MANIFOLD_SURFACE_SHAPE_REPRESENTATION('',(#10),#30);#10=SHELL_BASED_SURFACE_MODEL('',(#11));
#11=OPEN_SHELL('',(#12));#12=FACE_SURFACE('',(#13),#18,.T.);#13=FACE_OUTER_BOUND('',#14,.T.);
#14=POLY_LOOP('',(#15,#16,#17));#15=CARTESIAN_POINT('',(0.,0.,0.));#16=CARTESIAN_POINT('',(2.,0.,0.));
#17=CARTESIAN_POINT('',(0.,1.,0.));#18=PLANE('',#19);#19=AXIS2_PLACEMENT_3D('',#15,#20,#21);
#20=DIRECTION('',(0.,0.,1.));#21=DIRECTION('',(1.,0.,0.));
#30=(GEOMETRIC_REPRESENTATION_CONTEXT(3)GLOBAL_UNIT_ASSIGNED_CONTEXT((#31))REPRESENTATION_CONTEXT('',''));
#31=(CONVERSION_BASED_UNIT('INCH',#32)LENGTH_UNIT()NAMED_UNIT(#34));
#32=LENGTH_MEASURE_WITH_UNIT(LENGTH_MEASURE(25.4),#33);#33=(LENGTH_UNIT()NAMED_UNIT(*)SI_UNIT(.MILLI.,.METRE.));
#34=DIMENSIONAL_EXPONENTS(1.,0.,0.,0.,0.,0.,0.);
ENDSEC;END-ISO-10303-21;
"""


@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("name", "text", "extents"),
    [("a.DAE", DAE, [0.02, 0.05, 0.01]), ("a.fbx", FBX, [5.08, 2.54, 0]), ("a.stp", STEP, [50.8, 25.4, 0])],
    ids=lambda value: value[:5] if isinstance(value, str) else "",
)
def test_transforms_and_units_are_applied(name, text, extents, line_ending, process_pool):
    upload = Upload(name, text.replace("\n", line_ending).encode())
    assert load_mesh(upload, process_pool).extents == pytest.approx(extents, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.3mf", build_3mf(f'<object id="1">{MESH_XML}</object>')[:-30], "truncated"),
        ("a.3mf", build_3mf('<object id="1"><mesh><b:beam v1="0" v2="1"/></mesh></object>'), "beam"),
        ("a.3mf", build_3mf("", prolog='<!DOCTYPE a [<!ENTITY b SYSTEM "other.txt">]>'), "document type"),
        ("a.3mf", build_3mf('<object id="1"><component objectid="1"/></object>'), "contains itself"),
        ("a.3mf", build_3mf("", build=""), "no triangles"),
        ("a.dae", DAE[:-200].encode(), "not valid DAE"),
        ("a.dae", re.sub("(?s)<instance_geometry.*?>|<geometry.*</geometry>", "", DAE).encode(), "no geometry"),
        ("a.dae", trimesh.creation.box().export(file_type="obj").encode(), "it is OBJ, not DAE"),
        ("a.fbx", FBX[:-16].encode(), "truncated"),
        ("a.step", STEP[:-30].encode(), "truncated"),
        ("a.step", STEP.replace("#1=", "#99=DOCUMENT_FILE('other.stp','',$,#1,'','');#1=", 1).encode(), "other files"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_parse_error_names_the_file_and_cause(name, data, message, process_pool):
    with pytest.raises(ParseError, match=f"{name}: .*{message}"):
        load_mesh(Upload(name, data), process_pool)


def compute_normal_signs(mesh):
    """The set of signs of the z components of the face normals."""
    return set(np.sign(mesh.to_trimesh().face_normals[:, 2]))


@pytest.mark.parametrize("seed", range(5))
def test_instances_stay_outward_under_any_transform(seed):
    box = trimesh.creation.box()
    parent_transforms, child_transforms = transforms = np.tile(np.eye(4), (2, 4, 1, 1))
    transforms[..., :3, :] = np.random.default_rng(seed).normal(size=(2, 4, 3, 4))
    nodes = [Node([], [(1, parent_transforms)]), Node([((box.vertices, box.faces), child_transforms)])]
    vertices, faces = flatten_scene(0, nodes.__getitem__)
    volumes = np.linalg.det(vertices[faces]).reshape(16, 12).sum(axis=1) / 6
    assert volumes == pytest.approx(abs(np.linalg.det(parent_transforms[:, None] @ child_transforms)).ravel())


def build_mirrored_gltf(is_skinned):
    gltf = GltfDocument()
    if is_skinned:
        add_skin(gltf)
    gltf["nodes"][-1]["scale"] = [-4, 4, 4]
    return gltf.encode()


@pytest.mark.parametrize(
    ("file_format", "data"),
    [
        ("gltf", build_mirrored_gltf(is_skinned=False)),
        ("gltf", build_mirrored_gltf(is_skinned=True)),
        ("3mf", build_3mf(OBJECT_XML, '<item objectid="1" transform="-1 0 0 0 1 0 0 0 1 0 0 0"/>')),
        ("dae", DAE.replace("Z_UP", "Y_UP").replace("<translate>0 0 5</translate>", "<scale>-1 1 1</scale>").encode()),
        ("fbx", FBX.replace("100,100,100", "-100,100,100").encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_instance_mirrored_in_x_still_faces_up(file_format, data):
    mesh = parse_mesh(data, file_format)
    assert mesh.vertices[:, 0].min() < 0
    assert compute_normal_signs(mesh) == {1}


def test_hidden_gltf_node_hides_its_descendants():
    gltf = GltfDocument()
    hidden, visible = ({"extensions": {"KHR_node_visibility": {"visible": value}}} for value in (False, True))
    gltf["nodes"] = [{"mesh": 0, **visible}, {"children": [2], **hidden}, {"mesh": 0, "scale": [9, 9, 9], **visible}]
    gltf["extensionsRequired"] = ["KHR_node_visibility"]
    mesh, codes = parse_with_warnings(gltf.encode(), "gltf")
    assert (mesh.area, codes) == (2, {"hidden_nodes"})
    gltf["nodes"][0].update(hidden)
    with pytest.raises(ParseError, match=r"no geometry.*hidden nodes"):
        gltf.parse_area_and_extents()


def test_node_weights_override_mesh_weights_for_that_node_only():
    gltf = GltfDocument()
    add_morph_target(gltf)
    gltf["nodes"] = [
        {"mesh": 0, "translation": [0, 0, index], **properties}
        for index, properties in enumerate([{"weights": [1.5]}, {}, {"weights": [0]}])
    ]
    assert gltf.parse_area_and_extents() == (8 + 2 + 0.5, [4, 2, 2])


def test_second_joint_set_is_applied():
    gltf = GltfDocument()
    add_skin(gltf)
    gltf["nodes"].append({"scale": [3, 3, 3]})
    gltf["nodes"][1] = {}
    gltf["skins"] = [{"joints": [1, 2]}]
    attributes = gltf.primitive["attributes"]
    attributes.update(JOINTS_1=gltf.add_accessor(np.ones((4, 4), np.uint8)), WEIGHTS_1=attributes["WEIGHTS_0"])
    assert gltf.parse_area_and_extents() == (8, [4, 2, 0])


def test_draco_strip_is_read_as_triangles():
    gltf = GltfDocument()
    compress_with_draco(gltf)
    gltf.primitive["mode"] = 5
    assert len(parse_mesh(gltf.encode(), "gltf").faces) == 2


def test_omitted_gltf_content_is_reported():
    gltf = GltfDocument()
    assert parse_with_warnings(gltf.encode(), "gltf")[1] == set()
    gltf["meshes"][0]["primitives"] += [{**gltf.primitive, "mode": mode} for mode in (0, 1)]
    gltf["meshes"].append(gltf["meshes"][0])
    assert parse_with_warnings(gltf.encode(), "gltf")[1] == {"line_primitives", "point_primitives", "unused_meshes"}


def test_transparent_gltf_splats_are_omitted():
    gltf = GltfDocument()
    gltf.primitive["mode"] = 0
    gltf.primitive["attributes"]["KHR_gaussian_splatting:OPACITY"] = gltf.add_accessor(np.float32([1, 0.5, 1, 0.01]))
    mesh, codes = parse_with_warnings(gltf.encode(), "gltf")
    assert (mesh.vertices.tolist(), codes) == (sorted(VERTICES[:3].tolist()), {"transparent_splats"})


def test_required_gltf_extensions_without_geometry_are_accepted():
    gltf = GltfDocument()
    gltf["extensionsRequired"] = [
        "KHR_materials_pbrSpecularGlossiness", "KHR_texture_basisu", "EXT_texture_webp", "KHR_lights_punctual",
        "KHR_mesh_quantization", "KHR_animation_pointer", "EXT_structural_metadata", "CESIUM_RTC",
    ]  # fmt: skip
    assert gltf.parse_area_and_extents() == (2, [2, 1, 0])


@pytest.mark.parametrize(
    ("edit_document", "message"),
    [
        (lambda gltf: gltf.update(extensionsRequired=["ACME_mesh_codec"]), "extension 'ACME_mesh_codec'"),
        (lambda gltf: gltf.update(extensionsRequired=["KHR_materials_displacement"]), "displacement"),
        (
            lambda gltf: gltf.update(extensionsRequired=["KHR_gaussian_splatting_compression_spz"]),
            "compressed Gaussian",
        ),
        (
            lambda gltf: (gltf["accessors"][0].pop("bufferView"), gltf.primitive.update(extensions={"ACME_codec": {}})),
            "extension 'ACME_codec'",
        ),
        (lambda gltf: gltf.pop("asset"), "JSON but not glTF"),
        (lambda gltf: gltf["nodes"][0].update(mesh=-1), r"nodes\[0\].mesh is -1, not a non-negative integer"),
        (lambda gltf: gltf["nodes"][0].update(mesh=3), r"meshes\[3\], which does not exist"),
        (lambda gltf: gltf["nodes"][0].update(scale=[2]), "not an array of 3 finite numbers"),
        (lambda gltf: gltf["accessors"][0].pop("count"), r"accessors\[0\].count is missing"),
        (lambda gltf: gltf["accessors"][1].update(count=5), "not a multiple of 3"),
        (lambda gltf: gltf["buffers"][0].update(uri="data:,A"), "not Base64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_gltf_error_names_its_cause(edit_document, message):
    gltf = GltfDocument()
    edit_document(gltf)
    with pytest.raises(ParseError, match=message):
        gltf.parse_area_and_extents()


def format_cura_settings(name, value="True"):
    return f'<metadatagroup><metadata name="{name}" type="xs:string">{value}</metadata></metadatagroup>'


@pytest.mark.parametrize("setting", ["anti_overhang_mesh", "infill_mesh", "cutting_mesh", "support_mesh"])
@pytest.mark.parametrize("layout", ["object", "legacy", "item", "child", "parent"])
def test_cura_modifiers_are_omitted(setting, layout):
    settings = format_cura_settings(f"cura:{setting}")
    solid = f'<object id="1">{format_cura_settings(f"cura:{setting}", "False")}{MESH_XML}</object>'
    placement = 'objectid="2" transform="9 0 0 0 9 0 0 0 9 0 0 3"'
    components = f'<components><component objectid="1"/><component {placement}/></components>'
    items = f'<item objectid="1"/><item {placement}/>'
    modifier_settings, group_settings, build = {
        "object": (settings, "", items),
        "legacy": (f'<settings><setting key="{setting}">True</setting></settings>', "", items),
        "item": ("", "", f'<item {placement}>{settings}</item><item objectid="1"/>'),
        "child": (settings, format_cura_settings("mesh_node_objectid", 1), '<item objectid="3"/>'),
        "parent": ("", settings + format_cura_settings("mesh_node_objectid", 2), '<item objectid="3"/>'),
    }[layout]
    group = f'<object id="3">{components}{group_settings}</object>'
    resources = f'{solid}<object id="2">{modifier_settings}{MESH_XML}</object>{group}'
    mesh, codes = parse_with_warnings(build_3mf(resources, build), "3mf")
    assert (mesh.area, codes) == (2, {"modifier_volumes"})


def format_requirement(extension_name):
    return f'xmlns:e="http://example.invalid/3dmanufacturing/{extension_name}/2020/01" requiredextensions="p e"'


@pytest.mark.parametrize("extension_name", ["production", "material", "slice", "trianglesets"])
def test_required_3mf_extensions_without_geometry_are_accepted(extension_name):
    mesh, codes = parse_with_warnings(build_3mf(OBJECT_XML, attributes=format_requirement(extension_name)), "3mf")
    assert (mesh.area, codes) == (2, set())


SLICE_XML = '<s:slicestack id="5"><s:slice><s:vertices><s:vertex x="0" y="9"/></s:vertices></s:slice></s:slicestack>'


@pytest.mark.parametrize(
    ("resources", "expected_codes"),
    [
        (SLICE_XML + OBJECT_XML, {"slice_data"}),
        (OBJECT_XML + SLICE_XML.replace("s:", ""), {"slice_data"}),
        (
            SLICE_XML + OBJECT_XML.replace('"1"', '"1" s:meshresolution="lowres"', 1),
            {"slice_data", "low_resolution_meshes"},
        ),
        (OBJECT_XML.replace("<vertices>", '<vertices><e:vertex x="7" y="7" z="7"/>'), set()),
        (OBJECT_XML.replace(".", ","), {"decimal_commas"}),
        (OBJECT_XML + OBJECT_XML.replace('id="1"', 'id="2"'), {"unused_meshes"}),
    ],
    ids=lambda value: "" if isinstance(value, str) else "-".join(sorted(value)),
)
def test_3mf_variants_yield_the_same_mesh(resources, expected_codes):
    mesh, codes = parse_with_warnings(build_3mf(resources), "3mf")
    assert (mesh.digest(), codes) == (parse_mesh(build_3mf(OBJECT_XML), "3mf").digest(), expected_codes)


def test_3mf_core_namespace_may_have_a_prefix():
    model = f'<model><resources>{OBJECT_XML}</resources><build><item objectid="1"/></build></model>'
    assert parse_mesh(build_zip({"3D/3dmodel.model": re.sub("(</?)", r"\1c:", model)}), "3mf").area == 2


GCODE_MEMBERS = {"Metadata/plate_1.gcode": "G28"}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (build_3mf(OBJECT_XML, attributes=format_requirement("displacement")), "displacement"),
        (build_3mf(OBJECT_XML, attributes=format_requirement("securecontent")), "encrypted"),
        (build_3mf(OBJECT_XML, attributes='xmlns:e="urn:acme" requiredextensions="e"'), "extension 'urn:acme'"),
        (build_3mf(OBJECT_XML.replace("mesh>", "d:displacementmesh>")), "displacement"),
        (build_3mf("", "", **GCODE_MEMBERS), "only sliced G-code"),
        (build_3mf("", **GCODE_MEMBERS), "only sliced G-code"),
        (build_zip(GCODE_MEMBERS), "only sliced G-code"),
        (build_3mf(OBJECT_XML, '<item objectid="7"/>', **GCODE_MEMBERS), "object '7', which it does not define"),
        (build_3mf(SLICE_XML + '<object id="1"/>'), "only slice data"),
        (build_3mf(OBJECT_XML.replace('id="1"', 'id="1" type="support"')), "no triangles; supports"),
        (build_3mf(OBJECT_XML, unit="mile"), "its unit is 'mile'"),
        (build_3mf(OBJECT_XML * 2), "two of its objects have the id '1'"),
        (build_3mf(OBJECT_XML.replace("z=", "w=")), "no `z` attribute"),
        (build_3mf(OBJECT_XML, '<item objectid="1" transform="1 0"/>'), "2 values instead of 12"),
        (build_3mf(OBJECT_XML[:-1]), "Main.model' is truncated or has an XML syntax error at line 1"),
        (build_3mf(OBJECT_XML, prolog='<?xml version="1.0" encoding="acme"?>'), "unsupported encoding 'acme'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_3mf_error_names_its_cause(data, message):
    with pytest.raises(ParseError, match=message):
        parse_mesh(data, "3mf")
