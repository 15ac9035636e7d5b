"""The table of supported model formats. This module imports no numerical library; `parsing` loads the readers.

Each reader module defines:

- `parse_geometry(data, context)`, which returns `(n, 3)` vertices and `(m, 3)` faces;
- `inspect_contents(data, inventory)`, unless its format `is_single_pass`;
- `check_header(header, size)`, if its format `has_header_counts`.
"""

from dataclasses import dataclass

from shapedex.errors import ParseError


@dataclass(frozen=True)
class Format:
    # The name of its reader module in this package.
    reader: str
    # The conventional vertical axis.
    up_axis: str
    # The length unit of parsed coordinates. None for a unitless format.
    unit: str | None = None
    # Whether its reader runs native code that a malformed file could crash.
    is_native: bool = False
    # Whether `parse_geometry` also fills the inventory, because only a full parse can determine it.
    is_single_pass: bool = False
    # Whether its header declares element counts, so that an oversized mesh can be rejected before it is read.
    has_header_counts: bool = False


FORMATS = {
    "stl": Format("stl", "z", is_single_pass=True, has_header_counts=True),
    "obj": Format("obj", "y", is_single_pass=True),
    "off": Format("off", "y", is_single_pass=True),
    "ply": Format("ply", "y", is_single_pass=True, has_header_counts=True),
    "xyz": Format("xyz", "z"),
    "gltf": Format("gltf", "y", "m", is_native=True),
    "glb": Format("gltf", "y", "m", is_native=True),
    "dae": Format("dae", "y", "m", is_native=True),
    "fbx": Format("fbx", "y", "m", is_native=True),
    "3mf": Format("threemf", "z", "mm", is_native=True),
    "step": Format("step", "z", "mm", is_native=True),
    "iges": Format("iges", "z", "mm", is_native=True),
    "amf": Format("amf", "z", "mm", is_native=True),
    "3ds": Format("threeds", "z", is_native=True),
    "pcd": Format("pcd", "z", is_native=True, has_header_counts=True),
    "las": Format("las", "z", is_native=True, has_header_counts=True),
}
# Model formats that have no reader, and the application or family of each. Such files are counted and listed.
UNSUPPORTED_FORMATS = {
    extension: name
    for name, extensions in {
        "3ds Max": "max",
        "3DXML": "3dxml",
        "ACIS": "sat sab",
        "Alembic": "abc",
        "Alibre": "ad_prt ad_asm",
        "AutoCAD": "dwg dxf",
        "Blender": "blend",
        "CATIA": "catpart catproduct cgr",
        "Cinema 4D": "c4d",
        "Draco": "drc",
        "E57": "e57",
        "FreeCAD": "fcstd",
        "Fusion": "f3d f3z",
        "Gaussian splat": "splat ksplat spz",
        "IFC": "ifc ifczip",
        "Inventor": "ipt iam",
        "JT": "jt",
        "LightWave": "lwo lws",
        "MagicaVoxel": "vox",
        "Maya": "ma mb",
        "Modo": "lxo",
        "NX or Creo": "prt",
        "Open CASCADE BREP": "brep",
        "OpenSCAD": "scad",
        "Parasolid": "x_t x_b xmt_txt xmt_bin",
        "Plasticity": "plasticity",
        "Revit": "rvt rfa",
        "Rhino": "3dm",
        "Shapr3D": "shapr",
        "SketchUp": "skp",
        "SolidWorks": "sldprt sldasm",
        "SolveSpace": "slvs",
        "SpaceClaim": "scdoc",
        "STEP XML": "stpx stpxz",
        "U3D": "u3d",
        "USD": "usd usda usdc usdz",
        "VRML or X3D": "wrl wrz vrml x3d x3db x3dv x3dz",
        "Wings 3D": "wings",
        "ZBrush": "ztl zpr",
    }.items()
    for extension in extensions.split()
}
# Must equal the table in normalize_format, in schema/internal/filters.sql.
FORMAT_BY_ALIAS = {"stp": "step", "stpz": "step", "stepz": "step", "p21": "step", "igs": "iges", "laz": "las"}

# Increment this when a reader's output changes, so that every file is parsed again.
READER_VERSION = 3
MAX_FILE_BYTES = 2 * 1024**3
# Gaussian splats with less than this fraction of the file's greatest opacity are invisible, and are omitted.
MIN_SPLAT_OPACITY = 0.05


def get_format_name(path: str) -> str:
    """The lowercase extension of `path` with aliases resolved, or "" if it has none. It need not be in `FORMATS`."""
    _, dot, extension = path.rpartition("/")[2].lower().rpartition(".")
    return FORMAT_BY_ALIAS.get(extension, extension) if dot else ""


def describe_unsupported_format(format_name: str) -> str | None:
    """Return the error message for a key of `UNSUPPORTED_FORMATS`, or None for any other format."""
    if name := UNSUPPORTED_FORMATS.get(format_name):
        return f"{name} files are not supported; export it as STL, 3MF, STEP or glTF"
    return None


def check_byte_count(byte_count: int, subject: str = "its size", limit: int = MAX_FILE_BYTES) -> None:
    """Raise `ParseError` if `byte_count` exceeds `limit`. `subject` names the quantity in the message."""
    if byte_count > limit:
        raise ParseError(f"{subject} is {byte_count:,} bytes; the limit is {limit:,}")
