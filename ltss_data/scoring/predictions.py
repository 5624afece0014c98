"""Scoring any model's saved predictions: a folder of label images, or detectron2's JSON file."""

import os
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from ltss_data.classes import IGNORE, ClassTable
from ltss_data.dataset import Dataset, Split
from ltss_data.errors import InputError, bullets, plural, some
from ltss_data.files import read_text, walk
from ltss_data.formats.coco_masks import VOID, PaintedMask
from ltss_data.formats.known import KNOWN
from ltss_data.formats.layout import MASK_EXTENSIONS, stem_of
from ltss_data.formats.readers import download_table
from ltss_data.legend import STRAY
from ltss_data.mask_dataset import MaskDataset
from ltss_data.masks.mask import Kind, Readings, UnreadableError
from ltss_data.masks.read import MaskFile
from ltss_data.opening import DatasetLike, as_dataset
from ltss_data.parallel import map_chunks
from ltss_data.progress import log
from ltss_data.ragged import offsets_of
from ltss_data.scoring.confusion import Confusion
from ltss_data.scoring.evaluation import Evaluation

DETECTRON2_FILE = "sem_seg_predictions.json"
_SUFFIXES = ("", "_leftImg8bit", "_pred", "_prediction")


class Region(msgspec.Struct):
    file_name: str
    category_id: Annotated[int, msgspec.Meta(ge=0, le=VOID)]
    segmentation: msgspec.Raw


def score_predictions(
    dataset: DatasetLike,
    predictions: str | Path,
    *,
    split: str | None = None,
    raw_ids: bool = False,
    workers: int | None = None,
) -> Evaluation:
    """Predictions hold train ids, or with `raw_ids` the values of the dataset's own masks. The groups are train's."""
    dataset, predictions = as_dataset(dataset), Path(predictions)
    split = split or (dataset.main_split if len(dataset.split_names) == 1 else "val")
    truth = dataset.split(split)
    listing, legend = truth.require_masks()
    sources = _find_predictions(predictions, truth)
    table = _raw_table(dataset, truth.classes) if raw_ids else ClassTable.numbered(truth.classes.names)

    def count(chunk: Sequence[str]) -> tuple[dict[str, np.ndarray], dict[str, str]]:
        pairs, problems = {}, {}
        for image_id in chunk:
            try:
                true, predicted = listing.masks[image_id].read(), sources[image_id].read()
                if (size := predicted.pixels.shape[1::-1]) != true.pixels.shape[1::-1]:
                    raise UnreadableError("it is {}×{}, and its mask {}×{}".format(*size, *true.pixels.shape[1::-1]))
                pairs[image_id] = true.joint_histogram(predicted)
            except UnreadableError as error:
                problems[image_id] = str(error)
        if not pairs:
            return {}, problems
        true_codes, codes, pixels = map(np.concatenate, zip(*pairs.values()))
        true_ids, (train_ids, values) = legend.lookup(true_codes), _train_ids(codes, table)
        # A void value is in order only where the truth is void too.
        wrong = (train_ids == STRAY) | ((train_ids == IGNORE) & (true_ids != IGNORE))
        entries, scored = np.stack([true_ids, train_ids, pixels], axis=1), true_ids != IGNORE
        counted = {}
        for image_id, (start, stop) in zip(
            pairs, pairwise(offsets_of([len(pair[0]) for pair in pairs.values()]).tolist())
        ):
            counted[image_id] = entries[start:stop][scored[start:stop]]
            if wrong[start:stop].any():
                found = np.unique(values[start:stop][wrong[start:stop]]).tolist()
                problems[image_id] = "it holds " + ("colours" if Readings.NO_READING in found else some(found))
        return counted, problems

    confusion = Confusion(len(truth.classes))
    problems: dict[str, str] = {}
    for counted, failed in map_chunks(count, truth.ids, "Scoring", workers):
        confusion.images |= counted
        problems |= failed
    if problems:
        raise InputError(_explain(problems, sources, len(truth.classes), raw_ids))
    _point_out_shift(confusion)
    if "train" not in dataset.split_names:
        log.warning(f"{dataset.path} has no train split, so the groups come from the scored masks.")
    weights = dataset.distribution("train" if "train" in dataset.split_names else split).weights
    about = {"predictions": predictions.resolve().name, "split": split, "raw_ids": raw_ids}
    return Evaluation(confusion, truth.classes.names, {level: weights[level] for level in ("image", "pixel")}, about)


def _train_ids(codes: np.ndarray, table: ClassTable) -> tuple[np.ndarray, np.ndarray]:
    """For each code its train id, and the number that it holds."""
    distinct, places = np.unique(codes, return_inverse=True)
    readings = Readings.of(distinct)
    numbers = {255: IGNORE, 65535: IGNORE} | table.numbers
    train_ids = [
        table.colours.get(colour, STRAY) if kind == Kind.COLOUR and table.colours else numbers.get(number, STRAY)
        for kind, number, colour in zip(readings.kinds.tolist(), readings.numbers.tolist(), readings.colours.tolist())
    ]
    return np.array(train_ids)[places], readings.numbers[places]


def _raw_table(dataset: Dataset, classes: ClassTable) -> ClassTable:
    base = dataset.base
    if isinstance(base, MaskDataset) and (categories := base.layout.category_values):
        return ClassTable(
            classes.names, {category: classes.numbers.get(value, IGNORE) for category, value in categories.items()}
        )
    if base.format in KNOWN and (download := download_table(base.format)).names == classes.names:
        return ClassTable(
            classes.names, dict.fromkeys(KNOWN[base.format].raw_ignored, IGNORE) | download.numbers, classes.colours
        )
    return classes


def _find_predictions(path: Path, truth: Split) -> dict[str, MaskFile]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Check the path.")
    tree = walk(path, lambda folder: folder != "overlays/") if path.is_dir() else {}
    names = [
        folder + name for folder, names in tree.items() for name in names if name.lower().endswith(MASK_EXTENSIONS)
    ]
    if path.is_dir() and not names and (path / DETECTRON2_FILE).is_file():
        path = path / DETECTRON2_FILE
    regions: dict[str, list[tuple[int, msgspec.Raw]]] = defaultdict(list)
    if path.is_file():
        try:
            for region in msgspec.json.decode(read_text(path), type=list[Region]):
                regions[region.file_name].append((region.category_id, region.segmentation))
        except msgspec.DecodeError as error:
            raise InputError(f"{path}: not in the form of detectron2's {DETECTRON2_FILE}: {error}.") from error
        names = list(regions)

    by_ending = defaultdict(list)
    for name in names:
        parts = stem_of(name).replace("\\", "/").split("/")
        for start in range(len(parts)):
            by_ending["/".join(parts[start:])].append(name)
    masks, missing = truth.require_masks()[0].masks, []
    sources: dict[str, MaskFile] = {}
    for row, image_id in enumerate(truth.ids):
        stems = [*(image_id + suffix for suffix in _SUFFIXES), stem_of(os.path.basename(masks[image_id].path))]
        found = next(filter(None, map(by_ending.get, stems)), [])
        if len(found) > 1:
            raise InputError(f"{path}: several files could be the prediction for {image_id}: {some(found)}. Keep one.")
        if not found:
            missing.append(image_id)
        elif regions:
            height, width = truth.counts.sizes[row].tolist()  # type: ignore[index]
            sources[image_id] = PaintedMask(f"{path} ({found[0]})", 0, (height, width), VOID, regions[found[0]])
        else:
            sources[image_id] = MaskFile(f"{path}/{found[0]}")
    if missing:
        raise InputError(
            f"{path} has no prediction for {len(missing):,} of the {plural(len(truth.ids), 'image')} of {truth.origin}:"
            f"{bullets(missing, 20)}Each needs a PNG, TIFF or BMP file with its name. Check --split."
        )
    return sources


def _explain(problems: dict[str, str], sources: dict[str, MaskFile], classes: int, raw_ids: bool) -> str:
    listed = bullets((f"{sources[image_id].path}: {cause}" for image_id, cause in problems.items()), 20)
    wanted = "the values of the dataset's own masks" if raw_ids else f"train ids from 0 to {classes - 1}"
    advice = f"A prediction has its mask's size and holds {wanted}."
    if not raw_ids and any(cause.startswith("it holds") for cause in problems.values()):
        shifted = f"it holds {classes}" in problems.values()
        advice += (
            f" The value {classes} suggests that the ids are off by one." * shifted
            + " For the dataset's own values, pass --raw-ids."
        )
    return f"{plural(len(problems), 'prediction')} cannot be scored:{listed}{advice}"


def _point_out_shift(confusion: Confusion) -> None:
    _, truth, prediction, pixels = confusion.columns()
    agreement = {shift: pixels[prediction == truth + shift].sum() / max(1, pixels.sum()) for shift in (-1, 0, 1)}
    for shift, word in ((1, "high"), (-1, "low")):
        # One class that is mistaken for its neighbour is no shift.
        if agreement[shift] > max(0.2, 2 * agreement[0]) and len(np.unique(truth[prediction == truth + shift])) > 1:
            log.warning(
                f"The predicted ids look off by one (too {word}): {agreement[shift]:.0%} of the pixels would be right "
                f"after a shift, and {agreement[0]:.0%} are now. "
                "Check --raw-ids, and reduce_zero_label in the model's tools."
            )
