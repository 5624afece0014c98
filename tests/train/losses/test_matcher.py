from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from ltss_train.losses.matcher import Matcher


@given(st.integers(0, 1000))
def test_matching_is_optimal_and_one_query_each_is_plain_matching(seed):
    costs, classes = np.random.default_rng(seed).random((6, 3)), np.arange(3)
    queries, targets = Matcher(np.ones(3, int)).assign(costs, classes)
    assert sorted(zip(queries, targets)) == list(zip(*linear_sum_assignment(costs)))
    queries, targets = Matcher(np.array([1, 2, 1])).assign(costs, classes)
    assert targets.tolist() == [0, 1, 1, 2] and len(set(queries)) == 4
    assert costs[queries, targets].sum() == pytest.approx(
        min(costs[own, targets].sum() for own in permutations(range(6), 4))
    )


def test_frequent_classes_give_up_their_copies_first():
    matcher = Matcher(np.array([2, 5, 2]), np.array([0.5, 0.01, 0.3]))
    assert [matcher.copies(np.arange(3), queries).tolist() for queries in (9, 8, 5, 3)] == [
        [2, 5, 2],
        [1, 5, 2],
        [1, 3, 1],
        [1, 1, 1],
    ]
