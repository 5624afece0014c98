"""A run as a folder to share: its weights and a model card, without any name, path or thumbnail of its data."""

import re
import shutil
from pathlib import Path
from typing import Any

import jinja2
import timm
from huggingface_hub import snapshot_download

from ltss_data.datasets.dataset import Dataset
from ltss_data.datasets.opening import DatasetLike
from ltss_data.prediction.evaluation import run_data
from ltss_data.runs.exports import write_anonymous
from ltss_data.runs.run import NAMES_FILE, RECORD_FILE, Run
from ltss_data.scoring.evaluation import Evaluation
from ltss_data.scoring.run_scores import data_state, has_current_scores
from ltss_data.stats.measures import frequency_groups, group_names
from ltss_data.support.errors import InputError
from ltss_data.support.files import write_text
from ltss_data.support.outputs import open_output, require_new
from ltss_data.support.progress import log
from ltss_data.support.text import number
from ltss_train.models.networks import brief
from ltss_train.models.weights import settings_of
from ltss_train.settings import PATH_KEYS

Scores = dict[str, Any]
FILE_KEYS = (*PATH_KEYS, "backbone_weights", "name_model")
_COPIED = ("last.safetensors", NAMES_FILE, "calibration.json", "progress.json")
_HUB_NAME = re.compile(r"[\w-][\w.-]*/[\w.-]+")


def export_hub(run: Run | str | Path, out: str | Path, dataset: DatasetLike | None = None) -> None:
    """The folder is itself a run, with the last weights. `dataset` is the run's data, if that has moved."""
    run = Run.of(run)
    data = data_at_hand(run, dataset)
    if not run.is_finished:
        raise InputError(f"{run.folder} is not finished. Continue it with `ltss train --resume {run.folder}` first.")
    require_new(Path(out))
    with open_output(out, run.data_folders()) as folder:
        write_text(folder / "README.md", model_card(run, stored_scores(run, data, run.scores_folder())))
        for name in (name for name in _COPIED if (run.folder / name).is_file()):
            shutil.copyfile(run.folder / name, folder / name)
        write_anonymous(run, folder, FILE_KEYS, data)


def data_at_hand(run: Run, given: DatasetLike | None) -> Dataset | None:
    return run_data(run, given) if given or run.dataset_place.exists() else None


def stored_scores(run: Run, data: Dataset | None, *folders: Path) -> Scores | None:
    """From the first folder whose scores are up to date."""
    state = data_state(data, "val") if data and "val" in data.split_names else None
    for folder in folders:
        if has_current_scores(run, folder, state):
            return Evaluation.load(folder).scores()
    log.warning("The model card has no scores, as `ltss eval` has not scored this very model on val as it is now.")
    return None


def model_card(run: Run, scores: Scores | None, usage: str = "hub.md", **details: object) -> str:
    """`usage` is the template that says how to run it, and `details` are for that."""
    settings, images = settings_of(run), run.counts.weights()
    ious = scores["iou"] if scores else [None] * len(images)
    environment = jinja2.Environment(loader=jinja2.PackageLoader("ltss_train.interop"), keep_trailing_newline=True)
    environment.filters |= {"number": number, "text": _as_text}
    return environment.get_template("card.md").render(
        name=run.folder.resolve().name,
        dataset=run.dataset_place.name,
        usage=usage,
        **details,
        settings=settings,
        images=len(run.counts),
        scores=scores,
        classes=zip(run.record.classes.names, images.tolist(), group_names(frequency_groups(images)), ious),
        licence=getattr(timm.get_pretrained_cfg(settings.backbone), "license", None),
    )


def _as_text(name: str) -> str:
    """Markdown shows a character reference as its character, and never takes it for markup."""
    return re.sub(r"[^\w .,'-]|_", lambda mark: f"&#{ord(mark[0])};", name)


def fetched(run: Run | str | Path) -> Run:
    """A run on disk, or else the one that a hub has under such a name as owner/model."""
    if not isinstance(run, str) or not _HUB_NAME.fullmatch(run) or Path(run).parent.exists():
        return Run.of(run)
    log.warning(f"There is no folder {run}, so the hub's model of that name is taken.")
    try:
        folder = snapshot_download(run, allow_patterns=[*_COPIED, RECORD_FILE, "*.parquet"])
    except Exception as error:  # the hub and the network each have their own types
        raise InputError(f"{run} is no folder, and could not be fetched from the hub ({brief(error)}).") from error
    return Run.open(folder)
