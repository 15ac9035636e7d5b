"""Look up image-text models by name. Other packages add models through an entry point.

An entry point is a `ModelLoader`. Its name identifies the weights: vectors stored under one name must stay comparable.
"""

import threading
from collections.abc import Callable
from importlib.metadata import entry_points

from shapedex.arrays import Array
from shapedex.embedding.model import ImageTextModel
from shapedex.embedding.siglip.preparation import load_siglip
from shapedex.errors import ModelUnavailableError
from shapedex.progress import Progress
from shapedex.settings import Settings

type ModelLoader = Callable[[Settings, Progress], ImageTextModel]

DEFAULT_MODEL = "siglip-base-patch16-224"
MODEL_DISABLED_REASON = "the setting `learned` (SHAPEDEX_LEARNED) is off"
_ENTRY_POINT_GROUP = "shapedex.models"
_loaded_models: dict[tuple[object, ...], ImageTextModel] = {}
_loader_lock = threading.Lock()
# The models that have embedded a text. A model may defer loading its text encoder until then.
_text_models: dict[tuple[object, ...], ImageTextModel] = {}


def list_model_names() -> list[str]:
    return sorted({DEFAULT_MODEL, *entry_points(group=_ENTRY_POINT_GROUP).names})


def load_model(name: str, settings: Settings, progress: Progress | None = None) -> ImageTextModel:
    """Return the model `name`, which then stays loaded in this process. Raises `ModelUnavailableError`."""
    if not settings.learned:
        raise ModelUnavailableError(MODEL_DISABLED_REASON)
    if name == DEFAULT_MODEL:
        return load_siglip(settings, progress or Progress())
    if (key := _get_cache_key(name, settings)) not in _loaded_models:
        with _loader_lock:
            if key not in _loaded_models:
                _loaded_models[key] = _find_loader(name)(settings, progress or Progress())
    return _loaded_models[key]


def embed_text_query(name: str, text: str, settings: Settings, progress: Progress) -> Array:
    """Return the `(d,)` direction of `text` under the model `name`. Raises `ModelUnavailableError`."""
    key = _get_cache_key(name, settings)
    model = _text_models.get(key) or load_model(name, settings, progress)
    direction = model.embed_query(text)
    _text_models[key] = model
    return direction


def is_text_encoder_loaded(name: str, settings: Settings) -> bool:
    """Return True if `embed_text_query` would neither download nor load anything."""
    return _get_cache_key(name, settings) in _text_models


def _get_cache_key(name: str, settings: Settings) -> tuple[object, ...]:
    return name, settings.learned, settings.model_directory, settings.cache_directory, settings.thread_count


def _find_loader(name: str) -> ModelLoader:
    try:
        loader: ModelLoader = entry_points(group=_ENTRY_POINT_GROUP)[name].load()
    except KeyError:
        raise ModelUnavailableError(f"no installed package provides the model {name!r}") from None
    except ImportError as error:
        raise ModelUnavailableError(f"the model {name!r} cannot be imported: {error}") from error
    return loader
