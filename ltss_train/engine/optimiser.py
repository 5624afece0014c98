"""The optimiser's parameter groups, and the schedule."""

import torch
from torch import nn

from ltss_train.models.spec import ModelSpec
from ltss_train.models.vit import Vit
from ltss_train.settings import Schedule

_UNDECAYED = (nn.LayerNorm, nn.GroupNorm, nn.BatchNorm2d, nn.SyncBatchNorm, nn.Embedding)


def build_optimiser(model: nn.Module, settings: ModelSpec) -> torch.optim.Optimizer:
    groups: dict[tuple[float, float, bool], list[nn.Parameter]] = {}
    shares = _pretrained_shares(model, settings)
    for prefix, module in model.named_modules():
        for path, parameter in module.named_parameters(prefix, recurse=False):
            if parameter.requires_grad:
                rests = parameter in shares and settings.backbone_warmup_steps > 0
                key = settings.lr * shares.get(parameter, 1), _decay(module, path, settings), rests
                groups.setdefault(key, []).append(parameter)
    listed = [
        {"params": members, "base_lr": lr, "weight_decay": decay, "rests": rests}
        for (lr, decay, rests), members in groups.items()
    ]
    if settings.optimiser == "adamw":
        return torch.optim.AdamW(listed, fused=True)
    optimiser = torch.optim.SGD(listed, momentum=0.9, fused=True)
    for members in groups.values():  # torch's own would stay uninitialised if the first step were skipped
        optimiser.state.update({parameter: {"momentum_buffer": torch.zeros_like(parameter)} for parameter in members})
    return optimiser


def _pretrained_shares(model: nn.Module, settings: Schedule) -> dict[nn.Parameter, float]:
    """Of the learning rate, for the backbone's parameters. The new layers that make a ViT a pyramid have none."""
    vit = next((module for module in model.modules() if isinstance(module, Vit)), None)
    backbone = getattr(model, "backbone", nn.Identity())
    above = vit.blocks_above() if vit else dict.fromkeys(backbone.parameters(), 0)
    return {parameter: settings.backbone_lr_factor * settings.layer_decay**count for parameter, count in above.items()}


def _decay(module: nn.Module, path: str, settings: ModelSpec) -> float:
    spared = isinstance(module, _UNDECAYED) or path.endswith((".relative_position_bias_table", ".scale"))
    if spared and not settings.decay_everything:
        return 0
    return settings.weight_decay_of(path)


def lr_factor(step: int, settings: Schedule, rests: bool = False) -> float:
    """Of step 0, 1, … A part that `rests` has its own warm-up, after that of the others."""
    rest, warmup = (settings.warmup_steps, settings.backbone_warmup_steps) if rests else (0, settings.warmup_steps)
    progress, floor = step / settings.steps, settings.final_lr_factor
    decay = floor + (1 - floor) * (1 - progress) ** settings.lr_power
    return (
        min(1, max(0, step + 1 - rest) / (warmup + 1)) * decay * 0.1 ** sum(progress >= at for at in settings.lr_drops)
    )
