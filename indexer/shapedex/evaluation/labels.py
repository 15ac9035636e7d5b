"""Ground-truth class labels of indexed files."""

from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from shapedex.catalog.paths import to_stored_path
from shapedex.errors import InvalidRequestError

# "PSB", the format version, the class count and the model count.
_FILE_HEADER_TOKENS = 4
# The class name, its parent and its model count.
_CLASS_HEADER_TOKENS = 3


def label_files(paths: Iterable[str], labels: str) -> dict[str, str]:
    """Return the class of each of `paths` that has one.

    `labels` is a `.cla` file, a directory with one subdirectory per class, or "folders" to use the name of the
    parent directory of each file.
    """
    source = Path(labels)
    if source.is_dir():
        root = PurePosixPath(to_stored_path(source.resolve()))
        relative_parts = {
            path: PurePosixPath(path).relative_to(root).parts
            for path in paths
            if PurePosixPath(path).is_relative_to(root)
        }
        return {path: parts[0] for path, parts in relative_parts.items() if len(parts) > 1}
    if labels == "folders":
        return {path: PurePosixPath(path).parent.name for path in paths}
    class_by_model_id = read_cla(source)
    model_ids = {path: PurePosixPath(path).stem.lower().removeprefix("m") for path in paths}
    return {path: class_by_model_id[model_id] for path, model_id in model_ids.items() if model_id in class_by_model_id}


def read_cla(path: Path) -> dict[str, str]:
    """Return the class of each model id in the Princeton Shape Benchmark classification file at `path`."""
    try:
        tokens = path.read_text("utf-8-sig", errors="replace").split()
    except OSError as error:
        raise InvalidRequestError(f"Cannot read labels from {path}: {error.strerror}") from error
    if len(tokens) < _FILE_HEADER_TOKENS or tokens[0].upper() != "PSB":
        raise InvalidRequestError(f"{path} is not a .cla file: it does not begin with PSB and two counts.")
    class_by_model_id: dict[str, str] = {}
    index = _FILE_HEADER_TOKENS
    while index < len(tokens):
        start = index + _CLASS_HEADER_TOKENS
        name, count = tokens[index], "".join(tokens[start - 1 : start])
        if not count.isdecimal() or start + int(count) > len(tokens):
            raise InvalidRequestError(
                f"{path}: class {name!r} has no valid model count, or fewer model ids than its count."
            )
        class_by_model_id |= dict.fromkeys(tokens[start : start + int(count)], name)
        index = start + int(count)
    return class_by_model_id
