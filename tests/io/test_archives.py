"""Archive formats, member names, limits and errors, without a database."""

import gzip
import io
import random
import struct
import tarfile
import tempfile
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import batched

import inflate64
import pytest

from archive_builders import SOLID_BUILDERS, build_7z, build_rar, build_rar4, build_tar
from shapedex.errors import ParseError
from shapedex.io.archives import solid, spool
from shapedex.io.archives.detection import load_archive
from shapedex.io.archives.file_names import is_archive_file
from shapedex.io.archives.zip import ZipArchive
from support import build_zip

BUILDERS = SOLID_BUILDERS | {"zip": build_zip, "4.rar": build_rar4}
MEMBERS = {
    "Tür/说明.stl": random.Random(0).randbytes(3000),
    "empty.stl": b"",
    "a.bin": b"buffer" * 100,
    "notes.txt": b"notes",
    "z.stl": random.Random(1).randbytes(3000),
}


@pytest.fixture(autouse=True)
def temporary_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def open_bytes(name, data, file_type=io.BytesIO):
    return load_archive(file_type(data), len(data), name, spool.build_spool_key(name, data))


def read_members(name, data):
    archive = open_bytes(name, data)
    return {member_name: archive.read_member(index) for member_name, index in archive.index_by_name.items()}


def build_legacy_zip(raw_names, extra=b""):
    placeholders = [chr(ord("A") + index) * len(name) for index, name in enumerate(raw_names)]
    infos = [zipfile.ZipInfo(placeholder) for placeholder in placeholders]
    for info in infos:
        info.extra = extra
    data = build_zip(dict.fromkeys(infos, b"data"))
    for placeholder, name in zip(placeholders, raw_names, strict=True):
        data = data.replace(placeholder.encode(), name)
    return data


def build_deflate64_zip(data):
    deflater = inflate64.Deflater()
    archive = bytearray(build_zip({"a.stl": deflater.deflate(data) + deflater.flush()}, zipfile.ZIP_STORED))
    for offset in (8, archive.rindex(b"PK\1\2") + 10):
        struct.pack_into("<H", archive, offset, 9)
        struct.pack_into("<I", archive, offset + 6, zlib.crc32(data))
        struct.pack_into("<I", archive, offset + 14, len(data))
    return bytes(archive)


@pytest.mark.parametrize("extension", BUILDERS)
def test_every_member_is_read(extension):
    assert read_members(f"a.{extension}", BUILDERS[extension](MEMBERS)) == MEMBERS


def test_the_signature_takes_precedence_over_the_extension():
    assert read_members("a.zip", build_rar(MEMBERS)) == read_members("a.7z", build_zip(MEMBERS)) == MEMBERS
    assert read_members("a.stl.gz", gzip.compress(b"data")) == read_members("a.stl.gz", b"data") == {"a.stl": b"data"}


def test_only_compressed_models_and_archives_count_as_archives():
    assert all(map(is_archive_file, ["a.STL.GZ", "a.tgz", "a.tar.zst", "a.zip.xz", "a.7z.001"]))
    assert not any(map(is_archive_file, ["log.txt.gz", "a.gz", "a.stl", "a.7z.002", "tar", "a.tar/b"]))


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("Größe/Tür.stl", "cp850"),
        ("Gehäuse.stl", "cp1252"),
        ("Корпус крышка.stl", "cp866"),
        ("外壳上盖.stl", "gbk"),
        ("部品/ソケット表.stl", "cp932"),
        ("부품 덮개.stl", "cp949"),
        ("齒輪外殼.stl", "cp950"),
        ("Würfel.stl", "utf-8"),
    ],
)
def test_unmarked_names_are_decoded(name, encoding):
    assert list(read_members("a.zip", build_legacy_zip([name.encode(encoding)]))) == [name]
    assert list(read_members("a.tar", build_tar({name: b""}, encoding=encoding, format=tarfile.GNU_FORMAT))) == [name]


@pytest.mark.parametrize(("name", "raw_name"), [("说明.stl", b"\xcb\xb5\xc3\xf7.stl"), ("╦╡.stl", b"\xcb\xb5.stl")])
def test_a_unicode_path_field_names_the_member(name, raw_name):
    field = struct.pack("<HHBI", 0x7075, 5 + len(name.encode()), 1, zlib.crc32(raw_name)) + name.encode()
    assert read_members("a.zip", build_legacy_zip([raw_name], field)) == {name: b"data"}


def test_deflate64_members_are_read():
    data = random.Random(0).randbytes(10_000) * 3 + bytes(100_000)
    archive = build_deflate64_zip(data)
    assert ZipArchive(io.BytesIO(archive), len(archive)).read_member(0) == data


@pytest.mark.parametrize("record_size", [512, 10240, 126 * 512, 1024**2])
def test_tar_record_padding_is_accepted(record_size):
    data = build_tar({"a.stl": b"data"})[:2048]
    assert read_members("a.tar", data + bytes(-len(data) % record_size)) == {"a.stl": b"data"}


def test_a_zero_filled_tar_is_rejected():
    data = build_tar({f"{index}.stl": b"x" * 9000 for index in range(5)})
    for offset in range(700, 25000, 1500):
        with pytest.raises(ParseError, match="incomplete download"):
            read_members("a.tar", data[:offset].ljust(len(data), b"\0") if offset % 9728 > 512 else bytes(len(data)))


@pytest.mark.parametrize("line_ending", [b"\n", b"\r\n"])
def test_only_a_line_ending_may_follow_gzip_data(line_ending):
    data = gzip.compress(MEMBERS["z.stl"])
    assert read_members("z.stl.gz", data + line_ending) == {"z.stl": MEMBERS["z.stl"]}
    assert read_members("a.tgz", build_tar(MEMBERS, gzip.compress) + line_ending) == MEMBERS
    for corrupt_data in (data + data[1:], data[:-3]):
        with pytest.raises(ParseError, match="corrupt"):
            read_members("z.stl.gz", corrupt_data + line_ending)


def test_a_hard_link_has_the_contents_of_its_target():
    members = {"a.stl": b"data", "b.stl": (tarfile.LNKTYPE, "a.stl"), "c.stl": b"other"}
    assert read_members("a.tar", build_tar(members)) == members | {"b.stl": b"data"}


@pytest.mark.parametrize(
    ("name", "build_data", "expected_error"),
    [
        ("a.7z", lambda: build_7z(MEMBERS, password="x"), "encrypted"),
        ("a.7z", lambda: build_7z(MEMBERS, password="x", header_encryption=True), "encrypted"),
        ("a.7z.001", lambda: build_7z(MEMBERS)[:100], "multi-volume"),
        ("a.tar.gz.001", lambda: build_tar(MEMBERS, gzip.compress)[:100], "multi-volume"),
        ("a.part1.rar", lambda: build_rar(MEMBERS, archive_flags=1), "multi-volume"),
        ("a.zip", lambda: build_zip(MEMBERS).replace(b"PK\5\6\0", b"PK\5\6\1"), "multi-volume"),
        ("a.rar", lambda: build_rar4(MEMBERS, archive_flags=0x1), "multi-volume"),
        ("a.rar", lambda: build_rar4(MEMBERS, archive_flags=0x80), "encrypted"),
        ("a.rar", lambda: build_rar4({"a.stl": b"data"}, member_flags=0x4), "encrypted"),
        ("a.rar", lambda: b"<html>", "not the archive"),
        ("a.rar", lambda: build_rar(MEMBERS)[:-8], "truncated"),
        ("a.tar", lambda: build_tar({"a.stl": b"1", "b.stl": b"2"})[:1024], "truncated"),
        ("a.tar", lambda: build_tar(MEMBERS).replace(b"z.stl", b"y.stl"), "corrupt"),
        ("a.tar", lambda: build_tar(MEMBERS) * 2, "concatenated"),
        ("a.tgz", lambda: gzip.compress(build_tar(MEMBERS))[:-8] + bytes(8), "corrupt"),
        ("a.stl.gz", lambda: gzip.compress(bytes(1024**2)) * 65, "200 times"),
        ("a.tgz", lambda: gzip.compress(build_oversized_header()), "200 times"),
    ],
)
def test_errors_name_the_cause(name, build_data, expected_error):
    with pytest.raises(ParseError, match=expected_error):
        read_members(name, build_data())


def build_oversized_header():
    info = tarfile.TarInfo("zeros")
    info.size = 3 * 1024**3
    return info.tobuf()


def test_the_member_list_is_limited_only_if_it_has_a_model(monkeypatch):
    monkeypatch.setattr(solid, "MAX_MEMBER_LIST_BYTES", 200)
    members = {f"{index}.c": b"" for index in range(10)}
    assert read_members("a.tar", build_tar(members)) == {}
    with pytest.raises(ParseError, match="member list"):
        read_members("a.tar", build_tar(members | {"a.stl": b""}))


# A plain tar archive and these Zstandard frames have no checksum.
@pytest.mark.parametrize("extension", ["zip", "deflate64.zip", "7z", "rar", "4.rar", "tar.gz", "tar.bz2", "tar.xz"])
def test_a_damaged_archive_gives_correct_contents_or_a_parse_error(extension):
    generator = random.Random(0)
    original = BUILDERS[extension](MEMBERS) if extension in BUILDERS else build_deflate64_zip(MEMBERS["z.stl"])
    for _ in range(20):
        data = bytearray(original)
        data[generator.choice([generator.randrange(len(data)), generator.randrange(-200, 100)])] ^= 0x55
        with suppress(ParseError):
            assert set(read_members(f"a.{extension}", bytes(data)).values()) <= set(MEMBERS.values())
        with pytest.raises(ParseError):
            read_members(f"a.{extension}", original[: generator.randrange(len(original))])


def count_bytes_read(extension, member_count, member_bytes):
    """Read models and buffers in random order, with a new reader for each job of 16, four jobs at a time."""
    generator, byte_counts = random.Random(0), []
    members = {
        f"{index}.{('gltf', 'bin')[index % 2]}": generator.randbytes(member_bytes) for index in range(member_count)
    }
    data = BUILDERS[extension](members)

    class CountingFile(io.BytesIO):
        def read(self, size=-1):
            byte_counts.append(len(chunk := super().read(size)))
            return chunk

    def read_job(names):
        archive = open_bytes(f"a.{extension}", data, CountingFile)
        assert all(archive.read_member(archive.index_by_name[name]) == members[name] for name in names)

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(read_job, batched(generator.sample(list(members), member_count), 16, strict=False)))
    # There are three passes, for the list, the models and the buffers. A pass reads some blocks twice.
    assert len(data) <= sum(byte_counts) <= 7 * len(data)
    return sum(byte_counts)


@pytest.mark.parametrize("extension", ["7z", "rar", "tar.gz"])
def test_a_solid_archive_is_read_in_linear_time(extension):
    baseline = count_bytes_read(extension, 20, 2000)
    assert count_bytes_read(extension, 200, 2000) <= 12 * baseline
    assert count_bytes_read(extension, 20, 20_000) <= 12 * baseline


def test_an_incomplete_or_deleted_spool_file_is_built_again(tmp_path):
    archive = open_bytes("a.tar", build_tar(MEMBERS))
    assert archive.read_member(4) == MEMBERS["z.stl"]
    [path] = tmp_path.glob("*/*-models")
    path.write_bytes(bytes(100))
    assert archive.read_member(4) == MEMBERS["z.stl"]
    spool.delete_spools(["a.tar"])
    assert not list(tmp_path.glob("*/*"))
    assert archive.read_member(4) == MEMBERS["z.stl"]
