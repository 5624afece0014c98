"""Label maps as images."""

import colorsys
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ltss_data.figures.fonts import lettering
from ltss_data.labels.classes import is_background
from ltss_data.masks.png import encode_labels
from ltss_data.support.files import atomic

OPACITY = 153  # of 255
LEGEND_ROWS = 30
STEADY_LINES = 8  # the width of names in a steady legend, in lines' heights
MAX_SIDE = 16_000  # of an overlay, which is for looking at; JPEG ends at 65,500


@lru_cache(maxsize=4)
def class_colours(classes: int) -> np.ndarray:
    """(C + 1, 3) uint8. Neighbouring ids are far apart in hue, and the last row is black, for IGNORE."""
    shades = ((0.45, 1.0), (0.9, 0.85), (0.65, 0.6))
    colours = [colorsys.hsv_to_rgb((0.58 + label * 0.381966) % 1, *shades[label % 3]) for label in range(classes)]
    return (np.array([*colours, (0, 0, 0)]) * 255).astype(np.uint8)


def void_value(classes: int) -> int:
    return 255 if classes < 256 else 65535


def label_png(labels: np.ndarray, classes: int, coloured: bool = False) -> bytes:
    """Train ids: 8-bit with void 255 where that is no class, or else 16-bit grey with void 65535."""
    palette = class_colours(classes).tobytes().ljust(768, b"\0") if coloured and classes < 256 else b""
    return encode_labels(labels.astype(np.uint8 if classes < 256 else np.uint16), palette)


def save_labels(path: Path, labels: np.ndarray, classes: int, coloured: bool = False) -> None:
    with atomic(path) as temporary:
        temporary.write_bytes(label_png(labels, classes, coloured))


def backgrounds(names: list[str]) -> tuple[int, ...]:
    """The classes that an overlay leaves clear."""
    return _backgrounds(tuple(names))


@lru_cache(maxsize=4)
def _backgrounds(names: tuple[str, ...]) -> tuple[int, ...]:
    return tuple(label for label, name in enumerate(names) if is_background(name))


def swatch(label: int, classes: int, clear: tuple[int, ...] = ()) -> str:
    return "#ffffff" if label in clear else "#" + class_colours(classes)[label].tobytes().hex()


@lru_cache(maxsize=4)
def _tints(classes: int, clear: tuple[int, ...]) -> np.ndarray:
    """(C + 1,) RGBA in one word, which is looked up faster than its bytes."""
    tints = np.insert(class_colours(classes), 3, OPACITY, axis=1)
    tints[list(clear), 3] = 0
    return tints.view(np.uint32)[:, 0]


def overlay(picture: Image.Image, labels: np.ndarray, classes: int, clear: tuple[int, ...] = ()) -> Image.Image:
    tint = Image.fromarray(_tints(classes, clear).take(labels)[..., None].view(np.uint8))
    tinted = picture.copy()
    tinted.paste(tint, mask=tint)
    return tinted


@lru_cache(maxsize=16)
def _font(path: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size)


def overlay_with_legend(
    picture: Image.Image, labels: np.ndarray, names: list[str], steady: bool = False
) -> Image.Image:
    """The legend lists the classes in the image, largest first. If `steady`, its size does not depend on which."""
    areas = np.bincount(labels.ravel(), minlength=len(names))
    shown = np.argsort(-areas, kind="stable")[: np.count_nonzero(areas)]
    rows = [(label, " ".join(names[label].split())[:32]) for label in shown[:LEGEND_ROWS]]
    rows += [(-1, f"and {len(shown) - LEGEND_ROWS} more")] if len(shown) > LEGEND_ROWS else []
    if (step := -(-max(picture.size) // MAX_SIDE)) > 1:
        picture, labels = picture.reduce(step), labels[::step, ::step]
    line = max(16, min(picture.height, 4 * picture.width) // 32)
    texts = [(text, _font(path, int(0.7 * line))) for text, path in (lettering(text) for _, text in rows)]
    width = 2 * line + (STEADY_LINES * line if steady else int(max(font.getlength(text) for text, font in texts)))
    height = picture.height if steady else max(picture.height, line * (len(rows) + 1))
    sheet = Image.new("RGB", (picture.width + width, height), "white")
    clear = backgrounds(names)
    sheet.paste(overlay(picture, labels, len(names), clear))
    draw = ImageDraw.Draw(sheet)
    for row, ((label, _), (text, font)) in enumerate(zip(rows, texts)):
        left, top = picture.width + 0.4 * line, (row + 0.5) * line
        if label >= 0:
            box = left, top, left + 0.75 * line, top + 0.75 * line
            draw.rectangle(box, swatch(label, len(names), clear), "grey" if label in clear else None)
        draw.text((left + 1.1 * line, top), text, "black", font)
    return sheet
