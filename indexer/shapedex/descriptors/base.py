"""The descriptor interface. To add a descriptor, subclass `GeometricDescriptor` and list it in `registry`."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, field, fields
from typing import Any, ClassVar

import numpy as np

from shapedex.arrays import Array, Arrays
from shapedex.errors import InvalidRequestError
from shapedex.geometry.mesh import Mesh

type ParameterValue = int | float | str


def declare_parameter(default: float, minimum: float, maximum: float) -> Any:
    """Declare a numeric parameter with its inclusive range. An int `default` makes it an integer."""
    return field(default=default, metadata={"range": (minimum, maximum)})


@dataclass(frozen=True)
class Descriptor(ABC):
    """Dataclass fields are parameters. Stored values are recomputed when a parameter or `version` changes."""

    name: ClassVar[str]
    version: ClassVar[int]
    # Its weight in the fused score, relative to the other descriptors.
    weight: ClassVar[float]
    # The length of its rerank vector.
    dimensions: ClassVar[int]
    # Principal components are divided by their variance to this power. Full whitening, at 1/2, amplifies noise.
    whitening: ClassVar[float] = 0.25
    is_geometric: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for parameter in (parameter for parameter in fields(self) if "range" in parameter.metadata):
            value, (minimum, maximum) = getattr(self, parameter.name), parameter.metadata["range"]
            is_integer = isinstance(parameter.default, int)
            if type(value) not in ((int,) if is_integer else (int, float)) or not minimum <= value <= maximum:
                raise InvalidRequestError(
                    f"{self.name}.{parameter.name} must be {'an integer' if is_integer else 'a number'} "
                    f"from {minimum} to {maximum}, not {value!r}."
                )

    @property
    def parameters(self) -> dict[str, ParameterValue]:
        return asdict(self)

    @abstractmethod
    def get_features(self, value: Arrays) -> Array:
        """Return a `(d,)` vector of norm at most 1, which is similar for similar shapes."""

    def get_confidence(self, value: Arrays) -> float:
        """Return a factor in (0, 1] on the norm of the shape's rerank vector. SQL weights only `EDGE_METHOD` by it."""
        return 1

    def get_confidence_prior(self, mean_confidence: float) -> float:
        """Return a factor in (0, 1] on every confidence in a library whose shapes have `mean_confidence`."""
        return 1

    def get_nuisance_vector(self, value: Arrays) -> Array | None:
        """Return a `(d,)` feature difference that does not change the shape. Projections attenuate such directions."""
        return None

    def get_parities(self, feature_count: int) -> Array:
        """Return, for each feature, a bit mask of the axes whose reflection negates it."""
        return np.zeros(feature_count, np.int64)

    def get_path_bag(self, value: Arrays) -> tuple[Array, Array] | None:
        """Return the `nodes` and `paths` of the table `shape_vector`, if the exact score is a graph kernel."""
        return None


class GeometricDescriptor(Descriptor):
    """A descriptor of the pose-normalized mesh, which needs no image-text model."""

    is_geometric = True

    @abstractmethod
    def compute(self, aligned: Mesh, model: Arrays) -> Arrays:
        """Return the value to store. `aligned` is from `normalize_pose`, and `model` from `TrainedDescriptor.fit`."""


class TrainedDescriptor(GeometricDescriptor):
    """A descriptor whose values depend on a model, such as a codebook, that is fitted to a sample of the library."""

    @abstractmethod
    def extract_local_features(self, aligned: Mesh) -> Array:
        """Return the `(n, d)` training rows of one shape."""

    @abstractmethod
    def fit(self, local_features: Array, /) -> Arrays:
        """Return the model for the concatenated training rows of the sample."""
