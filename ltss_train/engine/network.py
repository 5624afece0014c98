"""The model as a training step runs it: compiled, or else with few operators."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ltss_data.support.errors import is_out_of_memory
from ltss_data.support.progress import log
from ltss_train.models.layers import GroupNorm, LayerNorm
from ltss_train.models.networks import brief
from ltss_train.models.spec import ModelSpec
from ltss_train.precision import autocast, narrow_type


class Network(nn.Module):
    def __init__(self, model: nn.Module, settings: ModelSpec, device: torch.device) -> None:
        super().__init__()
        self.model, self.device, self.precision = model, device, settings.precision
        self.dtype = narrow_type(device, settings.precision)
        is_host_bound = device.type == "cuda" and self.dtype and settings.has_many_small_layers
        self.narrowed = _narrowed_by_autocast(model) if is_host_bound else []
        self.compiled: Callable[..., Any] | None = None

    def start_compiling(self) -> None:
        log.info("Compiling the network, which takes a few minutes the first time. --no-compile starts at once.")
        self.compiled = torch.compile(self.model.__call__)

    def forward(self, images: Tensor, **guidance: Tensor) -> Any:
        with autocast(self.device, self.precision):
            if self.compiled:
                try:
                    return _with_backward_compiled(self.compiled, images, guidance)
                except Exception as error:  # a fault of the model's own comes again below
                    if is_out_of_memory(error):
                        raise
                    log.warning(f"The network could not be compiled ({brief(error)}). Going on without.")
                    log.debug("Compiling failed here:", exc_info=True)
                    self.compiled = None
            if not self.narrowed:
                return self.model(images, **guidance)
            weights = CastTogether.apply(self.dtype, *(getattr(layer, name) for _, layer, name in self.narrowed))
            by_path = {path: weight for (path, _, _), weight in zip(self.narrowed, weights)}
            return torch.func.functional_call(self.model, by_path, images, guidance, tie_weights=False)


def _with_backward_compiled(compiled: Callable[..., Any], images: Tensor, guidance: dict[str, Tensor]) -> Any:
    """torch would compile it only as it runs, when other processes already wait for this one's gradients."""
    with torch._functorch.config.patch(force_non_lazy_backward_lowering=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"torch\._")  # advice to a network's author
        return compiled(images, **guidance)


def _narrowed_by_autocast(model: nn.Module) -> list[tuple[str, nn.Module, str]]:
    """The path, the layer and the name of each weight that would otherwise be cast on its own, at each use."""
    return [
        (f"{path}.{name}", layer, name)
        for path, layer in model.named_modules()
        if isinstance(layer, nn.Linear | nn.Conv2d | LayerNorm | GroupNorm)
        for name, _ in layer.named_parameters(recurse=False)
    ]


class CastTogether(torch.autograd.Function):
    """fp32 weights to a narrow type in one operator, and their gradients back in another."""

    @staticmethod
    def forward(context: Any, dtype: torch.dtype, *weights: Tensor) -> tuple[Tensor, ...]:
        narrow = _copies(list(weights), dtype)
        context.set_materialize_grads(False)
        context.mark_non_differentiable(*(copy for copy, weight in zip(narrow, weights) if not weight.requires_grad))
        return tuple(narrow)

    @staticmethod
    def backward(context: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        wide = iter(_copies([gradient for gradient in gradients if gradient is not None], torch.float32))
        return None, *(None if gradient is None else next(wide) for gradient in gradients)


def _copies(tensors: list[Tensor], dtype: torch.dtype) -> list[Tensor]:
    copies = [torch.empty_like(tensor, dtype=dtype) for tensor in tensors]
    torch._foreach_copy_(copies, tensors)
    return copies
