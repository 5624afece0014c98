"""No score comes from an image that the model was trained on, in its own run or in one that it started from."""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from ltss_data.datasets.dataset import Dataset, Split
from ltss_data.datasets.identity import Identity, find_copies, identify, read_identities
from ltss_data.datasets.manifest import Subset
from ltss_data.runs.run import PICTURES_FILE, RECORD_FILE, Run
from ltss_data.support import sources
from ltss_data.support.errors import InputError, bullets, plural, unknown

Seen = Literal["refuse", "skip", "keep"]  # what to do with images that the model was trained on
SEEN_FILE = "trained_on.txt"  # in a folder of predictions: those whose pictures the model was trained on


def trained_on(model: str | Path, nearby: Dataset | None = None) -> list[Identity]:
    """All that a run, or a folder that was exported from one, has learnt from. Its own images come first.

    If its data has moved, it may be found in `nearby`.
    """
    folder = Path(model)
    if (folder / PICTURES_FILE).is_file():
        return _relocated(read_identities(folder / PICTURES_FILE), nearby and nearby.base)
    if not (folder / RECORD_FILE).is_file():
        return []
    run = Run.open(folder)
    if run.record.format_version > 1:
        raise InputError(f"{folder} has lost its {PICTURES_FILE}, which says what it was trained on. Restore it.")
    parent = run.record.settings.get("init")
    inherited = trained_on(parent, nearby) if parent and Path(parent).resolve() != folder.resolve() else []
    return _named_by(run, nearby and nearby.base) + inherited


def _relocated(identities: list[Identity], dataset: Dataset | None) -> list[Identity]:
    if not dataset or all(sources.is_file(identity.path) for identity in identities):
        return identities
    path_of = {}
    with suppress(InputError):
        path_of = {identity.picture: identity.path for identity in identify(dataset, dataset.split())}
    return [identity._replace(path=path_of.get(identity.picture, identity.path)) for identity in identities]


def _named_by(run: Run, nearby: Dataset | None) -> list[Identity]:
    """A run of format version 1 has only its images' names and counts."""
    with suppress(InputError):
        data, name = run.dataset(workspace=getattr(nearby, "workspace", None)), run.record.data.split
        split = data.source_split(name) if isinstance(data, Subset) else data.split(name)
        if split.counts.row_of.keys() >= set(run.counts.ids):
            return identify(data, split.select(run.counts.ids))
    if not nearby:
        return []
    has_several_classes = np.diff(run.counts.offsets) > 1  # or its counts would fit many images
    known, identities = set(run.counts.checksums(True)[has_several_classes].tolist()), []
    for split in map(nearby.split, nearby.split_names):
        checksums = split.counts.checksums(True).tolist()
        uses = Counter(checksums)  # masks that repeat tell their pictures apart only by name
        same = [
            image_id
            for image_id, checksum in zip(split.ids, checksums)
            if checksum in known and (uses[checksum] == 1 or image_id in run.counts.row_of)
        ]
        identities += identify(nearby, split.select(same))
    return identities


def seen_images(scored: list[Identity], trained: list[Identity]) -> dict[str, str]:
    """The id of each scored image that was trained on, and the id under which it was."""
    return {scored[row].image: trained[other].image for row, other in find_copies(scored, trained)}


def changed_images(now: list[Identity], trained: list[Identity]) -> list[str]:
    """Of a run's own images, those whose picture or mask has since been replaced."""
    return [new.image for new, old in zip(now, trained) if (new.picture, new.mask) != (old.picture, old.mask)]


def describe_seen(seen: dict[str, str], split: Split, trainee: str) -> str:
    listed = (image_id if image_id == twin else f"{image_id}, a copy of {twin}" for image_id, twin in seen.items())
    share = f"{len(seen):,} of its {plural(len(split.ids), 'image')}"
    return f"{split.origin}: {trainee} trained on {share}:{bullets(listed, 5)}"


def seen_advice(seen: dict[str, str], split: Split) -> str:
    if len(seen) == len(split.ids):
        return "Score on other images, or run `ltss split` first and train on that split from the start."
    return (
        f"Pass --seen skip to score the other {len(split.ids) - len(seen):,}, "
        "or --seen keep where a published split must stay whole."
    )


def require_policy(policy: str) -> None:
    if policy not in get_args(Seen):
        raise unknown("value of --seen", policy, get_args(Seen))


def held_out(run: Run, dataset: Dataset, name: str, policy: Seen = "refuse") -> tuple[Split, dict[str, int]]:
    """What may be scored of a split, and how many seen images were skipped and kept."""
    split = dataset.split(name)
    if name == "train" and split.counts.fingerprint() == run.counts.fingerprint():  # asked for in so many words
        return split, {"skipped": 0, "kept": len(split.ids)}
    trainee = f"{run.folder}, or a run that it started from," if run.record.settings.get("init") else str(run.folder)
    seen = seen_images(identify(dataset, split), trained_on(run.folder, dataset))
    return without_seen(split, seen, policy, f"{trainee} was")


def without_seen(split: Split, seen: dict[str, str], policy: Seen, trainee: str) -> tuple[Split, dict[str, int]]:
    require_policy(policy)
    if not seen or policy == "keep":
        return split, {"skipped": 0, "kept": len(seen)}
    if policy == "refuse" or len(seen) == len(split.ids):
        raise InputError(describe_seen(seen, split, trainee) + seen_advice(seen, split))
    return split.select([image_id for image_id in split.ids if image_id not in seen]), {"skipped": len(seen), "kept": 0}
