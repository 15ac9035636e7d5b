"""Root settings, root relocation, and the stability of file and shape ids."""

import os
import shutil

import pytest

from models import build_model, save_mesh
from shapedex.catalog import listing, mounts, roots
from shapedex.catalog.status import get_status
from shapedex.duplicates.report import find_duplicates
from shapedex.errors import InvalidRequestError, NotFoundError
from shapedex.ingest import removal
from shapedex.ingest.exclusions import normalize_pattern
from shapedex.ingest.roots import add_root
from support import StageRecorder, build_zip, open_library, wait_until


@pytest.fixture
def directory(tmp_path):
    """A directory with four models: two plain files, an archive member, and a file under private/."""
    directory = tmp_path / "old"
    for seed, name in enumerate(["a.stl", "sub/b.stl", "private/secret.stl"]):
        save_mesh(build_model("rocket", 300 + seed), directory / name)
    (directory / "pack.zip").write_bytes(build_zip({"c.stl": build_model("rocket", 303).export(file_type="stl")}))
    return directory


def get_roots(indexer, tmp_path):
    """Return the roots under `tmp_path`, by relative path."""
    all_roots = get_status(indexer.connection).roots
    return {os.path.relpath(root.path, tmp_path): root for root in all_roots if root.path.startswith(str(tmp_path))}


def test_stored_excludes_apply_to_later_scans(indexer, directory, tmp_path):
    assert indexer(directory, excludes=["private/"]) == {"added": 3}
    assert indexer(directory) == indexer(tmp_path) == {"unchanged": 3}
    for path in (directory / "private", directory / "private/secret.stl"):
        assert indexer(path) == {"failed": 1}
        assert "excludes" in indexer.failures["."]
    assert indexer(directory, excludes=["*.zip"]) == {"removed": 1, "unchanged": 2}
    assert get_roots(indexer, tmp_path)["old"].excludes == ["private/", "*.zip"]
    assert indexer.connection.execute("SELECT FROM missing UNION ALL SELECT FROM retired_shape").rowcount == 0
    add_root(indexer.database, directory, clear_excludes=True)
    assert indexer(directory) == {"added": 2, "unchanged": 2}


@pytest.mark.parametrize("pattern", ["private/", "/Pack.zip/private"])
def test_excludes_of_an_archive_root_are_stored(indexer, tmp_path, pattern):
    data = build_model("rocket", 300).export(file_type="stl")
    (tmp_path / "pack.zip").write_bytes(build_zip({"a.stl": data, "private/b.stl": data}))
    assert indexer(tmp_path / "pack.zip", excludes=[pattern]) == {"added": 1}
    assert indexer(tmp_path / "pack.zip") == indexer(tmp_path) == {"unchanged": 1}
    assert all(root.reachable for root in get_roots(indexer, tmp_path).values())


def test_nested_root_inherits_unit(indexer, directory, tmp_path):
    indexer(directory / "sub", excludes=["*.obj"])
    add_root(indexer.database, directory, unit="in")
    add_root(indexer.database, directory / "private", unit="mm")
    indexer(tmp_path)
    units = {path: root.unit for path, root in get_roots(indexer, tmp_path).items()}
    assert units == {".": "mm", "old": "in", "old/sub": "in", "old/private": "mm"}


def copy_and_delete(source, destination):
    shutil.copytree(source, destination, copy_function=shutil.copy)
    shutil.rmtree(source)


def rename_and_symlink(source, destination):
    source.rename(destination)
    source.symlink_to(destination)


@pytest.mark.parametrize("move_directory", [os.rename, copy_and_delete, rename_and_symlink])
@pytest.mark.parametrize("scanned_path", ["disk/new", "disk"])
def test_moved_root_keeps_ids_and_excludes(indexer, directory, tmp_path, move_directory, scanned_path):
    indexer(directory, excludes=["/private"])
    original_ids, stages = indexer.get_ids(directory), StageRecorder()
    (tmp_path / "disk").mkdir()
    move_directory(directory, tmp_path / "disk/new")
    assert indexer(tmp_path / scanned_path, progress=stages) == {"moved": 3}
    assert indexer.get_ids(tmp_path) == {f"disk/new/{path}": ids for path, ids in original_ids.items()}
    assert set(stages.stage_names) <= {"Reading files"}
    assert get_roots(indexer, tmp_path).keys() == {scanned_path, "disk/new"}
    assert find_duplicates(indexer.connection, directory=str(tmp_path)).groups == []


def test_copied_root_inherits_excludes(indexer, directory, tmp_path):
    indexer(directory, excludes=["/private"])
    shutil.copytree(directory, tmp_path / "disk/copy")
    assert indexer(tmp_path / "disk") == {"added": 3}
    add_root(indexer.database, tmp_path / "disk/copy", clear_excludes=True)
    assert indexer(tmp_path / "disk") == {"added": 1, "unchanged": 3}


def test_renamed_root_keeps_excludes_when_old_path_is_reused(indexer, directory, tmp_path):
    indexer(directory, excludes=["private/"])
    directory.rename(tmp_path / "new")
    save_mesh(build_model("rocket", 310), directory / "other.stl")
    assert indexer(tmp_path / "new") == {"moved": 3}


@pytest.mark.parametrize(
    "patterns",
    [["{root}/private"], ["./private/"], ["old/private"], ["../{cwd}/old/private/*"], ["private/", "!secret.stl"]],
)
def test_every_pattern_form_excludes_directory_and_symlinks_into_it(
    indexer, directory, tmp_path, monkeypatch, patterns
):
    monkeypatch.chdir(tmp_path)
    (directory / "latest.stl").symlink_to("private/secret.stl")
    excludes = [pattern.format(root=directory, cwd=tmp_path.name) for pattern in patterns]
    assert indexer(directory, excludes=excludes) == {"added": 3}
    assert indexer(directory / "private/secret.stl") == {"failed": 1}


@pytest.mark.parametrize("pattern", ["/sub/b.stl", "sub/*.stl", "**/private/x", "*.obj", "!old/", "/absent/x"])
def test_normalize_pattern_preserves_root_relative_patterns(directory, monkeypatch, pattern):
    for working_directory in (directory, directory / "sub", directory.parent):
        monkeypatch.chdir(working_directory)
        assert normalize_pattern(pattern, directory) == pattern


def test_invalid_pattern_is_rejected(indexer, directory, tmp_path):
    with pytest.raises(InvalidRequestError, match=r"\[z-a\].* is not valid"):
        indexer(directory, excludes=["[z-a]"])
    assert get_roots(indexer, tmp_path) == {}


def test_missing_file_is_deleted_when_excluded(indexer, directory):
    indexer(directory)
    (directory / "private/secret.stl").unlink()
    indexer(directory)
    assert indexer(directory, excludes=["private/"]) == {"unchanged": 3}
    assert get_status(indexer.connection).missing == 0


def test_file_moved_to_path_of_missing_file_keeps_ids(indexer, directory):
    indexer(directory)
    original_ids = indexer.get_ids(directory)["a.stl"]
    (directory / "sub/b.stl").unlink()
    indexer(directory)
    (directory / "a.stl").rename(directory / "sub/b.stl")
    assert indexer(directory) == {"moved": 1, "unchanged": 2}
    assert indexer.get_ids(directory)["sub/b.stl"] == original_ids


def test_equal_names_with_different_contents_do_not_relocate_root(indexer, tmp_path):
    save_mesh(build_model("rocket", 310), tmp_path / "old/a.stl")
    indexer(tmp_path / "old")
    shutil.rmtree(tmp_path / "old")
    save_mesh(build_model("rocket", 311), tmp_path / "new/a.stl")
    assert indexer(tmp_path / "new") == {"added": 1}
    assert {path: root.reachable for path, root in get_roots(indexer, tmp_path).items()} == {"old": False, "new": True}


def test_backup_does_not_replace_unmounted_disk(indexer, directory, tmp_path):
    indexer(directory)
    original_ids = indexer.get_ids(directory)
    mounts.save_mounts(indexer.connection, [str(directory)])
    shutil.copytree(directory, tmp_path / "backup")
    directory.rename(tmp_path / "unmounted")
    assert indexer(tmp_path / "backup") == {"added": 4}
    assert indexer.get_ids(directory) == original_ids
    assert find_duplicates(indexer.connection, directory=str(tmp_path)).groups == []
    shape = listing.get_shape(indexer.connection, original_ids["sub/b.stl"][1])
    assert shape.paths[0] == str(tmp_path / "backup/sub/b.stl")

    assert indexer(tmp_path / "unmounted") == {"moved": 4}
    assert indexer.get_ids(tmp_path / "unmounted") == original_ids
    assert find_duplicates(indexer.connection, directory=str(tmp_path)).group_count == 4


@pytest.mark.parametrize("scan_order", [["old", "other"], ["other"], ["other", "old"]])
def test_file_moved_between_roots_keeps_ids(indexer, directory, tmp_path, scan_order):
    save_mesh(build_model("rocket", 320), tmp_path / "other/unchanged.stl")
    indexer(directory, tmp_path / "other")
    expected_ids = indexer.get_ids(tmp_path)
    (directory / "a.stl").rename(tmp_path / "other/renamed.stl")
    counts_by_root = {name: indexer(tmp_path / name) for name in scan_order}
    assert counts_by_root["other"] == {"moved": 1, "unchanged": 1}
    expected_ids["other/renamed.stl"] = expected_ids.pop("old/a.stl")
    assert indexer.get_ids(tmp_path) == expected_ids


def test_edited_file_and_moved_duplicates_keep_file_ids(indexer, directory):
    for name in ("x/lid.stl", "y/lid.stl"):
        save_mesh(build_model("rocket", 300), directory / "duplicates" / name)
    indexer(directory)
    original_ids = indexer.get_ids(directory)
    (directory / "duplicates").rename(directory / "renamed")
    save_mesh(build_model("rocket", 330), directory / "sub/b.stl")
    assert indexer(directory) == {"changed": 1, "moved": 2, "unchanged": 3}
    current_ids = indexer.get_ids(directory)
    assert current_ids["sub/b.stl"][0] == original_ids["sub/b.stl"][0]
    assert [current_ids[f"renamed/{name}/lid.stl"] for name in "xy"] == [
        original_ids[f"duplicates/{name}/lid.stl"] for name in "xy"
    ]


@pytest.mark.parametrize("is_descriptor_deleted", [False, True])
def test_missing_files_are_hidden_and_then_restored(indexer, directory, tmp_path, is_descriptor_deleted):
    indexer(directory)
    original_ids, connection = indexer.get_ids(directory), indexer.connection
    archive_bytes = (directory / "pack.zip").read_bytes()
    hidden_ids = {original_ids["sub/b.stl"][1], original_ids["pack.zip/c.stl"][1]}

    def get_hit_ids():
        with open_library(indexer.database) as library:
            return {hit.id for hit in library.search(original_ids["a.stl"][1], limit=100)}

    original_hit_ids = get_hit_ids()
    (directory / "sub/b.stl").rename(tmp_path / "outside.stl")
    (directory / "pack.zip").write_bytes(archive_bytes[: len(archive_bytes) // 2])
    assert indexer(directory) == {"removed": 2, "unchanged": 2, "failed": 1}
    assert get_hit_ids() == original_hit_ids - hidden_ids
    assert (get_status(connection).missing, get_status(connection).pending) == (2, 0)

    # An absent descriptor value, as after a parameter change, is computed although the id is below the watermark.
    delete_statement = "DELETE FROM retired_descriptor WHERE shape_id = %s AND descriptor_config_id = %s"
    [(descriptor_config_id,)] = connection.execute("SELECT id FROM descriptor_config WHERE descriptor = 'cells'")
    if is_descriptor_deleted:
        connection.execute(delete_statement, [original_ids["sub/b.stl"][1], descriptor_config_id])
    (tmp_path / "outside.stl").rename(directory / "sub/b.stl")
    (directory / "pack.zip").write_bytes(archive_bytes)
    stages = StageRecorder()
    assert indexer(directory, progress=stages) == {"added": 2, "unchanged": 2}
    assert ("Computing descriptors" in stages.stage_names) == is_descriptor_deleted
    assert (indexer.get_ids(directory), get_hit_ids()) == (original_ids, original_hit_ids)
    assert (get_status(connection).missing, get_status(connection).pending) == (0, 0)


@pytest.mark.parametrize(("age_days", "is_retained"), [(29, True), (31, False)])
def test_missing_files_expire_after_retention_period(indexer, directory, tmp_path, age_days, is_retained):
    indexer(directory)
    original_ids = indexer.get_ids(directory)["a.stl"]
    (directory / "a.stl").rename(tmp_path / "outside.stl")
    indexer(directory)
    for table, column in (("file", "missing_since"), ("retired_shape", "retired_at")):
        indexer.connection.execute(f"UPDATE {table} SET {column} = {column} - make_interval(days => %s)", [age_days])
    indexer(directory)
    (tmp_path / "outside.stl").rename(directory / "a.stl")
    indexer(directory)
    current_ids = indexer.get_ids(directory)["a.stl"]
    assert [new_id == old_id for new_id, old_id in zip(current_ids, original_ids, strict=True)] == [is_retained] * 2


def test_move_is_detected_after_interrupted_scan(indexer, directory, monkeypatch):
    indexer(directory)
    original_ids = indexer.get_ids(directory)["a.stl"]
    (directory / "a.stl").rename(directory / "renamed.stl")
    with monkeypatch.context() as patch:
        patch.setattr("shapedex.ingest.stages.reading.resolve_moves", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            indexer(directory)
    assert find_duplicates(indexer.connection, directory=str(directory)).groups == []
    assert indexer(directory) == {"moved": 1, "unchanged": 3}
    assert indexer.get_ids(directory)["renamed.stl"] == original_ids


def test_root_of_another_host_is_not_probed(indexer, directory, tmp_path):
    indexer(directory)
    roots.save_root(indexer.connection, directory, "another-host")
    directory.rename(tmp_path / "local")
    assert indexer(tmp_path / "local") == {"added": 4}
    assert get_roots(indexer, tmp_path)["old"].reachable


def test_interrupted_forget_completes_on_retry(indexer, directory, monkeypatch):
    indexer(directory)
    with monkeypatch.context() as patch:
        patch.setattr(removal, "update_index", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            removal.forget(indexer.database, directory)
    assert get_status(indexer.connection).pending > 0
    assert removal.forget(indexer.database, directory) == 4
    assert get_status(indexer.connection).pending == 0
    with pytest.raises(NotFoundError):
        removal.forget(indexer.database, directory)


def test_root_commands(cli, client, directory, tmp_path):
    def run_root_command(*arguments):
        return [root for root in cli.run_json("root", *arguments)["roots"] if root["path"].startswith(str(tmp_path))]

    [added_root] = run_root_command("add", directory, "--exclude", "private/", "--unit", "in")
    expected_fields = {"path": str(directory), "reachable": True, "excludes": ["private/"], "unit": "in"}
    assert {key: added_root[key] for key in expected_fields} == expected_fields
    assert cli.run_json("ingest")["added"] == 3
    directory.rename(tmp_path / "new")
    assert f"Unreachable root {directory}" in cli.run("status").stdout
    assert client.get("/api/roots").json() == cli.run_json("root", "list")
    (tmp_path / "mistyped").mkdir()
    assert "None of the files" in cli.run_failing("root", "move", directory, tmp_path / "mistyped")
    assert run_root_command("move", directory, tmp_path / "new") == [added_root | {"path": str(tmp_path / "new")}]
    for path in (tmp_path / "new/sub", tmp_path):
        assert "not a root" in cli.run_failing("root", "remove", path)
    assert run_root_command("remove", tmp_path / "new") == []
    assert cli.run_json("status")["files"] == 24


def test_serve_watches_stored_roots_and_roots_added_later(cli, connection, directory, tmp_path):
    def count_files():
        return connection.execute("SELECT FROM library WHERE path ^@ %s", [str(tmp_path)]).rowcount

    cli.run_json("root", "add", directory, "--exclude", "private/")
    with cli.start("serve", "--port", 0, use_fork_server=True) as server:
        try:
            wait_until(lambda: count_files() == 3)
            cli.run_json("root", "add", save_mesh(build_model("rocket", 340), tmp_path / "later/a.stl").parent)
            wait_until(lambda: count_files() == 4)
            save_mesh(build_model("rocket", 341), directory / "private/new.stl")
            save_mesh(build_model("rocket", 342), tmp_path / "later/b.stl")
            wait_until(lambda: count_files() == 5)
            cli.run_json("root", "add", directory, "--exclude", "sub/")
            wait_until(lambda: count_files() == 4)
        finally:
            server.terminate()
