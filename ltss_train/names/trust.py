"""How far to trust each class's name. Neither tower has seen the training masks, so those are a fair test of it."""

import re

import numpy as np
import torch
from torch import Tensor

from ltss_data.datasets.dataset import Split
from ltss_data.labels.classes import IGNORE, ClassTable, is_background
from ltss_data.masks.pictures import as_rgb, resized
from ltss_data.stats.counts import ClassCounts
from ltss_data.support.errors import printable, some
from ltss_data.support.progress import log, track
from ltss_train.data.augment import input_shape
from ltss_train.names.prior import NamePrior
from ltss_train.names.siglip import Checkpoint
from ltss_train.precision import autocast
from ltss_train.processes import upload
from ltss_train.settings import Settings

TEMPLATES = "a photo of a {}.", "{}"
PHOTOS_PER_CLASS = 4
FEWEST_PHOTOS = 100
SHARPNESS = 12  # a telling name's AUC has the density k·AUC^(k − 1), and a useless one's is uniform
LEAST_TRUST = 0.1
LARGEST_SHARE = 0.9  # so that good names cannot vouch for a bad one
_PLACEHOLDER = re.compile(r"(class|label|category)?[ -]*\d+|#[0-9a-f]{6}", re.IGNORECASE)


def words_for(classes: ClassTable) -> list[str]:
    return [classes.descriptions.get(name, name).replace("_", " ") for name in classes.names]


def is_telling(words: str) -> bool:
    """Whether they could say how a class looks."""
    return not (is_background(words) or _PLACEHOLDER.fullmatch(words))


@torch.no_grad()
def fit_prior(split: Split, settings: Settings, device: torch.device) -> NamePrior:
    checkpoint, classes, words = Checkpoint(settings.name_model), split.classes, words_for(split.classes)
    prior = NamePrior(checkpoint.image_tower(), len(classes)).to(device)
    with autocast(device, settings.precision):
        texts = checkpoint.embed([template.format(word) for word in words for template in TEMPLATES], device)
        prior.texts = torch.nn.functional.normalize(texts.unflatten(0, (len(words), -1)).sum(1), dim=1)
        scores, labels = _region_scores(prior, split, settings)
    usual, aucs = against_others(scores, labels)
    has_name = np.array(list(map(is_telling, words)))
    trust = has_name * trust_in(np.where(has_name, aucs, np.nan))
    for name, values in {"usual": usual, "trust": trust, "photos": split.counts.weights()}.items():
        prior.get_buffer(name).copy_(torch.from_numpy(values))
    doubted = [printable(classes.names[label]) for label in np.flatnonzero(has_name & (trust < 0.5))]
    log.info(
        f"{has_name.sum() - len(doubted):,} of {has_name.sum():,} class names fit their training masks."
        + (f" These count for little or nothing: {some(doubted)}." if doubted else "")
    )
    return prior


def _region_scores(prior: NamePrior, split: Split, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """Of each class's true region in a few of its images: the scores (N, C), and the classes (N,)"""
    scores, labels, device = [], [], prior.texts.device
    rows = telling_rows(split.counts)
    with track("Testing the class names", len(rows)) as advance:
        for row in rows:
            picture, label_map = split.sample(split.ids[row])
            shape = input_shape(label_map.shape, settings, settings.size, settings.max_size)
            image = upload(resized(as_rgb(picture), shape).copy(), device).permute(2, 0, 1)[None]
            present, regions = regions_of(label_map, (prior.tower.side, prior.tower.side))
            scores.append(prior.scores(image, upload(regions, device)[None])[0].cpu().numpy())
            labels.append(present)
            advance()
    return np.concatenate(scores), np.concatenate(labels)


def regions_of(label_map: np.ndarray, grid: tuple[int, int]) -> tuple[np.ndarray, Tensor]:
    """The classes (K,), and each one's pixels in each cell of the grid (K, h·w)."""
    rows, columns = (np.arange(length) * side // length for length, side in zip(label_map.shape, grid))
    cells = grid[0] * grid[1]
    codes = (label_map - np.int64(IGNORE)) * cells + (rows[:, None] * grid[1] + columns)
    pixels = np.bincount(codes.ravel(), minlength=(int(label_map.max()) + 2) * cells).reshape(-1, cells)[1:]
    present = np.flatnonzero(pixels.any(1))
    return present, torch.from_numpy(pixels[present]).float()


def telling_rows(counts: ClassCounts) -> list[int]:
    """Few images, which hold each class several times. The rarest classes choose first."""
    weights, rng = counts.weights(), np.random.default_rng(0)
    wanted = max(PHOTOS_PER_CLASS, FEWEST_PHOTOS // int(np.count_nonzero(weights)))
    chosen: set[int] = set()
    for label in np.argsort(weights, kind="stable"):
        holders = rng.permutation(counts.rows[counts.classes == label]).tolist()
        lacking = wanted - len(chosen.intersection(holders))
        chosen.update([row for row in holders if row not in chosen][: max(0, lacking)])
    return sorted(chosen)


def against_others(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(C,) twice: a name's mean score on other classes' regions, and how often its own regions beat one of those."""
    usual, aucs = scores.mean(0), np.full(scores.shape[1], np.nan)
    for label in np.unique(labels):
        own, others = scores[labels == label, label], scores[labels != label, label]
        if len(others):
            usual[label], aucs[label] = others.mean(), (own[:, None] > others).mean()
    return usual, aucs


def trust_in(aucs: np.ndarray) -> np.ndarray:
    """The chance that each name is a telling one. A name without an AUC gets the share of the others that are."""
    is_tested = ~np.isnan(aucs)
    odds = np.where(is_tested, SHARPNESS * aucs ** (SHARPNESS - 1), 1)
    share = 0.5
    for _ in range(200):  # expectation-maximisation, with one useless name thrown in so that luck cannot convince it
        trust = share * odds / (share * odds + 1 - share)
        share = min(LARGEST_SHARE, trust[is_tested].sum() / (is_tested.sum() + 1))
    return np.where(trust < LEAST_TRUST, 0, trust)
