"""The settings that say where and how fast a run goes. They may change when it resumes."""

from dataclasses import dataclass, fields
from typing import Annotated, Literal

import msgspec

Count = Annotated[int, msgspec.Meta(ge=1)]
Whole = Annotated[int, msgspec.Meta(ge=0)]


@dataclass(frozen=True, kw_only=True)
class Runtime:
    device: str = "auto"  # auto, cpu, cuda, cuda:N or mps
    precision: Literal["auto", "bf16", "fp16", "fp32"] = "auto"  # auto, bf16, fp16 or fp32
    compile: bool | None = None  # whether to compile; by default on CUDA, if the run is long enough
    micro_batch: Count | None = None  # images per forward pass; by default as many as fit
    workers: Whole | None = None  # processes that load batches
    eval_every: Whole = 10_000  # steps between validations; 0 is never
    save_every: Count = 1000  # steps between checkpoints
    log_every: Count = 20  # steps between records of the loss


RUNTIME_KEYS = tuple(field.name for field in fields(Runtime))
