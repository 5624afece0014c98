"""How well `ltss mine` and `ltss check` choose, on coco-tail. Pass a finished run of `--preset best` on it.

The pool's true masks are read only to count what was found.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from common import real
from ltss_data import Run, frequency_groups, keep_freed_memory
from ltss_train import mine, suspect_labels

COUNT, WRONG_SHARE = 50, 0.03


def mining(run, scratch):
    rare = set(frequency_groups(run.counts.weights())["rare"])
    truth = real("coco-tail-pool/truth")
    held = {path.stem: rare & set(np.unique(Image.open(path)).tolist()) for path in truth.rglob("*.png")}
    selected = mine(run, real("coco-tail-pool/photos"), COUNT, out=scratch / "mined").selected
    found = [held[Path(choice.file).stem] for choice in selected]
    print(
        f"{sum(map(bool, found))} of {COUNT} mined photos hold a rare class, and cover {len(set().union(*found))} of "
        f"{len(rare)}. Chance gives {COUNT * np.mean(list(map(bool, held.values()))):.1f}."
    )


def suspects(run, scratch, seed):
    """A wrong class is drawn as often as classes occur."""
    data, copy = shutil.copytree(real("coco-tail"), scratch / f"data-{seed}"), scratch / f"run-{seed}"
    counts, rng, wrong = run.counts, np.random.default_rng(seed), set()
    for entry in rng.choice(len(counts.classes), round(WRONG_SHARE * len(counts.classes)), replace=False):
        path = data / f"annotations/train/{counts.ids[counts.rows[entry]]}.png"
        labels = np.array(Image.open(path))
        other = rng.choice(counts.classes[~np.isin(counts.classes, labels)])
        labels[labels == counts.classes[entry]] = other
        path.unlink()
        Image.fromarray(labels).save(path)
        wrong.add((path.stem, counts.names[other]))
    doubted = suspect_labels(shutil.copytree(run.folder, copy), COUNT, dataset=data)
    hits = sum((suspect.image, suspect.label) in wrong for suspect in doubted)
    print(f"Seed {seed}: {hits} of the {COUNT} most doubted regions are among the {len(wrong)} that were changed.")


if __name__ == "__main__":
    keep_freed_memory()
    run = Run.open(sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch:
        for seed in (0, 1):
            suspects(run, Path(scratch), seed)
        mining(run, Path(scratch))
