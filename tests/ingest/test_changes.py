"""Scanning and change detection: archives, external resources, symlinks, excludes and mounts."""

import json
import os
import shutil

import numpy as np
import pytest
import trimesh

from models import build_model, save_mesh
from shapedex.catalog import files, mounts
from shapedex.catalog.status import get_status
from support import build_zip

STL_BYTES = [build_model("ring", seed).export(file_type="stl") for seed in range(6)]


def test_archive_members_are_indexed_without_extraction(indexer, tmp_path):
    members = {
        "a/Würfel.STL": STL_BYTES[0],
        "..\\up.stl": STL_BYTES[1],
        "__MACOSX/a.stl": b"",
        "a/._b.stl": b"",
        "notes.txt": b"",
    }
    members["inner.zip"] = build_zip({"c.stl": STL_BYTES[2], "partial.stl": STL_BYTES[2][:500]})
    (tmp_path / "pack.ZIP").write_bytes(build_zip(members))
    assert indexer(tmp_path) == {"added": 3, "failed": 1}
    assert indexer.list_paths(tmp_path) == [
        f"pack.ZIP/{name}" for name in ("__/up.stl", "a/Würfel.STL", "inner.zip/c.stl")
    ]
    assert "truncated" in indexer.failures["pack.ZIP/inner.zip/partial.stl"]
    assert indexer(tmp_path) == {"unchanged": 3, "failed": 1}

    (tmp_path / "pack.ZIP").write_bytes(
        build_zip({"a/Würfel.STL": STL_BYTES[0], "b.stl": STL_BYTES[1], "new.stl": STL_BYTES[3]})
    )
    assert indexer(tmp_path) == {"added": 1, "moved": 1, "removed": 2, "unchanged": 1}
    (tmp_path / "pack.ZIP").rename(tmp_path / "renamed.zip")
    assert indexer(tmp_path) == {"moved": 3}
    assert list(tmp_path.iterdir()) == [tmp_path / "renamed.zip"]


def test_files_over_limits_are_rejected_with_the_limit_in_the_error(indexer, tmp_path):
    nested_archive = build_zip({"deep.stl": STL_BYTES[0]})
    for _ in range(3):
        nested_archive = build_zip({"inner.zip": nested_archive})
    (tmp_path / "nested.zip").write_bytes(nested_archive)
    (tmp_path / "large member.zip").write_bytes(
        build_zip({"zeros.stl": bytes(70 * 1024**2), "valid.stl": STL_BYTES[0]})
    )
    (tmp_path / "large total.zip").write_bytes(
        build_zip({f"{member_index}.stl": bytes(10 * 1024**2) for member_index in range(7)})
    )
    (tmp_path / "partial.zip").write_bytes(build_zip({"a.stl": STL_BYTES[0]})[:-40])
    for name, byte_count, triangle_count in (
        ("huge.obj", 3 * 1024**3, 0),
        ("dense.stl", 84 + 50 * 31_000_000, 31_000_000),
    ):
        (tmp_path / name).write_bytes(bytes(80) + triangle_count.to_bytes(4, "little"))
        os.truncate(tmp_path / name, byte_count)
    for expected_counts in ({"added": 1, "failed": 6}, {"unchanged": 1, "failed": 6}):
        assert indexer(tmp_path) == expected_counts
        assert "nested more than 3" in indexer.failures["nested.zip/inner.zip/inner.zip/inner.zip"]
        assert "200 times" in indexer.failures["large member.zip/zeros.stl"]
        assert "200 times" in indexer.failures["large total.zip"]
        assert "truncated" in indexer.failures["partial.zip"]
        assert "bytes; the limit" in indexer.failures["huge.obj"]
        assert "triangles; the limit" in indexer.failures["dense.stl"]


def export_gltf(mesh, uri="a%20b.bin"):
    """Return the JSON document and the external buffer, which the document references as `uri`."""
    exported_files = trimesh.exchange.gltf.export_gltf(mesh.scene(), merge_buffers=True)
    document = json.loads(exported_files.pop("model.gltf"))
    document["buffers"][0]["uri"] = uri
    return json.dumps(document), next(iter(exported_files.values()))


def test_gltf_is_read_again_when_its_buffer_changes(indexer, tmp_path):
    document, buffer = export_gltf(build_model("ring", 20))
    (tmp_path / "a.gltf").write_text(document)
    (tmp_path / "pack.zip").write_bytes(build_zip({"x/a.gltf": document, "x/a b.bin": buffer}))
    assert indexer(tmp_path) == {"added": 1, "failed": 1}
    assert "'a b.bin'" in indexer.failures["a.gltf"]
    for data in (buffer, export_gltf(build_model("ring", 21))[1]):
        (tmp_path / "a b.bin").write_bytes(data)
        assert indexer(tmp_path) == {"changed": 1, "unchanged": 1}
    assert indexer(tmp_path) == {"unchanged": 2}


def test_resources_outside_the_root_are_rejected(indexer, tmp_path):
    directory = tmp_path / "models"
    directory.mkdir()
    (tmp_path / "private.bin").write_bytes(export_gltf(build_model("ring", 22))[1])
    (directory / "link.bin").symlink_to(tmp_path / "private.bin")
    for file_index, uri in enumerate(["../private.bin", "..%2Fprivate.bin", str(tmp_path / "private.bin"), "link.bin"]):
        (directory / f"{file_index}.gltf").write_text(export_gltf(build_model("ring", 22), uri)[0])
    assert indexer(directory) == {"failed": 4}
    assert all("outside" in error for error in indexer.failures.values())


def test_scan_skips_excludes_system_directories_and_repeated_paths(indexer, tmp_path):
    for name in ("a.stl", "Old/b.stl", "x/c.BAK.stl", "x/d.stl", "@eaDir/e.stl", ".git/annex/f.stl"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(STL_BYTES[0])
    (tmp_path / "alias.stl").symlink_to("a.stl")
    (tmp_path / "annexed.stl").symlink_to(".git/annex/f.stl")
    (tmp_path / "x/loop").symlink_to("..")
    assert indexer(tmp_path, tmp_path / "x", tmp_path / "x/loop/x", excludes=["old/", "*.bak.stl"]) == {"added": 3}
    assert indexer.list_paths(tmp_path) == ["a.stl", "annexed.stl", "x/d.stl"]


def test_edit_with_unchanged_size_and_mtime_is_detected(indexer, tmp_path):
    (tmp_path / "a.stl").write_bytes(STL_BYTES[0])
    indexer(tmp_path)
    original_stat = (tmp_path / "a.stl").stat()
    (tmp_path / "a.stl").write_bytes(STL_BYTES[1])
    os.utime(tmp_path / "a.stl", ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert indexer(tmp_path) == {"changed": 1}


def test_files_under_an_empty_mount_point_are_kept(indexer, tmp_path):
    for name in ("local/a.stl", "nas/b.stl", "deleted/c.stl"):
        save_mesh(build_model("ring", 0), tmp_path / name)
    indexer(tmp_path)
    mounts.save_mounts(indexer.connection, [str(tmp_path / "nas")])
    for name in ("nas/b.stl", "deleted/c.stl"):
        (tmp_path / name).unlink()
    assert indexer(tmp_path) == {"removed": 1, "unchanged": 1, "failed": 1}
    assert indexer.list_paths(tmp_path) == ["local/a.stl", "nas/b.stl"]


@pytest.mark.parametrize("seed", range(3))
def test_incremental_ingest_equals_full_ingest_after_random_changes(indexer, tmp_path, seed):
    rng, directory = np.random.default_rng(seed), tmp_path / "incremental"
    save_mesh(build_model("table", 0), directory / "unchanged.stl")
    paths = [directory / f"{file_index}.{'zip' if file_index > 5 else 'stl'}" for file_index in range(8)]
    for _ in range(6):
        for _ in range(4):
            source, destination = rng.choice(paths, 2, replace=False)
            data = STL_BYTES[rng.integers(6)]
            if not source.exists() or rng.random() < 0.2:
                data = data[:300] if rng.random() < 0.2 else data
                source.write_bytes(build_zip({"a.stl": data}) if source.suffix == ".zip" else data)
            else:
                rng.choice([os.replace, shutil.copy2, lambda path, _: path.unlink()])(source, destination)
        indexer(directory)
    shutil.copytree(directory, tmp_path / "full")
    indexer(tmp_path / "full")

    def get_results_by_path(root):
        rows = files.list_files_under(indexer.connection, root).values()
        return {os.path.relpath(row.path, root): (row.shape_id, row.error) for row in rows}

    assert get_results_by_path(directory) == get_results_by_path(tmp_path / "full")
    [(shape_count,)] = indexer.connection.execute("SELECT count(DISTINCT shape_id) FROM file")
    status = get_status(indexer.connection)
    assert (status.shapes, status.pending) == (shape_count, 0)
    dangling_ids_query = "SELECT unnest(neighbour_ids) FROM knn_list EXCEPT SELECT id FROM shape"
    assert indexer.connection.execute(dangling_ids_query).fetchall() == []
