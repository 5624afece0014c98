from pathlib import Path

import numpy as np
import pytest
import torch

from helpers import TINY, ltss, refusal, save
from ltss_data import Confusion, Evaluation, InputError
from ltss_train import PixelOutput, PixelSpec, Predictor, calibrate, evaluate, train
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


class Biased(PixelSpec):
    def build(self, classes):
        return BiasedNetwork()


class BiasedNetwork(torch.nn.Module):
    """It reads class 1 from the red channel, and holds it back so far that only a τ over 0.4 lets it win."""

    def __init__(self):
        super().__init__()
        self.unused = torch.nn.Parameter(torch.zeros(()))

    def forward(self, images):
        evidence = images[:, 0] / 255 + 0 * self.unused
        return PixelOutput(torch.stack([torch.full_like(evidence, 1 + 0.4 * np.log(7)), evidence], dim=3))


@pytest.fixture
def biased():
    """Class 1 has an eighth of the pixels, and is in every image."""
    labels = np.zeros((32, 32), int)
    labels[:4] = 1
    for shade, split in enumerate(("train", "val", "test")):
        for index in range(3):
            save(f"data/annotations/{split}/{split}{index}.png", labels)
            noise = np.random.default_rng([shade, index]).integers(256, size=(32, 32, 2))
            save(f"data/images/{split}/{split}{index}.png", np.dstack([255 * labels, noise]))
    return train("data", model=Biased, steps=1, size=32, tile_side=0, **TINY)


@pytest.mark.parametrize("tune_on", [None, "test"])
def test_calibration_takes_the_prior_out_of_a_biased_model(biased, tune_on):
    result = calibrate(biased, tune_on=tune_on)
    assert result.tau == 0.5 and set(result.fold_taus) == {0.5}
    assert (result.before.scores()["iou"], result.after.scores()["iou"]) == ([87.5, 0], [100, 100])
    assert Predictor.load(biased, calibrated=True).shift == pytest.approx(0.5 * np.log([7**-0.5, 7**0.5]))
    assert Predictor.load(biased).shift is None
    untouched, tuned = ("val", "test") if tune_on else ("test", "val")
    assert evaluate(biased, split=untouched, calibrated=True).scores()["miou"] == 100
    with pytest.raises(InputError, match="tuned on"):
        evaluate(biased, split=tuned, calibrated=True)


def test_a_prior_that_is_even_gives_no_shift(biased):
    assert calibrate(biased, level="image").tau == 0


def test_the_scored_split_has_no_say_in_a_tuned_tau(biased):
    for path in Path("data/annotations/test").iterdir():
        save(path, np.zeros((32, 32)))  # there the bias is right
    assert [calibrate(biased, tune_on=name).tau for name in (None, "test")] == [0.5, 0]
    with pytest.raises(InputError, match="must differ"):
        calibrate(biased, tune_on="val")
