"""Scoring any model's saved predictions: a folder of label images, or detectron2's JSON file."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ltss_data.datasets.dataset import Dataset, Split
from ltss_data.datasets.mask_dataset import MaskDataset
from ltss_data.datasets.opening import DatasetLike, as_dataset
from ltss_data.formats.core.layout import stem_of
from ltss_data.labels.classes import IGNORE, ClassTable
from ltss_data.masks.legend import STRAY
from ltss_data.masks.mask import MISSING, Kind, Mask, UnreadableError
from ltss_data.masks.read import MaskFile
from ltss_data.masks.readings import NO_READING, Readings
from ltss_data.masks.sharing import Sharing
from ltss_data.masks.transparency import TRANSPARENT, alpha_is_label, hidden_by_colour
from ltss_data.runs.leaks import SEEN_FILE, Seen, without_seen
from ltss_data.scoring.confusion import Confusion
from ltss_data.scoring.evaluation import Evaluation
from ltss_data.scoring.prediction_files import PredictionFiles
from ltss_data.support.errors import InputError, bullets, plural, some
from ltss_data.support.files import read_text
from ltss_data.support.parallel import map_chunks
from ltss_data.support.progress import log
from ltss_data.support.ragged import offsets_of

_ROW_BYTES = 3 * 8


class Overlap(NamedTuple):
    """Of one prediction with its mask."""

    rows: bytes = b""  # (K, 3) int64: true code, predicted code and pixels. Bytes leave a worker faster than an array
    problem: str | None = None  # why there are none


def score_predictions(
    dataset: DatasetLike,
    predictions: str | Path,
    *,
    split: str | None = None,
    raw_ids: bool = False,
    seen: Seen = "refuse",
    workers: int | None = None,
) -> Evaluation:
    """Predictions hold train ids, or with `raw_ids` the values of the dataset's own masks. The groups are train's."""
    dataset, predictions = as_dataset(dataset), Path(predictions)
    split = split or (dataset.main_split if len(dataset.split_names) == 1 else "val")
    files = PredictionFiles(predictions)
    overlaps = _overlaps_while_scanning(dataset, split, files)
    truth = dataset.split(split)
    listing, _ = truth.require_masks()
    predicted = files.one_for_each(truth)
    trained_on = {image_id: image_id for image_id in _listed_as_seen(predictions, predicted)}
    truth, seen_counts = without_seen(truth, trained_on, seen, f"the model of {predictions} was")

    def measure(chunk: Sequence[str]) -> dict[str, Overlap]:
        return {image_id: _overlap(listing.masks[image_id].read, predicted[image_id]) for image_id in chunk}

    pending = [image_id for image_id in truth.ids if image_id not in overlaps]
    for measured in map_chunks(measure, pending, "Scoring", workers):
        overlaps |= measured
    table = ClassTable.numbered(truth.classes.names)
    if raw_ids and isinstance(dataset.base, MaskDataset):
        table = dataset.base.layout.raw_table(truth.classes)
    try:
        confusion, problems = _confusion(truth, overlaps, table)
    except InputError as error:
        raise InputError(f"{predictions}: {error}") from error
    if problems:
        raise InputError(_explain(problems, predicted, len(truth.classes), raw_ids))
    _point_out_shift(confusion)

    if "train" not in dataset.split_names:
        log.warning(f"{dataset.path} has no train split, so the groups come from the scored masks.")
    weights = dataset.distribution("train" if "train" in dataset.split_names else split).weights
    about = {"predictions": predictions.resolve().name, "split": split, "raw_ids": raw_ids}
    about |= {"dataset": str(dataset.base.path), "seen": seen_counts}
    return Evaluation(confusion, truth.classes.names, {level: weights[level] for level in ("image", "pixel")}, about)


def _listed_as_seen(folder: Path, predicted: dict[str, MaskFile]) -> list[str]:
    if not (folder / SEEN_FILE).is_file():
        return []
    paths = {stem_of(f"{folder}/{name}") for name in read_text(folder / SEEN_FILE).splitlines()}
    return [image_id for image_id, file in predicted.items() if stem_of(file.path) in paths]


def _overlap(read_truth: Callable[[], Mask], prediction: MaskFile) -> Overlap:
    try:
        true, predicted = read_truth(), prediction.read()
    except UnreadableError as error:
        return Overlap(problem=str(error))
    if predicted.slices != true.slices:
        return Overlap(problem=f"it has {predicted.slices} slices, and its mask {true.slices}")
    height, width = predicted.pixels.shape[:2]
    true_height, true_width = true.pixels.shape[:2]
    if (height, width) != (true_height, true_width):
        return Overlap(problem=f"it is {width}×{height}, and its mask {true_width}×{true_height}")
    return Overlap(true.joint_histogram(predicted).tobytes())


def _overlaps_while_scanning(dataset: Dataset, split: str, files: PredictionFiles) -> dict[str, Overlap]:
    """Of the masks that the scan has yet to decode."""
    if not isinstance(dataset, MaskDataset):
        return {}
    dataset.require_split(split)
    masks = dataset.listing(split).masks

    def measure(image_id: str, true: Mask) -> Overlap | None:
        names = files.names_for(image_id, masks[image_id])
        return _overlap(lambda: true, files.file(names[0], *true.pixels.shape[:2])) if names else None

    by_products = dataset.scan(split, measure).by_products
    overlaps = {image_id: overlap for image_id, overlap in by_products.items() if overlap}
    by_products.clear()  # the dataset keeps its scan, and these are for one set of predictions
    return overlaps


def _confusion(truth: Split, overlaps: dict[str, Overlap], table: ClassTable) -> tuple[Confusion, dict[str, str]]:
    """With what is wrong with each prediction that cannot be scored. `table` reads the predictions' values."""
    _, legend = truth.require_masks()
    problems = {image_id: problem for image_id in truth.ids if (problem := overlaps[image_id].problem)}
    ids = [image_id for image_id in truth.ids if image_id not in problems]
    packed = [overlaps[image_id].rows for image_id in ids]
    true_codes, codes, pixels = np.frombuffer(b"".join(packed), np.int64).reshape(-1, 3).T
    lengths = np.array([len(rows) // _ROW_BYTES for rows in packed], int)
    images = np.repeat(np.arange(len(ids)), lengths)
    true_ids = legend.lookup(true_codes)
    train_ids, values = _train_ids(codes, lengths, table)

    scored = true_ids != IGNORE
    wrong = (train_ids == STRAY) | ((train_ids == IGNORE) & scored)  # void is in order only where the truth is void
    strays = defaultdict(list)
    for image, value in np.unique(np.stack([images[wrong], values[wrong]], axis=1), axis=0).tolist():
        strays[ids[image]].append(value)
    problems |= {image_id: _describe_strays(found) for image_id, found in strays.items()}

    entries = np.stack([true_ids, train_ids, pixels], axis=1)[scored]
    ends = offsets_of(np.bincount(images[scored], minlength=len(ids))).tolist()
    confusion = Confusion(len(truth.classes))
    confusion.images |= {image_id: entries[start:stop] for image_id, (start, stop) in zip(ids, pairwise(ends))}
    return confusion, problems


def _describe_strays(values: list[int]) -> str:
    if NO_READING in values:
        return "it holds colours"
    return "it holds " + some("no-data or transparent pixels" if value == MISSING else value for value in values)


def _train_ids(codes: np.ndarray, lengths: np.ndarray, table: ClassTable) -> tuple[np.ndarray, np.ndarray]:
    """For each code its train id, and the number that it holds. Each prediction has `lengths` of the codes."""
    distinct, places = np.unique(codes, return_inverse=True)
    readings, sharing = Readings.of(distinct).settled(None, table.numbers), Sharing(distinct, [codes], [lengths])
    numbers = {255: IGNORE, 65535: IGNORE} | table.numbers
    if not table.colours and alpha_is_label(readings, sharing):
        readings = readings.by_alpha()
        if len(table) == 2:  # opaque is the object
            numbers[255] = 1
    by_number = np.array([numbers.get(number, STRAY) for number in readings.numbers.tolist()], int)
    by_colour = np.array([table.colours.get(colour, STRAY) for colour in readings.colours.tolist()], int)
    is_colour = readings.kinds == Kind.COLOUR
    # 16-bit colour that is all grey is decoded as numbers.
    is_widened = (readings.kinds == Kind.GREY_16) & (not table.numbers or (by_number == STRAY).any())
    train_ids = np.where((is_colour | is_widened) & bool(table.colours), by_colour, by_number)
    train_ids[readings.no_data & (train_ids == STRAY)] = IGNORE
    clear = hidden_by_colour(readings, is_colour, sharing)
    train_ids[clear] = table.names.index(TRANSPARENT) if TRANSPARENT in table.names else IGNORE
    return train_ids[places], np.where(clear, MISSING, readings.numbers)[places]


def _explain(problems: dict[str, str], predicted: dict[str, MaskFile], classes: int, raw_ids: bool) -> str:
    listed = bullets((f"{predicted[image_id].path}: {cause}" for image_id, cause in problems.items()), 20)
    wanted = "the values of the dataset's own masks" if raw_ids else f"train ids from 0 to {classes - 1}"
    advice = f"A prediction has its mask's size and holds {wanted}."
    if not raw_ids and any(cause.startswith("it holds") for cause in problems.values()):
        if f"it holds {classes}" in problems.values():
            advice += f" The value {classes} suggests that the ids are off by one."
        advice += " For the dataset's own values, pass --raw-ids."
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
