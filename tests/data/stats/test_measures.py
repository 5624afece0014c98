import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import SHARED, counts_of, ltss, needs_shared, plain_gini, text_of
from ltss_data import frequency_groups, gini
from ltss_data.stats.measures import group_names, measure, sorted_gini, verdict


def test_measures_by_hand():
    measures = measure(np.array([0, 1, 3, 8]))
    assert measures.gini == pytest.approx(26 / 48)
    assert (measures.max, measures.min, measures.absent, measures.imbalance_factor) == (8, 0, 1, 8)
    assert (measures.std, measures.mean_over_median) == (pytest.approx(9.5**0.5), 1.5)
    assert [verdict(g) for g in (0.59, 0.6, 0.8)] == ["not long-tailed", "long-tailed", "severely long-tailed"]


def test_what_is_undefined_is_none():
    measures = measure(np.zeros(3))
    assert measures.gini is measures.imbalance_factor is measures.mean_over_median is None


@given(st.lists(st.integers(0, 10**6), min_size=1, max_size=50).filter(any))
def test_gini_equals_the_mean_difference(weights):
    assert gini(weights) == sorted_gini(np.sort(np.array(weights, float))) == pytest.approx(plain_gini(weights))


def test_equal_weights_stay_together():
    assert frequency_groups(np.array([5, 1, 2, 4, 3])) == {"rare": [1], "common": [2], "frequent": [0, 3, 4]}
    assert frequency_groups(np.array([1, 1, 2, 4, 3])) == {"rare": [], "common": [0, 1], "frequent": [2, 3, 4]}


def test_weights_by_hand():
    counts = counts_of([0, 1], [0], [], classes=3)
    assert counts.weights("image").tolist() == [2, 1, 0]
    assert counts.weights("pixel").tolist() == [0.2, 0.1, 0]


@pytest.mark.parametrize(
    ("name", "image", "pixel"),
    [("coco-stuff-lt", 0.669, 0.773), ("mhp-v2-lt", 0.701, 0.909), ("ade20k-full", 0.865, 0.934)],
)
def test_benchmarks_give_table_one_with_no_download(name, image, pixel):
    result = ltss("gini", name)
    assert (result["image"]["gini"], result["pixel"]["gini"]) == pytest.approx((image, pixel), abs=0.001)


def test_several_inputs_stand_side_by_side():
    assert [own["classes"] for own in ltss("gini", "coco-stuff-lt", "mhp-v2-lt")["datasets"]] == [171, 59]
    assert "0.702" in text_of("gini", "coco-stuff-lt", "mhp-v2-lt")


@needs_shared
@pytest.mark.parametrize("name", ["ade20k-full", "coco-stuff-lt", "mhp-v2-lt"])
def test_published_groups_class_for_class(name):
    path = SHARED / "counts" / f"{name}.csv"
    rows = list(csv.DictReader(path.read_text().splitlines()))
    for result in (ltss("gini", path), ltss("gini", name)):
        for level in ("image", "pixel"):
            assert group_names(result[level]["groups"]) == [row[f"{level}_group"] for row in rows]


EXPECTED = json.loads((SHARED / "expected.json").read_text()) if SHARED.is_dir() else {}


@needs_shared
@pytest.mark.parametrize("entry", EXPECTED)
def test_expected_answers(entry):
    path, *rest = entry.replace(",", "").split()
    result = ltss("gini", SHARED / path, *(["--split", rest[0]] if rest and rest[0] in ("train", "val") else []))
    for key, expected in EXPECTED[entry].items():
        found = (
            result[key]
            if key in result
            else result[key[:-5]]["gini"]
            if key.endswith("_gini")
            else result["image"][key]
        )
        assert found == pytest.approx(expected, abs=1e-6 if "gini" in key else 0.005), key
