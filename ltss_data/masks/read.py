"""Reading a mask file. Scanning, training and scoring all come through here."""

from dataclasses import dataclass

import numpy as np

from ltss_data.masks import netpbm, nifti, png, tiff
from ltss_data.masks.mask import SEVERAL_FRAMES, Mask, UnreadableError
from ltss_data.masks.narrowing import mask_of
from ltss_data.masks.pillow import open_image
from ltss_data.masks.raster import Raster
from ltss_data.support import sources


@dataclass(slots=True)
class MaskFile:
    """Where one image's mask comes from. A format that needs more than decoding overrides `read`."""

    path: str

    def data(self) -> bytes:
        return read_bytes(self.path)

    def read(self) -> Mask:
        return _decode_volume(self.data()) if nifti.is_volume(self.path) else decode_mask(self.data())

    def stamp(self) -> int:
        """Changes whenever `read` could give another result."""
        return sources.stamp(self.path)


def read_bytes(path: str) -> bytes:
    try:
        return sources.read(path)
    except OSError as error:
        raise UnreadableError(error.strerror) from error


def read_mask(path: str) -> Mask:
    return decode_mask(read_bytes(path))


def decode_mask(data: bytes) -> Mask:
    if data.startswith(png.SIGNATURE):
        return mask_of(png.decode_png(data))
    if data.startswith(tiff.SIGNATURES):
        return mask_of(tiff.decode_tiff(data))
    if netpbm.HEADER.match(data):
        return mask_of(netpbm.decode_netpbm(data))
    return mask_of(_decode_by_pillow(data))


def _decode_volume(data: bytes) -> Mask:
    slices = nifti.Volume(data).slices()
    if slices.shape[3] > 1:
        raise UnreadableError(f"it has {slices.shape[3]} channels; save the class ids as one")
    return mask_of(Raster(slices.reshape(-1, *slices.shape[2:])))._replace(slices=len(slices))


def _decode_by_pillow(data: bytes) -> Raster:
    with open_image(data) as image:
        if getattr(image, "is_animated", False) and image.format != "MPO":  # a camera's JPEG with its preview
            raise UnreadableError(SEVERAL_FRAMES)
        samples = np.atleast_3d(np.array(image))
        if image.mode == "P":
            alpha = b"\xff" * image.info["transparency"] + b"\0" if "transparency" in image.info else b""
            return Raster(samples, palette=bytes(image.getpalette() or []), palette_alpha=alpha)
        if image.mode == "1":
            return Raster(samples.astype(np.uint8), bits=1)
        if image.mode not in ("L", "F", "RGB", "RGBA"):
            raise UnreadableError(f"its mode is {image.mode}; save it as grey, palette or RGB")
        return Raster(samples, has_alpha=image.mode == "RGBA")
