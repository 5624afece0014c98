"""What a run would do, worked out from the counts alone."""

from typing import Any

import msgspec
import numpy as np

from ltss_data.stats.measures import frequency_groups
from ltss_train.methods.base import Stages


def describe(stages: Stages) -> dict[str, Any]:
    """The figures are for whole images or tiles. A crop holds fewer classes, so they are upper bounds."""
    settings, counts = stages.settings, stages.split.counts
    queries = _queries_per_class(stages)
    wanted = np.bincount(counts.rows, queries[counts.classes], len(counts))
    exposures = {"baseline": _exposure(Stages.baseline(stages.split, settings)), "method": _exposure(stages)}
    present = counts.weights() > 0
    groups: dict[str, Any] = {}
    for name, members in frequency_groups(stages.images.counts.weights()).items():
        classes = [member for member in members if present[member]]
        groups[name] = {"classes": len(classes)}
        for who, (seen, matched) in exposures.items():
            groups[name][f"seen_{who}"] = float(seen[classes].mean()) if classes else None
            groups[name][f"matched_{who}"] = float(matched[classes].mean()) if classes else None
    return {
        "settings": {
            key: value for key, value in msgspec.to_builtins(settings).items() if key not in settings.unused_keys()
        },
        "steps": settings.steps,
        "images": len(stages.images.ids),
        "tiles": len(counts) if stages.split is not stages.images else None,
        "flip_pairs": stages.split.classes.flip_pairs if settings.flip else [],
        "epochs": settings.steps * settings.batch_size / len(counts),
        "queries_per_class": queries.tolist(),
        "share_short_of_queries": float(stages.sampler.shares() @ (wanted > settings.query_count)),
        "groups": groups,
        "names": counts.names,
    }


def _queries_per_class(stages: Stages) -> np.ndarray:
    queries = stages.matcher.queries_per_class
    return np.zeros_like(queries) if stages.settings.per_pixel else queries


def _exposure(stages: Stages) -> tuple[np.ndarray, np.ndarray]:
    """(C,) twice: the samples that would hold each class over the run, and the queries matched to it."""
    counts = stages.split.counts
    missed = 1 - np.bincount(counts.classes, stages.sampler.shares()[counts.rows], len(counts.names))
    for paste in stages.pastes:
        missed *= 1 - paste.chances()
    seen = (1 - missed) * stages.settings.steps * stages.settings.batch_size
    return seen, seen * _queries_per_class(stages)
