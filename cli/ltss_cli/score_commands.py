"""eval, predict and calibrate."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from typer import Argument, Option

from ltss_cli import flags
from ltss_cli.console import is_first_process, say, show_json, suggest
from ltss_cli.source import Source
from ltss_data.support.errors import InputError

if TYPE_CHECKING:
    from ltss_data.prediction.labeller import Labeller
    from ltss_data.runs.exports import OnnxExport
    from ltss_train.prediction.predictor import Inference


class Views(NamedTuple):
    """The flags that say how a model looks at a picture."""

    sliding: bool = False
    flip: bool = False
    scales: str = "1"
    precision: str = "auto"
    tile_side: int | None = None
    second_look: bool = False

    def inference(self) -> "Inference":
        from ltss_train.prediction.predictor import Inference

        try:
            factors = tuple(map(float, flags.listed(self.scales) or ()))
        except ValueError:
            factors = ()
        return Inference(self.sliding, self.flip, factors, self.precision, self.tile_side, self.second_look)


def _open_export(source: Source, path: str, weights: str, device: str, calibrated: bool, views: Views) -> "OnnxExport":
    """What it does was fixed as it was exported, so a flag may only repeat that."""
    from ltss_data.runs.exports import OnnxExport

    source.announce(f"Input: {path}" + (f" ({source.split})" if source.split else ""))
    export = OnnxExport.open(path)
    differs = {name: value != default for name, value, default in zip(Views._fields, views, Views())} | {
        "precision": views.precision not in ("auto", "auto" if export.record.int8 else "fp32"),
        "device": device not in ("auto", "cpu"),
        "weights": weights not in ("last", export.record.weights),
        "calibrated": calibrated and not export.record.calibration,
    }
    if flag := next(filter(differs.get, differs), None):
        raise InputError(
            f"{path} runs as it was exported, on the CPU. Leave --{flag.replace('_', '-')} out, or name its run."
        )
    return export


def eval(
    source: Source,
    path: Annotated[
        str | None,
        Argument(
            metavar="[RUN]",
            help="A run or its ONNX folder. With --predictions, a dataset or a manifest. By default the workspace's.",
            show_default=False,
        ),
    ] = None,
    levels: flags.Levels = None,
    grouping: flags.Grouping = "paper",
    miou_rule: Annotated[
        Literal["union", "truth"], Option(help="Average over classes in the truth or the prediction, or in the truth.")
    ] = "union",
    per_class: Annotated[bool, Option("--per-class", help="Also print each class's scores, and why it fails.")] = False,
    predictions: Annotated[
        Path | None, Option(help="Score this folder of label images, or detectron2's JSON file.")
    ] = None,
    raw_ids: Annotated[
        bool, Option("--raw-ids", help="The predictions hold the dataset's own values, not train ids.")
    ] = False,
    weights: flags.Weights = "last",
    seen: flags.Seen = "refuse",
    device: flags.Device = "auto",
    out: Annotated[
        Path | None, Option(help="A new folder for the scores. By default one in the run or the workspace.")
    ] = None,
    sliding: flags.Sliding = False,
    flip: flags.Flip = False,
    scales: flags.Scales = "1",
    second_look: flags.SecondLook = False,
    precision: flags.Precision = "auto",
    tile_side: flags.TileSide = None,
    calibrated: flags.Calibrated = False,
) -> None:
    """Score a run or any model's predictions: mIoU overall and for rare, common and frequent classes."""
    from ltss_cli.score_view import show_scores
    from ltss_data.runs.exports import is_onnx_export
    from ltss_data.scoring.evaluation import CONFUSION_FILE, Evaluation
    from ltss_data.scoring.groupings import require_grouping
    from ltss_data.scoring.run_scores import save_scores
    from ltss_data.support.outputs import require_new, require_outside

    require_grouping(grouping, flags.listed(levels))
    if out:
        require_new(out)
    run, views = None, Views(sliding, flip, scales, precision, tile_side, second_look)
    if predictions:
        from ltss_data.scoring.predictions import score_predictions

        dataset = source.open(path)
        source.guard([out], dataset)
        evaluation = score_predictions(
            dataset, predictions, split=source.split, raw_ids=raw_ids, seen=seen, workers=source.workers
        )
        out = out or source.workspace.new_path("scores", evaluation.about["predictions"])
        source.remember(dataset)
    elif path and (Path(path) / CONFUSION_FILE).is_file():
        source.announce(f"Input: {path}")
        evaluation = Evaluation.load(path)
        source.guard([out], evaluation)
    elif path and is_onnx_export(path):
        from ltss_data.prediction.evaluation import evaluate_onnx

        export = _open_export(source, path, weights, device, calibrated, views)
        dataset = source.run_data(export.run)
        source.guard([out], dataset)
        evaluation = evaluate_onnx(export, dataset, split=source.split, seen=seen)
        out = out or source.workspace.new_path("scores", evaluation.about["run"])
    else:
        from ltss_train.prediction.evaluation import evaluate

        run = source.open_run(path)
        dataset, inference = source.run_data(run), views.inference()
        source.guard([out], dataset, run)
        require_outside(run.folder, [dataset.base.path])
        evaluation = evaluate(
            run,
            dataset,
            split=source.split,
            weights=weights,
            device=device,
            inference=inference,
            calibrated=calibrated,
            seen=seen,
        )
        source.remember_run(run)
    scores = evaluation.scores(flags.listed(levels), grouping, miou_rule)
    if out and is_first_process():
        evaluation.save(out, scores)
    elif run and is_first_process():
        out = save_scores(run, evaluation, scores, source.dataset, source.options)
    if source.json:
        return show_json(scores | {"folder": str(out or path)})
    show_scores(scores, per_class)
    say(f"Scores: {out or path}")
    return (
        suggest("ltss report", "ltss mine PHOTOS") if run else suggest(f"ltss report {shlex.quote(str(out or path))}")
    )


def predict(
    source: Source,
    paths: Annotated[
        list[str],
        Argument(
            metavar="[RUN] IMAGES",
            help="An image, a folder or a video, after the run or its ONNX folder if that is not the workspace's run.",
            show_default=False,
        ),
    ],
    out: Annotated[Path | None, Option(help="A new folder. By default one in the workspace.")] = None,
    format: flags.LabelFormat = "masks",
    confidence: flags.Confidence = False,
    overlays: Annotated[bool, Option(help="Also draw the labels over each image, with a legend.")] = True,
    weights: flags.Weights = "last",
    device: flags.Device = "auto",
    sliding: flags.Sliding = False,
    flip: flags.Flip = False,
    scales: flags.Scales = "1",
    second_look: flags.SecondLook = False,
    precision: flags.Precision = "auto",
    tile_side: flags.TileSide = None,
    calibrated: flags.Calibrated = False,
) -> None:
    """Write labels, as masks or for an annotation tool, and overlays."""
    from ltss_data.prediction.label_files import predict_files
    from ltss_data.prediction.video import is_video
    from ltss_data.runs.exports import is_onnx_export
    from ltss_data.support.outputs import dataset_around

    if len(paths) > 2:
        raise InputError("predict takes a run and one image or folder. Name the folder that holds the images.")
    path, images = paths[0] if len(paths) == 2 else None, Path(paths[-1])
    run, views = None, Views(sliding, flip, scales, precision, tile_side, second_look)
    source.guard([out])
    source.workspace.require_outside(dataset_around(images) or images)
    if path and is_onnx_export(path):
        from ltss_data.prediction.onnx_predictor import OnnxPredictor

        export = _open_export(source, path, weights, device, calibrated, views)
        predictor: Labeller = OnnxPredictor.load(export, for_many=images.is_dir() or is_video(images))
    else:
        from ltss_train.prediction.predictor import Predictor

        run = source.open_run(path)
        predictor = Predictor.load(run, weights, device, views.inference(), calibrated)
    out = out or source.workspace.new_path("predictions", (run.folder if run else Path(str(path))).resolve().name)
    count = predict_files(predictor, images, out, overlays, format, confidence)
    if run:
        source.remember_run(run)
    show_json({"images": count, "out": str(out)}) if source.json else say(f"Predictions for {count:,}: {out}")


def calibrate(
    source: Source,
    path: flags.RunInput = None,
    tune_on: Annotated[
        Literal["train", "val", "test"] | None, Option(help="A split held out for tuning. By default it cross-fits.")
    ] = None,
    level: Annotated[
        Literal["image", "pixel"] | None,
        Option(help="Of the class prior. By default image, or pixel for a per-pixel model."),
    ] = None,
    seen: flags.Seen = "refuse",
    device: flags.Device = "auto",
    sliding: flags.Sliding = False,
    flip: flags.Flip = False,
    scales: flags.Scales = "1",
    second_look: flags.SecondLook = False,
    precision: flags.Precision = "auto",
    tile_side: flags.TileSide = None,
) -> None:
    """Tune a logit adjustment for the tail, and show what the frequent classes pay."""
    from ltss_cli.score_view import show_comparison
    from ltss_data.scoring import comparison
    from ltss_train.prediction import calibration

    run = source.open_run(path)
    result = calibration.calibrate(
        run,
        source.run_data(run),
        split=source.split or "val",
        tune_on=tune_on,
        level=level,
        device=device,
        seen=seen,
        inference=Views(sliding, flip, scales, precision, tile_side, second_look).inference(),
    )
    table = comparison.compare(
        [comparison.Entry("unadjusted", result.before), comparison.Entry("adjusted", result.after)]
    )
    source.remember_run(run)
    if source.json:
        return show_json(
            {"tau": result.tau, "fold_taus": result.fold_taus, "tuned_on": tune_on or "other folds", **table}
        )
    show_comparison(table)
    taus = ", ".join(f"{tau:g}" for tau in result.fold_taus)
    how = f"τ was tuned on {tune_on}." if tune_on else f"Each fold was scored with the τ that the others chose: {taus}."
    say(f"\n{how}\nSaved τ = {result.tau:g}.")
    return suggest("ltss predict PHOTOS --calibrated")
