"""A sweep's TOML file: settings as for `ltss train`, in which a list stands for one run with each of its values."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from ltss_data.benchmarks import FOLDER
from ltss_data.config_files import read_toml
from ltss_data.errors import InputError
from ltss_data.workspace import slug
from ltss_train.config import require_table, setting_name
from ltss_train.methods import METHODS, parse_method_names
from ltss_train.methods.base import no_effect
from ltss_train.models import parse_model_name

Axes = dict[str, list[Any]]  # the values of each setting

MAX_RUNS = 2000
MAX_LABEL = 200  # file systems allow names of 255
_PLURALS = {f"{key}s": key for key in ("dataset", "model", "backbone", "method", "seed", "preset")}
_SEQUENCES = ("crop", "scales", "lr_drops")  # for these, several values are a list of lists


@dataclass(frozen=True)
class Cell:
    """One run of a grid."""

    dataset: str | None  # as the file names it
    label: str  # the same for all seeds
    settings: dict[str, Any]  # those of a method as "fm.t"


def shipped_grids() -> dict[str, Path]:
    return {path.stem: path for path in sorted((FOLDER / "grids").glob("*.toml"))}


def grid_path(grid: str | Path) -> Path:
    path = Path(grid) if Path(grid).is_file() else shipped_grids().get(str(grid).lower())
    if path is None:
        raise InputError(f"{grid}: no such file. Name a TOML file, or one of {', '.join(shipped_grids())}.")
    return path


def read_grid(path: str | Path, overrides: dict[str, Any] | None = None) -> list[Cell]:
    cells, stated = _cells_and_keys(path, overrides)
    for key in sorted(stated.difference(*(cell.settings for cell in cells))):
        if "." in key:
            no_effect(f"`{key}`", "no run has that method")
    return cells


def needs_dataset(path: str | Path, overrides: dict[str, Any]) -> bool:
    """Whether any run names none."""
    return any(cell.dataset is None for cell in _cells_and_keys(path, overrides)[0])


def _cells_and_keys(path: str | Path, overrides: dict[str, Any] | None) -> tuple[list[Cell], set[str]]:
    """The top level applies to every [[runs]] block. Without any, it is the one block."""
    shared = read_toml(path)
    blocks = shared.pop("runs", None) or shared.pop("run", None) or [{}]
    blocks = blocks if isinstance(blocks, list) else [blocks]
    if not all(isinstance(block, dict) for block in blocks):
        raise InputError(f"{path}: write each block of runs under a line [[runs]].")
    cells: list[Cell] = []
    stated: set[str] = set()
    try:
        for block in blocks:
            common, own, forced = (dict(_axes(table)) for table in (shared, block, overrides or {}))
            cells += _cells(common, own, forced, MAX_RUNS - len(cells))
            stated.update(common, own, forced)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return cells, stated


def _axes(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    spelling: dict[str, str] = {}
    for typed, value in table.items():
        key = prefix + setting_name(_PLURALS.get(typed.lower(), typed))
        if spelling.setdefault(key, typed) != typed:
            raise InputError(f"`{spelling[key]}` and `{typed}` are the same setting. Keep one.")
        require_table(key, value)
        if typed.lower() == "seeds" and not isinstance(value, list):
            raise InputError(f"`seeds = {value}` could be a count or one seed. List them, as in seeds = [0, 1, 2].")
        if isinstance(value, dict):
            yield from _axes(value, f"{key}.")
        elif not isinstance(value, list) or (key in _SEQUENCES and not any(isinstance(own, list) for own in value)):
            yield key, [value]
        elif value:
            yield key, value
        else:
            raise InputError(f"`{key}` is an empty list, which leaves no run. Give it a value, or remove it.")


def _cells(shared: Axes, own: Axes, overrides: Axes, room: int) -> Iterator[Cell]:
    axes: Axes = {}
    for layer in (shared, own, overrides):
        replaced = {"steps", "epochs"} if layer.keys() & {"steps", "epochs"} else set()
        axes = {key: values for key, values in axes.items() if key not in replaced} | layer
    if math.prod(map(len, axes.values())) > room:
        raise InputError(f"it holds over {MAX_RUNS:,} runs. Split it into several files.")
    for values in product(*axes.values()):
        settings = dict(zip(axes, values))
        dataset, name = settings.pop("dataset", None), settings.pop("name", None)
        methods = parse_method_names(settings.get("method", ""))
        if methods and "baseline" in str(settings["method"]).lower():
            raise InputError(
                f'"{settings["method"]}" is one run. For two, write method = ["baseline", "{methods[0]}"].'
            )
        unused = METHODS.keys() - methods
        settings = {key: value for key, value in settings.items() if key.partition(".")[0] not in unused}
        titles = {"model": parse_model_name(settings["model"])} if "model" in settings else {}
        titles["method"] = "+".join(methods) or "baseline"
        # A block's name stands for all that is the same throughout the block.
        parts = [str(name)] if name else []
        parts += [title for key, title in titles.items() if not name or key in overrides or len(axes.get(key, ())) > 1]
        telling = (key for key in settings if len(axes[key]) > 1 or (key in own and not name))
        parts += [_part(key, settings[key]) for key in telling if key not in ("model", "method", "seed")]
        yield Cell(None if dataset is None else str(dataset), "-".join(map(slug, parts))[:MAX_LABEL], settings)


def _part(key: str, value: Any) -> str:
    key, text = key.rpartition(".")[2], "x".join(map(str, value)) if isinstance(value, list) else str(value)
    return text if key in ("backbone", "preset", "rule") else key + text
