"""build-subset, split and export."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from ltss_cli.console import say, show_json, show_table, suggest
from ltss_cli.data_commands import check_plot, draw
from ltss_cli.flags import Force, Input, Plot, Seed, Weights
from ltss_cli.source import Source
from ltss_data.labels.options import ReadOptions
from ltss_data.support.errors import InputError, plural, printable, some
from ltss_data.support.outputs import FORCE, require_new

if TYPE_CHECKING:
    from ltss_data.datasets.dataset import Dataset
    from ltss_data.datasets.manifest import Manifest
    from ltss_data.runs.run import Run

Out = Annotated[Path | None, Option(help="The manifest to write. By default a new one in the workspace.")]


def build_subset(
    source: Source,
    path: Input = None,
    target_gini: Annotated[float | None, Option(help="The Gini coefficient to reach.")] = None,
    level: Annotated[Literal["image", "pixel"], Option(help="Of the target or the match.")] = "image",
    strategy: Annotated[
        Literal["greedy", "largest"] | None,
        Option(help="The paper's, or the one that keeps most images.", show_default="greedy"),
    ] = None,
    max_removed: Annotated[float | None, Option(help="A number of images, or below 1 a share of them.")] = None,
    min_images: Annotated[int, Option(min=1, help="Every class keeps this many, or all that it has.")] = 1,
    match: Annotated[str | None, Option(help="A CSV of per-class counts to get near to, or 'published'.")] = None,
    from_list: Annotated[Path | None, Option(help="Take the images that this file lists.")] = None,
    benchmark: Annotated[str | None, Option(help="coco-stuff-lt, mhp-v2-lt or ade20k-full.")] = None,
    control: Annotated[bool, Option("--control", help="Also write a random subset of the same size.")] = False,
    seed: Seed = 0,
    out: Out = None,
    force: Force = False,
    plot: Plot = None,
) -> None:
    """Build a long-tailed subset, as a manifest."""
    from ltss_data.datasets.benchmarks import load_benchmark
    from ltss_data.datasets.mask_dataset import MaskDataset
    from ltss_data.datasets.opening import open_dataset
    from ltss_data.subsets import build

    dataset = source.open(path, "split")
    if benchmark and isinstance(dataset, MaskDataset) and not dataset.encodings:  # its masks may lie in any folder
        options = dataset.options.overridden_by(ReadOptions(load_benchmark(benchmark).source))
        dataset = open_dataset(dataset.path, options, workspace=source.workspace, workers=source.workers)
    control_out = out and out.with_name(f"{out.stem}-control.json")
    targets = [out, control_out] if control else [out]
    source.guard([*targets, plot], dataset)
    for target in filter(None, targets):
        check_manifest_path(target, force)
    check_plot(plot)
    manifest = build.build_subset(
        dataset,
        target_gini,
        level=level,
        strategy=strategy,
        max_removed=max_removed,
        min_images=min_images,
        seed=seed,
        match=match,
        from_list=from_list,
        benchmark=benchmark,
        split=source.split,
    )
    aim = f"{target_gini:g}" if target_gini is not None else ""
    name = "-".join(filter(None, (benchmark or dataset.name, manifest.parameters["strategy"], aim)))
    manifests = {"subset": manifest} | (
        {"control": build.build_control(dataset, manifest, source.split)} if control else {}
    )
    if plot:
        whole = dataset.split(source.split)
        subsets = {label: whole.select(subset.train).distribution() for label, subset in manifests.items()}
        draw(plot, {"source": whole.distribution()} | subsets, force, "subset")
    paths = {"manifest": save_manifest(source, manifest, out, name, force)}
    if control:
        paths["control"] = save_manifest(source, manifests["control"], control_out, f"{name}-control", force)
    source.remember(dataset, manifest=paths["manifest"], run=None)

    statistics = manifest.statistics
    if source.json:
        extras = {
            "source": statistics["before"],
            "rank_correlation": statistics["rank_correlation"],
            "match": statistics.get("match"),
        }
        show_json(statistics["after"] | {"names": manifest.source.classes} | extras | paths)
    else:
        _show_subsets(manifests, benchmark)
        say("\n" + "\n".join(f"{kind.capitalize()}: {written}" for kind, written in paths.items()))
        suggest("ltss train --method fm")


def _show_subsets(manifests: "dict[str, Manifest]", benchmark: str | None) -> None:
    from ltss_data.datasets.benchmarks import load_benchmark
    from ltss_data.support.text import number

    statistics = manifests["subset"].statistics
    columns: dict[str, dict[str, Any]] = {"source": statistics["before"]} | {
        label: manifest.statistics["after"] for label, manifest in manifests.items()
    }
    if benchmark:
        definition = load_benchmark(benchmark)
        columns["Table I"] = {"images": definition.images, **definition.published}
    rows = [["Images", *(number(column["images"]) for column in columns.values())]]
    for level in (level for level in ("image", "pixel") if statistics["before"][level]):
        for key, title in (("gini", "Gini"), ("max", "Largest class"), ("min", "Smallest class")):
            rows.append(
                [
                    f"{title}, {level} level",
                    *(number(column[level][key], 4 if key == "gini" else None) for column in columns.values()),
                ]
            )
    show_table(["", *columns], rows)
    say(f"\nRank correlation of the classes with the source: {number(statistics['rank_correlation'], 3)}")
    if match := statistics.get("match"):
        classes = statistics["after"]["classes"]
        say(
            f"Distance from the wanted counts: {match['distance']:.2%}. In the same group: "
            f"{match['same_group']} of {classes} classes."
        )
    if benchmark and definition.target_gini:
        say(f"This is a rebuilt {definition.title}, not the authors' own list of images, which was never released.")


def check_manifest_path(out: Path, force: bool) -> None:
    if out.suffix.lower() != ".json" or out.is_dir():
        raise InputError(f"{out}: a manifest is a file whose name ends in .json.")
    if not force:
        require_new(out, FORCE)


def save_manifest(source: Source, manifest: "Manifest", out: Path | None, name: str, force: bool) -> str:
    from ltss_data.datasets.manifest import write_manifest

    path = out or source.workspace.new_path("manifests", name, ".json")
    write_manifest(path, manifest, force)
    return os.path.abspath(path)


def split(
    source: Source,
    path: Input = None,
    val: Annotated[float, Option(help="The share of the images for val.")] = 0.2,
    test: Annotated[float, Option(help="The share of the images for test.")] = 0.0,
    group_by: Annotated[
        str | None, Option(help="Keep groups together: 'folder', a regular expression on ids, or a CSV of image,group.")
    ] = None,
    seed: Seed = 0,
    out: Out = None,
    force: Force = False,
) -> None:
    """Cut train, val and test splits that keep rare classes on every side."""
    from ltss_data.subsets.splitting import split_dataset

    dataset = source.open_whole(path)
    source.guard([out], dataset)
    if out:
        check_manifest_path(out, force)
    manifest = split_dataset(dataset, val, test, group_by=group_by, seed=seed, split=source.split)
    written = save_manifest(source, manifest, out, f"{dataset.name}-split", force)
    source.remember(dataset, split=written, manifest=written, run=None)
    if source.json:
        return show_json(manifest.statistics | {"manifest": written})
    for name, part in manifest.statistics.items():
        missing = [printable(manifest.source.classes[label]) for label in part["missing_classes"]]
        say(
            f"{name}: {plural(part['images'], 'image')}"
            + (f"; too rare to be here too: {some(missing, 10, '; ')}" if missing else "")
        )
    for name, ids in manifest.lists.items():
        if name not in manifest.statistics:
            say(f"{name}: {plural(len(ids), 'image')} that the dataset had set apart")
    say(f"Manifest: {written}")
    return suggest("ltss train --preset best")


def _data_of(source: Source, run: "Run") -> "Dataset | None":
    return source.run_data(run) if source.dataset or run.dataset_place.exists() else None


def export(
    source: Source,
    path: Annotated[
        str | None,
        Argument(
            metavar="[INPUT]", help="A manifest, a dataset or a run. By default the workspace's.", show_default=False
        ),
    ] = None,
    format: Annotated[
        str,
        Option(
            help="list, mask2former-lt, mmsegmentation, detectron2, huggingface, yolo, csv or json; "
            "for a run, onnx, hub or transformers."
        ),
    ] = "list",
    dataset_format: Annotated[
        str | None, Option(help="What --format is to other commands.", rich_help_panel="Reading the data")
    ] = None,
    out: Annotated[Path | None, Option(help="A new file or folder. By default one in the workspace.")] = None,
    weights: Weights = "last",
    calibrated: Annotated[bool, Option("--calibrated", help="For onnx: put in what `ltss calibrate` saved.")] = False,
    precision: Annotated[
        Literal["fp32", "int8"], Option(help="For onnx: int8 makes a ViT faster, and scores val to show the loss.")
    ] = "fp32",
) -> None:
    """Hand a subset, its class weights or a trained model to other tools."""
    format, checked = format.lower(), {}
    if (calibrated or precision == "int8") and format != "onnx":
        raise InputError("--calibrated and --precision are for --format onnx. Leave them out.")
    if format == "onnx":
        from ltss_train.onnx.export import export_onnx

        run = source.open_run(path)
        source.guard([out])
        out = out or source.workspace.new_path("exports", f"{run.folder.resolve().name}-{format}")
        checked = export_onnx(run, out, weights, calibrated, _data_of(source, run), precision == "int8")._asdict()
    elif format in ("hub", "transformers"):
        from ltss_train.interop.checkpoint import export_transformers
        from ltss_train.interop.hub import export_hub

        if format == "hub" and weights != "last":
            raise InputError("--format hub shares the last weights, which its scores are of. Leave --weights out.")
        run = source.open_run(path)
        source.guard([out])
        out = out or source.workspace.new_path("exports", f"{run.folder.name}-{format}")
        export_hub(run, out, _data_of(source, run)) if format == "hub" else export_transformers(run, out, weights)
    else:
        from ltss_data.datasets import exporting

        format, source.format = exporting.export_format(format), dataset_format
        dataset = source.open(path)
        source.guard([out])
        out = out or source.workspace.new_path("exports", f"{dataset.name}-{format}", exporting.EXPORTS[format][1])
        exporting.export(dataset, format, out, source.split)
        source.remember(dataset)
    show_json({"format": format, "out": str(out), **checked}) if source.json else say(f"Exported: {out}")
    if checked and not source.json:
        suggest(f"ltss predict {shlex.quote(str(out))} PHOTOS")
