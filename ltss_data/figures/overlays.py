"""Label maps as images."""

import colorsys
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ltss_data.masks.png import encode_labels
from ltss_data.support.files import atomic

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


def overlay(picture: Image.Image, labels: np.ndarray, classes: int) -> Image.Image:
    return Image.blend(picture, Image.fromarray(class_colours(classes).take(labels, axis=0)), 0.6)


@lru_cache(maxsize=4)
def _font(size: int) -> ImageFont.FreeTypeFont:
    from matplotlib import get_data_path

    return ImageFont.truetype(f"{get_data_path()}/fonts/ttf/DejaVuSans.ttf", size)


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
    font = _font(int(0.7 * line))
    width = 2 * line + (STEADY_LINES * line if steady else int(max(font.getlength(text) for _, text in rows)))
    height = picture.height if steady else max(picture.height, line * (len(rows) + 1))
    sheet = Image.new("RGB", (picture.width + width, height), "white")
    sheet.paste(overlay(picture, labels, len(names)))
    draw = ImageDraw.Draw(sheet)
    for row, (label, text) in enumerate(rows):
        left, top = picture.width + 0.4 * line, (row + 0.5) * line
        if label >= 0:
            draw.rectangle((left, top, left + 0.75 * line, top + 0.75 * line), tuple(class_colours(len(names))[label]))
        draw.text((left + 1.1 * line, top), text, "black", font)
    return sheet
