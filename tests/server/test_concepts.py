import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from shapedex import Generator, export_mesh, generate_samples
from shapedex.classes.generators.bundle import BUNDLED_CONCEPT_RANGES, read_bundled_script
from support import open_library


@pytest.fixture(scope="module")
def concepts_template(create_database, indexed_template, tmp_path_factory):
    """The shared models, and a directory of five held-out shapes for each bundled concept."""
    database, root = create_database(indexed_template), tmp_path_factory.mktemp("concepts")
    for name, ranges in BUNDLED_CONCEPT_RANGES.items():
        generator = Generator.load(read_bundled_script(name.split()[-1]), name).restrict_domain(ranges)
        (root / name).mkdir()
        for sample in generate_samples(generator, 5, seed=99):
            (root / name / f"{sample.number}.ply").write_bytes(export_mesh(sample.mesh))
    with open_library(database) as library:
        library.ingest(root)
    return database


@pytest.fixture
def indexed_database(create_database, concepts_template):
    """Overrides the shared fixture, and so the database of `cli` and `client`."""
    return create_database(concepts_template)


def list_directory_names(response):
    return [Path(hit["paths"][0]).parent.name for hit in response["results"]]


def pick_longest_feet(proposals):
    ranked_proposals = sorted(proposals, key=lambda proposal: -proposal["parameters"]["foot length"])
    return [proposal["number"] for proposal in ranked_proposals[:5]]


def test_bundled_concepts_need_no_picks(client, indexed_database):
    for name in BUNDLED_CONCEPT_RANGES:
        response = client.get("/api/search", params={"q": f" {name.upper()}s", "limit": 5}).json()
        assert response["understood_as"] == {"kind": "concept", "name": name}
        assert list_directory_names(response) == [name] * 5
        with indexed_database.open() as connection:
            rows = connection.execute("SELECT * FROM shapedex.matching(%s, 5)", [name]).fetchall()
        assert rows == [(hit["id"], hit["score"]) for hit in response["results"]]


def test_concept_commands(cli, tmp_path):
    assert "shapedex concept propose 'leggy chair'" in cli.run_failing("find", "Leggy", "Chairs")
    assert "No such file" in cli.run_failing("concept", "propose", "leggy chair", "--sheet", tmp_path / "absent/a.png")
    first_round = cli.run_json("concept", "propose", "Leggy  Chairs", "--sheet", tmp_path / "sheet.png")
    assert (first_round["name"], first_round["proposals"][0]["number"]) == ("leggy chair", 1)
    assert Image.open(first_round["sheet"]).format == "PNG"
    assert "To teach it" in cli.run_failing("find", "leggy chair")
    picks = pick_longest_feet(first_round["proposals"])
    assert cli.run_json("concept", "learn", "leggy chair", *picks)["picks"] == sorted(picks)
    assert list_directory_names(cli.run_json("find", "leggy chairs", "--limit", 5)) == ["high chair"] * 5
    concept_names = [concept["name"] for concept in cli.run_json("concept", "list")["concepts"]]
    assert concept_names == sorted([*BUNDLED_CONCEPT_RANGES, "leggy chair"])
    assert "leggy chair" not in [info["name"] for info in cli.run_json("class", "list")["classes"]]
    cli.run_json("concept", "remove", "leggy chair")
    assert "no concept" in cli.run_failing("concept", "learn", "leggy chair", 1)


def test_concept_routes(client):
    url = "/api/concepts/leggy chair"
    first_round = client.post(f"{url}/proposals").json()
    first_proposals = first_round["proposals"]
    for image_url in (first_round["sheet"], first_proposals[3]["thumbnail"]):
        assert Image.open(io.BytesIO(client.get(image_url).content)).format == "PNG"
    picks = pick_longest_feet(first_proposals)
    assert client.post(f"{url}/picks", json={"picks": picks[:3]}).json()["filter"] == "svdd"

    second_proposals = client.post(f"{url}/proposals").json()["proposals"]
    assert second_proposals[0]["number"] == 25
    assert np.median([proposal["parameters"]["foot length"] for proposal in second_proposals]) > 1.4
    concept = client.post(f"{url}/picks", json={"picks": pick_longest_feet(second_proposals), "filter": "mkl"}).json()
    assert (len(concept["picks"]), concept["filter"]) == (8, "mkl")
    assert list_directory_names(client.get("/api/search?q=leggy chair&limit=5").json()) == ["high chair"] * 5

    picks = [proposal["number"] for proposal in first_proposals if proposal["parameters"]["foot length"] < 0.65]
    client.post(f"{url}/picks", json={"picks": picks, "replace": True})
    assert list_directory_names(client.get("/api/search?q=leggy chair&limit=5").json()) == ["low chair"] * 5
    assert client.delete(url).status_code == 204
    assert client.get(url).status_code == 404


def test_a_concept_of_a_user_defined_class_survives_the_removal_of_the_class(client):
    script = 'shapeName = () => "puck"; shapeDomain = () => [[0.1, 9]]; shape = ([h]) => cylinder(1, h);'
    client.post("/api/classes?method=cells", json={"script": script, "samples": 2})
    assert client.post("/api/concepts/very tall pucks/proposals?count=3").json()["name"] == "very tall puck"
    client.delete("/api/classes/puck")
    assert client.post("/api/concepts/very tall puck/picks", json={"picks": [2]}).status_code == 200
    assert client.get("/api/search?q=very tall puck").json()["understood_as"]["kind"] == "concept"


def test_invalid_concept_requests_are_rejected_with_their_cause(client):
    assert "is a class" in client.post("/api/concepts/sedan car/proposals").json()["detail"]
    assert "does not end in a class" in client.post("/api/concepts/tall giraffe/proposals").json()["detail"]
    client.post("/api/concepts/tall mug/proposals?count=2")
    assert "no number 3" in client.post("/api/concepts/tall mug/picks", json={"picks": [3]}).json()["detail"]
    assert "Pick from 1" in client.post("/api/concepts/tall mug/picks", json={"picks": []}).json()["detail"]
    body = {"script": read_bundled_script("mug"), "name": "tall mugs", "samples": 1}
    assert "already" in client.post("/api/classes", json=body).json()["detail"]
