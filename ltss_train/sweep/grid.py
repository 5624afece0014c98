"""A sweep's TOML file: settings as for `ltss train`, in which a list stands for one run with each of its values."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from ltss_data.datasets.benchmarks import FOLDER
from ltss_data.datasets.workspace import slug
from ltss_data.support.config_files import read_toml
from ltss_data.support.errors import InputError, unknown
from ltss_train.methods import METHODS, NO_METHOD, parse_method_names, short_name
from ltss_train.methods.base import no_effect
from ltss_train.setup.config import overlaid, setting_name, users_layer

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
        table, dot, _ = key.partition(".")
        if dot and table not in METHODS:
            raise InputError(f"{path}: {unknown('method', table, METHODS)}")
        if dot:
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
            common, particular, forced = (dict(_axes(table)) for table in (shared, block, overrides or {}))
            cells += _cells(common, particular, forced, MAX_RUNS - len(cells))
            stated.update(common, particular, forced)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return cells, stated


def _axes(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    spelling: dict[str, str] = {}
    for typed, value in table.items():
        key = prefix + setting_name(_PLURALS.get(typed.lower(), typed), value)
        if spelling.setdefault(key, typed) != typed:
            raise InputError(f"`{spelling[key]}` and `{typed}` are the same setting. Keep one.")
        if typed.lower() == "seeds" and not isinstance(value, list):
            raise InputError(f"`seeds = {value}` could be a count or one seed. List them, as in seeds = [0, 1, 2].")
        if isinstance(value, dict):
            yield from _axes(value, f"{key}.")
        elif not isinstance(value, list) or (key in _SEQUENCES and not any(isinstance(item, list) for item in value)):
            yield key, [value]
        elif value:
            yield key, value
        else:
            raise InputError(f"`{key}` is an empty list, which leaves no run. Give it a value, or remove it.")


def _cells(shared: Axes, block: Axes, overrides: Axes, room: int) -> Iterator[Cell]:
    axes = overlaid(overlaid(overlaid({}, shared), block), overrides)
    if math.prod(map(len, axes.values())) > room:
        raise InputError(f"it holds over {MAX_RUNS:,} runs. Split it into several files.")
    varying = {key for key, values in axes.items() if len(values) > 1}
    for values in product(*axes.values()):
        settings = dict(zip(axes, values))
        dataset, name = settings.pop("dataset", None), settings.pop("name", None)
        titles = _titles(settings)
        tables = titles["method"].split("+")
        settings = {key: value for key, value in settings.items() if "." not in key or key.partition(".")[0] in tables}
        if name:  # it stands for all that is the same throughout the block
            parts = [str(name), *(title for key, title in titles.items() if key in varying or key in overrides)]
            telling = varying
        else:
            parts, telling = list(titles.values()), varying | block.keys()
        parts += [_part(key, settings[key]) for key in settings if key in telling - {"model", "method", "seed"}]
        yield Cell(None if dataset is None else str(dataset), "-".join(map(slug, parts))[:MAX_LABEL], settings)


def _titles(settings: dict[str, Any]) -> dict[str, str]:
    """Of the model, if one is named, and of the methods."""
    named = users_layer({key: settings[key] for key in ("model", "method") if key in settings})
    methods = parse_method_names(named.get("method", ""))
    if methods and NO_METHOD in map(str.lower, named["method"]):
        raise InputError(f'"{settings["method"]}" is one run. For two, write method = ["{NO_METHOD}", "{methods[0]}"].')
    titles = {"model": short_name(named["model"])} if "model" in named else {}
    return titles | {"method": "+".join(map(short_name, methods)) or NO_METHOD}


def _part(key: str, value: Any) -> str:
    key, text = key.rpartition(".")[2], "x".join(map(str, value)) if isinstance(value, list) else str(value)
    return text if key in ("backbone", "preset", "rule") else key + text
