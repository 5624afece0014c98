"""Regions whose label is doubtful, as judged by classifiers that never saw their image. R regions, C classes."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ltss_data.datasets.dataset import Split, telling_slice
from ltss_data.datasets.opening import DatasetLike
from ltss_data.labels.classes import IGNORE
from ltss_data.masks.pictures import as_rgb, resized
from ltss_data.prediction.evaluation import run_data
from ltss_data.runs.run import Run
from ltss_data.runs.suspects import Suspect, write_suspects
from ltss_data.support.errors import InputError
from ltss_data.support.parallel import read_ahead
from ltss_data.support.progress import track
from ltss_train.data.augment import input_shape
from ltss_train.models.feature_cache import caching, feature_folder
from ltss_train.models.spec import ModelSpec
from ltss_train.models.vit import PATCH, VitTaps
from ltss_train.models.weights import load_model, settings_of
from ltss_train.names.trust import regions_of
from ltss_train.precision import autocast
from ltss_train.processes import pick_device, upload
from ltss_train.setup.config import Given
from ltss_train.setup.resolving import resolve_settings

FOLDS = 5
RIDGE = 1.0


@torch.no_grad()
def suspect_labels(
    run: Run | str | Path, count: int = 50, *, dataset: DatasetLike | None = None, device: str = "auto"
) -> list[Suspect]:
    """Of the run's training images, the most doubted first. They are saved in the run, for its report."""
    run = Run.of(run)
    data = run_data(run, dataset)
    split = run.reading(data.split(run.record.data.split))
    split.require_pictures()
    if len(split.ids) < FOLDS:
        raise InputError(f"{split.origin}: labels are judged by other images, and it needs at least {FOLDS}.")
    backbone, settings = _untrained_vit(run, split)
    backbone.eval().to(pick_device(device), memory_format=torch.channels_last)  # type: ignore[call-overload]
    with caching(feature_folder(data), settings.cache_gib):
        features = _region_features(backbone, settings, split)
    rows, labels = split.counts.rows, split.counts.classes
    doubts, rivals = cross_judged(features, torch.from_numpy(labels).long(), torch.from_numpy(rows) % FOLDS)
    names, masks = split.classes.names, split.require_masks()[0].masks
    suspects = []
    for region in doubts.argsort(descending=True, stable=True)[:count].tolist():
        image_id, doubt = split.ids[rows[region]], float(doubts[region])
        if doubt > 0:
            suspects.append(
                Suspect(image_id, masks[image_id].path, names[labels[region]], names[rivals[region]], doubt)
            )
    write_suspects(run, suspects)
    return suspects


def _untrained_vit(run: Run, split: Split) -> tuple[VitTaps, ModelSpec]:
    """A backbone that has learnt from the labels would repeat their mistakes. A frozen one's features are cached."""
    backbone = getattr(load_model(run)[0], "backbone", None)
    if isinstance(backbone, VitTaps) and backbone.is_frozen:
        return backbone, settings_of(run)
    settings = resolve_settings(Given.of([{"preset": "best"}]), split.counts)
    return VitTaps(settings), settings


def _region_features(backbone: VitTaps, settings: ModelSpec, split: Split) -> Tensor:
    """(R, D): for each class in each image, the mean of its tokens. In a volume, those of its largest slice."""
    features = []
    with track("Judging the labels", len(split.ids)) as advance:
        for picture, label_map in read_ahead(split.sample, split.ids):
            if label_map.ndim == 2:
                features.append(_of_regions(backbone, settings, picture, label_map)[1])
            for label in np.unique(label_map[label_map != IGNORE]) if label_map.ndim == 3 else ():
                index = telling_slice(label_map, label)
                present, of_slice = _of_regions(backbone, settings, picture[index], label_map[index])
                features.append(of_slice[torch.from_numpy(present == label)])
            advance()
    return torch.cat(features)


def _of_regions(
    backbone: VitTaps, settings: ModelSpec, picture: np.ndarray, label_map: np.ndarray
) -> tuple[np.ndarray, Tensor]:
    shape, device = (
        input_shape(label_map.shape, settings, settings.size, settings.max_size),
        backbone.normalise.mean.device,
    )
    shown = picture if picture.shape[2] == settings.input_channels else as_rgb(picture)
    with autocast(device, settings.precision):
        taps, grid = backbone(upload(resized(shown, shape).copy(), device).permute(2, 0, 1)[None])
    rows, columns = (-(-side // PATCH) for side in shape)
    tokens = taps[0, :, backbone.width :].unflatten(0, grid)[:rows, :columns].flatten(0, 1).float().cpu()
    present, pixels = regions_of(label_map, (rows, columns))
    return present, (F.normalize(pixels**2, p=1) @ tokens).half()  # tokens on the rim count less


def cross_judged(features: Tensor, labels: Tensor, folds: Tensor) -> tuple[Tensor, Tensor]:
    """(R,) twice: by how much a ridge regression on the other folds prefers another class, and which."""
    features = F.normalize(features.float() - features.mean(0, dtype=torch.float32))
    width, classes = features.shape[1], int(labels.max()) + 1

    def moments(rows: Tensor | slice) -> tuple[Tensor, Tensor]:
        own = features[rows]
        return own.T @ own, torch.zeros(classes, width).index_add_(0, labels[rows], own).T

    gram, sums = moments(slice(None))
    doubts, rivals = torch.empty(len(labels)), torch.empty_like(labels)
    for rows in (folds == fold for fold in folds.unique()):
        own_gram, own_sums = moments(rows)
        scores = features[rows] @ torch.linalg.solve(gram - own_gram + RIDGE * torch.eye(width), sums - own_sums)
        given = labels[rows, None]
        best, rivals[rows] = scores.scatter(1, given, -np.inf).max(1)
        doubts[rows] = best - scores.gather(1, given)[:, 0]
    return doubts, rivals
