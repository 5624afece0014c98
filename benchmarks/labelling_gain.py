"""What labelling the pool's photos adds to coco-tail's rare classes. Pass a finished run of `--preset best` on it.

Training that preset for each point would take days on a CPU, so a small head stands in: an MLP on single tokens of the
run's frozen ViT, without names. The pool's true masks stand in for the person who labels.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from PIL import Image
from torch import nn

from common import real
from ltss_data import Run, frequency_groups, keep_freed_memory
from ltss_data.masks.pictures import resized
from ltss_train import Predictor
from ltss_train.data.augment import Augmentation, input_shape
from ltss_train.mining.choosing import needs
from ltss_train.mining.pool import Pool, picks_among
from ltss_train.models.feature_cache import caching, feature_folder
from ltss_train.models.vit import PATCH
from ltss_train.names.trust import regions_of
from ltss_train.precision import autocast
from ltss_train.processes import Processes

COUNTS, SEEDS = (25, 50, 100, 200, 400), range(3)
STEPS, BATCH = 300, 1024
TRAINING_DRAWS, SCORED_DRAWS = 3, 8  # of a region's tokens, times the root of their number


class Tokens(NamedTuple):
    features: torch.Tensor  # (N, D)
    labels: torch.Tensor
    pixels: torch.Tensor  # that each stands for


def joined(parts):
    return Tokens(*map(torch.cat, zip(*parts)))


@torch.no_grad()
def drawn(network, image, label_map, draws):
    """Tokens at random pixels of each class. `label_map` covers the image."""
    taps, grid = network.backbone(torch.from_numpy(image.copy()).permute(2, 0, 1)[None])
    cells = tuple(-(-side // PATCH) for side in image.shape[:2])
    tokens = taps[0, :, network.backbone.width :].unflatten(0, grid)[: cells[0], : cells[1]].flatten(0, 1)
    for label, pixels in zip(*regions_of(label_map, cells)):
        count = int(draws * (1 + (pixels > 0).sum().sqrt()))
        chosen = tokens[pixels.multinomial(count, replacement=True)].bfloat16()
        yield Tokens(chosen, torch.full([count], label), torch.full([count], pixels.sum() / count))


@torch.no_grad()
def entropy(network, image):
    logits = network(torch.from_numpy(image.copy()).permute(2, 0, 1)[None]).logits[0].float()
    return torch.special.entr(logits[: image.shape[0] // 4, : image.shape[1] // 4].softmax(2)).sum(2).mean().item()


def rare_iou(train, val, rare, classes, seed):
    torch.manual_seed(seed)
    head = nn.Sequential(nn.Linear(train.features.shape[1], 256), nn.GELU(), nn.Dropout(0.25), nn.Linear(256, classes))
    optimiser = torch.optim.AdamW(head.parameters(), 4e-3, weight_decay=0.5)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, STEPS, pct_start=0.1)
    chances = train.labels.bincount()[train.labels] ** -0.5
    for rows in chances.multinomial(STEPS * BATCH, replacement=True).view(STEPS, BATCH):
        optimiser.zero_grad()
        F.cross_entropy(head(train.features[rows].float()), train.labels[rows]).backward()
        optimiser.step()
        schedule.step()
    with torch.no_grad():
        predicted = torch.cat([head.eval()(part.float()).argmax(1) for part in val.features.split(8192)])
    hits = val.labels.bincount(val.pixels * (predicted == val.labels), classes)
    union = val.labels.bincount(val.pixels, classes) + predicted.bincount(val.pixels, classes) - hits
    return 100 * (hits / union)[rare].mean().item()


def gather(run):
    """The tokens of train, val and each photo of the pool, and the order in which each rule takes those photos."""
    predictor, data = Predictor.load(run, device="cpu"), run.dataset()
    network, settings, train, val = predictor.model.network, predictor.settings, data.split(), data.split("val")
    pool, held = Pool.open(real("coco-tail-pool/photos"), run, data), needs(run.counts.weights(), None)
    truth = {path.stem: path for path in real("coco-tail-pool/truth").rglob("*.png")}
    augment = Augmentation(settings, train.classes.flipped_ids())

    def shown(picture):
        return resized(picture, input_shape(picture.shape[:2], settings, settings.size, settings.max_size))

    with caching(feature_folder(data), settings.cache_gib), autocast(predictor.device, "auto"):
        sightings = pool.shortlist(predictor, held, 0, Processes.join("cpu")).sightings
        crops = (augment.repeating(*sample)[0] for sample in map(train.sample, train.ids))
        labelled = joined(part for crop in crops for part in drawn(network, *crop, TRAINING_DRAWS))
        samples = ((shown(picture), labels) for picture, labels in map(val.sample, val.ids))
        scored = joined(part for sample in samples for part in drawn(network, *sample, SCORED_DRAWS))
        photos, entropies = [], []
        for name in (sighting.identity.image for sighting in sightings):
            image, labels = shown(predictor.read(pool.files[name])), np.array(Image.open(truth[name]), np.int16)
            photos.append(list(drawn(network, image, np.where(labels == 255, -1, labels), TRAINING_DRAWS)))
            entropies.append(entropy(network, image))
    mined = [pick.row for pick in picks_among(sightings, held, max(COUNTS))]
    return labelled, scored, photos, {"ltss mine": mined, "entropy": np.argsort(entropies)[::-1], "chance": None}


def curves(run):
    labelled, scored, photos, orders = gather(run)
    rare, classes = frequency_groups(run.counts.weights())["rare"], len(run.record.classes)

    def score(order, count):
        ious = []
        for seed in SEEDS:
            rows = np.random.default_rng(seed).permutation(len(photos)) if order is None else order
            train = joined([labelled, *(part for row in rows[:count] for part in photos[row])])
            ious.append(rare_iou(train, scored, rare, classes, seed))
        return np.mean(ious)

    none, whole = score(None, 0), score(None, len(photos))
    for rule, order in orders.items():
        yield rule, {0: none} | {count: score(order, count) for count in COUNTS} | {len(photos): whole}


if __name__ == "__main__":
    keep_freed_memory()
    torch.manual_seed(0)
    figure = Figure((6, 3.6), dpi=130, layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "Further photos labelled", "ylabel": "IoU of the rare classes"})
    for rule, curve in curves(Run.open(sys.argv[1])):
        print(f"| {rule} |", " | ".join(f"{iou:.1f}" for iou in curve.values()), "|", flush=True)
        axes.plot(list(curve), list(curve.values()), marker="o", label=rule)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(Path(__file__).parents[1] / "docs/images/labelling-gain.png")
