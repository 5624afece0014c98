"""Trains detectron2 on the dataset that ltss exported to this folder.

detectron2's DatasetMapper converts masks and pictures to 8 bits, which turns every class id over 255, and the ignore
value 65535, into 255. This mapper keeps them:

    from mapper import Mapper, register

    register("mine")  # as mine_train, mine_val, …
    loader = build_detection_train_loader(cfg, mapper=Mapper(cfg, is_train=True))

Set MODEL.SEM_SEG_HEAD.NUM_CLASSES and IGNORE_VALUE as metadata.json says.
"""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

ROOT = Path(__file__).resolve().parent


def metadata() -> dict[str, Any]:
    return json.loads((ROOT / "metadata.json").read_text(encoding="utf-8"))


def records(split: str) -> list[dict[str, str]]:
    return [
        {"file_name": str(picture), "sem_seg_file_name": str(ROOT / "annotations" / split / f"{picture.stem}.png")}
        for picture in sorted((ROOT / "images" / split).iterdir())
    ]


def register(name: str) -> None:
    from detectron2.data import DatasetCatalog, MetadataCatalog

    for folder in (ROOT / "images").iterdir():
        DatasetCatalog.register(f"{name}_{folder.name}", partial(records, folder.name))
        MetadataCatalog.get(f"{name}_{folder.name}").set(**metadata())


def read_mask(path: str) -> np.ndarray:
    """(H, W) train ids, as floats: detectron2 resizes no integers wider than 8 bits."""
    with Image.open(path) as mask:
        return np.asarray(mask).astype(np.float64)


def read_picture(path: str, value_range: list[float] | None) -> np.ndarray:
    """(H, W, 3) uint8 RGB. Of a picture deeper than 8 bits, `value_range` becomes 0 to 255."""
    if value_range:
        import cv2  # Pillow reads no deep colour

        values: Any = cv2.imread(path, cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
        if values.dtype != np.uint8:
            low, high = value_range
            levels = (np.atleast_3d(values).astype(np.float64).clip(low, high) - low) * (255 / (high - low))
            rgb = np.broadcast_to(levels[..., 2::-1], (*values.shape[:2], 3))
            return np.nan_to_num(rgb).round().astype(np.uint8)
    with Image.open(path) as picture:
        return np.array(picture.convert("RGB"))


class Mapper:
    """In place of DatasetMapper, with its augmentations unless others are given."""

    def __init__(self, cfg: Any, is_train: bool = True, augmentations: list[Any] | None = None) -> None:
        from detectron2.data import DatasetMapper, transforms

        stock = DatasetMapper(cfg, is_train).augmentations
        self.augmentations = stock if augmentations is None else transforms.AugmentationList(augmentations)
        self.is_bgr = cfg.INPUT.FORMAT == "BGR"
        self.value_range = metadata().get("value_range")

    def __call__(self, record: dict[str, Any]) -> dict[str, Any]:
        import torch
        from detectron2.data import transforms

        picture, mask = read_picture(record["file_name"], self.value_range), read_mask(record["sem_seg_file_name"])
        sample = transforms.AugInput(picture[..., ::-1].copy() if self.is_bgr else picture, sem_seg=mask)
        self.augmentations(sample)
        return record | {
            "height": mask.shape[0],
            "width": mask.shape[1],
            "image": torch.from_numpy(sample.image.transpose(2, 0, 1).copy()),
            "sem_seg": torch.from_numpy(sample.sem_seg.astype(np.int64)),
        }
