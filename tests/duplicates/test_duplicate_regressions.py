"""The files under $SHAPEDEX_TEST_REGRESSIONS/duplicates resemble each other, but none can be deleted safely."""

import os
from pathlib import Path

import pytest

from shapedex.duplicates.report import find_duplicates
from shapedex.ingest.runs import ingest


@pytest.mark.skipif("SHAPEDEX_TEST_REGRESSIONS" not in os.environ, reason="SHAPEDEX_TEST_REGRESSIONS is not set")
def test_only_true_duplicates_are_grouped_and_none_is_redundant(empty_database):
    ingest(empty_database, [Path(os.environ["SHAPEDEX_TEST_REGRESSIONS"], "duplicates")])
    with empty_database.connect() as connection:
        report = find_duplicates(connection)
    assert report.wasted_bytes == 0
    assert sorted(sorted(Path(member.path).name for member in group.members) for group in report.groups) == [
        ["PN-2001.stl", "PN-2006.stl"],
        ["Rear_Bottom_Left_Clip_x1.stl", "Rear_Bottom_Right_Clip_x1.stl"],
        ["block_20_metres.gltf", "block_20mm.3mf", "block_20mm.gltf"],
        ["hero_and_castle_scene.gltf", "hero_jump.gltf", "hero_run.gltf"],
        ["plate_with_window_bambu.3mf", "plate_with_window_prusa.3mf"],
    ]
    members = {Path(member.path).name: member for group in report.groups for member in group.members}
    assert members["PN-2006.stl"].scale / members["PN-2001.stl"].scale == pytest.approx(2)
    assert members["block_20mm.3mf"].scale == members["block_20mm.gltf"].scale
    assert members["block_20_metres.gltf"].scale / members["block_20mm.3mf"].scale == pytest.approx(1000)
    assert members["Rear_Bottom_Left_Clip_x1.stl"].mirrored != members["Rear_Bottom_Right_Clip_x1.stl"].mirrored
