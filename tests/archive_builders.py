"""Build an archive of each supported kind from `{name: contents}`."""

import bz2
import gzip
import io
import lzma
import struct
import tarfile
import zlib
from compression import zstd
from functools import partial

import py7zr


def build_tar(members, compress=bytes, **options):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", **options) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(data, tuple):
                (info.type, info.linkname), data = data, b""
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return compress(buffer.getvalue())


def build_7z(members, **options):
    """The archive is solid."""
    buffer = io.BytesIO()
    if "password" not in options:
        options.setdefault("filters", [{"id": py7zr.FILTER_LZMA2, "preset": 1}])
    with py7zr.SevenZipFile(buffer, "w", **options) as archive:
        for name, data in members.items():
            archive.writestr(data, name)
    return buffer.getvalue()


def build_rar(members, archive_flags=0):
    """A RAR 5 archive of stored members, since no free program compresses that format."""
    blocks = [b"Rar!\x1a\x07\x01\0", _build_rar_header(_encode_varints(1, 0, archive_flags))]
    for name, data in members.items():
        # Type, header flags, packed size, file flags, size and mode; CRC; method, host system and name length.
        fields = _encode_varints(2, 2, len(data), 4, len(data), 0o100644) + zlib.crc32(data).to_bytes(4, "little")
        blocks += [_build_rar_header(fields + _encode_varints(0, 1, len(name.encode())) + name.encode()), data]
    return b"".join([*blocks, _build_rar_header(_encode_varints(5, 0, 0))])


def build_rar4(members, archive_flags=0, member_flags=0):
    blocks = [b"Rar!\x1a\x07\0", _build_rar4_header(0x73, archive_flags, bytes(6))]
    for name, data in members.items():
        # Sizes, host system, CRC, time, version, method, name length and mode.
        values = len(data), len(data), 3, zlib.crc32(data), 0, 29, 0x30, len(name.encode()), 0o100644
        fields = struct.pack("<IIBIIBBHI", *values) + name.encode()
        blocks += [_build_rar4_header(0x74, 0x8000 | member_flags, fields), data]
    return b"".join([*blocks, _build_rar4_header(0x7B, 0x4000, b"")])


def _build_rar4_header(header_type, flags, fields):
    header = struct.pack("<BHH", header_type, flags, 7 + len(fields)) + fields
    return struct.pack("<H", zlib.crc32(header) & 0xFFFF) + header


def _build_rar_header(fields):
    header = _encode_varints(len(fields)) + fields
    return zlib.crc32(header).to_bytes(4, "little") + header


def _encode_varints(*values):
    encoded = bytearray()
    for value in values:
        encoded += bytes(value >> shift & 0x7F | 0x80 for shift in range(0, value.bit_length() or 1, 7))
        encoded[-1] &= 0x7F
    return bytes(encoded)


SOLID_BUILDERS = {
    "7z": build_7z,
    "rar": build_rar,
    "tar": build_tar,
    "tar.gz": partial(build_tar, compress=gzip.compress),
    "tar.bz2": partial(build_tar, compress=bz2.compress),
    "tar.xz": partial(build_tar, compress=partial(lzma.compress, preset=1)),
    "tar.zst": partial(build_tar, compress=zstd.compress),
}
