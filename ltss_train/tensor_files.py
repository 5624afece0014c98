"""Tensors in safetensors files: written atomically, checked when read, and loaded without running any code."""

import json
from pathlib import Path
from typing import Any

import deflate
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from ltss_data.support.errors import InputError
from ltss_data.support.files import WriteError, atomic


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
