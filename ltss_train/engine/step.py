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
from ltss_train.engine.network import Network
from ltss_train.engine.optimiser import build_optimiser, lr_factor
from ltss_train.losses.noise import Noise
from ltss_train.losses.targets import Totals
from ltss_train.methods.base import Stages
from ltss_train.models.hints import Hints
from ltss_train.precision import tuned_for_training
from ltss_train.processes import Processes, upload

FIRST_LOSS_SCALE = 256.0
LOSS_SCALE_GROWTH = 2 ** (1 / 500)  # for each good step; an overflow halves it
HEADROOM = 0.1  # of a card, kept free while processes find their micro-batch: later batches may hold more targets


class Learner:
    """A model with its loss and optimiser."""

    def __init__(self, model: nn.Module, stages: Stages, processes: Processes) -> None:
        self.settings = settings = stages.settings
        self.processes, self.device = processes, processes.device
        self.model = model.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.criterion = settings.criterion(stages.matcher, stages.class_loss).to(self.device)
        # These change outside the optimiser, so a step that is skipped or tried again must put them back.
        norms = (module for module in model.modules() if _tracks_statistics(module))
        self.running_state = [*self.criterion.buffers(), *(buffer for norm in norms for buffer in norm.buffers())]
        self.optimiser = build_optimiser(model, settings)
        self.parameters = [parameter for group in self.optimiser.param_groups for parameter in group["params"]]
        self.share = -(-settings.batch_size // processes.count)
        self.micro_batch = settings.micro_batch or self.share
        self.network = Network(model, settings, self.device)
        self.replica: nn.Module = self.network
        # In fp16, small gradients would round to 0.
        self.scales_loss = self.network.dtype == torch.float16
        self.loss_scale = torch.full((), FIRST_LOSS_SCALE if self.scales_loss else 1.0, device=self.device)
        self.has_begun = False

    def totals(self, batch: Batch) -> Totals:
        totals = self.criterion.totals(batch.targets, self.settings.query_count)
        return reduce(Totals.__add__, self.processes.gather(totals))

    def step(self, index: int, batch: Batch, totals: Totals) -> dict[str, Tensor]:
        """This process's part of each loss term, and `skipped`: 1 if a non-finite value left everything as it was.

        The results stay on the device, so that the host never waits for the backward pass.
        """
        with tuned_for_training() if self.device.type == "cuda" else nullcontext():
            terms = self.gradients(index, batch, totals)
        norm = nn.utils.get_total_norm([p.grad for p in self.parameters if p.grad is not None], foreach=True)
        skipped = ~norm.isfinite()
        for group in self.optimiser.param_groups:
            group["lr"] = group["base_lr"] * lr_factor(index, self.settings, group["rests"])
        excess = (norm / self.loss_scale + 1e-6) / (self.settings.clip_norm or torch.inf)
        self._descend(self.loss_scale * excess.clamp(min=1), skipped)
        if self.scales_loss:
            self.loss_scale = (self.loss_scale * torch.where(skipped, 0.5, LOSS_SCALE_GROWTH)).clamp(1, 2**16)
        self.criterion.class_loss.advance(totals, self.predictions)
        for buffer, old in zip(self.running_state, self.state_before):
            torch.where(skipped, old, buffer, out=buffer)
        return terms | {"skipped": skipped.float()}

    def _descend(self, divisor: Tensor, skipped: Tensor) -> None:
        if not divisor.is_mps:
            # As with GradScaler, the fused optimiser divides by `grad_scale` and does nothing if `found_inf` is 1.
            vars(self.optimiser).update(grad_scale=divisor, found_inf=skipped.float())
            self.optimiser.step()
        elif not skipped:  # torch does not promise that of Apple's kernels
            for parameter in self.parameters:
                if parameter.grad is not None:
                    parameter.grad /= divisor
            self.optimiser.step()

    def gradients(self, index: int, batch: Batch, totals: Totals) -> dict[str, Tensor]:
        """Leaves them on the parameters, times `loss_scale`, and gives the loss terms."""
        self.state_before = [buffer.clone() for buffer in self.running_state]
        if not self.has_begun:
            self._begin(index, batch, totals)
        return self._gradients_that_fit(index, batch, totals)

    def _begin(self, index: int, batch: Batch, totals: Totals) -> None:
        self.has_begun = True
        if self.processes.count > 1:
            if not self.settings.micro_batch:
                self._rehearse(index, batch, totals)
            if self.settings.sync_norm and self.device.type == "cuda":  # torch has it only there
                convert_sync_batchnorm(self.model)
            # No step reads another process's batch-norm statistics, and only the first's are validated and saved.
            unsynced: dict = {"forward_sync_buffers" if torch.__version__ >= "2.13" else "broadcast_buffers": False}
            self.replica = DistributedDataParallel(self.network, gradient_as_bucket_view=True, **unsynced)
        if self.settings.compiles(self.device, self.settings.steps - index):
            self.network.start_compiling()

    def _rehearse(self, index: int, batch: Batch, totals: Totals) -> None:
        """Joined processes cannot try a pass again, so each first finds alone how many images fit."""
        # Room for DDP's buckets, and for the optimiser's two moments.
        spare = sum(parameter.nbytes for parameter in self.parameters) * (1 if self.optimiser.state else 3)
        if self.device.type == "cuda":
            spare += int(HEADROOM * torch.cuda.mem_get_info(self.device)[1])
        ballast, failure = torch.empty(spare, dtype=torch.uint8, device=self.device), None
        try:
            self._gradients_that_fit(index, batch, totals)
        except InputError as error:
            failure = error
        del ballast
        self._put_back()
        self.processes.raise_together(failure)
        self.micro_batch = min(self.processes.gather(self.micro_batch))

    def _gradients_that_fit(self, index: int, batch: Batch, totals: Totals) -> dict[str, Tensor]:
        """Where memory runs short, it takes fewer images at a time."""
        while True:
            try:
                return self._accumulate(index, batch, totals)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            if self.micro_batch == 1 or self.settings.micro_batch or self.replica is not self.network:
                fix = (
                    f"Pass --micro-batch {self.micro_batch // 2}"
                    if self.micro_batch > 1
                    else "Lower `crop`, or choose a smaller backbone"
                )
                raise InputError(f"Out of memory on {self.device} with {self.micro_batch} images at a time. {fix}.")
            self._put_back()
            self.micro_batch = -(-self.micro_batch // 2)
            log.warning(f"Out of memory: accumulating each batch from {self.micro_batch} images at a time.")

    def _put_back(self) -> None:
        self.optimiser.zero_grad()
        for buffer, old in zip(self.running_state, self.state_before):
            buffer.copy_(old)

    def _accumulate(self, index: int, batch: Batch, totals: Totals) -> dict[str, Tensor]:
        self.optimiser.zero_grad()
        seed = int(np.random.default_rng([self.settings.seed, 2, index, self.processes.rank]).integers(2**62))
        _seed_dropout(seed, self.device)
        sums: dict[str, Tensor] = {}
        for start in range(0, len(batch.images), self.micro_batch):
            part = slice(start, start + self.micro_batch)
            more_follow = part.stop < len(batch.images) and isinstance(self.replica, DistributedDataParallel)
            with self.replica.no_sync() if more_follow else nullcontext():  # type: ignore[operator]
                terms = self._pass(index, batch, part, totals)
            sums = {name: sums.get(name, 0) + term for name, term in terms.items()}
        return sums

    def _pass(self, index: int, batch: Batch, part: slice, totals: Totals) -> dict[str, Tensor]:
        targets, noise = batch.targets[part].to(self.device), Noise(batch.seeds[part], self.device)
        hints = Hints(targets, len(totals.targets), totals.slots, noise, index / self.settings.steps)
        guidance = self.settings.guidance(hints) if self.model.training else {}
        output = self.replica(upload(batch.images[part], self.device), **guidance)
        self.predictions = output.predictions
        terms = self.criterion(output, targets, totals, noise)
        loss = torch.stack(list(terms.values())).sum()
        (loss * self.loss_scale * self.processes.count).backward()  # the processes' gradients are averaged
        return {name: term.detach() for name, term in terms.items()}


def _seed_dropout(seed: int, device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)
    else:
        torch.default_generator.manual_seed(seed)


def _tracks_statistics(module: nn.Module) -> bool:
    return getattr(module, "track_running_stats", False) and module.training
