"""One optimiser step, the same whether its batch is whole, accumulated or spread over processes."""

from contextlib import nullcontext
from functools import reduce

import numpy as np
import torch
from timm.layers import convert_sync_batchnorm
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ltss_data.support.errors import InputError, is_out_of_memory
from ltss_data.support.progress import log
from ltss_train.data.loader import Batch
from ltss_train.engine.optimiser import build_optimiser, lr_factor
from ltss_train.losses.noise import Noise
from ltss_train.losses.targets import Totals
from ltss_train.methods.base import Stages
from ltss_train.models.hints import Hints
from ltss_train.processes import Processes, autocast


class Learner:
    """A model with its loss and optimiser."""

    def __init__(self, model: nn.Module, stages: Stages, processes: Processes) -> None:
        self.settings = settings = stages.settings
        self.processes, self.device = processes, processes.device
        if settings.sync_norm and processes.count > 1 and self.device.type == "cuda":  # torch has it only there
            model = convert_sync_batchnorm(model)
        self.model = model.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.criterion = settings.criterion(stages.matcher, stages.class_loss).to(self.device)
        # These change outside the optimiser, so a step that is skipped or tried again must put them back.
        norms = (module for module in model.modules() if _tracks_statistics(module))
        self.running_state = [*self.criterion.buffers(), *(buffer for norm in norms for buffer in norm.buffers())]
        self.optimiser = build_optimiser(model, settings)
        self.parameters = [parameter for group in self.optimiser.param_groups for parameter in group["params"]]
        self.share = -(-settings.batch_size // processes.count)
        self.micro_batch = settings.micro_batch or self.share
        self.replica = DistributedDataParallel(model, gradient_as_bucket_view=True) if processes.count > 1 else model

    def totals(self, batch: Batch) -> Totals:
        totals = self.criterion.totals(batch.targets, self.settings.query_count)
        return reduce(Totals.__add__, self.processes.gather(totals))

    def step(self, index: int, batch: Batch, totals: Totals) -> dict[str, Tensor]:
        """This process's part of each loss term, and `skipped`: 1 if a non-finite value left everything as it was.

        The results stay on the device, so that the host never waits for the backward pass.
        """
        before = [buffer.clone() for buffer in self.running_state]
        terms = self._gradients_that_fit(index, batch, totals, before)
        norm = nn.utils.get_total_norm([p.grad for p in self.parameters if p.grad is not None], foreach=True)
        skipped = ~norm.isfinite()
        for group in self.optimiser.param_groups:
            group["lr"] = group["base_lr"] * lr_factor(index, self.settings, group["rests"])
        # As with GradScaler, the fused optimiser divides by `grad_scale` and does nothing if `found_inf` is 1.
        excess = (norm + 1e-6) / (self.settings.clip_norm or torch.inf)
        vars(self.optimiser).update(grad_scale=excess.clamp(min=1), found_inf=skipped.float())
        self.optimiser.step()
        self.criterion.class_loss.advance(totals, self.predictions)
        for buffer, old in zip(self.running_state, before):
            torch.where(skipped, old, buffer, out=buffer)
        return terms | {"skipped": skipped.float()}

    def _gradients_that_fit(self, index: int, batch: Batch, totals: Totals, before: list[Tensor]) -> dict[str, Tensor]:
        """Where memory runs short, it takes fewer images at a time."""
        while True:
            try:
                return self.gradients(index, batch, totals)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            if self.micro_batch == 1 or self.settings.micro_batch or self.processes.count > 1:
                fix = (
                    f"Pass --micro-batch {self.micro_batch // 2}"
                    if self.micro_batch > 1
                    else "Lower `crop`, or choose a smaller backbone"
                )
                raise InputError(f"Out of memory on {self.device} with {self.micro_batch} images at a time. {fix}.")
            for buffer, old in zip(self.running_state, before):
                buffer.copy_(old)
            self.micro_batch = -(-self.micro_batch // 2)
            log.warning(f"Out of memory: accumulating each batch from {self.micro_batch} images at a time.")

    def gradients(self, index: int, batch: Batch, totals: Totals) -> dict[str, Tensor]:
        self.optimiser.zero_grad()
        seed = int(np.random.default_rng([self.settings.seed, 2, index, self.processes.rank]).integers(2**62))
        seed_generators(seed, self.device)  # for dropout and stochastic depth
        sums: dict[str, Tensor] = {}
        for start in range(0, len(batch.images), self.micro_batch):
            part = slice(start, start + self.micro_batch)
            more_follow = part.stop < len(batch.images) and isinstance(self.replica, DistributedDataParallel)
            with self.replica.no_sync() if more_follow else nullcontext():  # type: ignore[operator]
                targets, noise = batch.targets[part].to(self.device), Noise(batch.seeds[part], self.device)
                hints = Hints(targets, len(totals.targets), totals.slots, noise, index / self.settings.steps)
                guidance = self.settings.guidance(hints) if self.model.training else {}
                with autocast(self.device, self.settings.precision):
                    output = self.replica(batch.images[part].to(self.device, non_blocking=True), **guidance)
                terms = self.criterion(output, targets, totals, noise)
                loss = torch.stack(list(terms.values())).sum()
                (loss * self.processes.count).backward()  # the processes' gradients are averaged
            self.predictions = output.predictions
            sums = {name: sums.get(name, 0) + term.detach() for name, term in terms.items()}
        return sums


def seed_generators(seed: int, device: torch.device) -> None:
    (torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator).manual_seed(
        seed
    )


def _tracks_statistics(module: nn.Module) -> bool:
    return getattr(module, "track_running_stats", False) and module.training
