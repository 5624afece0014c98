"""mine and add: choosing photos to label, and taking them in once they are."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import msgspec
from typer import Argument, Option

from ltss_cli import flags
from ltss_cli.console import is_first_process, say, show_json, show_table, suggest
from ltss_cli.source import Source
from ltss_cli.subset_commands import Out, check_manifest_path, save_manifest
from ltss_data.datasets.workspace import Chain
from ltss_data.support.errors import InputError, plural, some

SHOWN = 10  # rows


def mine(
    source: Source,
    paths: Annotated[
        list[str],
        Argument(
            metavar="[RUN] PHOTOS",
            help="A folder of unlabelled photos, after the run if that is not the workspace's.",
            show_default=False,
        ),
    ],
    count: Annotated[int, Option(min=1, help="How many photos to choose.")] = 50,
    wanted: Annotated[
        list[str] | None, Option("--class", help="Look only for this class, which may be new; may be repeated.")
    ] = None,
    format: flags.LabelFormat = "masks",
    out: Annotated[Path | None, Option(help="A new folder. By default one in the workspace.")] = None,
    confidence: flags.Confidence = False,
    device: flags.Device = "auto",
    precision: flags.Precision = "auto",
) -> None:
    """Choose the unlabelled photos that add most to the rare classes, and pre-label them."""
    from ltss_train.mining.mine import mine as mine_photos

    if len(paths) > 2:
        raise InputError("mine takes a run and one folder. Name the folder that holds the photos.")
    run = source.open_run(paths[0] if len(paths) == 2 else None)
    source.guard([out])
    mined = mine_photos(
        run,
        paths[-1],
        count,
        classes=wanted or (),
        format=format,
        out=out,
        confidence=confidence,
        dataset=source.run_data(run),
        device=device,
        precision=precision,
    )
    if not is_first_process():
        return None
    source.remember_run(run)
    if source.json:
        return show_json(msgspec.to_builtins(mined))
    rows = [
        [choice.file.removeprefix(os.path.abspath(paths[-1]) + os.sep), some(choice.classes, 3)]
        for choice in mined.selected[:SHOWN]
    ]
    show_table(["Photo", "Chosen for"], rows)
    say(f"\n{len(mined.selected):,} of {plural(mined.photos, 'photo')}, with pre-labels: {mined.folder}")
    say(f"Why each was chosen: {os.path.join(mined.folder, 'report.html')}")
    return suggest(f"correct the labels, then ltss add {shlex.quote(mined.folder)}", "ltss add THEIR_EXPORT")


def add(
    source: Source,
    batch: Annotated[Path, Argument(help="Labelled images, in any format that ltss reads.", show_default=False)],
    to: Annotated[str | None, Option(help="A dataset or a manifest. By default the workspace's.")] = None,
    skip_copies: Annotated[
        bool, Option("--skip-copies", help="Leave out copies of val and test photos, which are refused otherwise.")
    ] = False,
    drop_missing: Annotated[bool, Option("--drop-missing", help="Let go of earlier batches that are gone.")] = False,
    out: Out = None,
    force: flags.Force = False,
) -> None:
    """Add labelled images to the training set. The flags for reading are of the batch."""
    from ltss_data.subsets.adding import add_batch

    chain = source.workspace.chain()
    plain = Source(dataset=source.dataset, workers=source.workers, json=source.json, workspace=source.workspace)
    is_remembered = to and os.path.abspath(to) == chain.dataset  # with its reading flags, its val and its batches
    dataset = plain.open(None, "split") if is_remembered else plain.open(to)
    source.guard([out], dataset)
    if out:
        check_manifest_path(out, force)
    manifest = add_batch(dataset, batch, source.options, skip_copies=skip_copies, drop_missing=drop_missing)
    written = save_manifest(source, manifest, out, f"{dataset.base.name}-{len(manifest.train)}", force)
    source.workspace.remember(Chain(str(dataset.base.path), dataset.options, written, written))
    statistics = manifest.statistics
    if source.json:
        return show_json(statistics | {"manifest": written})
    rows = [
        [row["name"], f"{row['before']:,}", f"{row['before'] + row['added']:,}"]
        for row in statistics["classes"][:SHOWN]
    ]
    if rows:
        show_table(["Rarest classes in the batch", "Images before", "Now"], rows)
    if new := statistics["new_classes"]:
        say(f"\nNew classes: {some(new, 20)}")
    say(f"\nAdded {plural(statistics['added'], 'image')}, which makes {statistics['images']:,}. Manifest: {written}")
    return suggest("ltss train --preset best")
