"""The datasets that a grid names: where they are, and the benchmarks that are built from them."""

from collections.abc import Mapping
from pathlib import Path

from ltss_data.datasets.benchmarks import benchmark_names, load_benchmark, shipped_manifest
from ltss_data.datasets.dataset import Dataset
from ltss_data.datasets.extent import folders_of
from ltss_data.datasets.manifest import Subset
from ltss_data.datasets.opening import DatasetLike, as_dataset
from ltss_data.datasets.workspace import Workspace, slug
from ltss_data.formats.known import KNOWN
from ltss_data.subsets.build import build_subset
from ltss_data.support.errors import InputError, some, unknown
from ltss_data.support.outputs import require_outside
from ltss_data.support.progress import log


def source_name(name: str) -> str:
    return load_benchmark(name).source if name in benchmark_names() else name


def dataset_places(
    grid: Path, names: list[str | None], default: DatasetLike | None, given: dict[str, DatasetLike]
) -> dict[str | None, DatasetLike | None]:
    """A name that is not given is a path from the grid's folder, or a shipped manifest, or else has no place."""
    named = list(filter(None, names))
    known = sorted({*named, *map(source_name, named)})
    if strangers := sorted(given.keys() - known):
        if not known:
            raise InputError(f"{grid} names no dataset, so drop {strangers[0]}=.")
        raise unknown("dataset", strangers[0], known)
    if None in names and default is None:
        raise InputError(f"{grid} names no dataset. Give one after it.")
    if None not in names and default is not None and len(names) > 1:
        raise InputError(f"{grid} has several datasets: {some(names)}. Give each as --data NAME=FOLDER.")

    def place(name: str | None) -> DatasetLike | None:
        if name is None or (len(names) == 1 and default is not None):
            return default
        if stated := given.get(name) or given.get(source_name(name)):
            return stated
        path = grid.parent / Path(name).expanduser()
        return path if path.exists() else shipped_manifest(name)

    return {name: place(name) for name in names}


def dataset_folders(places: dict[str | None, DatasetLike | None]) -> dict[str | None, str]:
    """A name of its own for each dataset's runs: the end of its path, or all of it where the ends are alike."""
    paths = {name: name or (place.name if isinstance(place, Dataset) else str(place)) for name, place in places.items()}
    for shortened in (lambda path: Path(path).name, str):
        folders = {name: slug(shortened(path).removesuffix(".json")) for name, path in paths.items()}
        if len(set(folders.values())) == len(folders):
            return folders
    raise InputError(f"The datasets {some(paths.values())} are named too much alike. Name them with --data.")


def open_named(name: str | None, place: DatasetLike, out: Path, workspace: Workspace) -> Dataset:
    """A benchmark that is a subset is built from its source, unless a manifest is given for it."""
    dataset = as_dataset(place, workspace)
    require_outside(out, folders_of(dataset))
    if name and source_name(name) in KNOWN and dataset.base.format != source_name(name):
        log.warning(f"{dataset.path} stands for {name}, but is read as {dataset.base.format}. Check --format.")
    if name not in benchmark_names() or isinstance(dataset, Subset) or not load_benchmark(str(name)).target_gini:
        return dataset
    return Subset(out / f"{name}.json", build_subset(dataset, benchmark=name, match="published"), dataset)


def group_source(dataset: Dataset, datasets: Mapping[str, Dataset]) -> str | None:
    """Datasets that are scored on the same images share one's groups, or "rare" would mean other classes in each table.

    It is the first subset that is no control, or else the first of them. None if no other shares its val.
    """
    sharing = {name: other for name, other in datasets.items() if _same_val(dataset, other)}
    if len(sharing) < 2:
        return None
    return next((name for name, other in sharing.items() if _is_cut_down(other)), next(iter(sharing)))


def _same_val(first: Dataset, second: Dataset) -> bool:
    ours, theirs = (dataset.split("val").counts for dataset in (first, second))
    return ours.names == theirs.names and ours.fingerprint() == theirs.fingerprint()


def _is_cut_down(dataset: Dataset) -> bool:
    return isinstance(dataset, Subset) and dataset.manifest.parameters.get("strategy") not in (
        "control",
        "split",
        "add",
    )
