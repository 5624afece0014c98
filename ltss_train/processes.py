"""The device, and this process's place among those that torchrun started."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from ltss_data.support.errors import InputError


def pick_device(name: str = "auto") -> torch.device:
    if (name := name.strip().lower()) == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|mps|cuda(:[0-9]+)?", name):
        raise InputError(f"Unknown device '{name}'. Use cpu, cuda, cuda:N or mps.")
    if name == "mps" and not torch.backends.mps.is_available():
        raise InputError("Device mps is not available: it needs a Mac with Apple silicon. Pass --device cpu.")
    device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if name == "cuda" else name)
    if device.type == "cuda" and device.index >= torch.cuda.device_count():
        raise InputError(
            f"Device {device} is not available: torch sees {torch.cuda.device_count()} GPUs. Pass --device cpu."
        )
    return device


def upload(values: np.ndarray | torch.Tensor, device: torch.device) -> torch.Tensor:
    """Without waiting for the device's queue, on CUDA: there the source is safe even if it is freed at once."""
    return torch.as_tensor(values).to(device, non_blocking=device.type == "cuda")


def is_gpu(name: str) -> bool:
    """Also where there is none, so that a dry run can describe another machine's run."""
    return name.startswith("cuda") or (name == "auto" and torch.cuda.is_available())


@dataclass(frozen=True)
class Processes:
    """Its collectives run on the host, so they never wait for a device."""

    device: torch.device
    rank: int = 0
    count: int = 1
    group: Any = None

    @classmethod
    def join(cls, device_name: str = "auto") -> "Processes":
        if ":" in device_name and int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > 1:
            raise InputError(
                f"--device {device_name} would put all of torchrun's processes on one GPU. Pass --device cuda, which "
                "gives each its own, and choose the GPUs with CUDA_VISIBLE_DEVICES."
            )
        device = pick_device(device_name)
        if device.type == "cuda":
            torch.cuda.set_device(device)
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return cls(device)
        patience = timedelta(hours=2)  # the others wait while the first scans
        if not dist.is_initialized():
            dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=patience)
        return cls(device, dist.get_rank(), dist.get_world_size(), dist.new_group(backend="gloo", timeout=patience))

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def share[T](self, items: list[T]) -> list[T]:
        """This process's items. Shares may differ in length, so that nothing is repeated."""
        return items[self.rank :: self.count]

    def sum(self, values: np.ndarray) -> np.ndarray:
        if self.count > 1:
            dist.all_reduce(torch.from_numpy(values), group=self.group)
        return values

    def gather[T](self, item: T) -> list[T]:
        """Every process's item, in every process."""
        items = [item] * self.count
        if self.count > 1:
            dist.all_gather_object(items, item, group=self.group)
        return items

    def any(self, flag: bool) -> bool:
        return bool(self.sum(np.array([int(flag)]))[0])

    def copy_from_first(self, tensors: Iterable[torch.Tensor]) -> None:
        if self.count > 1:
            for tensor in tensors:
                dist.broadcast(tensor, 0)

    def raise_together(self, error: InputError | None) -> None:
        """One process's error ends all, where the others would otherwise wait for it."""
        if failures := [failure for failure in self.gather(error) if failure]:
            raise failures[0]

    @contextmanager
    def first_goes_first(self) -> Iterator[None]:
        """For work that fills a cache."""
        failure = None
        if not self.is_first:
            self.raise_together(None)
        try:
            yield
        except InputError as error:
            failure = error
        if self.is_first:
            self.raise_together(failure)
        self.raise_together(failure)
