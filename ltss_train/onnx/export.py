"""A folder with a run's ONNX file, which is checked against torch before it appears."""

import json
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np
import onnx_ir as ir

from ltss_data.datasets.dataset import telling_slice
from ltss_data.datasets.manifest import relative_location
from ltss_data.datasets.opening import DatasetLike
from ltss_data.prediction.evaluation import run_data
from ltss_data.prediction.onnx_predictor import OnnxPredictor
from ltss_data.runs.exports import EXPORT_FILE, EXPORT_VERSION, ExportRecord, write_anonymous
from ltss_data.runs.run import ONNX_FILE, Run
from ltss_data.support.errors import InputError, plural
from ltss_data.support.files import write_json, write_text
from ltss_data.support.outputs import open_output, require_new, require_outside
from ltss_data.support.progress import log
from ltss_train.interop.hub import FILE_KEYS, model_card
from ltss_train.models.networks import brief
from ltss_train.onnx.graph import OPSET, model_around
from ltss_train.onnx.network import network_graph, unfit
from ltss_train.prediction.predictor import Inference, Predictor

CHECKED_PICTURES, CHECKED_SIDE = 3, 2048
LEAST_AGREEMENT = 0.995
ONE_FILE_BYTES = 2**31 - 2**26  # protobuf's limit, less room for the graph


def export_onnx(
    run: Run | str | Path,
    out: str | Path,
    weights: str = "last",
    calibrated: bool = False,
    dataset: DatasetLike | None = None,
) -> float:
    """Gives the share of pixels on which onnxruntime and torch agree, in pictures of the run's data or `dataset`."""
    run, out = Run.of(run), Path(out)
    require_outside(out, run.data_folders())
    require_new(out)
    predictor = Predictor.load(run, weights, "cpu", Inference(precision="fp32"), calibrated)
    run.warn_if_unfinished()
    with suppress(InputError):
        if not calibrated and run.calibration(predictor.step):
            log.info("The run's calibration is left out, as `predict` leaves it out. --calibrated puts it in.")
    pictures = _pictures(predictor, dataset)
    log.info("Tracing the network, which takes up to a few minutes.")
    model = model_around(network_graph(predictor, OPSET), predictor.settings)
    names, scaling = run.record.classes.names, msgspec.to_builtins(run.record.scaling)
    model.metadata_props.update(classes=json.dumps(names), scaling=json.dumps(scaling))
    calibration = run.calibration(predictor.step) if calibrated else None
    record = ExportRecord(EXPORT_VERSION, _location(run, out), weights, predictor.step, calibration)
    variants = ["best"] * (weights == "best") + ["calibrated"] * calibrated
    with open_output(out) as folder:
        write_json(folder / EXPORT_FILE, record)
        write_json(folder / "classes.json", dict(enumerate(names)))
        write_text(folder / "README.md", model_card(run, run.scores_folder("val", None, *variants), "onnx.md"))
        write_anonymous(run, folder, FILE_KEYS)
        _save(model, folder / ONNX_FILE)
        del model
        return _agreement(OnnxPredictor.load(folder), predictor, pictures)


def _location(run: Run, out: Path) -> str | None:
    """Only if they lie near each other, as a longer path would tell a customer about this machine."""
    location = relative_location(run.folder.resolve(), out)
    return location if location and len([part for part in Path(location).parts if part != ".."]) <= 3 else None


def _save(model: ir.Model, path: Path) -> None:
    size = sum(weight.const_value.nbytes for weight in model.graph.initializers.values() if weight.const_value)
    ir.save(model, path, external_data=f"{path.name}.data" if size > ONE_FILE_BYTES else None)


def _pictures(predictor: Predictor, given: DatasetLike | None) -> list[np.ndarray]:
    """The last is cut to another shape, in case the data has only one."""
    run = predictor.run
    assert run
    if given is None and not run.dataset_place.exists():
        log.warning(
            "The run's data is not here, so the file is checked on synthetic pictures. --dataset names real ones."
        )
        blocks = np.random.default_rng(0).integers(0, 256, (CHECKED_PICTURES, 8, 11, predictor.channels), np.uint8)
        pictures = list(blocks.repeat(40, 1).repeat(40, 2))
    else:
        dataset = run_data(run, given)
        split = run.reading(dataset.split("val" if "val" in dataset.split_names else None))
        samples = map(split.sample, split.ids[:CHECKED_PICTURES])
        pictures = [picture[telling_slice(labels)][:CHECKED_SIDE, :CHECKED_SIDE] for picture, labels in samples]
    return [*pictures, pictures[0][:, : pictures[0].shape[1] // 2 + 1]]


def _agreement(exported: OnnxPredictor, predictor: Predictor, pictures: list[np.ndarray]) -> float:
    try:
        shares = [(exported.labels_of(picture) == predictor.labels_of(picture)).mean() for picture in pictures]
    except Exception as error:  # onnxruntime's errors share no type
        raise unfit(f"onnxruntime stops with {brief(error)}") from error
    if min(shares) < LEAST_AGREEMENT:
        raise unfit(f"onnxruntime gives torch's label to only {min(shares):.1%} of a picture's pixels")
    log.info(
        f"On {plural(len(pictures), 'picture')}, onnxruntime gives torch's label to {np.mean(shares):.3%} of pixels."
    )
    return float(np.mean(shares))
