"""`Library.search` accepts every documented form of query, and rejects the others clearly."""

import io
import multiprocessing
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePath

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import shapedex
from models import build_model, save_mesh
from shapedex import Filter, InvalidRequestError, ParseError, Upload
from shapedex.search.query import parse_query
from support import build_zip


def list_ids(result):
    return [hit.id for hit in result]


def test_every_form_of_a_mesh_gives_the_same_ranking(library, models_directory, get_shape_id, monkeypatch):
    path = models_directory / "rocket/1.obj"
    mesh = trimesh.load_mesh(path)
    monkeypatch.chdir(path.parent)
    monkeypatch.setenv("HOME", str(models_directory))
    expected = library.search(path, limit=5)
    assert expected[0].id == get_shape_id("rocket/1.obj")
    queries = [str(path), "1.obj", "~/rocket/1.obj", Upload("a.OBJ", path.read_bytes()), mesh, trimesh.Scene(mesh)]
    queries += [(mesh.vertices, mesh.faces), [mesh.vertices.tolist(), mesh.faces.tolist()], [mesh]]
    for query in [*queries, library.shapes.get_mesh(expected[0])]:
        assert library.search(query, limit=5) == expected


def test_a_trimesh_object_keeps_the_up_axis_of_its_file(tiny_model_library, models_directory):
    path = models_directory / "table/0.stl"
    stored_mesh = tiny_model_library.shapes.get_mesh(tiny_model_library.search(path)[0])
    for mesh in (trimesh.load(path), trimesh.load_mesh(path), trimesh.load_scene(path), stored_mesh.to_trimesh()):
        assert tiny_model_library.embed(mesh) == pytest.approx(tiny_model_library.embed(path))


def test_a_point_cloud_finds_its_family(library):
    points, _ = trimesh.sample.sample_surface(build_model("ring", 50), 4000, seed=0)
    for query in (points, trimesh.PointCloud(points)):
        assert "/ring/" in library.search(query)[0].paths[0]


def test_every_form_of_an_id_gives_the_same_ranking(library):
    hit = library.search(1)[0]
    expected = library.search(hit.id)
    assert hit.id not in list_ids(expected)
    for query in (hit, np.int64(hit.id), library.shapes.get(hit), [hit], np.array([hit.id]), iter([hit.id])):
        assert library.search(query) == expected
    assert library.search(like=hit) == expected
    assert library.search((1, 2)) == library.search(1, like=[2])


def test_every_form_of_an_image_gives_the_same_ranking(tiny_model_library, tmp_path):
    data = tiny_model_library.shapes.get_thumbnail(1)
    (path := tmp_path / "photo").write_bytes(data)
    image = Image.open(io.BytesIO(data)).convert("RGBA")
    pixels = np.array(image)
    expected = tiny_model_library.search(path)
    assert len(expected) == 20
    for query in (str(path), Upload("pasted", data), image, pixels, pixels / 255):
        assert tiny_model_library.search(query) == expected
    assert np.array_equal(image, pixels)


def test_an_indexed_archive_member_is_a_query(library, tmp_path):
    (tmp_path / "pack.zip").write_bytes(build_zip({"a.stl": build_model("ring", 70).export(file_type="stl")}))
    library.ingest(tmp_path, workers=1)
    member_path = f"{tmp_path}/pack.zip/a.stl"
    hit = library.search(member_path)[0]
    assert hit.paths == [member_path]
    assert library.compare(member_path, hit).relation == "same"


def test_text_does_not_depend_on_the_working_directory(library, models_directory, monkeypatch):
    monkeypatch.chdir(models_directory)
    result = library.search("rocket", limit=6)
    assert result.understood_as.kind == "text"
    assert all("/rocket/" in hit.paths[0] for hit in result)
    assert [note.code for note in result.notes] == ["names_only"]
    assert library.search(text="rocket/0.stl").understood_as.name == "rocket/0.stl"


@given(st.text(st.characters(categories=["L", "N", "P", "S"]), max_size=30).map(lambda text: f"/{text}a.stl"))
def test_the_text_parameter_is_never_a_path(text):
    query = parse_query(None, text=text)
    assert (query.text, query.inputs) == (text, [])


@pytest.mark.parametrize(
    ("query", "options", "error_type", "message"),
    [
        ("missing.stl", {}, ParseError, "missing.stl: No such file"),
        (Path("missing"), {}, ParseError, "missing: No such file"),
        (None, {}, InvalidRequestError, "from 1 to 100 examples, not 0"),
        (range(1, 102), {}, InvalidRequestError, "not 101"),
        (["ring", "rocket"], {}, InvalidRequestError, "only with the ids"),
        (["ring", np.eye(3)], {}, InvalidRequestError, "only with the ids"),
        ("", {}, InvalidRequestError, "letter or digit"),
        (True, {}, InvalidRequestError, "A query is a path"),
        (b"solid", {}, InvalidRequestError, "Upload"),
        ({"id": 1}, {}, InvalidRequestError, "dict"),
        (np.zeros((5, 2)), {}, ParseError, r"\(5, 2\)"),
        ((np.eye(3), [[0, 1, 3]]), {}, ParseError, "vert"),
        (np.full((9, 9), 300.0), {}, ParseError, "from 0 to 1"),
        (None, {"text": 5}, InvalidRequestError, "text must be a string"),
        (999, {}, shapedex.NotFoundError, "999"),
        (2**70, {}, InvalidRequestError, "out of range"),
        (1, {"unlike": "2"}, InvalidRequestError, "unlike must be a shape id"),
        (1, {"limit": 2.5}, InvalidRequestError, "limit must be an integer"),
        (1, {"limit": 0}, InvalidRequestError, "limit"),
        (1, {"filter": {"format": "stl"}}, InvalidRequestError, "shapedex.Filter"),
        (1, {"filter": Filter(min_size=2, max_size=1)}, InvalidRequestError, r"min_size \(2\)"),
    ],
)
def test_an_invalid_query_names_its_cause(shared_library, query, options, error_type, message):
    with pytest.raises(error_type, match=message):
        shared_library.search(query, **options)


@pytest.fixture(scope="module")
def shared_library(create_database, indexed_template):
    with shapedex.Library(create_database(indexed_template).settings) as library:
        yield library


def test_one_filter_applies_to_every_operation(tiny_model_library, models_directory):
    library, shape_filter = tiny_model_library, Filter(folder=models_directory / "ring", format=".STL")
    expected = [shape.id for shape in library.shapes.list(filter=shape_filter)]
    assert len(expected) == 3
    for query in (build_model("table", 9), "anything"):
        assert sorted(list_ids(library.search(query, filter=shape_filter))) == expected
    assert library.embeddings(filter=shape_filter).ids.tolist() == expected


@pytest.mark.parametrize("arguments", [{"format": "dwg"}, {"min_size": "big"}, {"max_size": np.nan}, {"folder": 3}])
def test_an_invalid_filter_is_rejected(arguments):
    with pytest.raises(InvalidRequestError, match=next(iter(arguments))):
        Filter(**arguments)


def test_a_negative_count_is_rejected(shared_library):
    with pytest.raises(InvalidRequestError, match="seed must be a non-negative integer, not -1"):
        shared_library.classes.sample("mug", seed=-1)
    with pytest.raises(InvalidRequestError, match="offset"):
        shared_library.duplicates(offset=-1)


def test_a_relative_directory_is_resolved_unless_it_is_a_name(shared_library, models_directory, tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to(models_directory / "ring")
    monkeypatch.chdir(tmp_path)

    def count_shapes(directory):
        return len(shared_library.shapes.list(filter=Filter(folder=directory)))

    assert list(map(count_shapes, ["ring", "./link", Path("link"), f"{tmp_path}/link/../table"])) == [6, 6, 6, 6]
    assert list(map(count_shapes, ["./ring", Path("ring"), "link", PurePath(tmp_path, "link")])) == [0, 0, 0, 0]
    with pytest.raises(InvalidRequestError, match="no files in the preferred directory"):
        shared_library.duplicates(prefer="./ring")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_processes_do_not_share_connections(shared_library):
    def get_pids():
        with shared_library._resources.acquire_connection() as connection:
            return connection.info.backend_pid, shared_library._resources.process_pool.call(os.getpid)

    context, expected, parent_pids = multiprocessing.get_context("fork"), shared_library.search(1), get_pids()
    results = context.Queue()
    child = context.Process(target=lambda: results.put((get_pids(), shared_library.search(1))))
    child.start()
    child_pids, result = results.get(timeout=60)
    child.join()
    assert (result, set(child_pids) & set(parent_pids)) == (expected, set())
    assert get_pids() == parent_pids


def test_threads_can_share_a_library(shared_library):
    shape_ids = list(range(1, 25)) * 2
    with ThreadPoolExecutor(12) as executor:
        assert list(executor.map(shared_library.search, shape_ids)) == list(map(shared_library.search, shape_ids))


def test_a_result_is_displayed_as_escaped_html_after_the_library_is_closed(library, tmp_path):
    path = save_mesh(build_model("ring", 71), tmp_path / '<img src=x onerror="a()">.stl')
    library.ingest(tmp_path, workers=1)
    result = library.search(path, limit=4)
    library.close()
    html = result._repr_html_()
    assert html.count("<img") == html.count("data:image/png;base64,iVBOR") == 4
    assert "&lt;img src=x onerror=&quot;" in html
    pickled = pickle.dumps(result)
    assert pickle.loads(pickled) == result
    assert b"postgresql" not in pickled
    with pytest.raises(shapedex.LibraryClosedError):
        library.status()
