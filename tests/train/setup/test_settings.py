import pytest

from helpers import TINY, ltss, refusal, write
from ltss_data import InputError
from ltss_train import plan


def test_settings_come_from_the_preset_then_the_file_then_flags(scenes):
    config = write(
        "run.toml", 'preset = "paper"\nmethod = "fm"\nlr = 0.5\nbatch-size = 6\nsteps = 9\n[fm]\ns = 3\nt = 0.5\n'
    )
    settings = ltss("train", scenes, "--config", config, "--lr", 0.25, "--epochs", 2, "--fm-t", 0.1, "--dry-run")[
        "settings"
    ]
    assert [settings[key] for key in ("lr", "batch_size", "steps", "queries", "ignored_as_negative")] == [
        0.25,
        6,
        20,
        100,
        True,
    ]
    assert settings["methods"] == {"fm": {"t": 0.1, "s": 3, "rule": "paper", "level": "image"}}
    assert "Did you mean 'queries'" in refusal("train", "--config", write("bad.toml", "querys = 3"), "--dry-run")
    text = 'Preset = "Tiny"\noptimiser = "SGD"\ndevice = "CPU"\nmethod = "FM"\nfm.rule = "Release"'
    typed = ltss("train", "--config", write("typed.toml", text), "--dry-run")["settings"]
    assert [typed[key] for key in ("preset", "optimiser", "device")] == ["tiny", "sgd", "cpu"]
    assert typed["methods"]["fm"]["rule"] == "release"
    assert "`lr`" in refusal("train", "--lr", -1, "--dry-run")
    assert "queries=6" in refusal("train", "--set", "queries=3", "--dry-run")
    swin = ltss("train", "--preset", "paper", "--backbone", "swin_large_patch4_window12_384", "--dry-run")["settings"]
    assert swin["backbone"].endswith(".ms_in22k")
    assert [swin[key] for key in ("crop", "max_size", "drop_path", "steps")] == [[640, 640], 2560, 0.3, 450]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"epochs": 1, "batch_size": 7}, {"steps": 9}),  # of 60 images, none is left out
        ({"method": "tail"}, {"mask_normaliser": "matches"}),
        ({"method": "tail", "mask_normaliser": "targets"}, {"mask_normaliser": "targets"}),
        ({"preset": "paper"}, {"frozen_norm": True, "backbone_lr_factor": 0.1}),
        ({"preset": "paper", "backbone_weights": "none"}, {"frozen_norm": False, "backbone_lr_factor": 1}),
        ({"preset": "small", "backbone": "test_vit"}, {"frozen_blocks": 8, "backbone_lr_factor": 0.1}),
        ({"preset": "best", "points": 0}, {"point_balance": 0}),
    ],
    ids=str,
)
def test_what_follows_from_other_settings(scenes, given, expected):
    settings = plan(scenes, **TINY | given).settings
    assert {key: getattr(settings, key) for key in expected} == expected


def test_a_length_is_given_once(scenes):
    with pytest.raises(InputError, match="not both"):
        plan(scenes, steps=1, epochs=1, **TINY)
