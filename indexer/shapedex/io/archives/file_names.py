"""Classify files and members by name."""

import re

from shapedex.io.formats import FORMATS, UNSUPPORTED_FORMATS, get_format_name

# A referenced file with any other extension is rare.
RESOURCE_FORMATS = ("bin", "glbin", "glbuf", "mtl", "png", "jpg", "jpeg")

_COMPRESSION_SUFFIX = re.compile(r"(?i)\.(gz|bz2|xz|zst)\Z")
_TAR_SUFFIX = re.compile(r"(?i:\.tar(\.(gz|bz2|xz|zst))?|\.(tgz|tbz2?|txz|tzst))\Z")
# As written by 7-Zip, `split -d` and `split`.
_FIRST_VOLUME_SUFFIX = re.compile(r"(?i)\.(001|00|aa)\Z")


def is_model_file(name: str) -> bool:
    """Return whether `name` is that of an archive or a model, supported or not. AppleDouble files (`._*`) are not."""
    return (_has_model_extension(name) or is_archive_file(name)) and not name.rpartition("/")[2].startswith("._")


def is_archive_file(name: str) -> bool:
    """Return whether `name` is that of an archive, or of a compressed model or archive. `log.txt.gz` is neither."""
    return _is_whole_archive(name) or is_first_volume(name)


def is_compressed_model(name: str) -> bool:
    inner_name = strip_compression_suffix(name)
    return inner_name != name and _has_model_extension(inner_name)


def is_tar_file(name: str) -> bool:
    return bool(_TAR_SUFFIX.search(name))


def is_first_volume(name: str) -> bool:
    match = _FIRST_VOLUME_SUFFIX.search(name)
    return match is not None and _is_whole_archive(name[: match.start()])


def strip_compression_suffix(name: str) -> str:
    """Return `part.stl` for `part.stl.gz`, and `name` itself if it has no such suffix."""
    return _COMPRESSION_SUFFIX.sub("", name)


def _is_whole_archive(name: str) -> bool:
    format_name = get_format_name(strip_compression_suffix(name))
    return is_compressed_model(name) or format_name in ("zip", "7z", "rar") or is_tar_file(name)


def _has_model_extension(name: str) -> bool:
    format_name = get_format_name(name)
    return format_name in FORMATS or format_name in UNSUPPORTED_FORMATS
