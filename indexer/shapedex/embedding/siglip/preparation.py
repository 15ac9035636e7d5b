"""Convert SigLIP's published weights to ONNX graphs, once for each OS user."""

from functools import cache
from pathlib import Path

from shapedex.arrays import Array, serialize_arrays
from shapedex.atomic import create_atomically, remove_stale_temporaries
from shapedex.embedding.siglip import encoder
from shapedex.embedding.siglip.encoder import SiglipEncoder
from shapedex.embedding.siglip.weights import fetch_verified_file
from shapedex.errors import ModelUnavailableError
from shapedex.progress import Progress
from shapedex.settings import Settings

# Increment this when the prepared files change.
_CACHE_VERSION = 1
# Token merging leaves this many image tokens after each layer.
_TOKEN_COUNTS = (150, 130, 120, 110, 100, 90, 80, 72, 64, 56, 48, 48)
_get_encoder = cache(SiglipEncoder)


def load_siglip(settings: Settings, progress: Progress) -> SiglipEncoder:
    """Download and prepare the model unless it is cached, which each call checks. Raises `ModelUnavailableError`."""
    # Accelerators have no kernels for 8-bit matrix products, and do not need them.
    is_quantized = encoder.is_cpu_only()
    directory = settings.cache_directory / f"siglip-{_CACHE_VERSION}-{'int8' if is_quantized else 'float'}"
    try:
        if not directory.is_dir():
            from filelock import FileLock

            settings.cache_directory.mkdir(parents=True, exist_ok=True)
            with FileLock(directory.with_suffix(".lock")):
                if not directory.is_dir():
                    _prepare_model(directory, settings.model_directory, is_quantized, progress)
    except OSError as error:
        cause = f"{error.filename or directory}: {error.strerror}"
        raise ModelUnavailableError(f"it cannot be prepared: {cause}") from error
    return _get_encoder(directory, settings.thread_count)


def _prepare_model(directory: Path, model_directory: Path | None, is_quantized: bool, progress: Progress) -> None:
    from safetensors import safe_open

    from shapedex.embedding.siglip import network

    tokenizer_path = fetch_verified_file(encoder.TOKENIZER_FILE, model_directory, progress)
    weights_path = fetch_verified_file("model.safetensors", model_directory, progress)

    def read_tensor(name: str) -> Array:
        # Reopening the file for each tensor keeps its 800 MB out of the resident set.
        tensor: Array = safe_open(weights_path, "numpy").get_tensor(name)  # type: ignore[no-untyped-call]
        return tensor

    progress.begin_stage("Preparing the model")
    remove_stale_temporaries(directory)
    with create_atomically(directory) as output:
        output.mkdir()
        (output / encoder.IMAGE_GRAPH_FILE).write_bytes(
            network.build_image_tower(read_tensor, is_quantized, _TOKEN_COUNTS)
        )
        (output / encoder.TEXT_GRAPH_FILE).write_bytes(network.build_text_tower(read_tensor, is_quantized))
        tokenizer_path.copy(output / encoder.TOKENIZER_FILE)
        (output / encoder.PROMPT_EMBEDDINGS_FILE).write_bytes(serialize_arrays(SiglipEncoder(output).prompt_embeddings))
