import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from shapedex.errors import InvalidRequestError
from shapedex.evaluation.labels import label_files
from shapedex.evaluation.metrics import compute_precision_curve, compute_retrieval_metrics


def test_metrics_match_worked_example():
    hits = np.isin(np.arange(1, 101), [2, 4, 40])
    assert compute_retrieval_metrics(hits, 3) == pytest.approx(
        {
            "nn": 0,
            "ft": 1 / 3,
            "st": 2 / 3,
            "e": 2 / (32 / 2 + 3 / 2),
            "dcg": (1 + 1 / 2 + 1 / np.log2(40)) / (1 + 1 + 1 / np.log2(3)),
            "map": (1 / 2 + 2 / 4 + 3 / 40) / 3,
        }
    )
    assert compute_precision_curve(hits, 3).tolist() == [0.5] * 13 + [3 / 40] * 7


@given(st.lists(st.booleans(), min_size=2).filter(any))
def test_average_precision_matches_scikit_learn(hits):
    expected = average_precision_score(hits, -np.arange(len(hits)))
    assert compute_retrieval_metrics(np.array(hits), sum(hits))["map"] == pytest.approx(expected)


def test_labels_are_read_from_cla_file(tmp_path):
    cla_path = tmp_path / "test.cla"
    cla_path.write_bytes(
        b"\xef\xbb\xbfPSB 1\r\n3 3\r\n\r\nanimal 0 0\r\n\r\ndog animal 2\r\n1\r\n12\r\ncat animal 1\r\n7"
    )
    paths = ["/a/m1.off", "/a/M12.STL", "/b/7.obj", "/a/m2.off"]
    assert label_files(paths, str(cla_path)) == {"/a/m1.off": "dog", "/a/M12.STL": "dog", "/b/7.obj": "cat"}
    cla_path.write_text("PSB 1\n1 3\ndog 0 3\n1\n")
    with pytest.raises(InvalidRequestError, match=r"test\.cla: class 'dog'"):
        label_files(paths, str(cla_path))


def test_labels_are_read_from_directory_names(library, models_directory):
    for labels in ("folders", models_directory):
        result = library.evaluate(labels)
        assert (result.queries, result.classes, result.measures["ft"]) == (24, 4, 1)


def test_labels_independent_of_shape_have_zero_first_tier(library, connection):
    connection.execute(r"UPDATE file SET path = regexp_replace(path, '(\w+)/(\d)\.', '\2/\1.')")
    result = library.evaluate("folders")
    assert (result.classes, result.measures["ft"]) == (6, 0)
