"""What resuming needs: the weights, and the state of the loss and of the optimiser."""

from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ltss_train.engine.step import Learner
from ltss_train.tensor_files import read_tensors, write_tensors


def save_checkpoint(path: Path, learner: Learner, notes: dict[str, Any]) -> None:
    """The data position and all randomness follow from the seed and the step, so they need no saving."""
    tensors = _parts(learner).state_dict()
    for index, state in learner.optimiser.state_dict()["state"].items():
        tensors |= {f"optimiser.{index}.{name}": value for name, value in state.items()}
    shortened = learner.micro_batch if learner.micro_batch < learner.share else None
    write_tensors(path, tensors, notes | {"micro_batch": shortened, "loss_scale": learner.loss_scale.item()})


def load_checkpoint(path: Path, learner: Learner) -> dict[str, Any]:
    tensors, notes = read_tensors(path)
    state: dict[int, dict[str, Tensor]] = {}
    for key in [key for key in tensors if key.startswith("optimiser.")]:
        _, index, name = key.split(".")
        value, parameter = tensors.pop(key), learner.parameters[int(index)]
        # The fused optimiser walks memory in order, so a moment must be laid out as its parameter is.
        state.setdefault(int(index), {})[name] = (
            value.clone() if name == "step" else parameter.detach().clone().copy_(value)
        )
    shortened = notes.pop("micro_batch")
    if shortened and not learner.settings.micro_batch:
        learner.micro_batch = shortened
    loss_scale = notes.pop("loss_scale", 1)
    if learner.scales_loss and loss_scale > 1:
        learner.loss_scale.fill_(loss_scale)
    _parts(learner).load_state_dict(tensors)
    learner.optimiser.load_state_dict(learner.optimiser.state_dict() | {"state": state})
    return notes


def _parts(learner: Learner) -> nn.Module:
    return nn.ModuleDict({"model": learner.model, "criterion": learner.criterion})
