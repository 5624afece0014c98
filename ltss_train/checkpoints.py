"""Weights and checkpoints, as safetensors files: written atomically, and loaded without running any code."""

import json
from pathlib import Path
from typing import Any

import deflate
import msgspec
import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from ltss_data.errors import InputError
from ltss_data.files import atomic
from ltss_data.run import Run
from ltss_train.models import build_model
from ltss_train.settings import Settings
from ltss_train.step import Learner


def write_tensors(path: Path, tensors: dict[str, Tensor], notes: dict[str, Any]) -> None:
    tensors, text = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}, json.dumps(notes)
    data = safetensors.torch.save(tensors, {"ltss": text, "ltss_checksum": _checksum(tensors, text)})
    with atomic(path) as temporary:
        temporary.write_bytes(data)


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            metadata = file.metadata() or {}
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(f"{path}: cannot be read as safetensors ({error}). Restore it from a copy.") from error
    text = metadata.get("ltss", "{}")
    if "ltss_checksum" in metadata and metadata["ltss_checksum"] != _checksum(tensors, text):
        raise InputError(f"{path}: damaged, as it fails its checksum. Restore it from a copy.")
    return tensors, json.loads(text)


def _checksum(tensors: dict[str, Tensor], notes: str) -> str:
    crc = deflate.crc32(notes.encode())
    for name in sorted(tensors):
        crc = deflate.crc32(name.encode(), crc)
        if tensors[name].numel():
            crc = deflate.crc32(tensors[name].detach().reshape(-1).view(torch.uint8).numpy(), crc)
    return f"{crc:08x}"


def save_checkpoint(path: Path, learner: Learner, notes: dict[str, Any]) -> None:
    """The data position and all randomness follow from the seed and the step, so they need no saving."""
    tensors = _parts(learner).state_dict()
    for index, state in learner.optimiser.state_dict()["state"].items():
        tensors |= {f"optimiser.{index}.{name}": value for name, value in state.items()}
    shortened = learner.micro_batch if learner.micro_batch < learner.share else None
    write_tensors(path, tensors, notes | {"micro_batch": shortened})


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
    _parts(learner).load_state_dict(tensors)
    learner.optimiser.load_state_dict(learner.optimiser.state_dict() | {"state": state})
    return notes


def _parts(learner: Learner) -> nn.Module:
    return nn.ModuleDict({"model": learner.model, "criterion": learner.criterion})


def settings_of(run: Run) -> Settings:
    try:
        return msgspec.convert(run.record.settings, Settings)
    except msgspec.ValidationError as error:
        raise InputError(
            f"{run.folder}: its settings cannot be read ({error}). Undo any edit, or upgrade ltss."
        ) from error


def empty_model(settings: Settings, classes: int) -> nn.Module:
    """For weights that are about to be loaded, so nothing is downloaded."""
    return build_model(msgspec.structs.replace(settings, backbone_weights="none"), classes)


def load_model(run: Run, weights: str = "last") -> tuple[nn.Module, int]:
    """The model, and the step that its weights are from."""
    tensors, notes = read_tensors(run.weights_file(weights))
    model = empty_model(settings_of(run), len(run.record.classes))
    model.load_state_dict(tensors)
    return model, notes["step"]
