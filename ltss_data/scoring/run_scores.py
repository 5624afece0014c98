"""The scores that a run keeps under `eval/`: where each kind goes, and whether they are up to date."""

import zlib
from pathlib import Path
from typing import Any

import msgspec

from ltss_data.datasets.dataset import Dataset
from ltss_data.datasets.identity import content_digests, identify
from ltss_data.labels.options import ReadOptions
from ltss_data.runs.leaks import Seen
from ltss_data.runs.run import Run
from ltss_data.scoring.evaluation import Evaluation
from ltss_data.scoring.groupings import require_grouping
from ltss_data.support.files import read_json


def save_scores(
    run: Run,
    evaluation: Evaluation,
    scores: dict[str, Any],
    other_data: str | Path | None = None,
    options: ReadOptions | None = None,
) -> Path:
    """Into the run's folder for these very weights, inference, groups and data, which is all that they replace."""
    folder = scores_place(run, scores, other_data, options)
    evaluation.save(folder, scores, force=True)
    return folder


def scores_place(run: Run, scores: dict[str, Any], other_data: str | Path | None, options: ReadOptions | None) -> Path:
    about, inference, levels = scores["about"], scores["about"]["inference"], list(scores["groups"])
    reading = run.record.data.options.overridden_by(options or ReadOptions())
    departures = {
        "best": about["weights"] == "best",
        "calibrated": about["calibrated"],
        "sliding": inference["sliding"],
        "flip": inference["flip"],
        "second-look": inference["second_look"],
        "x" + "+".join(f"{scale:g}" for scale in inference["scales"]): list(inference["scales"]) != [1],
        inference["precision"]: inference["precision"] != "auto",
        f"tiles{inference['tile_side']}": inference["tile_side"] is not None,
        seen_variant(about["seen"]["policy"]): True,
        f"read-{zlib.crc32(msgspec.json.encode(reading)):08x}": reading != run.record.data.options,
        scores["grouping"]: scores["grouping"] != "paper",
        "+".join(levels): levels != require_grouping(scores["grouping"], None),
        f"{scores['miou_rule']}-rule": scores["miou_rule"] != "union",
    }
    return run.scores_folder(about["split"], other_data, *(name for name, applies in departures.items() if applies))


def seen_variant(seen: Seen) -> str:
    """What a folder of scores has in its name."""
    return "" if seen == "refuse" else f"seen-{seen}"


def data_state(dataset: Dataset, split: str) -> dict[str, str]:
    """It changes with any label or picture of the split."""
    data = dataset.split(split)
    return {"data": data.counts.fingerprint(), **content_digests(identify(dataset, data))}


def has_current_scores(run: Run, folder: Path, state: dict[str, str] | None = None) -> bool:
    if not (folder / "scores.json").exists():
        return False
    about = read_json(folder / "scores.json", dict).get("about", {})
    expected = {"step": run.progress().get("step"), **(state or {})}
    return all(about.get(key) == value for key, value in expected.items())
