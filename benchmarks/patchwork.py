"""A synthetic dataset of ADE20K's build, for machines without the real data: 683×512, about ten classes an image."""

import numpy as np
from PIL import Image, ImageDraw

SIZE = 683, 512
CLASSES = 59


def write_patchwork(folder, count=200):
    rng = np.random.default_rng(0)
    chances, colours = 1 / np.arange(1, CLASSES + 1), rng.integers(30, 226, (CLASSES, 3))
    for kind in ("images", "annotations"):
        (folder / kind / "train").mkdir(parents=True)
    for index in range(count):
        background, *things = rng.choice(CLASSES, rng.integers(5, 16), replace=False, p=chances / chances.sum())
        mask = Image.new("L", SIZE, int(background))
        for rank, label in enumerate(things):
            centre, radii = rng.uniform(0, SIZE), rng.uniform(0.4, 1, 2) * 300 / (1 + rank / 2)
            ImageDraw.Draw(mask).ellipse([*(centre - radii), *(centre + radii)], int(label))
        picture = colours[np.asarray(mask)] + rng.integers(-20, 21, (*SIZE[::-1], 1))
        Image.fromarray(picture.astype(np.uint8)).save(folder / "images" / "train" / f"{index:04}.jpg")
        mask.save(folder / "annotations" / "train" / f"{index:04}.png")
    (folder / "classes.txt").write_text("".join(f"thing {label}\n" for label in range(CLASSES)))
    return folder
