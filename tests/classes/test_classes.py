"""Adding, training, searching and removing classes, with the geometric descriptors."""

import re
from pathlib import Path

import psycopg
import pytest

from models import build_model, save_mesh
from shapedex import Filter, Generator, InvalidRequestError, NotFoundError, UnavailableError
from shapedex.classes import class_editing, class_rows, training, training_rows
from shapedex.classes.generators.host import ScriptError
from shapedex.classes.learning.densities import build_density_scorer
from shapedex.index import descriptor_rows, versions
from shapedex.ingest.context import run_with_reconnect
from shapedex.ingest.pipeline import create_worker
from support import open_library

SHAPE_COUNT, FAMILY_SIZE = 24, 6
HOOP_SCRIPT = """
const shapeName = () => "Hoop";
const shapeDomain = () => [[0.1, 0.2], [0.6, 0.8]];
const shape = ([radius, zScale]) =>
  transform(revolve([...circle(radius, { at: [1, 0] }), [1 + radius, 0]]), { scale: [1, 1, zScale] });
"""
HOOP_SAMPLE_COUNT = 8


def add_hoop_class(library, **options):
    return library.classes.add_generator(Generator.load(HOOP_SCRIPT, "hoop.js"), samples=HOOP_SAMPLE_COUNT, **options)


def add_untrained_hoop_class(connection, name=None):
    class_editing.add_script(connection, Generator.load(HOOP_SCRIPT, "hoop.js"), name, HOOP_SAMPLE_COUNT)


def list_families(hits):
    return [Path(hit.paths[0]).parent.name for hit in hits]


def search_families(library, text, **options):
    return list_families(library.search(text, limit=FAMILY_SIZE, **options))


def search_hoop_ids_in_sql(connection, limit=30):
    """SQL trains nothing, so this reads the stored scores."""
    return [row.shape_id for row in connection.execute("SELECT * FROM matching('hoops', %s)", [limit])]


def test_bundled_class_is_trained_on_first_search(library, connection):
    with pytest.raises(psycopg.errors.NoDataFound, match="shapedex find 'table'"):
        connection.execute("SELECT * FROM matching('table')")
    assert search_families(library, " TABLES ", method="cells") == ["table"] * FAMILY_SIZE
    assert library.classes.get("table").trained == ["cells"]
    connection.execute("UPDATE class SET script = '// from an earlier release'")
    assert library.classes.get("table").trained == []


def test_single_descriptor_without_diffusion_ranks_by_density(library, connection):
    add_hoop_class(library)
    class_id = class_rows.find_stored_class(connection, "hoop").id
    for method in ("cells", "words"):
        [space] = versions.get_active_version(connection, method).spaces
        density = training_rows.get_density(connection, class_id, space.config)
        score_value = build_density_scorer(space.config.descriptor, density)
        values = descriptor_rows.iterate_values(connection, space.config, range(1, SHAPE_COUNT + 1))
        expected = sorted(((score_value(value), shape_id) for shape_id, value in values), reverse=True)
        hits = library.search("hoop", limit=SHAPE_COUNT, method=method, diffusion=False)
        assert [hit.id for hit in hits] == [shape_id for _, shape_id in expected]
        assert [hit.score for hit in hits] == pytest.approx([score for score, _ in expected])
        assert list_families(hits[:FAMILY_SIZE]) == ["ring"] * FAMILY_SIZE


def test_class_from_example_meshes_retrieves_their_family(library):
    library.classes.add_examples("weights", [build_model("dumbbell", seed) for seed in (50, 51)])
    assert search_families(library, "weight") == ["dumbbell"] * FAMILY_SIZE


def test_stored_scores_are_updated_by_ingest_forget_and_reindex(library, connection, tmp_path):
    add_hoop_class(library)
    initial_ids = search_hoop_ids_in_sql(connection)
    library.ingest(save_mesh(build_model("ring", 60), tmp_path / "new.stl"))
    assert SHAPE_COUNT + 1 in search_hoop_ids_in_sql(connection, FAMILY_SIZE + 1)
    library.forget(tmp_path)
    assert search_hoop_ids_in_sql(connection) == initial_ids
    library.reindex({"words.image_size": 48})
    assert set(search_hoop_ids_in_sql(connection, FAMILY_SIZE)) == set(initial_ids[:FAMILY_SIZE])


def test_class_in_empty_library_is_trained_by_first_ingest(empty_database, models_directory):
    with open_library(empty_database) as library, empty_database.connect() as connection:
        add_hoop_class(library)
        assert library.search("hoop").hits == []
        library.ingest([models_directory / "ring/0.stl", models_directory / "table/0.stl"])
        assert len(search_hoop_ids_in_sql(connection)) == 2


def test_training_does_not_need_the_writer_lock(indexed_database, library, connection):
    add_untrained_hoop_class(connection)

    def search_under_writer_lock(context):
        with context.acquire_writer_lock():
            context.progress.begin_stage("Scanning")
            assert library.status().indexing
            assert search_families(library, "hoop") == ["ring"] * FAMILY_SIZE

    with create_worker(indexed_database) as worker:
        run_with_reconnect(indexed_database, worker, None, search_under_writer_lock)


def test_search_without_index_version_raises(library, connection):
    add_untrained_hoop_class(connection)
    connection.execute("DELETE FROM index_version")
    assert not library.status().indexing
    with pytest.raises(UnavailableError, match="not built yet"):
        library.search("hoop")


def test_limit_can_exceed_the_stored_candidate_count(library, connection, monkeypatch):
    monkeypatch.setattr(training, "CANDIDATE_COUNT", 4)
    library.classes.add_examples("hoop", [build_model("ring", 50)])
    assert search_families(library, "hoop", filter=Filter(folder="rocket")) == ["rocket"] * FAMILY_SIZE
    assert connection.execute("SELECT count(DISTINCT shape_id) FROM class_score").fetchone()[0] <= FAMILY_SIZE
    scores = [hit.score for hit in library.search("hoop", limit=100)]
    assert len(scores) == SHAPE_COUNT
    assert scores == sorted(scores, reverse=True)


def test_user_class_survives_name_conflict_and_failed_replacement(library, connection):
    add_untrained_hoop_class(connection)
    with pytest.raises(InvalidRequestError, match="'Hoop' already") as conflict:
        add_hoop_class(library, name="hoops")
    assert conflict.value.code == "class_exists"
    invalid_generator = Generator.load(HOOP_SCRIPT.replace("circle", "undefinedFunction"), "hoop.js")
    with pytest.raises(ScriptError):
        library.classes.add_generator(invalid_generator, replace=True)
    assert library.classes.get("hoop").script == HOOP_SCRIPT
    library.classes.remove("hoop")
    with pytest.raises(NotFoundError, match="sedan car"):
        library.search("hoop")


def test_user_class_shadows_bundled_class_until_removed(library, connection):
    add_untrained_hoop_class(connection, "Mugs")
    assert library.classes.get("mug").source == "script"
    assert "mug" not in [info.name for info in library.classes.list()]
    library.classes.remove("mug")
    assert library.classes.get("mug").source == "bundled"


@pytest.mark.parametrize("parameter_name", ["offset", "seed"])
def test_sample_rejects_negative_arguments(library, parameter_name):
    with pytest.raises(InvalidRequestError, match=f"{parameter_name}.*-1"):
        library.classes.sample("mug", 2, **{parameter_name: -1})


def test_normalize_name_ignores_case_punctuation_and_plurals(migrated_template):
    singulars = "vase box glass bus body cookie knife shelf valve bench shoe hero toy key axe gear é"
    plurals = (
        "vases boxes glasses buses bodies cookies knives shelves valves benches shoes heroes toys keys axes gears É"
    )
    equivalent_pairs = [*zip(singulars.split(), plurals.split(), strict=True), (" Sedan_Cars ", "sedan-car")]
    distinct_pairs = [("bear", "bearing"), ("plan", "plane"), ("cub", "cube"), ("m8", "m6")]
    with migrated_template.connect() as connection:
        query = "SELECT normalize_name(%s) = normalize_name(%s)"
        actual = [pair for pair in equivalent_pairs + distinct_pairs if connection.execute(query, pair).fetchone()[0]]
    assert actual == equivalent_pairs


def test_documented_generator_builds_distinct_meshes():
    markdown = (Path(__file__).parents[2] / "docs/generators.md").read_text()
    generator = Generator.load(re.search(r"```js\n(.*?)```", markdown, re.DOTALL)[1], "generators.md")
    assert len({mesh.digest() for mesh in generator.build_meshes(generator.sample_parameters(4, 0))}) == 4
