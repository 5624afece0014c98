import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from helpers import SHARED, invoke, ltss, needs_shared, refusal, save, stripes, text_of, write
from interval_coverage import coverage
from layouts import LAYOUTS, rle
from ltss_data import Confusion, Evaluation, InputError, compare, score_predictions
from ltss_data.scoring.comparison import Entry
from ltss_data.scoring.groupings import GROUPINGS


def plain_matrix(truth, prediction, classes, ignore):
    kept = truth != ignore
    return np.bincount(truth[kept].astype(int) * classes + prediction[kept], minlength=classes**2).reshape(classes, -1)


def evaluation_of(confusion, weights=None):
    weights = np.arange(confusion.classes, 0, -1) if weights is None else np.array(weights)
    return Evaluation(confusion, list(map(str, range(confusion.classes))), {"image": weights, "pixel": weights})


def test_scores_by_hand():
    confusion = Confusion(5, ignore=255)
    confusion.update([[0, 0, 1, 3, 4]], [[0, 1, 1, 1, 255]])
    union, truth = (evaluation_of(confusion).scores(rule=rule) for rule in ("union", "truth"))
    assert union["iou"] == [50, pytest.approx(100 / 3), None, 0, None]
    assert (union["miou"], truth["miou"]) == pytest.approx((250 / 9, 250 / 6))
    assert (union["pixel_accuracy"], union["mean_accuracy"]) == pytest.approx((50, 200 / 3))
    assert (union["image"]["rare"], union["image"]["common"], truth["image"]["common"]) == (None, 0, None)
    assert union["groups"]["image"]["frequent"]["few_images"]


@given(
    st.integers(0, 1000),
    st.sampled_from([(3, np.uint8, 255), (847, np.uint16, 65535), (300, np.int64, -100), (9, np.int16, -1)]),
    st.integers(1, 6),
)
def test_any_batching_order_and_process_count_give_the_plain_matrix(seed, kind, batch):
    (classes, dtype, ignore), rng = kind, np.random.default_rng(seed)
    truth, prediction = (
        np.repeat(rng.integers(classes, size=(6, 30, 60 // run)), run, 2).astype(dtype)
        for run in rng.choice([1, 4, 60], 2)
    )
    truth[rng.random(truth.shape) < 0.05] = ignore
    parts, order = [Confusion(classes, ignore) for _ in range(2)], rng.permutation(6)
    for start in range(0, 6, batch):
        rows = order[start : start + batch]
        parts[rng.integers(2)].update(prediction[rows], truth[rows], [str(row) for row in rows])
    parts[0].merge(parts[1])
    whole = Confusion(classes, ignore)
    whole.update(prediction, truth, list("012345"))
    np.testing.assert_array_equal(parts[0].matrix(), plain_matrix(truth, prediction, classes, ignore))
    if classes < 10:
        assert evaluation_of(parts[0]).scores() == evaluation_of(whole).scores()


def test_past_two_to_the_32_pixels():
    truth, confusion = np.zeros((8192, 8192), np.uint8), Confusion(2)
    prediction = truth.copy()
    prediction[0, 0] = 1
    for _ in range(65):
        confusion.update(prediction, truth)
    assert confusion.matrix().tolist() == [[65 * (2**26 - 1), 65], [0, 0]]
    assert evaluation_of(confusion).scores()["iou"][0] == 100 * (1 - 2**-26)


def test_the_streaming_class_refuses_bad_input():
    confusion = Confusion(2)
    confusion.update([[0]], [[0]], "a")
    for arguments, cause in (
        (([[2]], [[0]]), "holds 2"),
        (([[0.5]], [[0]]), "class ids"),
        (([[0, 0]], [[0]]), "shape"),
        (([[0]], [[0]], "a"), "already"),
    ):
        with pytest.raises(InputError, match=cause):
            confusion.update(*arguments)
    assert confusion.matrix().sum() == 1


def test_other_groupings():
    images = np.array([101, 100, 21, 20, 11, 10, 5, 4, 3, 200])
    assert GROUPINGS["lvis"](images) == {"rare": [5, 6, 7, 8], "common": [1, 2, 3, 4], "frequent": [0, 9]}
    assert GROUPINGS["shots"](images) == {"few": [3, 4, 5, 6, 7, 8], "medium": [1, 2], "many": [0, 9]}
    assert GROUPINGS["head-body-tail"](images) == {"tail": [7, 8], "body": [1, 2, 3, 4, 5, 6], "head": [0, 9]}


def test_intervals_cover_a_known_answer():
    for covered in coverage(images_per_class=40, trials=200, resamples=300):
        assert 0.9 <= covered <= 0.99


@needs_shared
def test_real_masks_give_the_plain_matrix():
    expected = 0
    for path in sorted((SHARED / "ADEChallengeData2016/annotations/validation").iterdir()):
        truth = np.array(Image.open(path)) - np.uint8(1)
        prediction = np.roll(truth, 15, axis=1) % 150
        save(f"predictions/{path.name}", prediction)
        expected += plain_matrix(truth, prediction, 150, 255)
    for workers in (1, 2):
        np.testing.assert_array_equal(
            score_predictions(SHARED / "ADEChallengeData2016", "predictions", workers=workers).confusion.matrix(),
            expected,
        )


def test_train_ids_raw_ids_and_detectron2s_json(tmp_path):
    LAYOUTS["cityscapes"](tmp_path / "data")
    stem = "lindau_000000_000019_leftImg8bit"
    save(f"ids/{stem}.png", stripes(0, 0, 255))
    save(f"raw/lindau/{stem}.png", stripes(7, 7, 0))
    write(
        "d2/sem_seg_predictions.json",
        json.dumps([{"file_name": f"datasets/val/{stem}.png", "category_id": 0, "segmentation": rle(1, 1, 1)}]),
    )
    for arguments in (["ids"], ["raw", "--raw-ids"], ["d2"], ["d2/sem_seg_predictions.json"]):
        scores = ltss("eval", "data", "--predictions", *arguments)
        assert (scores["iou"][0], scores["iou"][18], scores["miou"]) == (50, 0, 25)
    assert ltss("eval", scores["folder"])["intervals"] == scores["intervals"]
    assert ltss("eval", scores["folder"], "--groups", "lvis")["image"] == {"rare": 25, "common": None, "frequent": None}


def test_bad_predictions_are_listed(scenes):
    shutil.copytree(scenes / "annotations/val", "p")
    assert ltss("eval", scenes, "--predictions", "p")["miou"] == 100
    save("p/val_0001.png", stripes(0))
    save("p/val_0002.png", np.full((96, 128), 20))
    save("p/val_0003.png", np.full((96, 128), 255))
    message = refusal("eval", "--predictions", "p")
    assert all(
        part in message
        for part in (
            "val_0001.png: it is 12×40",
            "val_0002.png: it holds 20",
            "val_0003.png: it holds 255",
            "off by one",
        )
    )
    Path("p/val_0004.png").unlink()
    assert "val_0004" in refusal("eval", "--predictions", "p")


def test_a_shift_is_pointed_out(scenes):
    for path in (scenes / "annotations/val").iterdir():
        save(f"p/{path.name}", (np.array(Image.open(path)) + 1).clip(max=19))
    assert "off by one (too high)" in invoke("eval", scenes, "--predictions", "p").stderr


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
