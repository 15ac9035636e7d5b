"""Indexing of archives of every kind, and the isolation of their failures."""

import gzip
import json
import os
import tarfile
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

from archive_builders import build_7z, build_rar, build_tar
from models import build_model
from shapedex.catalog.status import get_status
from shapedex.errors import ParseError
from shapedex.ingest.scan import SourceDirectory
from shapedex.io.archives.spool import build_spool_key
from shapedex.io.resource_paths import read_resource
from shapedex.io.sources import FileAccessError, build_model_source, decompress_model
from shapedex.runtime.loading import read_source
from support import build_zip

STL_BYTES = build_model("ring", 0).export(file_type="stl")


def write_files(directory, contents_by_name):
    for name, contents in contents_by_name.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_bytes(contents)


def replace_listing(monkeypatch, indexer, function, *arguments):
    """Run `function` in the subprocess instead of listing `bad.7z`."""
    call = indexer.worker.process_pool.call

    def call_replacement(*task, **options):
        return call(function, *arguments) if str(task[1]).endswith("bad.7z") else call(*task, **options)

    monkeypatch.setattr(indexer.worker.process_pool, "call", call_replacement)


def test_nested_archives_of_every_kind_are_indexed(indexer, tmp_path):
    scene = {
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}}]}],
        "accessors": [{"bufferView": 0, "componentType": 5126, "count": 3, "type": "VEC3"}],
        "bufferViews": [{"buffer": 0, "byteLength": 36}],
        "buffers": [{"uri": "a.bin", "byteLength": 36}],
    }
    inner_members = {"a.bin": np.eye(3, dtype="<f4").tobytes(), "a.gltf": json.dumps(scene).encode()}
    outer_members = {"in.7z": build_7z(inner_members), "in.rar": build_rar({"b.stl.gz": gzip.compress(STL_BYTES)})}
    write_files(
        tmp_path,
        {
            "pack.tgz": build_tar(outer_members, gzip.compress),
            "part.stl.gz": gzip.compress(STL_BYTES),
            "log.txt.gz": b"not gzip",
            "source.tar": build_tar({"main.c": b"", "log.gz": b""}),
            "@Recently-Snapshot/part.stl": STL_BYTES,
            ".stversions/part.stl": STL_BYTES,
        },
    )
    assert indexer(tmp_path) == {"added": 3}
    assert indexer.list_paths(tmp_path) == [
        "pack.tgz/in.7z/a.gltf",
        "pack.tgz/in.rar/b.stl.gz/b.stl",
        "part.stl.gz/part.stl",
    ]
    prefix = build_spool_key(str(tmp_path / "pack.tgz")).partition("-")[0]
    assert not list(Path(tempfile.gettempdir()).glob(f"shapedex-archives-{os.getuid()}/{prefix}-*"))
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.delattr(SourceDirectory, "scan_archive")
        assert indexer(tmp_path) == {"unchanged": 3}


def test_a_member_is_read_again_after_a_repair_and_keeps_its_id_when_renamed(indexer, tmp_path):
    archive = build_zip({"T_r.stl": STL_BYTES}, zipfile.ZIP_STORED)
    write_files(tmp_path, {"a.zip": archive[:200] + b"damage" + archive[206:]})
    assert indexer(tmp_path) == {"failed": 1}
    write_files(tmp_path, {"a.zip": archive})
    assert indexer(tmp_path) == {"changed": 1}
    ids = indexer.get_ids(tmp_path)["a.zip/T_r.stl"]
    write_files(tmp_path, {"a.zip": archive.replace(b"T_r.stl", b"T\x81r.stl")})
    assert indexer(tmp_path) == {"moved": 1}
    assert indexer.get_ids(tmp_path) == {"a.zip/Tür.stl": ids}


def test_a_crash_while_listing_fails_only_that_archive(indexer, tmp_path, monkeypatch):
    write_files(tmp_path, {"bad.7z": b"", "good.stl": STL_BYTES})
    replace_listing(monkeypatch, indexer, os.abort)
    assert indexer(tmp_path) == {"added": 1, "failed": 1}
    assert "crashed" in indexer.failures["bad.7z"]


def test_an_inaccessible_archive_is_shown_in_the_status_and_retried(indexer, tmp_path, monkeypatch):
    write_files(tmp_path, {"bad.7z": build_7z({"a.stl": STL_BYTES})})

    def raise_access_error(*_):
        raise FileAccessError("the temporary directory is full")

    monkeypatch.setattr(indexer.worker.process_pool, "call", raise_access_error)
    assert indexer(tmp_path) == {"failed": 1}
    assert str(tmp_path / "bad.7z") in [failure.path for failure in get_status(indexer.connection).failures]
    monkeypatch.undo()
    assert indexer(tmp_path) == {"added": 1}
    assert str(tmp_path / "bad.7z") not in [failure.path for failure in get_status(indexer.connection).failures]


def test_link_targets_in_archives_are_not_redundant(indexer, tmp_path):
    data = build_model("ring", 0).apply_scale([1, 3, 7]).export(file_type="stl")
    hard_links = {"real.stl": data, "h.stl": (tarfile.LNKTYPE, "real.stl")}
    symlinks = {"x/target.stl": data, "y/link": (tarfile.SYMTYPE, "../x/target.stl"), "copy.stl": data}

    def get_actions():
        indexer(tmp_path)
        with indexer.database.connect() as connection:
            rows = connection.execute(
                "SELECT path, action FROM list_duplicates(NULL, NULL) WHERE is_in_directory(path, %s)", [str(tmp_path)]
            ).fetchall()
        return {str(Path(path).relative_to(tmp_path)): action for path, action in rows}

    write_files(tmp_path, {"hard.tar": build_tar(hard_links)})
    assert get_actions() == {}
    write_files(tmp_path, {"a.stl": data, "b.stl.gz": gzip.compress(data), "s.tar": build_tar(symlinks)})
    (tmp_path / "link.stl.gz").symlink_to("b.stl.gz")
    for _ in range(2):
        assert get_actions() == {
            "a.stl": "keep",
            "b.stl.gz/b.stl": "review",
            "s.tar/x/target.stl": "review",
            "s.tar/copy.stl": "redundant",
            "hard.tar/h.stl": "redundant",
        }


def test_errors_for_archives_and_compressed_models_name_the_cause(tmp_path):
    write_files(tmp_path, {"a.scad.gz": gzip.compress(b"cube();"), "a.gltf.gz": gzip.compress(b"{}"), "a.bin": b""})
    assert build_model_source(tmp_path / "a.scad.gz")[1] == "scad"
    with pytest.raises(ParseError, match="is an archive"):
        build_model_source(tmp_path / "a.zip")
    with pytest.raises(ParseError, match="compressed model cannot reference"):
        read_resource(build_model_source(tmp_path / "a.gltf.gz")[0], "a.bin")


def test_a_compressed_model_is_loaded_like_the_model(tmp_path):
    write_files(tmp_path, {"a.stl.gz": (data := gzip.compress(STL_BYTES))})
    source, format_name = build_model_source(tmp_path / "a.stl.gz")
    assert (read_source(source, format_name), format_name) == decompress_model("a.stl.gz", data) == (STL_BYTES, "stl")
