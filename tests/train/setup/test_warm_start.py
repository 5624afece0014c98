import torch
from safetensors.torch import load_file

from helpers import TINY, first_batch, ltss, photo, refusal, save, stripes
from ltss_train import plan, train


def test_a_cached_run_hands_on_the_size_that_fits_its_crop(scenes):
    first = train(scenes, model="probe", frozen_blocks=6, cache_gib=1, steps=1, **TINY)
    for preset in ("best", "small"):
        settings = plan(scenes, preset=preset, init=str(first.folder), device="cpu").settings
        assert (settings.size, settings.max_size, settings.cache_gib) == (96, max(settings.crop), 1)
    learner, batch = first_batch(plan(scenes, method="crt", init=str(first.folder), device="cpu"))
    learner.model.eval()  # as a second stage does
    learner.gradients(0, batch, learner.totals(batch))
    assert learner.model.backbone.memo.known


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
