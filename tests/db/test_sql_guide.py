import os
import re
import subprocess
from pathlib import Path

import psycopg
import pytest

from shapedex.db.backup.restore import restore_backup

GUIDE = (Path(__file__).parents[2] / "docs/sql.md").read_text()


def test_every_example_runs_in_order(create_embedded_database, create_cli, backup, run_sql, tmp_path):
    database = create_embedded_database()
    restore_backup(database, backup)
    similar_ids = run_sql(database, "SELECT shape_id FROM shapedex.similar_to(1, 3)")
    for (shape_id,), path in zip(similar_ids, re.findall(r"'(/models/.*?)'", GUIDE), strict=True):
        run_sql(database, f"UPDATE shapedex.file SET path = '{path}' WHERE shape_id = {shape_id}")
    cli = create_cli(SHAPEDEX_HOME=str(tmp_path / "home"), PATH=f"{Path(create_cli.path).parent}:{os.environ['PATH']}")

    outputs = []
    for language, example in re.findall(r"```(\w*)\n(.*?)```", GUIDE, re.DOTALL):
        arguments = {"sql": [cli.path, "sql", example], "sh": ["sh", "-ec", example]}[language]
        process = subprocess.run(arguments, env=cli.environment, capture_output=True, text=True)
        assert (process.returncode, process.stderr) == (0, ""), example
        outputs.append([line.split() for line in process.stdout.splitlines()])

    similar, filtered, batch, sized, diameters, _, substitutes, cosines, _, outdated, granted, as_reader, _ = outputs
    assert [row[0].endswith(".stl") for row in similar[1:]] == [True] * 5
    assert [row[0].endswith(".stl") for row in filtered[1:]] == [True] * 5
    assert len(batch[1:]) == 24
    assert (sized[0], diameters[0]) == (["path", "score", "length", "width", "height"], ["diameter", "count"])
    assert [row[:3] for row in substitutes[1:]] == [["B-100", "B-101", "40"], ["B-102", "B-101", "40"]]
    expected = run_sql(database, "SELECT * FROM shapedex.similar_to(1, 5, 'words', diffusion => false)")
    assert [(int(shape_id), pytest.approx(float(cosine), abs=1e-3)) for shape_id, cosine in cosines[1:]] == expected
    assert outdated[1:] == [["0"]]
    assert sorted(row[0] for row in as_reader[1:]) == ["B-100", "B-101", "B-102"]
    with psycopg.connect(granted[0][-1]) as revoked:
        assert revoked.execute("SELECT count(*) FROM part").fetchone() == (3,)
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            revoked.execute("SELECT FROM shapedex.library")
