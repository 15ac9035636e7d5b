"""The interface, the limits and the errors that every archive format shares."""

import errno
import lzma
import posixpath
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from compression import zstd
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from shapedex.errors import ParseError
from shapedex.io.formats import check_byte_count

# Text models have a compression ratio of about 10.
MAX_COMPRESSION_RATIO = 200
MAX_MEMBER_LIST_BYTES = 16 * 1024**2
# Up to this uncompressed size, any ratio is harmless.
RATIO_EXEMPT_BYTES = 64 * 1024**2
CHUNK_BYTES = 1024**2

CORRUPT_MESSAGE = "it is truncated or corrupt, or is not the archive that its extension denotes"
CORRUPT_MEMBER_MESSAGE = "its data in the archive is truncated or corrupt"
ENCRYPTED_MESSAGE = "it is encrypted; extract it with its password"
MULTI_VOLUME_MESSAGE = "it is one volume of a multi-volume archive; extract it, or repack it as a single file"

# The code pages in which Windows archivers write names: Western, Central European, Cyrillic and East Asian.
_LEGACY_ENCODINGS = ("cp437", "cp850", "cp1252", "cp852", "cp866", "cp932", "gb18030", "cp949", "big5hkscs")
# The zip specification's encoding. It can decode any bytes.
_DEFAULT_ENCODING = "cp437"


@dataclass(frozen=True, slots=True)
class Entry:
    # Bytes if the archive does not state the encoding.
    name: str | bytes
    byte_count: int
    compressed_byte_count: int
    # The CRC-32 of the contents. It may be 0 unless the member is a model or an archive.
    checksum: int = 0
    # Why the member cannot be read, if the listing shows that.
    error: str | None = None
    # None unless the member is a symlink.
    symlink_target: str | bytes | None = None


class BaseArchive(ABC):
    """An archive of `size` bytes. A member is identified by its index in `entries`."""

    def __init__(self, size: int) -> None:
        self.size = size

    @property
    @abstractmethod
    def entries(self) -> Sequence[Entry]: ...

    @abstractmethod
    def _decompress_member(self, index: int) -> bytes: ...

    def read_member(self, index: int) -> bytes:
        if reason := self.get_rejection_reason(index):
            raise ParseError(reason)
        return self._decompress_member(index)

    def get_data_index(self, index: int) -> int:
        """The index of the member that stores the data. It differs from `index` for a hard link."""
        return index

    def find_symlink_targets(self) -> set[int]:
        """The data indices of the members that a symlink in this archive points to."""
        target_names = (
            posixpath.normpath(posixpath.join(posixpath.dirname(name), self._decode_name(target)))
            for name, index in self.index_by_name.items()
            if (target := self.entries[index].symlink_target)
        )
        return {self.get_data_index(self.index_by_name[name]) for name in target_names if name in self.index_by_name}

    def get_rejection_reason(self, index: int) -> str | None:
        """An error message if the member at `index` is unreadable or exceeds a limit."""
        return get_entry_error(self.entries[index])

    @cached_property
    def index_by_name(self) -> dict[str, int]:
        """The index of each file member, by a unique relative path that has no `..` component."""
        index_by_name: dict[str, int] = {}
        for index, entry in enumerate(self.entries):
            # Decode first, because a backslash is also the second byte of some East Asian characters.
            components = self._decode_name(entry.name).replace("\\", "/").split("/")
            if components[-1] not in ("", "."):
                name = "/".join("__" if part == ".." else part for part in components if part not in ("", "."))
                while name in index_by_name:
                    name = f"{index}/{name}"
                index_by_name[name] = index
        return index_by_name

    @cached_property
    def name_by_index(self) -> dict[int, str]:
        return {index: name for name, index in self.index_by_name.items()}

    def may_hide_resource(self, name: str) -> bool:
        """Whether a referenced file may exist although no member matches its `name`."""
        return not name.isascii() and self._has_unmarked_names

    @cached_property
    def _has_unmarked_names(self) -> bool:
        return any(isinstance(entry.name, bytes) and not entry.name.isascii() for entry in self.entries)

    def _decode_name(self, name: str | bytes) -> str:
        if isinstance(name, str):
            return name
        # Most writers that state no encoding use UTF-8.
        return name.decode() if _is_utf8(name) else name.decode(self._legacy_encoding, errors="replace")

    @cached_property
    def _legacy_encoding(self) -> str:
        """Detected from all names together, because one name is little evidence."""
        # charset-normalizer cannot rank encodings for so short a text.
        import chardet

        names = [entry.name for entry in self.entries if isinstance(entry.name, bytes) and not _is_utf8(entry.name)]
        detection = chardet.detect(b"\n".join(names), include_encodings=_LEGACY_ENCODINGS, compat_names=False)
        return detection["encoding"] or _DEFAULT_ENCODING


def get_entry_error(entry: Entry) -> str | None:
    try:
        check_member_size(entry.byte_count, entry.compressed_byte_count)
    except ParseError as error:
        return str(error)
    return entry.error


def check_member_size(byte_count: int, compressed_byte_count: int) -> None:
    check_byte_count(byte_count, "its uncompressed size")
    if error := get_ratio_error(byte_count, compressed_byte_count):
        raise ParseError(error)


def get_ratio_error(byte_count: int, compressed_byte_count: int, exempt_bytes: int = RATIO_EXEMPT_BYTES) -> str | None:
    if byte_count <= max(exempt_bytes, MAX_COMPRESSION_RATIO * compressed_byte_count):
        return None
    return (
        f"its uncompressed size is at least {byte_count:,} bytes; "
        f"the limit is {MAX_COMPRESSION_RATIO} times its compressed size ({compressed_byte_count:,})"
    )


@contextmanager
def translate_corruption(message: str, *error_types: type[Exception]) -> Iterator[None]:
    """Raise `ParseError(message)` for `error_types`, and for the errors of the standard decompressors."""
    error_types += (EOFError, ValueError, OverflowError, zlib.error, lzma.LZMAError, zstd.ZstdError)
    try:
        yield
    except error_types as error:
        raise ParseError(message) from error
    except OSError as error:
        # gzip and bz2 set no errno. A corrupt offset makes `seek` raise EINVAL.
        if error.errno in (None, errno.EINVAL):
            raise ParseError(message) from error
        raise


def _is_utf8(name: bytes) -> bool:
    return name.decode(errors="ignore").encode() == name
