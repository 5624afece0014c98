"""What the frozen part of a network makes of each image, kept on disk for every later step, run and score."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ltss_data.datasets.dataset import Dataset
from ltss_data.datasets.mask_dataset import MaskDataset
from ltss_data.support.cache_folder import CacheFolder
from ltss_data.support.errors import InputError
from ltss_data.support.files import WriteError
from ltss_data.support.progress import log
from ltss_train.tensor_files import read_tensors, write_tensors

VERSION = 1  # raise it when the same weights come to give other features
HEADER_BYTES = 256


class Frozen(NamedTuple):
    """A function of one image that depends on nothing that learns."""

    function: Callable[[Tensor], Tensor]
    owner: nn.Module  # its buffers and frozen parameters are all the weights that the function uses
    recipe: str  # whatever else the result depends on

    def __call__(self, images: Tensor) -> Tensor:
        cache = _active.get()
        if cache is None or not images.is_cpu:  # a GPU makes features faster than a disk gives them
            return self.function(images)
        # An image at a time, so that no result depends on the batch in which it was first seen.
        return torch.cat([cache.features(self, image) for image in images.split(1)])


class FeatureCache:
    def __init__(self, folder: Path, gib: float, adds: bool = True) -> None:
        self.folder = CacheFolder(folder, int(gib * 2**30))
        self.parts: dict[tuple[nn.Module, str], tuple[Frozen, bytes]] = {}  # those met so far, with their digests
        self.is_full = not adds

    def features(self, part: Frozen, image: Tensor) -> Tensor:
        name = self._name(part, image)
        if self.folder.has(name):
            with suppress(InputError):  # a damaged file is made again
                return read_tensors(self.folder.path / name)[0]["features"]
        with torch.no_grad():
            features = part.function(image).contiguous()
        self._keep(name, features)
        return features

    def lacking(self, image: Tensor) -> list[Frozen]:
        """Of the parts that it has met, those whose features of this (1, 3, H, W) image it does not hold."""
        return [part for part, _ in self.parts.values() if not self.folder.has(self._name(part, image))]

    def _name(self, part: Frozen, image: Tensor) -> str:
        key = part.owner, part.recipe
        if key not in self.parts:
            self.parts[key] = part, _digest(part)
        digest = hashlib.sha256(self.parts[key][1])
        precision = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
        digest.update(repr((image.shape, image.dtype, precision)).encode())
        digest.update(_bytes_of(image.movedim(1, 3)))
        return f"{digest.hexdigest()[:32]}.safetensors"

    def _keep(self, name: str, features: Tensor) -> None:
        if self.is_full:
            return
        try:
            if self.folder.make_room(features.nbytes + HEADER_BYTES):
                write_tensors(self.folder.path / name, {"features": features}, {})
                self.folder.mark_used(name)
                return
            cause = f"is full. Free some of the disk, or raise `cache_gib` from {self.folder.limit / 2**30:g}"
        except (WriteError, OSError):
            cause = "cannot be written to. Set LTSS_WORKSPACE to another folder"
        self.is_full = True
        log.warning(f"The feature cache {self.folder.path} {cause}. What it lacks is computed each time.")


_active: ContextVar[FeatureCache | None] = ContextVar("feature_cache", default=None)


@contextmanager
def caching(folder: Path, gib: float, adds: bool = True) -> Iterator[FeatureCache | None]:
    """Within it, frozen parts use this folder, and their weights must not change. With 0 GiB there is no cache.

    Without `adds` it is only read, which suits views that nothing will ask for again.
    """
    token = _active.set(FeatureCache(folder, gib, adds) if gib else None)
    try:
        yield _active.get()
    finally:
        _active.reset(token)


def uncached() -> AbstractContextManager:
    return caching(Path(), 0)


def feature_folder(dataset: Dataset) -> Path:
    assert isinstance(dataset.base, MaskDataset)
    return dataset.base.workspace.features.path


def _digest(part: Frozen) -> bytes:
    digest = hashlib.sha256(f"{VERSION} {part.recipe}".encode())
    frozen = (parameter for parameter in part.owner.parameters() if not parameter.requires_grad)
    for tensor in (*frozen, *part.owner.buffers()):
        digest.update(_bytes_of(tensor))
    return digest.digest()


def _bytes_of(tensor: Tensor) -> memoryview:
    return tensor.detach().reshape(-1).view(torch.uint8).numpy().data
