import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from helpers import SHARED, evaluation_of, needs_shared, save
from ltss_data import Confusion, InputError, score_predictions


def plain_matrix(truth, prediction, classes, ignore):
    kept = truth != ignore
    return np.bincount(truth[kept].astype(int) * classes + prediction[kept], minlength=classes**2).reshape(classes, -1)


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
