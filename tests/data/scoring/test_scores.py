import numpy as np
import pytest

from helpers import evaluation_of, text_of
from interval_coverage import coverage
from ltss_data import Confusion, InputError, compare
from ltss_data.scoring.comparison import Entry
from ltss_data.scoring.groupings import GROUPINGS


def test_scores_by_hand():
    confusion = Confusion(5, ignore=255)
    confusion.update([[0, 0, 1, 3, 4]], [[0, 1, 1, 1, 255]])
    union, truth = (evaluation_of(confusion).scores(rule=rule) for rule in ("union", "truth"))
    assert union["iou"] == [50, pytest.approx(100 / 3), None, 0, None]
    assert (union["miou"], truth["miou"]) == pytest.approx((250 / 9, 250 / 6))
    assert (union["pixel_accuracy"], union["mean_accuracy"]) == pytest.approx((50, 200 / 3))
    assert (union["image"]["rare"], union["image"]["common"], truth["image"]["common"]) == (None, 0, None)
    assert union["groups"]["image"]["frequent"]["few_images"]


def test_other_groupings():
    images = np.array([101, 100, 21, 20, 11, 10, 5, 4, 3, 200])
    assert GROUPINGS["lvis"](images) == {"rare": [5, 6, 7, 8], "common": [1, 2, 3, 4], "frequent": [0, 9]}
    assert GROUPINGS["shots"](images) == {"few": [3, 4, 5, 6, 7, 8], "medium": [1, 2], "many": [0, 9]}
    assert GROUPINGS["head-body-tail"](images) == {"tail": [7, 8], "body": [1, 2, 3, 4, 5, 6], "head": [0, 9]}


def test_intervals_cover_a_known_answer():
    for covered in coverage(images_per_class=40, trials=200, resamples=300):
        assert 0.9 <= covered <= 0.99


def noisy(seed, wrong, images=30):
    rng, confusion = np.random.default_rng(seed), Confusion(5)
    for quality in np.random.default_rng(0).integers(10, 90, images):
        confusion.add(
            f"{len(confusion.images):03}",
            np.array(
                [
                    (c, p, n)
                    for c in range(4)
                    for lost in [quality + wrong + rng.integers(2)]
                    for p, n in ((c, 100 - lost), (4, lost))
                ]
            ),
        )
    return confusion


def test_differences_are_paired_and_over_the_truths_classes():
    result = compare([Entry("a", evaluation_of(noisy(0, 2))), Entry("b", evaluation_of(noisy(1, 0)))])
    first, second = result["rows"]
    low, high = second["delta_intervals"]["miou"]
    assert result["classes_scored"] == 4 and 1.5 < low < second["delta"]["miou"] < high < 2.5
    assert np.ptp(first["intervals"]["miou"]) > 10
    assert second["delta"]["image rare"] is None and (len(second["won"]), second["lost"]) == (4, [])


def test_mixing_is_refused_unasked():
    first = Entry("a", evaluation_of(noisy(0, 0)))
    for other, cause in (
        (evaluation_of(noisy(0, 0, 29)), "different images"),
        (evaluation_of(noisy(0, 0), [1, 2, 3, 4, 5]), "different groups"),
    ):
        with pytest.raises(InputError, match=cause):
            compare([first, Entry("b", other)])
        row = compare([first, Entry("b", other)], allow_mixed=True)["rows"][1]
        assert (row["delta_intervals"]["miou"] is None) == ("images" in cause)


def test_the_table_names_its_rule(scenes):
    output = text_of("eval", scenes, "--predictions", scenes / "annotations/val", "--splits", "image", "--per-class")
    assert "mIoU rule: union" in output and "Few images" in output and "pixel level" not in output and "n/a" in output
