import math
from itertools import islice, permutations
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from scipy.optimize import linear_sum_assignment

from helpers import TINY, TINY_FLAGS, counts_of, ltss, refusal, save, text_of, write
from ltss_data import open_dataset
from ltss_data.datasets.benchmarks import load_benchmark
from ltss_data.stats.frequencies import class_repeat_factors, queries_per_class, tail_threshold
from ltss_train import plan, train
from ltss_train.data.augment import Crop
from ltss_train.data.samplers import image_stream
from ltss_train.losses.classes import ClassLoss
from ltss_train.losses.matcher import Matcher
from ltss_train.methods import METHODS
from ltss_train.methods.balanced_softmax import BalancedSoftmaxLoss
from ltss_train.methods.cas import ClassAwareSampler
from ltss_train.methods.class_balanced import class_balanced_weights
from ltss_train.methods.copy_paste import ClassPaste
from ltss_train.methods.eql import EqualisationLoss
from ltss_train.methods.focal import FocalLoss
from ltss_train.methods.ldam import LdamLoss
from ltss_train.methods.rfs import RepeatFactorSampling
from ltss_train.methods.seesaw import SeesawLoss
from ltss_train.models.heads import CosineHead, ObjectnessHead


def test_equation_three_by_hand():
    frequencies = np.array([0.64, 0.04, 0.03, 0.01, 0.0025, 0])  # √(t/p) = 1/4, 1, 1.15, 2, 4
    assert queries_per_class(frequencies, 0.04).tolist() == [2, 2, 3, 4, 8, 1]
    assert queries_per_class(frequencies, 0.04, rule="release").tolist() == [1, 2, 3, 4, 8, 1]
    assert queries_per_class(frequencies, 0, s=3).tolist() == [3, 3, 3, 3, 3, 1]
    assert queries_per_class(np.array([7 / 604]), 63 / 604).tolist() == [6]


def test_the_default_threshold():
    assert tail_threshold(np.array([0.9, 0.2])) == 0.2  # two classes leave no common group
    assert tail_threshold(np.array([0, 0, 0, 0.1, 0.2, 0.3, 0.4])) == 0.2
    for name, published in (("ade20k-full", 0.00055), ("coco-stuff-lt", 0.0032), ("mhp-v2-lt", 0.0062)):
        benchmark = load_benchmark(name)
        assert tail_threshold(np.array(benchmark.image_counts) / benchmark.images) == pytest.approx(published, rel=0.02)


@given(st.integers(0, 1000))
def test_matching_is_optimal_and_one_query_each_is_plain_matching(seed):
    costs, classes = np.random.default_rng(seed).random((6, 3)), np.arange(3)
    queries, targets = Matcher(np.ones(3, int)).assign(costs, classes)
    assert sorted(zip(queries, targets)) == list(zip(*linear_sum_assignment(costs)))
    queries, targets = Matcher(np.array([1, 2, 1])).assign(costs, classes)
    assert targets.tolist() == [0, 1, 1, 2] and len(set(queries)) == 4
    assert costs[queries, targets].sum() == pytest.approx(
        min(costs[own, targets].sum() for own in permutations(range(6), 4))
    )


def test_frequent_classes_give_up_their_copies_first():
    matcher = Matcher(np.array([2, 5, 2]), np.array([0.5, 0.01, 0.3]))
    assert [matcher.copies(np.arange(3), queries).tolist() for queries in (9, 8, 5, 3)] == [
        [2, 5, 2],
        [1, 5, 2],
        [1, 3, 1],
        [1, 1, 1],
    ]


@pytest.mark.parametrize(
    ("name", "repeated", "most"), [("ade20k-full", 207, 2.77), ("coco-stuff-lt", 35, 4.94), ("mhp-v2-lt", 4, 2.88)]
)
def test_rfs_at_the_released_thresholds(name, repeated, most):
    benchmark = load_benchmark(name)
    factors = class_repeat_factors(np.array(benchmark.image_counts) / benchmark.images, benchmark.training["rfs"]["t"])
    assert ((factors > 1).sum(), factors.max()) == (repeated, pytest.approx(most, abs=0.005))


def test_samplers_by_hand():
    counts = counts_of([0], [0], [0, 1], [], classes=3)
    rfs, cas = RepeatFactorSampling(t=0.5625).sampler(counts), ClassAwareSampler(counts)
    assert rfs.factors.tolist() == [1, 1, 1.5, 1]
    for sampler, expected in ((rfs, [2 / 9, 2 / 9, 3 / 9, 2 / 9]), (cas, [1 / 6, 1 / 6, 4 / 6, 0])):
        drawn = list(islice(image_stream(sampler, 0), 6000))
        assert np.bincount(drawn, minlength=4) / 6000 == pytest.approx(expected, abs=0.02)
        assert sampler.shares() == pytest.approx(expected)
        assert list(islice(image_stream(sampler, 0, 101), 20)) == drawn[101:121]


def loss_of(loss, probabilities, *labels):
    logits = torch.tensor(probabilities).log().expand(1, 1, len(labels), -1)
    return loss(logits, torch.tensor([[labels]])).item()


def test_class_losses_by_hand():
    p, log = [0.5, 0.3, 0.2], math.log
    assert loss_of(ClassLoss(2), p, 0, 2) == pytest.approx(-(log(0.5) + 0.1 * log(0.2)) / 1.1)
    assert loss_of(FocalLoss(2), p, 1) == pytest.approx(-0.49 * log(0.3))
    # The geometric mean of 16 and 1 is 4, so the odds are scaled by 4, 1/4 and 1.
    assert loss_of(BalancedSoftmaxLoss(np.array([16, 1])), p, 1) == pytest.approx(-log(0.075 / 2.275))
    assert BalancedSoftmaxLoss(np.array([16, 0, 1])).prior.tolist() == pytest.approx([log(4), 0, -log(4), 0])
    ldam = LdamLoss(np.array([16, 1]))  # margins of 30 × 0.25 and 30 × 0.5
    assert loss_of(ldam, p, 0) == pytest.approx(log(1 + math.exp(7.5)))
    assert loss_of(ldam, p, 2) == pytest.approx(-log(0.2))
    assert class_balanced_weights(np.array([1, 2, 0]), 0.5) == pytest.approx([1.2, 0.8, 0])


def test_eql_by_hand():
    sizes, p = np.array([1, 5, 6, 7, 8]), [0.5, 0.1, 0.1, 0.1, 0.1, 0.1]
    always = EqualisationLoss(sizes, 1.0)
    assert [loss_of(always, p, label) for label in (1, 0, 5)] == pytest.approx([math.log(5), math.log(2), math.log(10)])
    assert loss_of(EqualisationLoss(sizes), p, *[1] * 4000) == pytest.approx(
        0.9 * math.log(5) + 0.1 * math.log(10), abs=0.02
    )


def test_seesaw_by_hand():
    loss = SeesawLoss(3, p=1, q=2)
    loss.matched += torch.tensor([7, 2, 20])  # the first is 8 with this match
    # Given an object the classes have 1/4, 1/2 and 1/4. Class 1 gets M = 2/8 and K = 4; class 2 gets 1 and 1.
    expected = -math.log(0.25 / (0.25 + 0.5 + 0.25)) - (math.log(0.8) + math.log(0.2)) / 2
    assert loss_of(loss, [0.2, 0.4, 0.2, 0.2], 0, 3) == pytest.approx(expected)
    assert loss.matched.tolist() == [8, 2, 20]
    assert loss_of(loss, [0.4, 0.2, 0.2, 0.2], 0) == pytest.approx(
        -math.log(0.5 / (0.5 + 0.25 * 2 / 9 + 0.25)) - math.log(0.8)
    )


def test_heads():
    features, objectness, cosine = torch.randn(5, 8), ObjectnessHead(8, 4), CosineHead(8, 4)
    raw = features @ objectness.weight.T + objectness.bias
    torch.testing.assert_close(
        objectness(features).softmax(1)[:, :3], raw[:, :3].softmax(1) * raw[:, 3:].softmax(1)[:, :1]
    )
    torch.testing.assert_close(cosine(features), 30 * torch.cosine_similarity(features[:, None], cosine.weight, dim=2))


def test_copy_paste_copies_some_classes_but_never_all():
    source, rng = Crop(np.full((1, 4, 3), 9, np.uint8), np.array([[0, 1, 2, -1]], np.int16)), np.random.default_rng(0)
    paste, copied = ClassPaste(counts_of([0, 1, 2]), 100), []
    for _ in range(900):
        crop = Crop(np.zeros((1, 4, 3), np.uint8), np.full((1, 4), 7, np.int16))
        paste(crop, lambda row: source, rng)
        copied.append(crop.image[0, :, 0] == 9)
        np.testing.assert_array_equal(crop.labels[0], np.where(copied[-1], source.labels[0], 7))
    assert np.bincount(np.sum(copied, axis=1)) / 900 == pytest.approx([1 / 3] * 3, abs=0.05)
    assert np.mean(copied, axis=0) == pytest.approx([*paste.chances(), 0], abs=0.05)


def test_x_paste_from_a_pool_has_the_real_objects_size(scenes):
    pixels = np.zeros((50, 50, 4))
    pixels[10:40, 10:40] = 1, 2, 3, 255
    save("pool/Red_Ball/a.png", pixels)
    (paste,) = plan(scenes, method="x-paste", **{"x-paste": {"pool": "pool", "limit": 2}}, **TINY).pastes
    rng, areas = np.random.default_rng(0), []
    for _ in range(300):
        crop = Crop(np.zeros((200, 200, 3), np.uint8), np.zeros((200, 200), np.int16))
        paste(crop, None, rng)
        np.testing.assert_array_equal(crop.labels, 2 * (crop.image == (1, 2, 3)).all(axis=2))
        areas += [(crop.labels == 2).mean()] * int(crop.labels.any())
    counts = open_dataset(scenes).split().counts
    assert len(areas) == pytest.approx(150, abs=25)
    assert np.median(areas) == pytest.approx(counts.weights("pixel")[2] / counts.weights()[2], rel=0.2)
    save("pool/unicorn/a.png", pixels)
    assert "no class" in refusal("train", scenes, "--method", "x-paste", "--set", "x-paste.pool=pool", "--dry-run")


FIRST_STAGES = [name for name, method in METHODS.items() if not method.second_stage]


@pytest.mark.parametrize(
    "method", ["baseline", *FIRST_STAGES, "fm,rfs", "fm,copy-paste", "fm,seesaw", "fm,x-paste", "focal,class-balanced"]
)
def test_the_loss_falls(scenes, method):
    run = train(scenes, method=method, steps=20, log_every=5, warmup_steps=2, batch_size=2, **TINY)
    losses = [record["loss"] for record in run.metrics()]
    assert losses[-1] < 0.9 * losses[0] and run.progress()["skipped"] == 0


@pytest.mark.parametrize(
    ("method", "changed"), [("crt", {"class_head.weight", "class_head.bias"}), ("lws", set()), ("tau-norm", set())]
)
def test_second_stages_change_only_the_classifier(scenes, trained, method, changed):
    second = train(scenes, method=method, init=str(trained.folder), device="cpu")
    before, after = (load_file(run.weights_file()) for run in (trained, second))
    assert {name for name in before if not torch.equal(before[name], after[name])} == changed
    assert second.progress()["step"] == (0 if method == "tau-norm" else 8)
    assert ("fm" in second.record.settings["methods"]) == (method != "tau-norm")
    if method == "lws":
        assert (after["class_head.scale"] != 1).all()
    if method == "tau-norm":
        torch.testing.assert_close(
            (after["class_head.scale"][:, None] * after["class_head.weight"]).norm(dim=1)[:-1], torch.ones(20)
        )
    assert ltss("eval", second.folder, "--device", "cpu")["miou"] >= 0


@pytest.mark.parametrize(
    ("method", "reason"),
    [
        ("rfs,cas", "the sampler"),
        ("seesaw,focal", "the class loss"),
        ("crt", "--init"),
        ("fm,tau-norm", "trains nothing"),
        ("seasaw", "Did you mean 'seesaw'"),
    ],
)
def test_what_cannot_work_is_refused(scenes, method, reason):
    assert reason in refusal("train", scenes, "--method", method, "--dry-run")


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


def test_a_dry_run_by_hand(workspace):
    labels = write("list.txt", "a 0 1 2 3 4\nb 0 1 2 3\nc 0 1 2\nd 0 1\ne 0\n")
    flags = (
        "--method",
        "fm,rfs",
        "--steps",
        10,
        "--batch-size",
        1,
        "--set",
        "queries=10",
        "--set",
        "rfs.t=0.8",
        *TINY_FLAGS,
    )
    result = ltss("train", labels, *flags, "--dry-run")
    total = 2 + 2**0.5 + (4 / 3) ** 0.5 + 2  # of the repeat factors
    assert result["queries_per_class"] == [2, 2, 2, 2, 3] and result["share_short_of_queries"] == pytest.approx(
        2 / total
    )
    rare = {
        "classes": 1,
        "seen_baseline": 2,
        "matched_baseline": 2,
        "seen_method": 20 / total,
        "matched_method": 60 / total,
    }
    assert result["groups"]["rare"] == pytest.approx(rare)
    assert not (workspace / "runs").exists()
    idle = text_of("train", "--method", "rfs", "--set", "rfs.t=0.001", "--fm-s", 3, "--dry-run")
    assert "rfs has no effect" in idle and "fm have no effect" in idle


def test_the_method_that_the_docs_add(scenes, monkeypatch):
    code, module = (
        (Path(__file__).parents[3] / "docs/methods.md").read_text().split("```python\n")[1].split("```")[0],
        {},
    )
    exec(code, module)
    monkeypatch.setitem(METHODS, "smoothing", module["Smoothing"])
    loss = plan(scenes, method="fm,smoothing", smoothing={"amount": 1.0}, **TINY).class_loss
    assert loss_of(loss, [0.5] + [0.025] * 20, 0) == pytest.approx(-(math.log(0.5) + 20 * math.log(0.025)) / 21)
