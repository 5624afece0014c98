"""Self-contained HTML pages. Templates escape all text, and pictures are embedded."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageChops, ImageFilter, ImageOps

from ltss_data.masks.pillow import our_size_limit
from ltss_data.support.files import write_text
from ltss_data.support.text import number

THUMBNAIL = 200


def write_page(path: Path, template: str, **values: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ltss_data.figures"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"number": number, "embed": embed}
    write_text(path, environment.get_template(template).render(**values))


def embed(picture: Figure | Image.Image) -> str:
    data, kind = io.BytesIO(), "png" if isinstance(picture, Figure) else "jpeg"
    if isinstance(picture, Figure):
        picture.savefig(data, format=kind, dpi=150)
    else:
        picture.save(data, kind, quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}"


def window_around(inside: np.ndarray) -> tuple[int, int, int, int]:
    """Left, top, right and bottom of about a square around a region, with some of its surroundings."""
    rows, columns = (np.flatnonzero(inside.any(axis)) for axis in (1, 0))
    side = max(64, int(1.6 * max(rows[-1] - rows[0], columns[-1] - columns[0])))
    top, left = (
        int(np.clip((lines[0] + lines[-1] - side) // 2, 0, max(0, size - side)))
        for lines, size in zip((rows, columns), inside.shape)
    )
    return left, top, min(left + side, inside.shape[1]), min(top + side, inside.shape[0])


@our_size_limit()
def thumbnail(picture: Image.Image, window: tuple[int, int, int, int], marked: np.ndarray | None = None) -> Image.Image:
    """`marked` (H, W) is outlined."""
    small = ImageOps.contain(picture.crop(window), (THUMBNAIL, THUMBNAIL))
    if marked is not None:
        region = (
            Image.fromarray(marked)
            .convert("L")
            .crop(window)
            .resize(small.size, Image.Resampling.BOX)
            .point(lambda level: 255 * (level > 0))
        )
        for width, colour in ((7, "black"), (5, "yellow")):
            small.paste(colour, mask=ImageChops.subtract(region.filter(ImageFilter.MaxFilter(width)), region))
    return small
