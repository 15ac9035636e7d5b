import numpy as np
import pytest
import trimesh

from shapedex.classes.generators import host
from shapedex.classes.generators.bundle import list_bundled_names, read_bundled_script
from shapedex.classes.generators.host import Generator, ScriptError

SCRIPT_HEADER = (
    'function shapeName() { return "example"; }\nfunction shapeDomain() { return [[1, 2, "size"], [5, 5]]; }\n'
)


def build_meshes(function_body, count=1):
    generator = Generator.load(f"{SCRIPT_HEADER}function shape(p) {{\n{function_body}\n}}", "example.js")
    return generator.build_meshes(generator.sample_parameters(count, 0))


def test_sampling_is_uniform_and_seeded():
    generator = Generator.load(SCRIPT_HEADER + "const shape = () => box(1, 1, 1);", "example.js")
    points = generator.sample_parameters(256, 3)
    assert generator.label_parameters(points[0]) == {"size": points[0, 0], "p1": 5}
    assert np.histogram(points[:, 0], 4, (1, 2))[0].tolist() == pytest.approx([64] * 4, abs=20)
    np.testing.assert_array_equal(generator.sample_parameters(5, 3), points[:5])
    assert (generator.sample_parameters(5, 4) != points[:5]).any()


def test_math_random_is_seeded_by_parameters():
    first, second = (build_meshes("return box(1, 1, 1 + Math.random());", 2) for _ in range(2))
    assert [mesh.digest() for mesh in first] == [mesh.digest() for mesh in second]
    assert first[0].digest() != first[1].digest()


@pytest.mark.parametrize(
    ("expression", "expected_area", "expected_extents"),
    [
        ("box(1, 2, 3)", 22, [1, 2, 3]),
        ("cylinder(1, 3, { sides: 200 })", 8 * np.pi, [2, 3, 2]),
        ("cylinder(3, 4, { top: 0, sides: 200 })", 24 * np.pi, [6, 4, 6]),
        ("sphere(2, { sides: 100 })", 16 * np.pi, [4, 4, 4]),
        ("ellipsoid(1, 1, 2, { sides: 100 })", 21.478, [2, 2, 4]),
        ("revolve([[1, 0], [1, 2]], { sides: 200 })", 4 * np.pi, [2, 2, 2]),
        ("extrude([[-3, -3], [3, -3], [3, 3], [-3, 3]], 4, { taper: 0 })", 36 + 4 * 15, [6, 6, 4]),
        ("extrude([[2, 0], [2, 1], [1, 1], [1, 2], [0, 2], [0, 0]], 1)", 6 + 8, [2, 2, 1]),
        (
            "extrude(circle(4, { sides: 99 }), 1, { holes: [-2, 2].map(x => circle(1, { sides: 99, at: [x, 0] })) })",
            40 * np.pi,
            [8, 8, 1],
        ),
        ("tube([[0, 0, 0], [0, 0, 5]], 1, { sides: 200 })", 12 * np.pi, [2, 2, 5]),
        ("mirror(move(box(1, 1, 1), 2, 0, 0), 'x')", 12, [5, 1, 1]),
        ("transform(box(1, 2, 3), { scale: [2, 1, 1], rotate: [0, 90, 0] })", 32, [3, 2, 2]),
        ("{ vertices: [0, 0, 0, 2, 0, 0, 0, 1, 0], faces: [0, 1, 2] }", 1, [2, 1, 0]),
    ],
)
def test_modelling_functions_have_expected_area_and_extents(expression, expected_area, expected_extents):
    [mesh] = build_meshes(f"return {expression};")
    assert mesh.area == pytest.approx(expected_area, rel=2e-3)
    assert mesh.extents.tolist() == pytest.approx(expected_extents, rel=2e-3)


def test_solids_are_watertight_with_outward_normals():
    for expression in ("box(1, 2, 3)", "sphere(1)", "cylinder(1, 2)", "mirror(move(box(1, 1, 1), 2, 0, 0), 'x')"):
        [mesh] = build_meshes(f"return {expression};")
        assert trimesh.Trimesh(mesh.vertices, mesh.faces).is_volume


def test_scripts_may_shadow_library_functions():
    generator = Generator.load(
        SCRIPT_HEADER + "const merge = 1, circle = 2;\nconst shape = () => cylinder(merge, circle);", "x"
    )
    assert generator.build_meshes(generator.sample_parameters(1, 0))[0].extents.tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("function_body", "message"),
    [
        ("return = ;", "line 4: SyntaxError"),
        ("\nreturn p.missing.property;", r"line 5: TypeError.*\(with size=1\.\d+, p1=5\)"),
        ("return box(1, undefined, 1);", r"line 4: TypeError: box\(\) needs finite numbers"),
        ("if (p[0] < 1.1) throw new Error('too small');\nreturn box(1, 1, 1);", r"too small \(with size=1\.0"),
        ("while (true) {}", "timed out after 1 seconds"),
        ("for (;;) try { while (true) {} } catch {}", "timed out after 1 seconds"),
        ("/(a+)+$/.test('a'.repeat(99) + 'b');", "timed out"),
        ("const all = []; for (;;) all.push(new Float64Array(1e6));", "MiB of memory"),
        ("return shape(p);", "line [34]: RangeError: Maximum call stack"),
        ("return 7;", "a shape must be"),
        ("return { vertices: [[0, 0, NaN]], faces: [[0, 0, 0]] };", "three finite numbers"),
        ("return { vertices: [[0, 0, 0]], faces: [[0, 1, 2]] };", "indices below 1"),
        ("return box(0, 0, 1);", "an invalid mesh: its triangles have zero area"),
        ("JSON.stringify = () => '[1]'; return box(1, 1, 1);", "an invalid mesh"),
        ("return sphere(1, { sides: 40 });", "exceeded the limit of 50,000 bytes"),
        ("return require('fs');", "require is not defined"),
        ("return std.open('x');", "std is not defined"),
        ("return fetch('x');", "fetch is not defined"),
    ],
)
def test_script_failure_raises_script_error(monkeypatch, function_body, message):
    monkeypatch.setattr(host, "CALL_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(host, "MAX_OUTPUT_BYTES", 50_000)
    with pytest.raises(ScriptError, match=f"^example.js.*({message})"):
        build_meshes(function_body, 8)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (SCRIPT_HEADER, r"must define a function shape\(\)"),
        (SCRIPT_HEADER.replace("[1, 2", "[2, 1") + "function shape() {}", r"shapeDomain\(\)\[0\] must be"),
        (SCRIPT_HEADER.replace('"example"', "4") + "function shape() {}", "must return a string"),
        ("//" * 200_000, "longer than"),
    ],
    ids=["no shape", "bounds", "name", "length"],
)
def test_load_rejects_malformed_scripts(script, message):
    with pytest.raises(ScriptError, match=message):
        Generator.load(script, "example.js")


@pytest.mark.parametrize("name", list_bundled_names())
def test_bundled_generators_build_distinct_meshes_across_their_domains(name):
    generator = Generator.load(read_bundled_script(name), name)
    corners = np.array([generator.lower_bounds, generator.upper_bounds])
    meshes = generator.build_meshes(np.vstack([corners, generator.sample_parameters(6, 1)]))
    assert generator.name == name
    assert len({mesh.digest() for mesh in meshes}) == 8


def test_car_and_airplane_have_the_published_parameter_counts():
    counts = [
        len(Generator.load(read_bundled_script(name), name).domain) for name in ("sedan car", "commercial airplane")
    ]
    assert counts == [6, 5]
