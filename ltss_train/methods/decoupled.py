"""Decoupled second stages (Kang et al., 2020): a finished run's classifier is rebalanced, with all else frozen."""

import torch
from torch import nn

from ltss_train.methods.base import Method, Stages
from ltss_train.methods.cas import ClassAwareSampler
from ltss_train.settings import NonNegative


def _frozen_head(model: nn.Module) -> nn.Linear:
    head = model.eval().requires_grad_(False).class_head
    assert isinstance(head, nn.Linear)
    return head


def _retrain(model: nn.Module) -> None:
    _frozen_head(model).requires_grad_(True).reset_parameters()


def _learn_scales(model: nn.Module) -> None:
    _frozen_head(model).get_parameter("scale").requires_grad_(True)


class ClassifierRetraining(Method, frozen=True):
    changes = ("sampler",)
    second_stage = True

    def apply(self, stages: Stages) -> None:
        stages.sampler = ClassAwareSampler(stages.split.counts)
        stages.model_changes.append(_retrain)


class LearnableScaling(Method, frozen=True):
    changes = ("sampler", "class head")
    head = "scaled"
    second_stage = True

    def apply(self, stages: Stages) -> None:
        stages.sampler = ClassAwareSampler(stages.split.counts)
        stages.model_changes.append(_learn_scales)


class TauNormalisation(Method, frozen=True):
    changes = ("class head",)
    head = "scaled"
    second_stage = True
    trains = False

    tau: NonNegative = 1.0  # the strength, where 0 is none

    def apply(self, stages: Stages) -> None:
        present = torch.from_numpy(stages.split.counts.weights() > 0)

        @torch.no_grad()
        def normalise(model: nn.Module) -> None:
            _learn_scales(model)
            head = model.get_submodule("class_head")
            norms = head.get_parameter("weight")[: len(present)].norm(dim=1)
            head.get_parameter("scale")[: len(present)] = torch.where(present, norms**-self.tau, 1)

        stages.model_changes.append(normalise)
