"""A folder with a run's ONNX file, which is checked against torch before it appears."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import onnx_ir as ir

from ltss_data.datasets.dataset import Dataset
from ltss_data.datasets.manifest import relative_location
from ltss_data.datasets.opening import DatasetLike
from ltss_data.prediction.evaluation import evaluate_onnx, run_data
from ltss_data.prediction.onnx_predictor import OnnxPredictor
from ltss_data.runs.exports import EXPORT_FILE, EXPORT_VERSION, ExportRecord, OnnxExport, write_anonymous
from ltss_data.runs.run import ONNX_FILE, Run
from ltss_data.support.errors import InputError, plural
from ltss_data.support.files import write_json, write_text
from ltss_data.support.outputs import open_output, require_new, require_outside
from ltss_data.support.progress import log
from ltss_data.support.text import number
from ltss_train.interop.hub import FILE_KEYS, Scores, data_at_hand, model_card, stored_scores
from ltss_train.models.networks import brief
from ltss_train.onnx.graph import OPSET, model_around
from ltss_train.onnx.int8 import to_int8
from ltss_train.onnx.network import network_graph, unfit
from ltss_train.prediction.evaluation import evaluate
from ltss_train.prediction.predictor import Inference, Predictor

CHECKED_PICTURES, CHECKED_SIDE = 3, 2048
LEAST_AGREEMENT, LEAST_INT8_AGREEMENT = 0.995, 0.8
ONE_FILE_BYTES = 2**31 - 2**26  # protobuf's limit, less room for the graph


class Checked(NamedTuple):
    agreement: float  # the share of pixels that get torch's label
    int8_change: dict[str, float | None] | None  # of val's "miou" and image-level "rare", in points


def export_onnx(
    run: Run | str | Path,
    out: str | Path,
    weights: str = "last",
    calibrated: bool = False,
    dataset: DatasetLike | None = None,
    int8: bool = False,
) -> Checked:
    """It is checked on the run's data or `dataset`. With `int8` all of val is scored, to show what that costs."""
    run, out = Run.of(run), Path(out)
    require_outside(out, run.data_folders())
    require_new(out)
    predictor = Predictor.load(run, weights, "cpu", Inference(precision="fp32"), calibrated)
    run.warn_if_unfinished()
    with suppress(InputError):
        if not calibrated and run.calibration(predictor.step):
            log.info("The run's calibration is left out, as `predict` leaves it out. --calibrated puts it in.")
    data = run_data(run, dataset) if int8 else data_at_hand(run, dataset)
    pictures = _pictures(run, data, predictor.channels)
    expected = list(map(predictor.labels_of, pictures))
    if int8 and not to_int8(predictor.model):
        raise InputError(f"int8 is for ViTs, and {run.folder} has none. Leave --precision out.")
    full = _full_scores(run, data, weights, calibrated) if int8 and data else None
    calibration = run.calibration(predictor.step) if calibrated else None
    record = ExportRecord(EXPORT_VERSION, _location(run, out), weights, predictor.step, calibration, int8)
    with open_output(out) as folder:
        write_json(folder / EXPORT_FILE, record)
        write_json(folder / "classes.json", dict(enumerate(run.record.classes.names)))
        write_anonymous(run, folder, FILE_KEYS, data)
        _save(predictor, folder / ONNX_FILE)
        export = OnnxExport(folder, record, run)
        agreement = _agreement(
            OnnxPredictor.load(export), pictures, expected, LEAST_INT8_AGREEMENT if int8 else LEAST_AGREEMENT
        )
        if full:
            scores: Scores | None = evaluate_onnx(export, data, seen="skip").scores()
        else:
            variants = ["best"] * (weights == "best") + ["calibrated"] * calibrated
            scores = stored_scores(run, data, *(run.scores_folder("val", None, *variants, own) for own in ("fp32", "")))
        card = model_card(run, scores, "onnx.md", is_for_photos=run.record.scaling == "own", full_scores=full)
        write_text(folder / "README.md", card)
    return Checked(agreement, _change(full, scores) if full and scores else None)


def _full_scores(run: Run, data: Dataset, weights: str, calibrated: bool) -> Scores:
    log.info("Scoring val in full precision and then in int8, to show what that costs.")
    inference = Inference(precision="fp32")
    return evaluate(run, data, weights=weights, inference=inference, calibrated=calibrated, seen="skip").scores()


def _change(full: Scores, own: Scores) -> dict[str, float | None]:
    pairs = {"miou": (full["miou"], own["miou"]), "rare": (full["image"]["rare"], own["image"]["rare"])}
    told = (f"from {number(before, 1)} to {number(after, 1)}" for before, after in pairs.values())
    log.info("int8 takes the mIoU {}, and that of the rare classes {}.".format(*told))
    return {key: None if None in pair else pair[1] - pair[0] for key, pair in pairs.items()}


def _location(run: Run, out: Path) -> str | None:
    """Only if they lie near each other, as a longer path would tell a customer about this machine."""
    if not (location := relative_location(run.folder.resolve(), out)):
        return None
    shared = Path(os.path.commonpath([run.folder.resolve(), out.resolve()]))
    is_near = len(run.folder.resolve().relative_to(shared).parts) <= 3
    return location if is_near and shared != shared.parent and shared not in Path.home().parents else None


def _save(predictor: Predictor, path: Path) -> None:
    log.info("Tracing the network, which takes up to a few minutes.")
    model = model_around(network_graph(predictor, OPSET), predictor.settings)
    scaling = msgspec.to_builtins(predictor.scaling)
    model.metadata_props.update(classes=json.dumps(predictor.classes.names), scaling=json.dumps(scaling))
    size = sum(weight.const_value.nbytes for weight in model.graph.initializers.values() if weight.const_value)
    ir.save(model, path, external_data=f"{path.name}.data" if size > ONE_FILE_BYTES else None)


def _pictures(run: Run, dataset: Dataset | None, channels: int) -> list[np.ndarray]:
    """The last is cut to another shape, in case the data has only one."""
    if dataset is None:
        log.warning(
            "The run's data is not here, so the file is checked on synthetic pictures. --dataset names real ones."
        )
        blocks = np.random.default_rng(0).integers(0, 256, (CHECKED_PICTURES, 8, 11, channels), np.uint8)
        pictures = list(blocks.repeat(40, 1).repeat(40, 2))
    else:
        split = run.reading(dataset.split("val" if "val" in dataset.split_names else None))
        split.require_pictures()
        pictures = [split.view(key)[0][:CHECKED_SIDE, :CHECKED_SIDE] for key in split.ids[:CHECKED_PICTURES]]
    return [*pictures, pictures[0][:, : pictures[0].shape[1] // 2 + 1]]


def _agreement(exported: OnnxPredictor, pictures: list[np.ndarray], expected: list[np.ndarray], least: float) -> float:
    try:
        shares = [(exported.labels_of(picture) == labels).mean() for picture, labels in zip(pictures, expected)]
    except Exception as error:  # onnxruntime's errors share no type
        raise unfit(f"onnxruntime stops with {brief(error)}") from error
    if min(shares) < least:
        raise unfit(f"onnxruntime gives torch's label to only {min(shares):.1%} of a picture's pixels")
    log.info(
        f"On {plural(len(pictures), 'picture')}, onnxruntime gives torch's label to {np.mean(shares):.3%} of pixels."
    )
    return float(np.mean(shares))
