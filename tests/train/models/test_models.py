"""What holds for every model."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from helpers import TINY, TINY_FLAGS, first_batch, ltss, numbered, refusal, save, text_of, write
from ltss_data import Workspace, open_dataset
from ltss_train import Predictor, evaluate, plan, resume, train
from ltss_train.engine import training
from ltss_train.engine.step import Learner
from ltss_train.engine.training import first_model
from ltss_train.losses.targets import Targets
from ltss_train.methods import METHODS
from ltss_train.models import MODELS, parse_model_name
from ltss_train.models.weights import empty_model
from ltss_train.tensor_files import read_tensors
from networks import flat_gradient

every_model = pytest.mark.parametrize("model", MODELS)
COLOURS = np.array([(220, 30, 30), (30, 200, 60), (40, 60, 230), (230, 220, 50)])
BLOCKS = [[[0, 0], [1, 1]], [[2, 3], [2, 3]], [[1, 0], [1, 0]]]
QUICK = TINY | {"size": 64, "crop": 64, "batch_size": 3, "queries": 8, "denoising_queries": 6, "warmup_steps": 5}


@pytest.fixture(scope="module")
def blocks(tmp_path_factory):
    """Three pictures of coloured halves, the same in train and val."""
    root = tmp_path_factory.mktemp("blocks")
    for split in ("train", "val"):
        for index, layout in enumerate(BLOCKS):
            labels = np.kron(layout, np.ones((32, 32), int))
            save(root / f"data/annotations/{split}/{split}{index}.png", labels)
            save(root / f"data/images/{split}/{split}{index}.png", COLOURS[labels])
    write(root / "data/classes.txt", "red\ngreen\nblue\nyellow\n")
    return open_dataset(root / "data", workspace=Workspace(root / "work"))


@every_model
def test_it_fits_a_few_images_and_loads_again(blocks, model, monkeypatch):
    networks = []
    monkeypatch.setattr(training, "first_model", lambda stages: networks.append(first_model(stages)) or networks[0])
    run = train(blocks, model=model, steps=90, flip=False, **QUICK | {"lr": 3e-3})
    assert evaluate(run, blocks, split="train").scores()["miou"] > 95
    loaded = Predictor.load(run, device="cpu")
    trained = replace(loaded, model=networks[0])  # it has never been in a file
    torch.testing.assert_close(loaded.model.state_dict(), trained.model.state_dict(), atol=0, rtol=0)
    for size in ((67, 45), (1, 1), (33, 130)):
        picture = Image.fromarray(COLOURS[np.array(BLOCKS[0])].astype(np.uint8)).resize(size, Image.NEAREST)
        assert loaded(picture).shape == size[::-1]
        np.testing.assert_allclose(loaded.probabilities(picture), trained.probabilities(picture), atol=1e-6)
    assert ltss("predict", run.folder, blocks.path / "images/val")["images"] == 3


@every_model
def test_every_parameter_gets_a_gradient(blocks, model):
    learner, batch = first_batch(plan(blocks, model=model, **QUICK))
    with torch.no_grad():  # so that no path is hidden behind a zero
        for parameter in learner.parameters:
            parameter += 0.05 * torch.randn_like(parameter)
    assert flat_gradient(learner, batch).isfinite().all()
    idle = [name for name, parameter in learner.model.named_parameters() if not parameter.grad.any()]
    # A key's bias cancels in the softmax, and MaskFormer's first queries are all zero.
    assert all(name.endswith("key.bias") or (model == "maskformer" and "0.self_attention" in name) for name in idle)


@every_model
@pytest.mark.parametrize("empty", [slice(1), slice(None)], ids=["one image", "all images"])
@pytest.mark.parametrize("points", [0, 64])
def test_images_with_no_target(blocks, model, empty, points):
    learner, batch = first_batch(plan(blocks, model=model, points=points, **QUICK))
    batch.targets.label_maps[empty] = -1
    assert flat_gradient(learner, batch._replace(targets=Targets.of(batch.targets.label_maps))).isfinite().all()


# The heads of these two have batch norms that learn, and so see other statistics in a part of a batch.
@pytest.mark.parametrize("model", [name for name in MODELS if name not in ("deeplabv3plus", "pspnet")])
def test_accumulation_gives_the_whole_batchs_gradients(scenes, model):
    method = "fm,class-balanced" if not MODELS[model].per_pixel else "seesaw"
    learner, batch = first_batch(plan(scenes, model=model, method=method, frozen_norm=True, **TINY))
    step = learner.settings.steps // 2  # when EoMT masks some queries and not others
    whole = flat_gradient(learner, batch, step)
    learner.micro_batch = 1
    assert (flat_gradient(learner, batch, step) - whole).norm() < 1e-3 * whole.norm()


@every_model
def test_the_published_recipe_takes_a_step_in_bf16(blocks, model, monkeypatch):
    for name in ("layer_norm", "group_norm"):  # CUDA's autocast gives these in fp32, and the CPU's does not
        plain = getattr(F, name)
        monkeypatch.setattr(F, name, lambda x, *others, plain=plain, **named: plain(x.float(), *others, **named))
    backbone = "test_vit" if MODELS[model].needs_vit else "test_resnet"
    shrunk = {"backbone": backbone, "backbone_weights": "none", "size": 64, "crop": 64, "width": 64, "batch_size": 2}
    stages = plan(blocks, model=model, preset="paper", device="cpu", precision="bf16", queries=8, **shrunk)
    learner, batch = first_batch(stages)
    before = [parameter.clone() for parameter in learner.parameters]
    assert not learner.step(0, batch, learner.totals(batch))["skipped"]
    assert np.mean([not own.equal(old) for own, old in zip(learner.parameters, before)]) > 0.3


@pytest.mark.parametrize(
    ("model", "backbone"),
    [
        ("deeplabv3plus", "convnext_atto"),
        ("pspnet", "convnext_atto"),
        ("semantic-fpn", "swin_tiny_patch4_window7_224"),
        ("maskformer", "test_vit"),
        ("mask-dino", "test_vit"),
        ("semantic-fpn", "test_vit2"),
        ("semantic-fpn", "deit_tiny_distilled_patch16_224"),
    ],
)
def test_other_backbones(blocks, model, backbone):
    learner, batch = first_batch(plan(blocks, model=model, backbone=backbone, width=96, **QUICK))
    assert flat_gradient(learner, batch).any()
    assert learner.model.eval()(torch.zeros(1, 3, 45, 70)).last()[0].shape[1:3] in ((16, 24), (8, 12))


@pytest.mark.parametrize(
    ("model", "backbone", "cause"),
    [
        ("eomt", "resnet18", "needs a plain ViT"),
        ("segmenter", "swin_tiny_patch4_window7_224", "needs a plain ViT"),
        ("segmenter", "vit_smal", "Unknown backbone"),
        ("deeplabv3plus", "swin_tiny_patch4_window7_224", "ResNet or ConvNeXt"),
        ("pspnet", "test_vit", "ResNet or ConvNeXt"),
    ],
)
@pytest.mark.parametrize("more", [(), ("--dry-run",)])
def test_a_backbone_that_does_not_fit(blocks, model, backbone, cause, more):
    assert cause in refusal("train", blocks.path, "--model", model, "--backbone", backbone, *TINY_FLAGS, *more)


@pytest.mark.parametrize("model", [name for name, spec in MODELS.items() if spec.per_pixel])
def test_methods_on_per_pixel_models(scenes, model):
    assert "no queries" in refusal("train", scenes, "--model", model, "--method", "fm,rfs", "--dry-run")
    assert "Queries" not in text_of("train", scenes, "--model", model, "--method", "rfs", "--dry-run")
    baseline = flat_gradient(*first_batch(plan(scenes, model=model, **TINY)))
    for method in sorted(name for name, own in METHODS.items() if name not in ("fm", "names") and not own.second_stage):
        gradient = flat_gradient(*first_batch(plan(scenes, model=model, method=method, **TINY)))
        assert gradient.isfinite().all() and not gradient.equal(baseline), method


@pytest.mark.parametrize("model", ["pspnet", "mask-dino", "eomt"])
def test_second_stages_change_only_the_class_head(blocks, model):
    first = train(blocks, model=model, steps=2, **QUICK)
    old, _ = read_tensors(first.weights_file())
    for method in ("crt", "lws", "tau-norm"):
        new, _ = read_tensors(train(blocks, method=method, init=str(first.folder), device="cpu").weights_file())
        assert {key.partition(".")[0] for key in new if key not in old or not new[key].equal(old[key])} == {
            "class_head"
        }


@pytest.mark.parametrize("model", ["rankseg", "mp-former", "pspnet"])
def test_a_run_starts_another_with_other_classes(blocks, scenes, model):
    first = train(blocks, model=model, steps=1, **QUICK)
    assert f"is {model}, and not eomt" in refusal(
        "train", scenes, "--init", first.folder, "--model", "eomt", "--dry-run"
    )
    second = train(scenes, init=str(first.folder), steps=1, backbone_lr_factor=0, queries=8, **TINY)
    old, new = (read_tensors(run.weights_file())[0] for run in (first, second))
    weight = next(key for key, tensor in old.items() if key.startswith("backbone") and tensor.dim() == 4)
    assert second.record.settings["model"] == model and new[weight].equal(old[weight])


def test_sgd_resumes_exactly_and_survives_a_skipped_first_step(blocks, monkeypatch):
    settings = QUICK | {"model": "deeplabv3plus", "optimiser": "sgd", "dropout": 0.1, "steps": 5, "save_every": 2}
    step = Learner.step

    def spoilt(self, index, batch, totals):
        if index == 3 and not resumed:
            resumed.append(True)
            raise KeyboardInterrupt
        return step(self, index, batch._replace(images=batch.images * torch.nan) if index == 0 else batch, totals)

    monkeypatch.setattr(Learner, "step", spoilt)
    resumed = []
    with pytest.raises(KeyboardInterrupt):
        train(blocks, out="broken", **settings)
    runs = resume("broken", blocks), train(blocks, **settings)
    assert runs[0].progress()["skipped"] == 1
    torch.testing.assert_close(*(read_tensors(run.weights_file())[0] for run in runs), atol=0, rtol=0)


def test_models_as_the_papers_spell_them():
    names = ["Mask DINO", "DeepLab-V3+", "MP_Former", "EoMT"]
    assert list(map(parse_model_name, names)) == ["mask-dino", "deeplabv3plus", "mp-former", "eomt"]


def test_published_sizes(blocks):
    """Millions of parameters at 150 classes."""
    for model, millions in {"maskformer": 41, "semantic-fpn": 28.5, "pspnet": 49, "segmenter": 102}.items():
        with torch.device("meta"):
            network = empty_model(plan(blocks, model=model, preset="paper").settings, numbered(150))
        assert sum(own.numel() for own in network.parameters()) == pytest.approx(millions * 1e6, rel=0.015), model
