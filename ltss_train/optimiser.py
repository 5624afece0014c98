"""AdamW with Mask2Former's parameter groups, and the polynomial schedule."""

import torch
from torch import nn

from ltss_train.settings import Settings

_UNDECAYED = (nn.LayerNorm, nn.GroupNorm, nn.BatchNorm2d, nn.SyncBatchNorm, nn.Embedding)


def build_optimiser(model: nn.Module, settings: Settings) -> torch.optim.Optimizer:
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for path, module in model.named_modules():
        for name, parameter in module.named_parameters(recurse=False):
            lr = settings.lr * (settings.backbone_lr_factor if path.startswith("backbone") else 1)
            undecayed = isinstance(module, _UNDECAYED) or name in ("relative_position_bias_table", "scale")
            if parameter.requires_grad:
                groups.setdefault((lr, 0 if undecayed else settings.weight_decay), []).append(parameter)
    listed = [{"params": members, "base_lr": lr, "weight_decay": decay} for (lr, decay), members in groups.items()]
    return torch.optim.AdamW(listed, fused=True)


def lr_factor(step: int, settings: Settings) -> float:
    """Of step 0, 1, …"""
    return min(1, (step + 1) / (settings.warmup_steps + 1)) * (1 - step / settings.steps) ** settings.lr_power
