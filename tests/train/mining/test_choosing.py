import numpy as np
import pytest

from ltss_train.mining.choosing import choose, needs


def unlike(count):
    return np.random.default_rng(0).integers(256, size=(count, 256), dtype=np.uint8)


def test_the_rarest_class_leads_until_it_has_caught_up():
    presence = np.array([[1, 0, 1], [1, 0, 1], [1, 0, 1], [0, 1, 1], [0.5, 0, 1]])
    picks = choose(presence, unlike(5), np.array([1, 2.5, np.inf]), 9)
    assert [pick.row for pick in picks] == [0, 1, 3, 2, 4]
    assert [pick.gain for pick in picks] == pytest.approx([1, 1 / 4, 1 / 6.25, 1 / 9, 1 / 16 / 16])
    assert picks[0].shares == pytest.approx([1, 0, 0], abs=1e-9)


def test_a_second_frame_of_one_scene_waits_for_a_less_certain_photo():
    thumbnails = unlike(3)
    thumbnails[1] = thumbnails[0] // 2 + 20
    assert [pick.row for pick in choose(np.array([[1], [0.99], [0.6]]), thumbnails, np.ones(1), 2)] == [0, 2]


def test_a_class_that_scores_badly_counts_as_rarer():
    assert needs(np.array([100, 100, 100, 0]), np.array([10, 90, np.nan, 50])).tolist() == [20, 100, 100, 1]
