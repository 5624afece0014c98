import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from helpers import TINY, ltss, quick_run, refusal, write
from ltss_train import Predictor, plan, resume
from ltss_train.names.prior import NamePrior, WithNames
from ltss_train.names.siglip import Checkpoint


@pytest.fixture
def prior(siglip, monkeypatch):
    """Of background, a frequent class, a rare one, one without photos, and one with a useless name."""
    prior = NamePrior(Checkpoint(str(siglip)).image_tower(), 5)
    prior.trust, prior.photos = torch.tensor([0.0, 1, 1, 1, 0]), torch.tensor([99.0, 55, 1, 0, 3])
    monkeypatch.setattr(prior, "scores", lambda images, regions: torch.tensor([[[20.0, 5, 9, -5, 30]]]))
    return prior


def test_a_name_counts_by_its_lead_and_more_where_photos_are_few(prior):
    expected = [0, 0.5 * (0 - 1.4), 1.4 * (3 - 1.4), 1.6 * (-4 - 1.4), 0]
    assert prior.evidence(None, None).flatten().tolist() == pytest.approx(expected)


def test_a_class_without_photos_starts_under_the_likeliest_named_one(prior):
    assert prior.revised(torch.tensor([9.0, 4, 1, -30, 7]), 0).tolist() == [9, 4, 1, 2, 7]
    prior.trust[1:3] = 0
    assert prior.revised(torch.tensor([9.0, 4, 1, -30, 7]), 0).tolist() == [9, 4, 1, 7, 7]


@pytest.fixture
def trusting(tiny_name_model, monkeypatch):
    """The tiny towers know nothing."""
    monkeypatch.setattr("ltss_train.names.trust.trust_in", lambda aucs: np.ones(len(aucs)))


@pytest.mark.parametrize(
    ("model", "method"), [("probe", "names"), ("semantic-fpn", "names"), ("mask2former", "fm,names")]
)
@pytest.mark.usefixtures("without_bf16")
def test_a_run_uses_its_names_without_the_name_model(scenes, siglip, trusting, model, method):
    shutil.copytree(siglip, "siglip")
    run = quick_run(scenes, model=model, method=method, name_model="siglip", eval_every=2)
    shutil.rmtree("siglip")
    predictor, picture = Predictor.load(run), np.random.default_rng(0).integers(256, size=(96, 120, 3), dtype=np.uint8)
    assert ltss("eval", "run")["miou"] == pytest.approx(run.metrics()[-1]["miou"])
    with_names = predictor.probabilities(picture)
    scores = predictor.module()(torch.from_numpy(picture).permute(2, 0, 1)[None])[0].movedim(0, 2)
    np.testing.assert_allclose(scores.detach(), with_names, atol=1e-3)  # the tokens are rounded to bf16
    predictor.model = predictor.model.network
    assert np.abs(predictor.probabilities(picture) - with_names).max() > 0.01


def test_names_change_no_weight_and_useless_ones_no_prediction(scenes, tiny_name_model, monkeypatch):
    monkeypatch.setattr("ltss_train.names.trust.trust_in", lambda aucs: np.zeros(len(aucs)))
    plain, named = (Predictor.load(quick_run(scenes, method, method=method)).model for method in ("baseline", "names"))
    assert not isinstance(named, WithNames) and Path("names/names.safetensors").stat().st_size < 1000
    torch.testing.assert_close(named.state_dict(), plain.state_dict(), atol=0, rtol=0)


def test_a_lost_prior_is_named_and_an_unfinished_run_makes_it_again(scenes, trusting):
    run = quick_run(scenes, method="names")
    saved = Predictor.load(run).model.prior.state_dict()
    (run.folder / "names.safetensors").unlink()
    assert "names.safetensors" in refusal("eval", "run")
    (run.folder / "last.safetensors").unlink()
    torch.testing.assert_close(Predictor.load(resume("run")).model.prior.state_dict(), saved)


def renamed(scenes, *names):
    shutil.copytree(scenes, "data")
    write("data/classes.txt", "\n".join(names))


def test_a_description_is_read_in_place_of_the_name_and_background_has_none(scenes, trusting):
    names = plan(scenes, **TINY).split.classes.names
    write(
        shutil.copytree(scenes, "data") + "/classes.txt",
        "\n".join(["background", "lawn: a ball", "toy: a ball", *names[3:]]),
    )
    prior = Predictor.load(quick_run("data", method="names")).model.prior
    assert prior.texts[1].equal(prior.texts[2]) and prior.trust[:2].tolist() == [0, 1]


def test_numbered_classes_need_no_name_model(scenes):
    write(
        shutil.copytree(scenes, "data") + "/classes.txt", "\n".join(["background", *map("class_{}".format, range(19))])
    )
    assert not isinstance(Predictor.load(quick_run("data", method="names")).model, WithNames)
