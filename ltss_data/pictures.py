"""Reading the photo that a mask belongs to."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ltss_data.masks.mask import UnreadableError
from ltss_data.masks.read import ORIENTATION, open_image, read_bytes

if TYPE_CHECKING:
    from PIL import Image


@dataclass(slots=True)
class PictureFile:
    path: str

    def data(self) -> bytes:
        return read_bytes(self.path)

    def read(self, mask_size: tuple[int, int] | None = None) -> "Image.Image":
        """An RGB image, of the mask's (height, width) if that is given."""
        with open_image(self.data()) as image:
            image.load()
            picture = _as_rgb(self.upright(image, mask_size))
        if mask_size and mask_size != (picture.height, picture.width):
            raise SizeError(f"it is {picture.width}×{picture.height} and its mask is {mask_size[1]}×{mask_size[0]}")
        return picture

    def upright(self, image: "Image.Image", mask_size: tuple[int, int] | None) -> "Image.Image":
        """Turned as its EXIF tag says, unless only the pixels as they are stored fit the mask."""
        from PIL import ImageOps

        orientation = image.getexif().get(ORIENTATION, 1)
        fits_as_stored = mask_size == (image.height, image.width) and image.height != image.width
        return (
            image
            if orientation == 1 or (fits_as_stored and orientation in (5, 6, 7, 8))
            else ImageOps.exif_transpose(image)
        )


class SizeError(UnreadableError):
    """A picture and its mask differ in size."""


def _as_rgb(image: "Image.Image") -> "Image.Image":
    from PIL import Image

    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255
        values = np.nan_to_num(np.asarray(image, np.float32))
        full_scale = 65535 if image.mode.startswith("I") else 1 if values.max() <= 1 else max(255, values.max())
        image = Image.fromarray((values * (255 / full_scale)).round().clip(0, 255).astype(np.uint8))
    if image.mode == "P":
        image = image.convert("RGBA")  # it may have transparency
    return image if image.mode == "RGB" else image.convert("RGB")
