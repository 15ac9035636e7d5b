"""Fetch SigLIP's published files from the model hub, or from a local directory."""

import hashlib
from pathlib import Path
from typing import Any

from shapedex.errors import ModelUnavailableError
from shapedex.progress import Progress

REPOSITORY = "google/siglip-base-patch16-224"
REVISION = "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed"
# Vectors from other weights would not be comparable with the stored ones.
_SHA256_BY_FILE = {
    "model.safetensors": "2c63cb7d1f2e95ba501893cbb8faeb4ea9a3af295498d35097126228659c2af8",
    "tokenizer.json": "c6e405cb7c670d56636a9402c81023a55bc6c3c53d89cf02b92f5c5005bfe920",
}
_BYTES_PER_MEGABYTE = 10**6
_METADATA_TIMEOUT_SECONDS = 15


def fetch_verified_file(name: str, model_directory: Path | None, progress: Progress) -> Path:
    """Return the path of the file `name`, after checking its digest. It is downloaded unless a directory is given."""
    path = model_directory / name if model_directory else _download_file(name, progress)
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != _SHA256_BY_FILE[name]:
            raise ModelUnavailableError(f"the SHA-256 of {path} differs from that of {name} in {REPOSITORY}")
    return path


def _download_file(name: str, progress: Progress) -> Path:
    import huggingface_hub as hub
    from tqdm import tqdm

    class ProgressAdapter(tqdm):  # type: ignore[misc]
        def __init__(self, *_: Any, total: int | None = None, initial: int = 0, **__: Any) -> None:
            super().__init__(total=total, disable=True)
            self.byte_count = 0
            progress.begin_stage(f"Downloading {name}, MB", total and total // _BYTES_PER_MEGABYTE)
            self.update(initial)

        def update(self, n: float | None = 1) -> None:
            previous_count, self.byte_count = self.byte_count, self.byte_count + int(n or 0)
            progress.advance(self.byte_count // _BYTES_PER_MEGABYTE - previous_count // _BYTES_PER_MEGABYTE)

    if isinstance(cached_path := hub.try_to_load_from_cache(REPOSITORY, name, revision=REVISION), str):
        return Path(cached_path)
    try:
        # Without a network, the download would retry for half a minute. This request fails immediately.
        hub.get_hf_file_metadata(hub.hf_hub_url(REPOSITORY, name, revision=REVISION), timeout=_METADATA_TIMEOUT_SECONDS)
        return Path(hub.hf_hub_download(REPOSITORY, name, revision=REVISION, tqdm_class=ProgressAdapter))
    except Exception as error:  # The hub's client propagates its transports' errors, which share no other base class.
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ModelUnavailableError(
            f"{REPOSITORY} cannot be downloaded ({cause}); SHAPEDEX_MODEL can name a directory that contains its files"
        ) from error
