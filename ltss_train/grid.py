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
from ltss_train.methods import METHODS, parse_method_names
from ltss_train.models import parse_model_name
from ltss_train.presets import setting_name

MAX_RUNS = 2000
_PLURALS = {f"{key}s": key for key in ("dataset", "model", "backbone", "method", "seed", "preset")} | {"run": "runs"}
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


def read_grid(path: Path) -> list[Cell]:
    """The top level applies to every [[runs]] block. Without any, it is the one block."""
    shared = {_PLURALS.get(key, key): value for key, value in read_toml(path).items()}
    blocks = shared.pop("runs", [{}])
    blocks = blocks if isinstance(blocks, list) else [blocks]
    if not (blocks and all(isinstance(block, dict) for block in blocks)):
        raise InputError(f"{path}: write each block of runs under a line [[runs]].")
    cells: list[Cell] = []
    try:
        for block in blocks:
            cells += _cells(dict(_axes(shared)), dict(_axes(block)), MAX_RUNS - len(cells))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return cells


def _axes(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    for key, value in table.items():
        key = prefix + setting_name(_PLURALS.get(key.lower(), key))
        if isinstance(value, dict):
            yield from _axes(value, f"{key}.")
        elif not isinstance(value, list) or (key in _SEQUENCES and not any(isinstance(own, list) for own in value)):
            yield key, [value]
        elif value:
            yield key, value
        else:
            raise InputError(f"`{key}` is an empty list, which leaves no run. Give it a value, or remove it.")


def _cells(shared: dict[str, list[Any]], own: dict[str, list[Any]], room: int) -> Iterator[Cell]:
    has_length = own.keys() & {"steps", "epochs"}
    axes = {key: values for key, values in shared.items() if not (has_length and key in ("steps", "epochs"))} | own
    if math.prod(map(len, axes.values())) > room:
        raise InputError(f"it holds over {MAX_RUNS:,} runs. Split it into several files.")
    for values in product(*axes.values()):
        settings = dict(zip(axes, values))
        dataset, name = settings.pop("dataset", None), settings.pop("name", None)
        methods = parse_method_names(settings.get("method", ""))
        # A method's settings are for the runs that have the method.
        settings = {
            key: value for key, value in settings.items() if key.partition(".")[0] not in {*METHODS} - {*methods}
        }
        varied = [key for key in settings if len(axes[key]) > 1 and key != "seed"]
        if name:
            parts = [str(name), *(_part(key, settings[key]) for key in varied)]
        else:
            parts = [parse_model_name(settings["model"])] if "model" in settings else []
            rest = (key for key in settings if (key in varied or key in own) and key not in ("model", "method", "seed"))
            parts += ["+".join(methods) or "baseline", *(_part(key, settings[key]) for key in rest)]
        yield Cell(None if dataset is None else str(dataset), slug("-".join(parts)), settings)


def _part(key: str, value: Any) -> str:
    key, text = key.rpartition(".")[2], "x".join(map(str, value)) if isinstance(value, list) else str(value)
    return text if key in ("model", "method", "backbone", "preset", "rule") else key + text
