"""The descriptors with which every shape is indexed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shapedex.arrays import Arrays
from shapedex.descriptors.base import Descriptor, GeometricDescriptor, ParameterValue
from shapedex.descriptors.distance_histogram import DistanceHistogramDescriptor
from shapedex.descriptors.edge_histogram import EdgeHistogramDescriptor
from shapedex.descriptors.multi_view import MultiViewDescriptor
from shapedex.descriptors.reeb import ReebGraphDescriptor
from shapedex.descriptors.visual_words import VisualWordsDescriptor
from shapedex.embedding.model import ImageTextModel
from shapedex.embedding.registry import load_model
from shapedex.errors import InvalidRequestError
from shapedex.geometry.mesh import Mesh
from shapedex.geometry.pose import normalize_pose
from shapedex.progress import Progress
from shapedex.settings import Settings

DESCRIPTORS: dict[str, type[Descriptor]] = {
    descriptor_type.name: descriptor_type
    for descriptor_type in (
        DistanceHistogramDescriptor,
        VisualWordsDescriptor,
        ReebGraphDescriptor,
        EdgeHistogramDescriptor,
        MultiViewDescriptor,
    )
}


@dataclass(frozen=True, eq=False)
class DescriptorConfig:
    """Everything on which a stored descriptor value depends."""

    id: int
    descriptor: Descriptor
    # Empty unless the descriptor is a `TrainedDescriptor`.
    model: Arrays

    @property
    def image_text_model_name(self) -> str:
        """Only for a descriptor that is not geometric."""
        assert isinstance(self.descriptor, MultiViewDescriptor)
        return self.descriptor.model

    def load_image_text_model(self, settings: Settings, progress: Progress | None = None) -> ImageTextModel:
        """Raises `ModelUnavailableError`."""
        return load_model(self.image_text_model_name, settings, progress)


def build_descriptors(parameters: Mapping[str, ParameterValue]) -> list[Descriptor]:
    """Instantiate every descriptor. `parameters`, such as `{"words.image_size": 256}`, override the defaults."""
    valid_keys = [f"{name}.{key}" for name, constructor in DESCRIPTORS.items() for key in constructor().parameters]
    arguments: dict[str, dict[str, Any]] = {name: {} for name in DESCRIPTORS}
    for key, value in parameters.items():
        if key not in valid_keys:
            raise InvalidRequestError(f"There is no parameter {key!r}. Choose from {', '.join(valid_keys)}.")
        descriptor_name, _, parameter_name = key.partition(".")
        arguments[descriptor_name][parameter_name] = value
    return [constructor(**arguments[name]) for name, constructor in DESCRIPTORS.items()]


def compute_descriptors(mesh: Mesh, configs: Sequence[DescriptorConfig], settings: Settings) -> list[Arrays]:
    """Return the value of `mesh` under each of `configs`. `settings` locate the image-text model."""
    aligned = normalize_pose(mesh) if any(config.descriptor.is_geometric for config in configs) else mesh
    values = []
    for config in configs:
        match config.descriptor:
            case GeometricDescriptor() as descriptor:
                values.append(descriptor.compute(aligned, config.model))
            case MultiViewDescriptor() as descriptor:
                values.append(descriptor.embed_mesh(mesh, config.load_image_text_model(settings)))
    return values
