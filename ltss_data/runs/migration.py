"""Bringing a stored run's record up to the present format."""

from typing import Any

# Version 1 left these settings out at these values, whatever the model.
_LEFT_OUT_OF_1: dict[str, Any] = {
    "auxiliary_weight": 0.4,
    "backbone_warmup_steps": 0,
    "box_noise": 0.4,
    "box_weight": 5.0,
    "cache_gib": 0.0,
    "category_limit": 1.0,
    "decay_everything": False,
    "denoising_queries": 100,
    "dropout": 0.1,
    "final_lr_factor": 0.0,
    "focal_class_cost": False,
    "focal_masks": False,
    "frozen_blocks": 0,
    "giou_weight": 2.0,
    "hardest_share": 1.0,
    "kept_classes": 50,
    "label_noise": 0.2,
    "layer_decay": 1.0,
    "lr_drops": [],
    "normalisation": None,
    "optimiser": "adamw",
    "pixel_dice_weight": 0.0,
    "point_balance": 0.0,
    "query_groups": 11,
    "ranking_weight": 10.0,
    "redraw_empty": False,
    "sync_norm": False,
    "tile_side": 0,
    "tiled": False,
}


def migrated(record: dict[str, Any]) -> dict[str, Any]:
    """`format_version` stays, as it also says which other files the run has."""
    if record["format_version"] == 1 and isinstance(record.get("settings"), dict):
        # It also holds every other model's settings, which the run's own model passes over.
        record = {"scaling": "type"} | record | {"settings": _LEFT_OUT_OF_1 | record["settings"]}
    return record
