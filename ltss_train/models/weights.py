"""A run's network. Its weights are safetensors files: written atomically, and loaded without running any code."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import deflate
import msgspec
import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from ltss_data.labels.classes import ClassTable
from ltss_data.runs.run import Run
from ltss_data.support.errors import InputError
from ltss_data.support.files import WriteError, atomic
from ltss_train.models import spec_named
from ltss_train.models.spec import ModelSpec


def settings_of(run: Run) -> ModelSpec:
    try:
        return msgspec.convert(run.record.settings, spec_named(str(run.record.settings.get("model"))))
    except msgspec.ValidationError as error:
        raise InputError(
            f"{run.folder}: its settings cannot be read ({error}). Undo any edit, or upgrade ltss."
        ) from error


def empty_model(settings: ModelSpec, classes: ClassTable) -> nn.Module:
    """For weights that are about to be loaded, so nothing is downloaded."""
    return replace(settings, backbone_weights="none").build(classes)


def load_model(run: Run, weights: str = "last") -> tuple[nn.Module, int]:
    """The model, and the step that its weights are from."""
    path = run.weights_file(weights)
    model = empty_model(settings_of(run), run.record.classes)
    tensors, notes = read_tensors(path)
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        raise InputError(
            f"{path} does not fit the run's model. Undo any change to its settings or to the model's code."
        ) from error
    return model, notes["step"]


def write_tensors(path: Path, tensors: dict[str, Tensor], notes: dict[str, Any]) -> None:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps(notes)
    save_tensors(path, tensors, {"ltss": text, "ltss_checksum": _checksum(tensors, text)})


def save_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
    with atomic(path) as temporary:
        try:
            safetensors.torch.save_file(tensors, temporary, metadata)
        except safetensors.SafetensorError as error:  # its type for a full disk
            raise WriteError(path, str(error)) from error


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
