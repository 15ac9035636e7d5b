"""The glTF extensions that a file may require."""

import re

from shapedex.errors import ParseError
from shapedex.io.formats.json_object import JsonObject

DRACO = "KHR_draco_mesh_compression"
GAUSSIAN_SPLATTING = "KHR_gaussian_splatting"
GPU_INSTANCING = "EXT_mesh_gpu_instancing"
MESHOPT_EXTENSIONS = ("EXT_meshopt_compression", "KHR_meshopt_compression")
NODE_VISIBILITY = "KHR_node_visibility"

_IMPLEMENTED = {
    DRACO,
    GAUSSIAN_SPLATTING,
    GPU_INSTANCING,
    *MESHOPT_EXTENSIONS,
    NODE_VISIBILITY,
    "KHR_mesh_quantization",
}
# Extensions are named VENDOR_scope_feature. These scopes do not affect the shape of the rest pose.
_NON_GEOMETRIC_SCOPES = (
    "materials?|textures?|image|techniques|blend|packing|lights?|lightmap|environment|camera|audio|animation"
    "|interactivity|node_selectability|node_hoverability|physics|collision|implicit_shapes|xmp"
    "|(?:structural|feature|geometry|stk)_metadata|(?:mesh|instance)_features|mesh_manifold|primitive_outline"
    "|articulations|single_root|lod|RTC|vrm|springBone|node_constraint"
)
_NON_GEOMETRIC_EXTENSION = re.compile(rf"VRM|(?!.*displacement)[A-Z0-9]+_(?:{_NON_GEOMETRIC_SCOPES})(?:_\w+)?")


def get_extension(owner: JsonObject, name: str) -> JsonObject | None:
    if "extensions" in owner and name in (extensions := owner.get_object("extensions")):
        return extensions.get_object(name)
    return None


def check_required_extensions(document: JsonObject) -> None:
    """Raise `ParseError` if `document` requires an extension that is not implemented and may affect its shape."""
    for name in document.get_array("extensionsRequired"):
        if not isinstance(name, str):
            raise document.build_error("extensionsRequired", "an array of strings")
        if name not in _IMPLEMENTED and not _NON_GEOMETRIC_EXTENSION.fullmatch(name):
            raise build_extension_error(name)


def build_extension_error(name: str) -> ParseError:
    if "gaussian" in name:
        return ParseError(
            f"it is a compressed Gaussian splat file ({name[:100]!r}), which is not supported; export it uncompressed"
        )
    return ParseError(f"it requires the glTF extension {name[:100]!r}, which is not supported; export it without that")
