"""The input of a command: the flags that say how to read a dataset, and the chain that supplies what is left out."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
from typer import Option

from ltss_cli.console import is_first_process, say
from ltss_data.datasets.workspace import Chain, Workspace
from ltss_data.labels.options import ReadOptions
from ltss_data.support.errors import InputError
from ltss_data.support.outputs import require_outside
from ltss_data.support.plugins import import_module

if TYPE_CHECKING:
    from ltss_data.datasets.dataset import Dataset
    from ltss_data.runs.run import Run
    from ltss_data.scoring.evaluation import Evaluation


def _flag(*names: str, help: str, **more: object) -> object:
    return Option(*names, help=help, rich_help_panel="Reading the data", **more)  # type: ignore[call-overload]


@dataclass
class Source:
    """Its fields, but the last, are flags of every command that takes one."""

    split: Annotated[
        Literal["train", "val", "test"] | None, _flag(help="By default val for scores, and train for all else.")
    ] = None
    format: Annotated[
        str | None,
        _flag(
            help="ade20k, ade20k-full, coco-stuff, mhp-v2, cityscapes, voc, coco-json, lvis, … or package.module:Class."
        ),
    ] = None
    classes: Annotated[Path | None, _flag(help="A class list or a colour table.")] = None
    ignore: Annotated[
        list[str] | None,
        _flag(help="A value, colour or class to leave out; may be repeated. 'none' makes 255 a class."),
    ] = None
    palette: Annotated[Literal["index", "colour"] | None, _flag(help="What holds the label in palette masks.")] = None
    snap: Annotated[bool, _flag("--snap", help="Turn stray values into the nearest class.")] = False
    skip_bad: Annotated[bool, _flag("--skip-bad", help="Go on without unreadable masks.")] = False
    photos: Annotated[Path | None, _flag(help="The folder of the pictures, if the labels came without them.")] = None
    dataset: Annotated[Path | None, _flag(help="Where the dataset of a manifest or a run is.")] = None
    workers: Annotated[int | None, _flag(min=0, help="Processes that read files. By default all cores.")] = None
    plugin: Annotated[
        list[str] | None,
        Option(
            metavar="MODULE",
            envvar="LTSS_PLUGINS",
            help="Import your own models, methods or formats, for a stored file that names them; may be repeated.",
        ),
    ] = None
    json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False
    workspace: Workspace = field(default_factory=Workspace)

    def __post_init__(self) -> None:
        for module in self.plugin or ():
            import_module(module.partition(":")[0])

    @property
    def options(self) -> ReadOptions:
        from ltss_data.formats.registry import import_format

        classes = str(self.classes) if self.classes else None
        return ReadOptions(
            self.format and import_format(self.format),
            classes,
            tuple(self.ignore or ()),
            self.palette,
            self.snap,
            self.skip_bad,
            str(self.photos) if self.photos else None,
        )

    def announce(self, text: str) -> None:
        say(text, "bold", stderr=self.json)

    def open(self, path: str | Path | None, link: Literal["dataset", "split", "manifest"] = "manifest") -> "Dataset":
        """The given input, or else the chain's, as far down as `link`."""
        from ltss_data.datasets.opening import open_dataset

        chain, options, copy = self.workspace.chain(), self.options, self.dataset
        if path is None:
            manifest = {"dataset": None, "split": chain.split, "manifest": chain.manifest}[link]
            path = manifest or copy or chain.dataset
            if path is None:
                raise InputError(
                    f"No dataset is named, and the workspace {self.workspace.root} remembers none. "
                    "Give one as the first argument."
                )
            if manifest:
                copy = copy or Path(str(chain.dataset))
            elif not copy:
                options = chain.options.overridden_by(options)
        self.announce(f"Input: {path}" + (f" ({self.split})" if self.split else ""))
        return open_dataset(path, options, source=copy, workspace=self.workspace, workers=self.workers)

    def guard(self, outputs: "Iterable[Path | None]", *inputs: "Dataset | Run | Evaluation") -> None:
        """Before any work: nothing may go into the data of these inputs, or into the workspace's dataset."""
        from ltss_data.datasets.dataset import Dataset
        from ltss_data.datasets.extent import folders_of

        if not (paths := [path for path in outputs if path]):
            return
        keep_out = [Path(place) for place in (self.workspace.chain().dataset, self.dataset) if place]
        for given in inputs:
            keep_out += folders_of(given) if isinstance(given, Dataset) else given.data_folders()
        for path in paths:
            require_outside(path, keep_out)

    def chain_with(self, dataset: "Dataset") -> Chain:
        from ltss_data.datasets.manifest import Subset

        chain = self.workspace.chain()
        if isinstance(dataset, Subset):
            is_split = dataset.manifest.parameters.get("strategy") in ("split", "add")
            return chain.naming_manifest(dataset.path, dataset.base.path, dataset.options, is_split)
        return chain.naming_dataset(dataset.path, dataset.options)

    def remember(self, dataset: "Dataset", **links: str | None) -> None:
        """`links` are what the command made from it. A count table is no link."""
        from ltss_data.datasets.label_datasets import CountTable, ScannedTable

        if is_first_process() and (links or not isinstance(dataset, CountTable | ScannedTable)):
            self.workspace.remember(msgspec.structs.replace(self.chain_with(dataset), **links))

    def open_run(self, path: str | Path | None) -> "Run":
        from ltss_data.runs.run import Run

        path = path or self.workspace.chain().run
        if path is None:
            raise InputError(
                f"No run is named, and the workspace {self.workspace.root} remembers none. "
                "Give one, or run `ltss train`."
            )
        self.announce(f"Input: {path}" + (f" ({self.split})" if self.split else ""))
        run = Run.open(path)
        self.workspace.require_outside(run.dataset_place)
        return run

    def run_data(self, run: "Run") -> "Dataset":
        return run.dataset(self.dataset, self.options, self.workspace, self.workers)

    def remember_run(self, run: "Run") -> None:
        """Naming an older run must not lose the batches that were added to its dataset since."""
        folder, data, chain = os.path.abspath(run.folder), run.record.data, self.workspace.chain()
        if not is_first_process() or chain.run == folder:
            return None
        if chain.dataset == str(run.dataset_place) and _has_batches(chain.split):
            return self.workspace.remember(msgspec.structs.replace(chain, run=folder))
        manifest = os.path.join(folder, "manifest.json") if data.has_manifest else None
        split = manifest if _has_batches(manifest) else None
        return self.workspace.remember(Chain(str(run.dataset_place), data.options, split, manifest, folder))

    def open_whole(self, path: str | None) -> "Dataset":
        """The given input, or else the chain's dataset with the batches that were added to it."""
        return self.open(path, "split" if _has_batches(self.workspace.chain().split) else "dataset")


def _has_batches(manifest: str | None) -> bool:
    from ltss_data.datasets.manifest import read_manifest

    with suppress(InputError):
        return bool(manifest and read_manifest(manifest).source.additions)
    return False
