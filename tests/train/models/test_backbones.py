"""Unusual backbones, and what --init must keep of any."""

import copy
import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from helpers import TINY, TINY_FLAGS, build_model, first_batch, numbered, refusal
from ltss_data.support.errors import InputError
from ltss_train import plan, train
from ltss_train.interop.checkpoint import export_transformers, write_transformers
from ltss_train.models.frozen_norm import freeze_batch_norm
from ltss_train.models.weights import empty_model, load_model, settings_of
from networks import CLASSES, SMALL, batch, published

QUICK = TINY | {"size": 64, "crop": 64, "batch_size": 2, "steps": 1, "workers": 0}
STILL = QUICK | {"lr": 1e-30, "frozen_norm": True}  # so the weights stay as they start


@pytest.mark.parametrize("backbone", ["test_mambaout", "swinv2_tiny_window8_256"])
def test_channels_last_backbones_learn(scenes, backbone):
    learner, batch = first_batch(plan(scenes, model="semantic-fpn", backbone=backbone, **QUICK))
    pyramid = learner.model.backbone
    maps = pyramid(batch.images[:1, :, :32])
    assert [features.shape[1:] for features in maps] == [
        (channels, 8 >> stage, 16 >> stage) for stage, channels in enumerate(pyramid.channels)
    ]
    maps[0].square().sum().backward()
    assert next(pyramid.parameters()).grad.any()


def test_transformers_takes_no_channels_last_backbone(scenes):
    settings = plan(scenes, backbone="test_mambaout", **QUICK).settings
    with pytest.raises(InputError, match="cannot be exported"):
        write_transformers(empty_model(settings, numbered(2)), settings, ["a", "b"], Path("out"))


@pytest.mark.parametrize("backbone", ["hiera_tiny_224", "gcvit_xxtiny"])
def test_backbones_of_one_size_are_refused_in_the_plan(scenes, backbone):
    with pytest.raises(InputError, match=f"{backbone} does not take images of any size"):
        plan(scenes, backbone=backbone, **QUICK)


@torch.no_grad()
def logits_of(run):
    images = torch.randint(256, (1, 3, 64, 64), generator=torch.Generator().manual_seed(0))
    output = load_model(run)[0].eval()(images)
    return output.class_logits, output.mask_logits(-1)


def test_init_keeps_the_normalisation(scenes):
    name = "mobilenetv4_conv_small"  # whose default tag has ImageNet's mean and std
    first = train(scenes, backbone=f"{name}.e3600_r256_in1k", **STILL)
    export_transformers(first, "out")
    assert json.loads(Path("out/preprocessor_config.json").read_text())["image_std"] == [0.5] * 3
    retagged = train(scenes, init=str(first.folder), backbone=f"{name}.e2400_r224_in1k", **STILL)
    export_transformers(retagged, "again")
    returned = train(scenes, init="again", **STILL)
    assert settings_of(returned).backbone == f"{name}.e2400_r224_in1k"
    for run in (retagged, returned):
        torch.testing.assert_close(logits_of(run), logits_of(first))


def test_folded_batch_norm_gives_the_plain_gradients():
    frozen, plain = (build_model(replace(SMALL, frozen_norm=own), CLASSES).backbone for own in (True, False))
    for tensor in plain.state_dict().values():
        tensor += 0.1 * torch.rand(tensor.shape) if tensor.dim() == 1 else 0
    frozen.load_state_dict(plain.state_dict())
    for model in (frozen.train(), plain.eval()):
        model(batch()[0])[-1].mean().backward()
    for name, parameter in frozen.named_parameters():
        assert parameter.dim() == 4
        torch.testing.assert_close(parameter.grad, plain.get_parameter(name).grad, atol=1e-4, rtol=1e-3)


def test_deeplab_dilates_its_whole_last_stage():
    backbone = build_model(published("deeplabv3plus"), CLASSES).backbone
    assert [block.conv2.dilation for block in backbone.network.layer4] == [(2, 2)] * 3
    assert [level.shape[2] for level in backbone(batch()[0])] == [24, 12, 6, 6]


def test_backbone_weights_are_never_silently_random(scenes, workspace):
    import timm

    assert "--backbone-weights" in refusal(
        "train", scenes, "--backbone", "resnet26.bt_in1k", "--preset", "small", "--device", "cpu"
    )
    assert not (workspace / "runs").exists()
    weights = timm.create_model("test_resnet").state_dict()
    save_file(weights, "weights.safetensors")
    run = train(scenes, steps=1, backbone_weights="weights.safetensors", backbone_lr_factor=0, **TINY)
    assert torch.equal(load_file(run.weights_file())["backbone.network.conv1.0.weight"], weights["conv1.0.weight"])
    assert "does not fit" in refusal(
        "train", "--backbone", "resnet18", "--backbone-weights", "weights.safetensors", scenes, *TINY_FLAGS
    )


def test_a_frozen_norm_follows_its_statistics_however_they_change():
    """`--init` writes them in place."""
    plain = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 1, bias=False), torch.nn.BatchNorm2d(4)).eval()
    frozen, maps = copy.deepcopy(plain), torch.randn(1, 3, 2, 2)
    freeze_batch_norm(frozen)
    with torch.inference_mode():
        torch.testing.assert_close(frozen(maps), plain(maps))
    frozen(maps).sum().backward()
    for name in ("weight", "bias", "running_mean", "running_var"):
        for network in (plain, frozen):
            network.state_dict()[f"1.{name}"].add_(0.5)
        torch.testing.assert_close(frozen(maps), plain(maps))
    torch.testing.assert_close(frozen.double()(maps.double()), plain.double()(maps.double()))
