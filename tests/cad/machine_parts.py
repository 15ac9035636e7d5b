"""Random machine parts with known measurements, for the tests and for ops/benchmarks/measurements.py."""

import io
import zipfile
from dataclasses import dataclass, field

import numpy as np
import trimesh
from manifold3d import CrossSection, Manifold
from scipy.spatial.transform import Rotation

from shapedex.geometry.conversion import to_mesh
from shapedex.io.formats.parsing import parse_mesh

FORMATS = ("stl", "ascii stl", "obj", "ply", "glb", "3mf")
TESSELLATIONS = ("plain", "subdivided", "irregular", "shuffled winding", "inside out")
SEGMENT_COUNTS = (8, 10, 12, 15, 16, 20, 24, 32, 48, 64, 128, 256)
# Features are cut on a grid of this pitch, so that they do not meet.
CELL_SIZE = 20


@dataclass
class Part:
    solid: Manifold
    dimensions: list
    # (diameter, depth, through) of each hole. The depth is None if it has no simple formula.
    holes: list = field(default_factory=list)
    label: str = ""


def create_box(x, y, z):
    """Centred on the z-axis, and standing on z = 0."""
    return Manifold.cube((x, y, z)).translate((-x / 2, -y / 2, 0))


def create_cylinder(diameter, low, high, segments, top_diameter=None):
    top_radius = (diameter if top_diameter is None else top_diameter) / 2
    return Manifold.cylinder(high - low, diameter / 2, top_radius, segments).translate((0, 0, low))


def revolve_profile(points, segments):
    """Revolve the (radius, height) `points`, which run upwards, into a solid about the z-axis."""
    return CrossSection([[(0, points[0][1]), *points, (0, points[-1][1])]]).revolve(segments)


def create_feature(name, d, t, n):
    """Return the cutter and holes of a feature with diameter `d` and `n` segments, in a plate from z = 0 to `t`."""
    r, drill = d / 2, create_cylinder(d, -1, t + 1, n)
    through, blind = [(d, t, True)], [(d, 0.6 * t, False)]
    pocket = create_cylinder(d, 0.4 * t, t + 1, n)
    match name:
        case "through":
            return drill, through
        case "blind":
            return pocket, blind
        case "drill point":
            return revolve_profile([(0.01 * r, 0.1 * t), (r, 0.4 * t), (r, t + 1)], n), blind
        case "relief groove":
            return pocket + create_cylinder(1.2 * d, 0.2 * t, 0.4 * t, n), blind
        case "counterbore":
            return drill + create_cylinder(1.7 * d, 0.4 * t, t + 1, n), [(1.7 * d, 0.6 * t, False), (d, 0.4 * t, True)]
        case "countersink":
            depth = min(0.8 * r, 0.6 * t)
            return drill + create_cylinder(d - 0.2, t - depth - 0.1, t + 1, n, d + 2 * depth + 2), [
                (d, t - depth, True)
            ]
        case "chamfered":
            return revolve_profile([(r + 1.3, -1), (r, 0.3), (r, t - 0.3), (r + 1.3, t + 1)], n), [(d, t - 0.6, True)]
        case "filleted":
            arc = [(r + 0.8 - 0.8 * np.cos(a), t - 0.8 + 0.8 * np.sin(a)) for a in np.linspace(0, np.pi / 2, 7)]
            return revolve_profile([(r, -1), *arc, (r + 0.8, t + 1)], n), [(d, None, True)]
        case "slanted":
            cutter = create_cylinder(d, -2 * t - d, 2 * t + d, n).rotate((25, 0, 0)).translate((0, 0, t / 2))
            return cutter, [(d, t / np.cos(np.radians(25)), True)]
        case "twisted":
            # Its rims have different phases, as CAD tessellators leave them.
            count = max(n, 24)
            return CrossSection.circle(r, count).extrude(t, 0, 140 / count), through
        case "teardrop":
            roof = Manifold.cube((r, r, t + 2)).translate((0, 0, -1))
            return create_cylinder(d, -1, t + 1, max(n, 16)) + roof, through
        case "keyway":
            return drill + create_box(d / 4, 0.62 * d, t).translate((0, 0.31 * d, 0)), through
        case "nut trap":
            return drill + create_cylinder(1.9 * d, 0.5 * t, t + 1, 6), [(d, 0.5 * t, True)]
        case "hex socket":
            return create_cylinder(d, 0.4 * t, t + 1, 6), []
        case "slot":
            return (drill.translate((-0.3 * d, 0, 0)) + drill.translate((0.3 * d, 0, 0))).hull(), []
        case "rounded pocket":
            corners = [pocket.translate((x * d / 3, y * d / 3, 0)) for x in (-1, 1) for y in (-1, 1)]
            return Manifold.batch_hull(corners), []
        case "rounded hexagon":
            return CrossSection.circle(r, 6).offset(0.1 * d, quality=24).extrude(t), []
        case "void":
            return create_cylinder(d, 0.3 * t, 0.7 * t, n), []
        case "dimple":
            return Manifold.sphere(r, min(n, 32)).scale((1, 1, min(1, 0.7 * t / r))).translate((0, 0, t)), []
        case "cone":
            return create_cylinder(d, -1, t + 1, n, 1.3 * d + 0.2 * t), []
        case "ellipse":
            return drill.scale((1.3, 1, 1)), []
        case "annular groove":
            return pocket - create_cylinder(0.6 * d, 0, t + 2, n), []
    raise ValueError(f"unknown feature {name!r}")


FEATURES = (
    *("through", "blind", "drill point", "relief groove", "counterbore", "countersink", "chamfered", "filleted"),
    *("slanted", "twisted", "teardrop", "keyway", "nut trap", "hex socket", "slot", "rounded pocket"),
    *("rounded hexagon", "void", "dimple", "cone", "ellipse", "annular groove"),
)


def create_plate(rng, n):
    columns, rows, t = rng.integers(1, 5), rng.integers(1, 4), rng.uniform(2, 12)
    x, y = CELL_SIZE * columns + rng.uniform(2, 20), CELL_SIZE * rows + rng.uniform(2, 20)
    corner_radius = rng.choice([0, 3])
    outline = CrossSection.square((x - 2 * corner_radius, y - 2 * corner_radius), True)
    part = Part(outline.offset(corner_radius, quality=4 * (n // 4)).extrude(t), [x, y, t])
    for column, row in np.ndindex(columns, rows):
        name = rng.choice(FEATURES)
        cutter, holes = create_feature(name, rng.uniform(2, 8), t, n)
        position = CELL_SIZE * (column - (columns - 1) / 2), CELL_SIZE * (row - (rows - 1) / 2), 0
        part.solid -= cutter.rotate((0, 0, rng.uniform(0, 360))).translate(position)
        part.holes += holes
        part.label += f" {name},"
    return part


def create_bracket(rng, n):
    """An L-bracket with a bend radius, and one hole in each leg."""
    x, width, t, d = rng.uniform(30, 60), rng.uniform(15, 40), rng.uniform(1, 5), rng.uniform(3, 8)
    y, radius = rng.choice([x, rng.uniform(30, 60)]), rng.choice([0.01, t])

    def create_quadrant(inset, corner_radius):
        square = CrossSection.square((200, 200)).translate((inset + corner_radius,) * 2)
        return square.offset(corner_radius, quality=4 * (n // 4))

    profile = (create_quadrant(0, radius + t) - create_quadrant(t, radius)) ^ CrossSection.square((x, y))
    drill = create_cylinder(d, -10, 10, n)
    solid = profile.extrude(width) - drill.rotate((90, 0, 0)).translate((0.7 * x, 0, width / 2))
    solid -= drill.rotate((0, 90, 0)).translate((0, 0.7 * y, width / 2))
    return Part(solid, [x, y, width], [(d, t, True)] * 2)


def create_clevis(rng, n):
    """A channel with coaxial holes through both walls, and a hole through one wall only."""
    x, y, z, t, d = *rng.uniform(30, 60, 3), rng.uniform(2, 8), rng.uniform(3, 8)
    solid = create_box(x, y, z) - create_box(x - 2 * t, y + 2, z).translate((0, 0, t))
    for offset, start in ((-y / 4, -x), (y / 4, 0)):
        solid -= create_cylinder(d, start, x, n).rotate((0, 90, 0)).translate((0, offset, 0.7 * z))
    return Part(solid, [x, y, z], [(d, t, True)] * 3)


def create_flange(rng, n):
    diameter, t, hub_height = rng.uniform(50, 120), rng.uniform(3, 10), rng.uniform(12, 40)
    bore, d, count = rng.uniform(0.15, 0.3) * diameter, rng.uniform(3, 6), rng.integers(3, 9)
    solid = create_cylinder(diameter, 0, t, max(n, 10)) + create_cylinder(0.45 * diameter, 0, hub_height, n)
    solid -= create_cylinder(bore, -1, 50, n)
    for angle in np.arange(count) * 360 / count:
        solid -= create_cylinder(d, -1, 50, n).translate((0.36 * diameter, 0, 0)).rotate((0, 0, angle))
    return Part(solid, [diameter, diameter, hub_height], [(bore, hub_height, True)] + [(d, t, True)] * count)


def create_tube(rng, n):
    """From a shim to a capillary."""
    diameter = rng.uniform(5, 60)
    length, bore = diameter * np.exp(rng.uniform(-4, 3.5)), diameter * rng.uniform(0.3, 0.9)
    solid = create_cylinder(diameter, 0, length, max(n, 10)) - create_cylinder(bore, -1, length + 1, n)
    return Part(solid, [diameter, diameter, length], [(bore, length, True)])


def create_collar(rng, n):
    """A slit ring with a radial hole through its wall."""
    n, diameter = max(n, 32), rng.uniform(20, 40)
    height, bore, d = rng.uniform(10, 15), diameter / 2, rng.uniform(2, 5)
    solid = create_cylinder(diameter, 0, height, n) - create_cylinder(bore, -1, 20, n)
    solid -= create_box(1, diameter, 20).translate((0, diameter / 2, 0))
    solid -= create_cylinder(d, 0, diameter, n).rotate((0, 90, 0)).translate((0, 0, height / 2))
    return Part(solid, [diameter, diameter, height], [(bore, height, True), (d, None, True)])


def create_shaft(rng, n):
    """A stepped shaft with a cross hole."""
    n, diameter, length = max(n, 12), rng.uniform(10, 30), rng.uniform(40, 200)
    d = diameter * rng.uniform(0.15, 0.5)
    solid = create_cylinder(diameter, 0, 0.6 * length, n) + create_cylinder(0.6 * diameter, 0, length, n)
    solid -= create_cylinder(d, -30, 30, n).rotate((90, 0, rng.uniform(0, 90))).translate((0, 0, 0.3 * length))
    return Part(solid, [diameter, diameter, length], [(d, None, True)])


def create_manifold_block(rng, n):
    """A bore that a hole of the same or a smaller diameter meets from one side."""
    x, y, z, bore = *rng.uniform(25, 60, 3), rng.uniform(6, 14)
    d = bore * rng.choice([1, rng.uniform(0.3, 0.9)])
    solid = create_box(x, y, z) - create_cylinder(bore, -1, z + 1, n)
    solid -= create_cylinder(d, 0, x, n).rotate((0, 90, 0)).translate((0, 0, z / 2))
    return Part(solid, [x, y, z], [(bore, z, True), (d, None, True)])


def create_nut(rng, n):
    corners = rng.uniform(6, 40)
    flats, height = corners * 3**0.5 / 2, corners * rng.uniform(0.2, 1.5)
    chamfers = [(0.47 * flats, 0), (0.51 * corners, 0.05 * corners), (0.51 * corners, height - 0.05 * corners)]
    solid = create_cylinder(corners, 0, height, 6) ^ revolve_profile([*chamfers, (0.47 * flats, height)], max(n, 24))
    return Part(
        solid - create_cylinder(corners / 2, -1, height + 1, n), [corners, flats, height], [(corners / 2, height, True)]
    )


def create_screw(rng, n):
    """A cap screw with a hexagon socket."""
    n, d = max(n, 10), rng.uniform(2, 20)
    length = d * rng.uniform(1, 15)
    solid = create_cylinder(1.6 * d, 0, d, n) + create_cylinder(d, 0, d + length, n)
    return Part(solid - create_cylinder(0.9 * d, -1, 0.6 * d, 6), [1.6 * d, 1.6 * d, d + length])


def create_wedge(rng, n):
    """A right triangular prism with a half-round notch and a boss that stays inside its box."""
    x, y, z = rng.uniform(20, 80, 3)
    solid = CrossSection([[(0, 0), (x, 0), (0, y)]]).extrude(z) - create_cylinder(6, -1, z + 1, n).translate(
        (x / 2, 0, 0)
    )
    return Part(solid + create_cylinder(3, 1, x / 2 + 2, n).rotate((0, 90, 0)).translate((0, y / 2, z / 2)), [x, y, z])


FAMILIES = (
    *[create_plate] * 5,
    *(create_bracket, create_clevis, create_flange, create_tube, create_collar, create_shaft),
    *(create_manifold_block, create_nut, create_screw, create_wedge),
)


def get_arrays(solid):
    mesh = solid.to_mesh64()
    return np.array(mesh.vert_properties[:, :3]), np.array(mesh.tri_verts, np.int64)


def convert_solid(solid, seed=None):
    """Return the canonical mesh of `solid`, in a random pose unless `seed` is None."""
    vertices, faces = get_arrays(solid)
    return to_mesh((vertices if seed is None else Rotation.random(rng=seed).apply(vertices), faces))


def tessellate_solid(solid, tessellation, rng):
    vertices, faces = get_arrays(solid.refine(2) if tessellation == "subdivided" else solid)
    if tessellation == "irregular":
        vertices, faces = get_arrays(solid.refine_to_length(solid.surface_area() ** 0.5 / rng.uniform(8, 25)))
    elif tessellation == "shuffled winding":
        faces = np.where(rng.random((len(faces), 1)) < 0.5, faces, faces[:, ::-1])
    elif tessellation == "inside out":
        faces = faces[:, ::-1]
    return vertices, faces


def export_mesh(vertices, faces, file_format):
    """Return the file, and the parsed unit in millimetres. Text formats keep six significant digits."""
    if file_format == "ascii stl":
        facet = "facet normal 0 0 0\nouter loop\n" + "vertex %g %g %g\n" * 3 + "endloop\nendfacet\n"
        return f"solid part\n{facet * len(faces) % tuple(vertices[faces].ravel())}endsolid part\n".encode(), 1
    if file_format == "3mf":
        points = '<vertex x="%g" y="%g" z="%g"/>' * len(vertices) % tuple(vertices.ravel())
        triangles = '<triangle v1="%d" v2="%d" v3="%d"/>' * len(faces) % tuple(faces.ravel())
        model = (
            '<model unit="millimeter" xmlns="http://schemas.microsoft.com/3dmanufacturing/core/2015/02"><resources>'
            f'<object id="1" type="model"><mesh><vertices>{points}</vertices><triangles>{triangles}</triangles></mesh>'
            '</object></resources><build><item objectid="1"/></build></model>'
        )
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr("3D/3dmodel.model", model)
        return buffer.getvalue(), 1
    unit = 1000 if file_format == "glb" else 1
    data = trimesh.Trimesh(vertices / unit, faces, process=False).export(file_type=file_format)
    return data.encode() if isinstance(data, str) else data, unit


def generate_case(seed):
    """Return a random part, its mesh in a random pose as the reader of a random format parses it, and its unit."""
    rng = np.random.default_rng(seed)
    family, segments = FAMILIES[seed % len(FAMILIES)], int(rng.choice(SEGMENT_COUNTS))
    tessellation, file_format = str(rng.choice(TESSELLATIONS)), str(rng.choice(FORMATS))
    part = family(rng, segments)
    part.label = f"seed {seed}: {family.__name__},{part.label} {segments} segments, {tessellation}, {file_format}"
    vertices, faces = tessellate_solid(part.solid, tessellation, rng)
    data, unit = export_mesh(Rotation.random(rng=rng).apply(vertices) + rng.uniform(-100, 100, 3), faces, file_format)
    return part, parse_mesh(data, file_format.split()[-1]), unit


def list_errors(part, measurements):
    """Return a message for each of "dimensions", "holes", "depths", "through" and "volume" that is wrong."""
    errors = {}
    if not np.allclose(measurements.dimensions, sorted(part.dimensions, reverse=True), rtol=0.01, atol=0):
        errors["dimensions"] = f"{np.round(measurements.dimensions, 3)}, not {np.round(part.dimensions, 3)}"
    if measurements.volume is None or abs(measurements.volume / part.solid.volume() - 1) > 0.005:
        errors["volume"] = f"{measurements.volume}, not {part.solid.volume()}"
    diameters, expected = [hole.diameter for hole in measurements.holes], sorted(h[0] for h in part.holes)[::-1]
    if len(diameters) != len(expected) or not np.allclose(diameters, expected, rtol=0.02, atol=0):
        return errors | {"holes": f"{np.round(diameters, 2)}, not {np.round(expected, 2)}"}
    for diameter, depth, through in part.holes:
        matches = [hole for hole in measurements.holes if abs(hole.diameter / diameter - 1) < 0.02]
        if depth and not any(abs(hole.depth / depth - 1) < 0.03 for hole in matches):
            errors["depths"] = f"{matches}, not {depth}"
        if not any(hole.through == through for hole in matches):
            errors["through"] = f"{matches}, not {through}"
    return errors
