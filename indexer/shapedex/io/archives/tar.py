"""Stream the members of a tar archive, which may be compressed."""

import tarfile
from collections.abc import Iterator
from typing import IO, Self

from shapedex.errors import ParseError
from shapedex.io.archives.base import CHUNK_BYTES, CORRUPT_MESSAGE, RATIO_EXEMPT_BYTES, translate_corruption
from shapedex.io.archives.compressed_file import open_decompressed
from shapedex.io.archives.solid import MemberStream, StreamedMember

_END_MARKER_BYTES = 2 * tarfile.BLOCKSIZE
# Writers pad an archive to a whole record. These are the customary blocking factors above the default of 20.
_LARGE_RECORD_SIZES = tuple(factor * tarfile.BLOCKSIZE for factor in (64, 126, 128, 256, 512, 1024, 2048))


class _StrictTarInfo(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        """tarfile treats a corrupt or absent header as the end of the archive, which would drop members silently."""
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                raise
            raise ParseError(CORRUPT_MESSAGE) from error


def stream_tar_members(file: IO[bytes]) -> MemberStream:
    with translate_corruption(CORRUPT_MESSAGE, tarfile.TarError):
        stream = open_decompressed(file)
        with tarfile.TarFile(fileobj=stream, tarinfo=_StrictTarInfo, encoding="utf-8", stream=True) as archive:
            while info := archive.next():
                if info.isreg():
                    yield StreamedMember(_get_name(info.name), info.size, _iterate_chunks(archive, info))
                elif info.islnk():
                    yield StreamedMember(_get_name(info.name), 0, hard_link_target=_get_name(info.linkname))
                elif info.issym():
                    yield StreamedMember(_get_name(info.name), 0, symlink_target=_get_name(info.linkname))
        _check_trailer(stream, archive.offset)


def _check_trailer(stream: IO[bytes], marker_offset: int) -> None:
    """Read the rest of `stream`, which also makes a decompressor verify its checksum."""
    zeros_end_offset = offset = stream.tell()
    for _ in range(RATIO_EXEMPT_BYTES // CHUNK_BYTES):
        if not (chunk := stream.read(CHUNK_BYTES)):
            break
        if b"ustar" in chunk:
            raise ParseError("it has members after an end marker, so it is corrupt or several concatenated archives")
        if zeros_end_offset == offset:
            zeros_end_offset += len(chunk) - len(chunk.lstrip(b"\0"))
        offset += len(chunk)
    zero_count = zeros_end_offset - marker_offset
    record_size = max((size for size in _LARGE_RECORD_SIZES if offset % size == 0), default=tarfile.RECORDSIZE)
    if zero_count >= _END_MARKER_BYTES + record_size:
        raise ParseError(
            f"it has {zero_count:,} zero bytes after its last member, which exceeds tar's record padding; "
            "it is probably an incomplete download or copy"
        )


def _iterate_chunks(archive: tarfile.TarFile, info: tarfile.TarInfo) -> Iterator[bytes]:
    with translate_corruption(CORRUPT_MESSAGE, tarfile.TarError):
        member = archive.extractfile(info)
        while member and (chunk := member.read(CHUNK_BYTES)):
            yield chunk


def _get_name(name: str) -> bytes:
    return name.encode(errors="surrogateescape")
