"""A small synthetic dataset of outdoor scenes, for the demo and for tests."""

import shutil
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from ltss_data.support.outputs import open_output

COLOURS = {
    "red": (215, 50, 45),
    "yellow": (240, 205, 50),
    "purple": (135, 60, 180),
    "white": (245, 245, 240),
    "black": (30, 30, 35),
    "orange": (245, 130, 30),
}
SHAPES = ("ball", "tent", "post")
OBJECTS = [(colour, shape) for shape in SHAPES for colour in COLOURS]
NAMES = ["sky", "grass", *(f"{colour} {shape}" for colour, shape in OBJECTS)]
HEIGHT, WIDTH = 96, 128
SAMPLE_IMAGES, SAMPLE_TAIL = 400, 0.74


def draw_scene(rng: np.random.Generator, objects: list[int]) -> tuple[Image.Image, Image.Image]:
    picture, mask = Image.new("RGB", (WIDTH, HEIGHT)), Image.new("L", (WIDTH, HEIGHT))

    def paint(outline: list[tuple[float, float]], colour: tuple[int, int, int], label: int) -> None:
        shade = np.clip(np.add(colour, rng.normal(0, 12, 3)), 0, 255).astype(int)
        ImageDraw.Draw(picture).polygon(outline, fill=tuple(shade))
        ImageDraw.Draw(mask).polygon(outline, fill=label)

    paint([(0, 0), (WIDTH, 0), (WIDTH, HEIGHT), (0, HEIGHT)], (130, 180, 230), 0)
    hills = [(x, rng.uniform(0.3, 0.6) * HEIGHT) for x in range(0, WIDTH + 1, WIDTH // 4)]
    paint([*hills, (WIDTH, HEIGHT), (0, HEIGHT)], (80, 150, 75), 1)
    angles = np.linspace(0, 2 * np.pi, 24)
    outlines = {
        "ball": np.stack([np.cos(angles), np.sin(angles)], axis=1),
        "tent": np.array([(-1.3, 1), (0, -1.2), (1.3, 1)]),
        "post": np.array([(-0.45, -1.6), (0.45, -1.6), (0.45, 1.6), (-0.45, 1.6)]),
    }
    for index, lane in zip(objects, rng.permutation(4)):
        colour, shape = OBJECTS[index]
        centre = (lane + rng.uniform(0.3, 0.7)) * WIDTH / 4, rng.uniform(0.35, 0.8) * HEIGHT
        paint([tuple(point) for point in outlines[shape] * rng.uniform(10, 16) + centre], COLOURS[colour], 2 + index)
    noisy = np.asarray(picture) + rng.normal(0, 6, (HEIGHT, WIDTH, 3))
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8)), mask


def write_scenes(folder: str | Path, train: int = 1000, val: int = 150, seed: int = 0, tail: float = 0.9) -> Path:
    """In train, each object is `tail` times as likely as the one before. In val all are alike, so each is scored."""
    rng = np.random.default_rng(seed)
    with open_output(folder) as root:
        for split, count, decay in (("train", train, tail), ("val", val, 1.0)):
            chances = decay ** np.arange(len(OBJECTS))
            for kind in ("images", "annotations"):
                (root / kind / split).mkdir(parents=True)
            for index in range(count):
                objects = rng.choice(len(OBJECTS), rng.integers(1, 5), replace=False, p=chances / chances.sum())
                picture, mask = draw_scene(rng, objects.tolist())
                picture.save(root / "images" / split / f"{split}_{index:04}.jpg", quality=92)
                mask.save(root / "annotations" / split / f"{split}_{index:04}.png")
        (root / "classes.txt").write_text("\n".join(NAMES) + "\n")
    return Path(folder)


def write_sample(folder: Path) -> None:
    """The tutorials' data: long-tailed `scenes`, further `photos`, and their true masks as `answers`."""
    with open_output(folder) as root:
        write_scenes(root / "scenes", train=SAMPLE_IMAGES, val=SAMPLE_IMAGES // 4, tail=SAMPLE_TAIL)
        more = write_scenes(root / "more", train=2 * SAMPLE_IMAGES, val=0, seed=1, tail=SAMPLE_TAIL)
        for kind, place in (("images", root / "photos"), ("annotations", root / "answers")):
            place.mkdir()
            for path in (more / kind / "train").iterdir():
                path.rename(place / path.name.replace("train", "photo"))
        shutil.rmtree(more)
