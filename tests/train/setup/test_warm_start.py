import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from helpers import TINY, first_batch, ltss, photo, quick_run, refusal, save, stripes
from ltss_data import InputError
from ltss_train import plan, resume, train
from toy_model import ToySpec
from toy_queries import ToyQuerySpec


def test_a_cached_run_hands_on_the_size_that_fits_its_crop(scenes):
    first = train(scenes, model="probe", frozen_blocks=6, cache_gib=1, steps=1, **TINY)
    for preset in ("best", "small"):
        settings = plan(scenes, preset=preset, init=str(first.folder), device="cpu").settings
        assert (settings.size, settings.max_size, settings.cache_gib) == (96, max(settings.crop), 1)


def test_init_keeps_the_class_head_only_for_the_same_classes(scenes, trained):
    ltss("export", trained.folder, "--format", "transformers", "--out", "exported")
    save("data/masks/a.png", stripes(0, 1))
    photo("data/images/a.jpg", stripes(0, 1))
    before = load_file(trained.weights_file())
    for init in (str(trained.folder), "exported"):
        for data, outputs in ((scenes, 21), ("data", 3)):
            after = load_file(train(data, init=init, steps=1, lr=1e-12, eval_every=0, device="cpu").weights_file())
            assert len(after["class_head.weight"]) == outputs
            for name in ["query_content.weight", "layers.2.cross_attention.key.weight"] + ["class_head.weight"] * (
                outputs == 21
            ):
                torch.testing.assert_close(after[name], before[name])
    assert "no such folder" in refusal("train", scenes, "--init", "nobody/nothing")


def test_as_many_classes_with_other_names_get_a_new_head(scenes):
    first = quick_run(scenes, model=ToySpec, seed=1)
    names = Path(shutil.copytree(scenes, "data"), "classes.txt")
    names.write_text(names.read_text().replace("sky", "sea"))
    old, new = load_file(first.weights_file()), first_batch(plan("data", init=first.folder, **TINY))[0].model
    assert new.first.weight.equal(old["first.weight"])
    assert not new.class_head.weight.equal(old["class_head.weight"])


def test_the_weights_of_init_are_not_treated_as_random(scenes, trained):
    settings = plan(scenes, init=trained.folder, preset="paper", backbone_weights="none").settings
    assert settings.frozen_norm and settings.backbone_lr_factor == 0.1


def test_a_second_stage_keeps_the_recipe_and_the_matcher_but_not_the_seed(scenes):
    first = quick_run(scenes, model=ToyQuerySpec, method="fm,rfs", fm={"s": 3}, lr=0.005, seed=4)
    second = train(scenes, init="run", method="crt", device="cpu")
    settings = second.record.settings
    assert list(settings["methods"]) == ["fm", "crt"] and (settings["lr"], settings["seed"]) == (0.005, 0)
    assert settings["methods"]["fm"] == first.record.settings["methods"]["fm"]
    assert resume(second, init="run", method="crt").is_finished  # the same command again changes no setting


def test_first_stages_that_a_second_cannot_take(scenes):
    first = quick_run(scenes, model=ToySpec, method="ldam")
    with pytest.raises(InputError, match="has a cosine one"):
        plan(scenes, init=first.folder, method="lws")
    (first.folder / "progress.json").unlink()
    with pytest.raises(InputError, match="not finished"):
        plan(scenes, init=first.folder, method="crt")
