import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import mannwhitneyu

from ltss_data import open_dataset
from ltss_train.names.trust import against_others, regions_of, telling_rows, trust_in


def test_aucs_equal_scipys():
    scores, labels = np.random.default_rng(0).normal(size=(30, 4)), np.arange(30) % 3
    usual, aucs = against_others(scores, labels)
    for label in range(3):
        own, others = scores[labels == label, label], scores[labels != label, label]
        assert aucs[label] == pytest.approx(mannwhitneyu(own, others).statistic / 200)
        assert usual[label] == pytest.approx(others.mean())
    assert np.isnan(aucs[3]) and usual[3] == pytest.approx(scores[:, 3].mean())


def test_telling_names_are_trusted_and_a_misleading_one_among_them_is_not():
    trust = trust_in(np.array([0.99] * 20 + [0.3, np.nan]))
    assert trust[:20].min() > 0.95 and trust[20] == 0
    assert trust[21] == pytest.approx(0.9, abs=0.01)  # a class without photos goes by the others


def test_useless_names_are_hardly_ever_trusted():
    rng = np.random.default_rng(0)
    assert np.mean([trust_in(rng.random(60)) >= 0.5 for _ in range(50)]) < 0.02
    assert not trust_in(np.full(3, np.nan)).any()


@given(st.integers(0, 1000), st.integers(1, 9), st.integers(1, 9))
def test_a_region_counts_its_class_in_each_cell(seed, down, across):
    label_map = np.random.default_rng(seed).choice([-1, 0, 300], (4 * down, 4 * across)).astype(np.int16)
    present, regions = regions_of(label_map, (4, 4))
    assert present.tolist() == sorted(set(label_map.flat) - {-1})
    for label, region in zip(present, regions):
        assert region.tolist() == (label_map == label).reshape(4, down, 4, across).sum((1, 3)).ravel().tolist()


def test_few_images_show_every_class(scenes):
    counts = open_dataset(scenes).split("train").counts
    rows = telling_rows(counts)
    shown = np.bincount(counts.classes[np.isin(counts.rows, rows)], minlength=len(counts.names))
    assert len(rows) < len(counts) and (shown >= np.minimum(counts.weights(), 4)).all()
