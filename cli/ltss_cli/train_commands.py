"""train."""

import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from ltss_cli.console import say, show_json, show_table, suggest, warnings_so_far
from ltss_cli.flags import Input
from ltss_cli.source import Source
from ltss_data.support.errors import InputError, printable, some, unknown


def _setting(help: str, panel: str = "Settings") -> Any:
    return Option(help=help, rich_help_panel=panel, show_default=False)


def train(
    source: Source,
    path: Input = None,
    method: Annotated[
        str | None,
        Option(
            help="baseline (the default), tail (recommended), fm, rfs, copy-paste, seesaw, …; several as fm,rfs; "
            "your own as package.module:Class."
        ),
    ] = None,
    preset: Annotated[
        str | None, Option(help="standard (the default on CUDA), small (the default elsewhere), paper, best or tiny.")
    ] = None,
    config: Annotated[str | None, Option(help="A TOML file of settings, which flags override.")] = None,
    out: Annotated[Path | None, Option(help="The run's folder. By default a new one in the workspace.")] = None,
    resume: Annotated[
        bool, Option("--resume", help="Continue the run named by the argument, --out or the workspace.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show what the run would do.")] = False,
    model: Annotated[
        str | None,
        _setting(
            "mask2former (the default), maskformer, mask-dino, mp-former, group-detr, eomt; "
            "per pixel: deeplabv3plus, semantic-fpn, pspnet, segmenter, rankseg, probe; or package.module:Class."
        ),
    ] = None,
    backbone: Annotated[str | None, _setting("A timm model's name.")] = None,
    backbone_weights: Annotated[
        str | None, _setting("A local file, or none. By default timm's pretrained ones.")
    ] = None,
    init: Annotated[
        str | None, _setting("A run, or a transformers Mask2Former's folder or hub name, to start from.")
    ] = None,
    bands: Annotated[str | None, _setting("Of the pictures, counted from 1, as in 4,3,2. By default all.")] = None,
    unlabelled: Annotated[str | None, _setting("A folder of photos without masks, to learn from too.")] = None,
    teacher: Annotated[
        str | None, _setting("The run that labels those photos. By default the same recipe is trained first.")
    ] = None,
    steps: Annotated[int | None, _setting("Optimiser steps.")] = None,
    epochs: Annotated[float | None, _setting("Instead of --steps.")] = None,
    batch_size: Annotated[int | None, _setting("Images per optimiser step, over all processes.")] = None,
    micro_batch: Annotated[int | None, _setting("Images per forward pass. By default as many as fit.")] = None,
    lr: Annotated[float | None, _setting("The learning rate.")] = None,
    flip: Annotated[
        bool | None,
        Option(
            "--flip/--no-flip",
            help="Mirror half of the images, with left and right classes swapped. "
            "By default on, unless a class with a side has no partner.",
            rich_help_panel="Settings",
            show_default=False,
        ),
    ] = None,
    seed: Annotated[int | None, _setting("By default 0.")] = None,
    device: Annotated[str | None, _setting("auto, cpu, cuda, cuda:N or mps.")] = None,
    precision: Annotated[
        Literal["auto", "bf16", "fp16", "fp32"] | None,
        _setting("auto is bf16 where the hardware has it, and fp16 on older GPUs."),
    ] = None,
    compile: Annotated[
        bool | None,
        Option(
            "--compile/--no-compile",
            help="Compile the network first. By default on CUDA, for runs of 5,000 steps or more.",
            rich_help_panel="Settings",
            show_default=False,
        ),
    ] = None,
    eval_every: Annotated[int | None, _setting("Steps between validations; 0 is never.")] = None,
    assignments: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="KEY=VALUE",
            help="Any setting, such as queries=200 or rfs.t=0.001.",
            rich_help_panel="Settings",
        ),
    ] = None,
    fm_t: Annotated[float | None, _setting("By default the largest frequency among common classes.", "FM")] = None,
    fm_s: Annotated[float | None, _setting("By default 2.", "FM")] = None,
    fm_rule: Annotated[
        Literal["paper", "release"] | None, _setting("Equation 3, or the released code's rule.", "FM")
    ] = None,
    fm_level: Annotated[Literal["image", "pixel"] | None, _setting("Of the frequencies.", "FM")] = None,
) -> None:
    """Train a segmenter, with the frequency-based matcher or another method."""
    flags = dict(locals())
    from ltss_data.runs.run import RECORD_FILE
    from ltss_train.engine import training
    from ltss_train.setup.dry_run import describe
    from ltss_train.setup.planning import plan

    settings = collect_settings(flags | {"workers": source.workers}, assignments)
    named_run = next((given for given in (path, out) if given and (Path(given) / RECORD_FILE).is_file()), None)
    if resume and dry_run:
        raise InputError("--dry-run describes a new run, so it does not go with --resume.")
    if resume and (named_run or not out):  # with an --out that is no run yet, a restarted job's first start begins one
        run = source.open_run(named_run)
        source.remember_run(run)
        data = source.open(path) if path and path != named_run else source.run_data(run)
        training.resume(run, data, config, **settings)
    else:
        if path and path == named_run:
            raise InputError(f"{path} is a run. Pass --resume to continue it, or --init to start from it.")
        dataset = source.open(path)
        if dry_run:
            description = describe(plan(dataset, source.split, config, **settings)) | {"warnings": warnings_so_far()}
            source.remember(dataset)
            return show_json(description) if source.json else _show_plan(description)
        source.guard([out])
        run = training.train(
            dataset,
            split=source.split,
            out=out,
            config=config,
            workspace=source.workspace,
            on_start=lambda run: source.remember(dataset, run=os.path.abspath(run.folder)),
            **settings,
        )
    progress, losses = run.progress(), [record["loss"] for record in run.metrics() if record["kind"] == "train"]
    summary = {"run": os.path.abspath(run.folder), "loss": losses[-1] if losses else None}
    summary |= {"steps": progress.get("step"), "seconds": progress.get("seconds"), "skipped": progress.get("skipped")}
    if summary["skipped"]:
        say(f"Warning: {summary['skipped']} steps were skipped, as their loss was not finite.", "yellow", stderr=True)
    if source.json:
        return show_json(summary)
    say(f"Run: {summary['run']}")
    return suggest("ltss eval")


def collect_settings(flags: dict[str, Any], assignments: list[str] | None) -> dict[str, Any]:
    from ltss_train.setup.config import known_keys, users_layer

    names = known_keys()
    given = {
        name.replace("fm_", "fm."): value
        for name, value in flags.items()
        if value is not None and (name in names or name.startswith("fm_"))
    }
    for assignment in assignments or ():
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, and '{assignment}' has no '='.")
        try:
            given[key.strip()] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            given[key.strip()] = text.strip()
    if taken := sorted(
        given.keys() & {"config", "data", "dataset", "grid", "only", "out", "run", "split", "workspace"}
    ):
        raise unknown("setting", taken[0], sorted(names))  # the Python calls have arguments of these names
    return users_layer(given)


def _show_plan(plan: dict[str, Any]) -> None:
    from ltss_data.support.text import number
    from ltss_train.methods import short_name

    settings = dict(plan["settings"])
    for method, values in plan["settings"]["methods"].items():
        settings |= {f"{short_name(method)}.{key}": value for key, value in values.items()}
    settings["methods"] = ", ".join(settings["methods"]) or "baseline"
    cells = [
        f"{key} = {value:g}" if isinstance(value, float) else f"{key} = {value}" for key, value in settings.items()
    ]
    half = (len(cells) + 1) // 2
    show_table(["Settings", ""], zip(cells[:half], [*cells[half:], ""]), text_columns=2)
    tiles = f"{plan['tiles']:,} tiles from " if plan["tiles"] else ""
    say(f"\n{plan['steps']:,} steps: {plan['epochs']:.1f} epochs of {tiles}{plan['images']:,} images.")
    columns = {"classes": "classes", "seen_baseline": "seen without\nthe method", "seen_method": "seen with it"}
    if "queries" in settings:
        _show_queries(plan)
        columns["matched_method"] = "queries matched\nwith it"
    rows = [[name, *(number(group[key], 0) for key in columns)] for name, group in plan["groups"].items()]
    show_table(["Per class", *columns.values()], rows)


def _show_queries(plan: dict[str, Any]) -> None:
    classes: dict[int, list[str]] = {}
    for name, queries in zip(plan["names"], plan["queries_per_class"]):
        classes.setdefault(queries, []).append(printable(name))
    show_table(
        ["Queries", "Classes"],
        [[str(queries), some(classes[queries], 6, "; ")] for queries in sorted(classes, reverse=True)],
        text_columns=2,
    )
    say(
        f"\nCopies would exceed the {plan['settings']['queries']} queries in {plan['share_short_of_queries']:.2%} of "
        "the images, before cropping and pasting."
    )
