"""Methods act side by side, whatever their order."""

from itertools import permutations

import numpy as np
import pytest
import torch

from helpers import TINY, first_batch
from ltss_data import InputError
from ltss_train import Method, plan
from ltss_train.data.samplers import RepeatSampler
from ltss_train.losses.matcher import Matcher
from ltss_train.methods import METHODS
from ltss_train.methods.cas import ClassAwareSampler
from ltss_train.methods.class_balanced import class_balanced_weights
from networks import flat_gradient
from toy_method import SmoothedLoss, ToyMethod
from toy_queries import ToyQuerySpec


class OwnSampler(Method):
    def apply(self, stages):
        stages.sampler = RepeatSampler(np.full(len(stages.split.ids), 2.0))


class OwnMatcher(Method):
    def apply(self, stages):
        stages.matcher = Matcher(np.full(len(stages.split.classes), 2))


class OwnWeights(Method):
    def apply(self, stages):
        stages.class_loss.weights[0] = 3


@pytest.mark.parametrize(
    "methods",
    [("fm", "focal", "class-balanced"), ("tail", "cas", "class-balanced"), ("x-paste", ToyMethod, OwnWeights)],
)
def test_neither_the_order_given_nor_that_of_the_registry_matters(scenes, monkeypatch, methods):
    def stages(order):
        return plan(scenes, model=ToyQuerySpec, method=list(order), **TINY)

    assert len({tuple(stages(order).settings.methods) for order in permutations(methods)}) == 1
    expected = flat_gradient(*first_batch(stages(methods)))
    assert flat_gradient(*first_batch(stages(methods[::-1]))).equal(expected)
    monkeypatch.setattr("ltss_train.methods.METHODS", dict(reversed(METHODS.items())))
    assert flat_gradient(*first_batch(stages(methods))).equal(expected)


@pytest.mark.parametrize("loss", [ToyMethod, "focal", "ldam", "tail"])
def test_any_loss_keeps_class_balanceds_weights(scenes, loss):
    alone = plan(scenes, method=loss, **TINY).class_loss
    stages = plan(scenes, method=[loss, "class-balanced"], no_object_weight=0.3, **TINY)
    assert type(stages.class_loss) is type(alone)
    expected = class_balanced_weights(stages.split.counts.weights("image"))
    assert stages.class_loss.weights.tolist() == pytest.approx([*expected, 0.3])


def test_what_a_method_changes_counts_without_being_declared(scenes):
    stages = plan(scenes, method=[OwnSampler, OwnMatcher, OwnWeights, ToyMethod], **TINY)
    assert isinstance(stages.class_loss, SmoothedLoss) and stages.class_loss.weights[:2].tolist() == [3, 1]
    assert (stages.sampler.factors == 2).all() and (stages.matcher.queries_per_class == 2).all()


@pytest.mark.parametrize(
    ("methods", "stage"),
    [
        ([OwnSampler, "rfs"], "sampler"),
        ([OwnMatcher, "fm"], "matcher"),
        ([OwnWeights, "class-balanced"], "class weights"),
    ],
)
def test_no_method_undoes_another(scenes, methods, stage):
    with pytest.raises(InputError, match=f"each replaces the {stage}"):
        plan(scenes, method=methods, **TINY)


def test_an_offered_stage_gives_way(scenes):
    cached = TINY | {"model": "probe", "frozen_blocks": 6, "cache_gib": 1}
    assert plan(scenes, method="tail", **cached).sampler.factors.max() > 1
    assert isinstance(plan(scenes, method="tail,cas", **cached).sampler, ClassAwareSampler)


def test_pastes_and_changes_to_the_model_add_up(scenes):
    class Zeroed(Method):
        def apply(self, stages):
            stages.model_changes.append(lambda model: torch.nn.init.zeros_(model.class_head.weight))

    class Frozen(Method):
        def apply(self, stages):
            stages.model_changes.append(lambda model: model.class_head.requires_grad_(False))

    stages = plan(scenes, model=ToyQuerySpec, method=["copy-paste", "x-paste", Zeroed, Frozen], **TINY)
    weight = first_batch(stages)[0].model.class_head.weight
    assert len(stages.pastes) == 2 and not weight.any() and not weight.requires_grad


def test_pixels_need_no_head_for_objectness(scenes):
    heads = [plan(scenes, model=model, method="seesaw", **TINY).settings.head for model in ("mask2former", "pspnet")]
    assert heads == ["objectness", "linear"]
