"""Filling the feature cache before the first step, so that the time left is true for both."""

from collections.abc import Iterator
from itertools import islice

import torch
from torch import Tensor

from ltss_data.support.progress import track
from ltss_train.data.augment import Augmentation
from ltss_train.data.samplers import image_stream
from ltss_train.engine.step import Learner
from ltss_train.methods.base import Stages
from ltss_train.models.feature_cache import FeatureCache
from ltss_train.precision import autocast
from ltss_train.prediction.predictor import evaluating


@torch.no_grad()
def fill_cache(cache: FeatureCache, learner: Learner, stages: Stages, first_step: int) -> None:
    """With the images that the remaining steps will draw. Each process takes its share."""
    rows = learner.processes.share(_rows_to_come(stages, first_step))
    if not rows:
        return
    with autocast(learner.device, learner.settings.precision), evaluating(learner.model):
        learner.model(next(_crops(stages, rows[0])))  # shows the cache which parts the network has
        lacking = []
        with track("Checking the feature cache", len(rows)) as advance:
            for row in rows:
                if any([cache.lacking(crop) for crop in _crops(stages, row)]):  # noqa: C419 - each counts as a use
                    lacking.append(row)
                advance()
        with track("Computing features", len(lacking)) as advance:
            for row in lacking:
                if cache.is_full:
                    break
                for crop in _crops(stages, row):
                    for part in cache.lacking(crop):
                        cache.features(part, crop)
                advance()


def _rows_to_come(stages: Stages, first_step: int) -> list[int]:
    settings = stages.settings
    stream = image_stream(stages.sampler, settings.seed, first_step * settings.batch_size)
    return list(dict.fromkeys(islice(stream, (settings.steps - first_step) * settings.batch_size)))


def _crops(stages: Stages, row: int) -> Iterator[Tensor]:
    split = stages.split
    augmentation = Augmentation(stages.settings, split.classes.flipped_ids())
    for crop in augmentation.repeating(*split.sample(split.ids[row])):
        yield torch.from_numpy(crop.image).permute(2, 0, 1)[None]
