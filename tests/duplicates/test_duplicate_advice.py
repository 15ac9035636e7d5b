"""Deleting every file that is marked redundant loses no data."""

import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import trimesh

from duplicates.meshes import MIRROR_X, create_chiral_mesh, create_smooth_mesh, transform_mesh
from models import build_model, save_mesh
from shapedex import Filter
from shapedex.duplicates import distinct_pairs
from shapedex.duplicates.report import find_duplicates
from shapedex.errors import InvalidRequestError
from shapedex.ingest.roots import add_root
from support import build_zip, open_library

PART = build_model("table", 400)


@pytest.fixture
def report(indexer, tmp_path):
    """A function that runs `find_duplicates` and returns the members by relative path."""

    def get_members(**options):
        groups = find_duplicates(indexer.connection, directory=str(tmp_path), **options).groups
        return {os.path.relpath(member.path, tmp_path): member for group in groups for member in group.members}

    return get_members


def get_actions(members):
    return {path: member.action for path, member in members.items()}


def search_with_folding(database, directory):
    with open_library(database) as library:
        return library.search(1, fold=True, filter=Filter(folder=directory))


def add_colours(mesh, seed=0):
    coloured = mesh.copy()
    coloured.visual.vertex_colors = np.random.default_rng(seed).integers(0, 255, (len(mesh.vertices), 4), np.uint8)
    return coloured


def write_3mf(mesh, path):
    vertices = "".join('<vertex x="{}" y="{}" z="{}"/>'.format(*row) for row in mesh.vertices.tolist())
    triangles = "".join('<triangle v1="{}" v2="{}" v3="{}"/>'.format(*row) for row in mesh.faces.tolist())
    body = f"<mesh><vertices>{vertices}</vertices><triangles>{triangles}</triangles></mesh>"
    xml = f'<model><resources><object id="1">{body}</object></resources><build><item objectid="1"/></build></model>'
    path.write_bytes(build_zip({"3D/3dmodel.model": xml}))


def write_textured_obj(mesh, path, texture):
    path.parent.mkdir(exist_ok=True)
    path.write_text("mtllib material.mtl\nusemtl surface\n" + mesh.export(file_type="obj"))
    (path.parent / "material.mtl").write_text("newmtl surface\nmap_Kd texture.png\n")
    (path.parent / "texture.png").write_bytes(texture)


def test_only_geometry_only_exports_are_redundant(indexer, report, tmp_path):
    save_mesh(PART, tmp_path / "a.stl")
    save_mesh(PART, tmp_path / "a.obj")
    for seed in range(2):
        save_mesh(add_colours(PART, seed), tmp_path / f"coloured {seed}.ply")
    save_mesh(add_colours(PART), tmp_path / "a much longer name.glb")
    save_mesh(transform_mesh(PART, 1), tmp_path / "rotated.stl")
    indexer(tmp_path)
    members = report()
    assert {path for path, member in members.items() if member.action == "redundant"} == {"a.stl", "a.obj"}
    assert {path for path, member in members.items() if member.wasted_bytes} == {"a.stl", "a.obj"}
    assert members[os.path.relpath(members["a.stl"].kept_path, tmp_path)].action == "keep"
    assert "colours" in members["coloured 1.ply"].reason
    assert all(member.reason for member in members.values())


def test_the_same_bytes_are_redundant_only_with_the_same_referenced_files(indexer, report, tmp_path):
    for name, texture in (("a", b"red"), ("b", b"red"), ("c", b"blue")):
        write_textured_obj(PART, tmp_path / name / "part.obj", texture)
    indexer(tmp_path)
    assert get_actions(report()) == {"a/part.obj": "keep", "b/part.obj": "redundant", "c/part.obj": "keep"}
    (tmp_path / "b/texture.png").write_bytes(b"green")
    assert report()["b/part.obj"].action == "review"
    indexer(tmp_path)
    assert report()["b/part.obj"].action == "keep"


def test_kept_file_is_ranked_by_archive_preferred_directory_and_name(indexer, report, tmp_path):
    for name in ("p (1).stl", "p - Copy.stl", "downloads/part.stl", "sorted/by/name/part (2).stl"):
        save_mesh(PART, tmp_path / name)
    (tmp_path / "a.zip").write_bytes(build_zip({"p.stl": PART.export(file_type="stl")}))
    indexer(tmp_path)
    for preferred, expected in [
        ([], "downloads/part.stl"),
        (["a.zip"], "downloads/part.stl"),
        ([str(tmp_path / "sorted"), "downloads"], "sorted/by/name/part (2).stl"),
    ]:
        actions = get_actions(report(preferred=preferred))
        assert actions == dict.fromkeys(actions, "redundant") | {expected: "keep"}
        assert len(actions) == 5
    with pytest.raises(InvalidRequestError, match="no files in the preferred directory"):
        report(preferred=["sortde"])


def test_no_file_is_redundant_if_the_kept_file_is_deleted_or_modified(indexer, report, tmp_path):
    for name in ("a/part.stl", "a/other.stl", "bb/part.stl"):
        save_mesh(PART if "part" in name else build_model("table", 401), tmp_path / name)
    indexer(tmp_path / "a", tmp_path / "bb")
    assert report()["bb/part.stl"].action == "redundant"
    redundant_query = "SELECT FROM duplicates WHERE action = 'redundant'"
    for change in (Path.unlink, lambda path: save_mesh(build_model("table", 402), path)):
        change(tmp_path / "a/part.stl")
        assert get_actions(report()) == {"a/part.stl": "review", "bb/part.stl": "review"}
        assert find_duplicates(indexer.connection).wasted_bytes == 0
        indexer(tmp_path / "bb")
        assert indexer.connection.execute(redundant_query).rowcount == 0
        save_mesh(PART, tmp_path / "a/part.stl")
        indexer(tmp_path / "a")
        assert indexer.connection.execute(redundant_query).rowcount == 1


def test_file_accessible_through_two_mounts_is_not_redundant(indexer, report, tmp_path):
    os.link(save_mesh(PART, tmp_path / "a.stl"), tmp_path / "b.stl")
    indexer(tmp_path)
    set_inode_query = "UPDATE file SET inode = %s WHERE path = %s"
    indexer.connection.execute(set_inode_query, [f"999 {(tmp_path / 'b.stl').stat().st_ino}", str(tmp_path / "b.stl")])
    assert report() == {}
    # A network file system can synthesize inode numbers.
    indexer.connection.execute(set_inode_query, ["999 1", str(tmp_path / "b.stl")])
    assert get_actions(report()) == {"a.stl": "keep", "b.stl": "review"}


def test_member_of_a_rewritten_archive_is_not_its_own_duplicate(indexer, report, tmp_path):
    archive, data = tmp_path / "old/d/p.zip", PART.export(file_type="stl")
    save_mesh(build_model("table", 401), tmp_path / "old/anchor.stl")
    archive.parent.mkdir()
    for members in ({"a.stl": data}, {"a.stl": data, "notes.txt": ""}):
        (tmp_path / "temporary").write_bytes(build_zip(members))
        (tmp_path / "temporary").replace(archive)
        indexer(tmp_path / "old")
    os.link(archive, archive.with_name("link.zip"))
    indexer(tmp_path / "old")
    assert report() == {}
    archive.with_name("link.zip").unlink()
    indexer(tmp_path / "old")
    archive.parent.rename(tmp_path / "new")
    archive.parent.symlink_to(tmp_path / "new")
    assert indexer(tmp_path / "new") == {"moved": 1}
    assert report() == {}
    shutil.copy(tmp_path / "new/p.zip", tmp_path / "new/p2.zip")
    indexer(tmp_path / "new")
    assert get_actions(report()) == {"new/p.zip/a.stl": "keep", "new/p2.zip/a.stl": "redundant"}


def test_symlink_target_is_never_redundant(indexer, report, tmp_path):
    for name in ("a.stl", "x/first.stl", "x/second.stl"):
        save_mesh(PART, tmp_path / name)
    for name in ("first", "second"):
        (tmp_path / f"{name} link").symlink_to(f"x/{name}.stl")
    indexer(tmp_path)
    assert get_actions(report()) == {"x/first.stl": "keep", "x/second.stl": "review", "a.stl": "redundant"}
    (tmp_path / "second link").unlink()
    indexer(tmp_path)
    assert report()["x/second.stl"].action == "redundant"


def test_a_hard_link_in_a_preferred_directory_is_kept(indexer, report, tmp_path):
    save_mesh(PART, tmp_path / "a.stl")
    (tmp_path / "sorted").mkdir()
    os.link(save_mesh(PART, tmp_path / "downloads/a.stl"), tmp_path / "sorted/a.stl")
    indexer(tmp_path)
    assert get_actions(report(preferred=["sorted"])) == {"sorted/a.stl": "keep", "a.stl": "redundant"}


def test_units_decide_between_same_and_scaled(indexer, report, create_cli, tmp_path):
    write_3mf(PART, tmp_path / "mm.3mf")
    save_mesh(PART, tmp_path / "metres.glb")
    save_mesh(PART.copy().apply_scale(0.001), tmp_path / "millimetres.glb")
    save_mesh(PART, tmp_path / "unitless.stl")
    save_mesh(PART.copy().apply_scale(1 / 25.4), tmp_path / "inches/part.stl")
    add_root(indexer.database, tmp_path / "inches", unit="in")
    indexer(tmp_path)
    members = report()
    sizes = {path: member.scale / members["mm.3mf"].scale for path, member in members.items()}
    assert sizes == pytest.approx(dict.fromkeys(members, 1) | {"metres.glb": 1000}, rel=1e-4)
    assert members["unitless.stl"].kept_path == str(tmp_path / "mm.3mf")
    for other, expected in (("metres.glb", "scaled"), ("millimetres.glb", "same"), ("unitless.stl", "same")):
        assert create_cli().run_json("compare", tmp_path / "mm.3mf", tmp_path / other)["relation"] == expected


def test_relation_filter_finds_pairs_that_exclude_the_first_member(indexer, report, tmp_path):
    save_mesh(create_chiral_mesh().subdivide(), tmp_path / "finest.stl")
    shutil.copy(save_mesh(create_chiral_mesh().apply_scale(2), tmp_path / "large.stl"), tmp_path / "large (1).stl")
    save_mesh(transform_mesh(create_chiral_mesh(), 1, 2), tmp_path / "large rotated.stl")
    indexer(tmp_path)

    def get_relations(*relations):
        return {path: member.relation for path, member in report(relations=list(relations)).items()}

    assert get_relations("identical") == {"large.stl": "first", "large (1).stl": "identical"}
    assert {"large.stl", "large rotated.stl"} <= get_relations("same").keys()
    assert "finest.stl" not in get_relations("same", "identical")
    assert list(get_relations("scaled").values()) == ["first", "scaled", "scaled", "scaled"]


def test_a_near_mirror_image_is_reported_as_mirrored(indexer, report, tmp_path):
    fine = create_smooth_mesh()
    save_mesh(fine, tmp_path / "left.stl")
    save_mesh(transform_mesh(trimesh.Trimesh(fine.vertices, fine.faces[8:]), 1, MIRROR_X), tmp_path / "right.stl")
    indexer(tmp_path)
    right = report(relations=["mirrored"])["right.stl"]
    assert (right.relation, right.mirrored, right.action, "mirror" in right.reason) == ("near", True, "keep", True)
    [hit] = search_with_folding(indexer.database, tmp_path)
    assert [duplicate.mirrored for duplicate in hit.copies] == [True]


def test_distinct_pair_is_not_grouped_after_moves_and_deletions(indexer, report, tmp_path):
    directory = tmp_path / "models"
    for name, mesh in {
        "a.stl": PART,
        "a duplicate.stl": PART,
        "b.stl": transform_mesh(PART, 1),
        "b (1).stl": transform_mesh(PART, 1),
    }.items():
        save_mesh(mesh, directory / name)
    indexer(directory)
    ids = indexer.get_ids(directory)
    for other in ("a duplicate.stl", "b (1).stl"):
        pair = distinct_pairs.add_pair(indexer.connection, ids["a.stl"][0], ids[other][0])
    assert get_actions(report()) == {"models/b.stl": "keep", "models/b (1).stl": "redundant"}

    (directory / "b (1).stl").unlink()
    (directory / "a duplicate.stl").rename(directory / "renamed.stl")
    indexer(directory)
    indexer.connection.execute(
        "UPDATE duplicate SET representative_id = NULL; DELETE FROM file WHERE missing_since IS NOT NULL"
    )
    directory.rename(tmp_path / "moved")
    indexer(tmp_path / "moved")
    assert report() == {}
    assert len(search_with_folding(indexer.database, tmp_path)) == 2
    distinct_pairs.delete_pair(indexer.connection, pair.id)
    assert report().keys() == {"moved/a.stl", "moved/b.stl"}


class SimulatedLibrary:
    """Random files in three roots, with a record of each file's geometry and optional colours or texture."""

    def __init__(self, directory, seed):
        self.rng, self.roots = np.random.default_rng(seed), [directory / name for name in "abc"]
        self.meshes = [
            build_model("table", 410),
            build_model("table", 411),
            transform_mesh(build_model("table", 410), 1),
        ]
        self.contents_by_bytes, self.name_count = {}, 0
        for root in self.roots:
            self.export_file(root)

    def choose_item(self, options):
        return options[self.rng.integers(len(options))]

    def create_path(self, root, suffix):
        self.name_count += 1
        path = (
            root / self.choose_item(["", "red", "blue"]) / f"{self.name_count}{self.choose_item(['', ' (1)'])}{suffix}"
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def export_file(self, root, path=None):
        geometry, colour_seed = self.rng.integers(3), int(self.rng.integers(3))
        path = path or self.create_path(root, self.choose_item([".stl", ".obj", ".off", ".ply", ".glb"]))
        mesh, appearance = self.meshes[geometry], None
        if colour_seed and path.suffix == ".obj":
            write_textured_obj(mesh, path, path.parent.name.encode())
            appearance = "texture"
        elif path.suffix == ".glb" or (colour_seed and path.suffix == ".ply"):
            save_mesh(add_colours(mesh, colour_seed), path)
            appearance = path.suffix, colour_seed
        else:
            save_mesh(mesh, path)
        self.contents_by_bytes[path.read_bytes()] = geometry, appearance

    def list_files(self):
        paths = [path for root in self.roots for path in sorted(root.rglob("*.*"))]
        return [path for path in paths if path.suffix not in (".mtl", ".png")]

    def apply_random_operation(self):
        mounted = [root for root in self.roots if root.exists()]
        root, source = self.choose_item(mounted), self.choose_item(self.list_files() or [None])
        operations = ["export", "retexture", "copy", "copy", "move", "delete", "edit", "zip", "unmount", "mount"]
        operation = self.choose_item(operations)
        if operation == "export" or source is None:
            self.export_file(root)
        elif operation == "retexture":
            # The same bytes each time, with a texture that no other file has.
            path = self.create_path(root, "") / "part.obj"
            write_textured_obj(self.meshes[0], path, str(path).encode())
            self.contents_by_bytes[path.read_bytes()] = 0, "texture"
        elif operation in ("copy", "move"):
            {"copy": shutil.copy, "move": shutil.move}[operation](source, self.create_path(root, source.suffix))
        elif operation == "delete":
            source.unlink()
        elif operation == "edit" and source.suffix != ".zip":
            self.export_file(root, source)
        elif operation == "zip" and source.suffix != ".zip":
            self.create_path(root, ".zip").write_bytes(build_zip({source.name: source.read_bytes()}))
        elif operation == "unmount" and len(mounted) > 1:
            root.rename(root.with_suffix(".unmounted"))
        elif operation == "mount" and (unmounted := [path for path in self.roots if path not in mounted]):
            unmounted[0].with_suffix(".unmounted").rename(unmounted[0])

    def read_contents(self):
        """`(bytes, geometry, appearance)` of every reachable model, by path."""
        contents = {}
        for path in self.list_files():
            texture = path.with_name("texture.png")
            members = {path: (path.read_bytes(), texture.read_bytes() if texture.exists() else None)}
            if path.suffix == ".zip":
                with zipfile.ZipFile(path) as archive:
                    members = {path / name: (archive.read(name), None) for name in archive.namelist()}
            for member, (data, texture_bytes) in members.items():
                geometry, appearance = self.contents_by_bytes[data]
                contents[str(member)] = (
                    data,
                    geometry,
                    texture_bytes or "absent" if appearance == "texture" else appearance,
                )
        return contents


@pytest.mark.parametrize("seed", range(4))
def test_deleting_every_redundant_file_loses_no_data(indexer, tmp_path, seed):
    library, deleted_count = SimulatedLibrary(tmp_path, seed), 0

    def collect_unique_contents():
        contents = library.read_contents().values()
        return {
            content for _, geometry, appearance in contents for content in ((geometry, None), (geometry, appearance))
        }

    for step in range(12):
        for _ in range(8):
            library.apply_random_operation()
        mounted, is_full_scan = [root for root in library.roots if root.exists()], step % 3 == 2
        if is_full_scan or step % 3 == 0:
            indexer(*(mounted if is_full_scan else [library.choose_item(mounted)]))
        expected = collect_unique_contents()
        groups = find_duplicates(indexer.connection, directory=str(tmp_path)).groups
        if is_full_scan:
            group_by_path = {member.path: group.id for group in groups for member in group.members}
            paths_by_bytes = {}
            for path, (data, *_) in library.read_contents().items():
                paths_by_bytes.setdefault(data, []).append(path)
            for paths in (paths for paths in paths_by_bytes.values() if len(paths) > 1):
                assert len({group_by_path[path] for path in paths}) == 1
        for member in (member for group in groups for member in group.members if member.action == "redundant"):
            # Each archive has one member.
            Path(member.path.partition(".zip/")[0] + ".zip" * (".zip/" in member.path)).unlink()
            deleted_count += 1
        assert collect_unique_contents() == expected
        if is_full_scan:
            remaining = list(library.read_contents().values())
            assert len(remaining) == len(set(remaining))
    assert deleted_count > 5
