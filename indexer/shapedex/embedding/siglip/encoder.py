"""Run SigLIP's prepared ONNX graphs. Each is loaded on first use, and stays loaded."""

import threading
from collections.abc import Sequence
from functools import cache, cached_property, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from shapedex.arrays import Array, Arrays, deserialize_arrays, normalize_vectors
from shapedex.embedding.model import ImageTextModel
from shapedex.embedding.siglip.constants import IMAGE_SIZE, TEXT_TOKENS
from shapedex.forking import reset_after_fork
from shapedex.settings import count_available_cores, set_temporary_default

IMAGE_GRAPH_FILE, TEXT_GRAPH_FILE = "image.onnx", "text.onnx"
TOKENIZER_FILE, PROMPT_EMBEDDINGS_FILE = "tokenizer.json", "directions"
_PAD_TOKEN_ID = 1
_MAX_THREAD_COUNT = 8
# onnxruntime reads this as it initializes. Its API can disable telemetry only after the first event is sent.
_disable_telemetry = partial(set_temporary_default, "ORT_DISABLE_TELEMETRY", "1")


@cache
def _import_onnxruntime() -> Any:
    with _disable_telemetry():
        return import_module("onnxruntime")


def list_providers() -> list[str]:
    """Return onnxruntime's installed execution providers, in its order of preference."""
    # Every build lists Azure's, which calls a web service and runs no graph.
    return [name for name in _import_onnxruntime().get_available_providers() if name != "AzureExecutionProvider"]


def is_cpu_only() -> bool:
    return list_providers() == ["CPUExecutionProvider"]


class SiglipEncoder(ImageTextModel):
    image_size = IMAGE_SIZE

    def __init__(self, directory: Path, thread_count: int | None = None) -> None:
        self._directory = directory
        self._thread_count = thread_count or min(count_available_cores(), _MAX_THREAD_COUNT)
        self._reset_sessions()
        reset_after_fork(self, SiglipEncoder._reset_sessions)

    def _reset_sessions(self) -> None:
        self._sessions: dict[str, Any] = {}
        self._session_locks = {name: threading.Lock() for name in (IMAGE_GRAPH_FILE, TEXT_GRAPH_FILE)}

    def embed_images(self, images: Array) -> Array:
        return self._run_graph(IMAGE_GRAPH_FILE, images)

    def embed_texts(self, texts: Sequence[str]) -> Array:
        return np.vstack([self._run_graph(TEXT_GRAPH_FILE, self.tokenize_text(text)[None]) for text in texts])

    def tokenize_text(self, text: str) -> Array:
        """Return `TEXT_TOKENS` token ids. Longer text is truncated, and the last id is always padding."""
        padded_ids = np.full(TEXT_TOKENS, _PAD_TOKEN_ID, np.int64)
        token_ids = self._tokenizer.encode(text, add_special_tokens=False).ids[: TEXT_TOKENS - 1]
        padded_ids[: len(token_ids)] = token_ids
        return padded_ids

    @cached_property
    def prompt_embeddings(self) -> Arrays:
        path = self._directory / PROMPT_EMBEDDINGS_FILE
        return deserialize_arrays(path.read_bytes()) if path.exists() else super().prompt_embeddings

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        return Tokenizer.from_file(str(self._directory / TOKENIZER_FILE)).compile()

    def _run_graph(self, file_name: str, batch: Array) -> Array:
        with self._session_locks[file_name]:
            if file_name not in self._sessions:
                self._sessions[file_name] = self._create_session(file_name)
        return normalize_vectors(self._sessions[file_name].run(None, {"input": batch})[0])

    def _create_session(self, file_name: str) -> Any:
        onnxruntime = _import_onnxruntime()
        with _disable_telemetry():
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = self._thread_count
            options.add_session_config_entry("session.force_spinning_stop", "1")
            return onnxruntime.InferenceSession(self._directory / file_name, options, providers=list_providers())
