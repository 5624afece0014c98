import numpy as np

from helpers import ltss, refusal
from ltss_data import Confusion, Evaluation
from ltss_train.prediction.calibration import choose, cross_fit


def test_calibration_is_saved_but_never_scored_where_it_was_tuned(scenes, run):
    result = ltss("calibrate", run)
    assert (
        len(result["fold_taus"]) == 5
        and result["rows"][0]["scores"]["miou"] == ltss("eval", "--miou-rule", "truth")["miou"]
    )
    assert "tuned on" in refusal("eval", "--calibrated")
    assert ltss("predict", scenes / "images/val/val_0000.jpg", "--calibrated")["images"] == 1


def test_cross_fitting_gains_nothing_from_the_scored_image():
    """The second candidate is better on one image alone. Tuning on all takes it, and that image's fold must not."""

    def candidate(first, others):
        confusion = Confusion(2)
        for image, right in enumerate([first] + [others] * 4):
            confusion.add(str(image), np.array([(0, 0, 100), (1, 1, right), (1, 0, 100 - right)]))
        return Evaluation(confusion, ["a", "b"], {"image": np.array([9, 1])})

    candidates = [candidate(50, 50), candidate(99, 49)]
    pooled, _ = cross_fit(candidates)
    assert choose(candidates) == 1 and pooled.confusion.matrix()[1, 1] == 50 + 4 * 49
    assert choose([candidates[0], candidates[0]]) == 0
