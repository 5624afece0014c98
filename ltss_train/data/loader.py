"""Batches. A sample depends only on the seed and its position in the stream, so a run resumes exactly."""

import multiprocessing
import os
import pickle
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Generator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from ltss_data.datasets.dataset import Split
from ltss_data.masks.pictures import BandsError, require_channels
from ltss_data.support.errors import InputError
from ltss_data.support.progress import log
from ltss_train.data.augment import Augmentation, Crop
from ltss_train.data.samplers import Sampler, image_stream
from ltss_train.losses.targets import Targets, values_in
from ltss_train.models.spec import ModelSpec
from ltss_train.processes import Processes

SHARED_MEMORY = "/dev/shm"


class Paste(Protocol):
    def __call__(self, crop: Crop, load: Callable[[int], Crop], rng: np.random.Generator) -> None:
        """Changes the crop in place. `load` gives an augmented crop of any row of the counts."""

    def chances(self) -> np.ndarray:
        """(C,) about how likely each class is to be pasted into a crop."""


class Batch(NamedTuple):
    images: Tensor  # (B, 3, H, W) uint8
    targets: Targets
    seeds: list[int]  # for each image's randomness in the loss


@dataclass(frozen=True)
class Batches(Dataset):
    split: Split
    settings: ModelSpec
    pastes: list[Paste]

    def crop(self, position: int, row: int) -> tuple[Crop, int]:
        rng = np.random.default_rng([self.settings.seed, 1, position])
        augment = Augmentation(self.settings, self.split.classes.flipped_ids())

        def load(row: int) -> Crop:
            picture, labels = self.split.sample(image_id := self.split.ids[row])
            try:
                return augment(require_channels(picture, self.settings.input_channels), labels, rng)
            except BandsError as error:  # its file was replaced after the run began
                raise InputError(f"{self.split.origin}, image {image_id}: {error}. Replace it.") from error

        crop = load(row)
        for paste in self.pastes:
            pasted = Crop(crop.image.copy(), crop.labels.copy())
            paste(pasted, load, rng)
            targets = np.count_nonzero(values_in(pasted.labels) >= 0)
            if self.settings.per_pixel or targets <= self.settings.query_count:  # each needs a query
                crop = pasted
        return crop, int(rng.integers(2**62))

    def __getitem__(self, samples: list[tuple[int, int]]) -> Batch | InputError:
        """An error is returned, not raised: a worker process would bury it in a traceback."""
        try:
            crops, seeds = zip(*(self.crop(position, row) for position, row in samples))
        except InputError as error:
            return error
        images, labels = (torch.from_numpy(np.stack(part)) for part in zip(*crops))
        return Batch(images.permute(0, 3, 1, 2), Targets.of(labels), list(seeds))

    def load(self, sampler: Sampler, first_step: int, processes: Processes, workers: int) -> Generator[Batch]:
        """This process's part of each step's batch, from `first_step` to the end of the run."""
        size = self.settings.batch_size
        stream = enumerate(image_stream(sampler, self.settings.seed, first_step * size), first_step * size)
        steps = (processes.share(list(islice(stream, size))) for _ in range(first_step, self.settings.steps))
        is_shared = not workers or self._fits_shared_memory(workers, processes)
        loader: DataLoader = DataLoader(
            self,
            None,
            sampler=steps,
            num_workers=workers,
            collate_fn=_unchanged if is_shared else pickle.dumps,
            pin_memory=processes.device.type == "cuda" and is_shared,
            worker_init_fn=_leave_signals_to_parent,
            multiprocessing_context=_start_method() if workers else None,
        )
        for batch in loader if is_shared else map(pickle.loads, loader):
            if isinstance(batch, InputError):
                raise batch
            yield batch

    def _fits_shared_memory(self, workers: int, processes: Processes) -> bool:
        """Workers hand their tensors over in it, and die of a bus error where it runs out."""
        if not os.path.isdir(SHARED_MEMORY):
            return True
        height, width = self.settings.crop
        images = -(-self.settings.batch_size // processes.count) * int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        needed = (2 * workers + 2) * images * height * width * 7  # two batches a worker; 3 bytes, and 4 for a label
        free = shutil.disk_usage(SHARED_MEMORY).free
        if free < needed:
            log.warning(
                f"{SHARED_MEMORY} has {free >> 20} MiB free, so batches go through pipes, which is slower. "
                f"With Docker, pass --shm-size={-(-needed // 2**30)}g."
            )
        return free >= needed


def _unchanged(batch: object) -> object:
    return batch


def _start_method() -> str | None:
    """Under Python's default, each worker would import torch anew, and run a script that has no `__main__` guard."""
    chosen = multiprocessing.get_start_method(allow_none=True)
    return "fork" if sys.platform == "linux" and chosen != "spawn" else chosen


def _leave_signals_to_parent(worker: int) -> None:
    """A scheduler signals every process. The trainer answers by saving, and needs its workers until then."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        threading.Thread(target=_exit_when_parent_asks, daemon=True).start()


def _exit_when_parent_asks() -> None:
    while signal.sigwaitinfo([signal.SIGTERM]).si_pid != os.getppid():
        pass
    os._exit(0)
