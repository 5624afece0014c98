"""NIfTI volumes as stacks of slices (D, H, W), in one orientation however they are stored."""

import gzip
import io
from pathlib import Path
from typing import Any

import numpy as np

from ltss_data.masks.mask import MAX_PIXELS, UnreadableError
from ltss_data.masks.pillow import decoding
from ltss_data.support.errors import InputError
from ltss_data.support.files import atomic

EXTENSIONS = (".nii", ".nii.gz")
MAX_CHANNELS = 16
THICK = 1.5  # times the finest spacing, from which an axis is the one that was scanned in slices
_GZIP = b"\x1f\x8b"


def is_volume(path: str) -> bool:
    return path.lower().endswith(EXTENSIONS)


def _nibabel() -> Any:
    try:
        import nibabel
    except ImportError as error:
        raise InputError("NIfTI volumes need a further package: pip install nibabel") from error
    return nibabel


class Volume:
    """Its voxels are read only when they are asked for."""

    def __init__(self, data: bytes) -> None:
        nibabel = _nibabel()
        with decoding():
            stream = gzip.GzipFile(fileobj=io.BytesIO(data)) if data.startswith(_GZIP) else io.BytesIO(data)
            is_second = stream.read(8)[4:7] == b"n+2"
            stream.seek(0)
            self.image = (nibabel.Nifti2Image if is_second else nibabel.Nifti1Image).from_stream(stream)
            self.to_ras = nibabel.io_orientation(self.image.affine)
        shape = self.image.shape
        self.shape, self.channels = (*shape, 1, 1)[:3], int(np.prod(shape[3:]))
        if np.prod(self.shape, dtype=float) > MAX_PIXELS or self.channels > MAX_CHANNELS:
            raise UnreadableError(f"its shape {shape} is over {MAX_PIXELS:,} voxels or {MAX_CHANNELS} channels")
        if np.isnan(self.to_ras).any() or not min(shape):
            raise UnreadableError("its header gives it no orientation, or no voxels")
        spacing = np.linalg.norm(self.image.affine[:3, :3], axis=0)[np.argsort(self.to_ras[:, 0])]
        is_thick = spacing.max() > THICK * spacing.min() and spacing[2] < spacing.max()
        across = 2 if min(self.shape) > 1 else int(self.to_ras[np.argmin(self.shape), 0])
        across = int(spacing.argmax()) if is_thick and min(self.shape) > 1 else across
        self.axes = across, *(axis for axis in (2, 1, 0) if axis != across)  # of slices, rows and columns

    def slices(self) -> np.ndarray:
        """(D, H, W, channels). An axial slice has the front at its top, and the patient's right on the right."""
        with decoding():
            voxels = np.asarray(self.image.dataobj).reshape(*self.shape, self.channels)
        if voxels.dtype.kind not in "buif":
            raise UnreadableError("its voxels are not plain numbers")
        upright = _nibabel().apply_orientation(voxels, self.to_ras).transpose(*self.axes, 3)[:, ::-1]
        return np.ascontiguousarray(upright, upright.dtype.newbyteorder("="))

    def lies_like(self, other: "Volume") -> bool:
        return self.shape == other.shape and self.axes == other.axes and np.array_equal(self.to_ras, other.to_ras)

    def save_alike(self, path: Path, labels: np.ndarray) -> None:
        """(D, H, W) train ids, on this volume's grid."""
        nibabel = _nibabel()
        from_ras = nibabel.orientations.ornt_transform(nibabel.orientations.axcodes2ornt("RAS"), self.to_ras)
        voxels = nibabel.apply_orientation(labels[:, ::-1].transpose(np.argsort(self.axes)), from_ras)
        dtype = np.uint8 if labels.max() < 256 else np.uint16
        image = type(self.image)(
            voxels.reshape(self.image.shape[:3]).astype(dtype), None, self.image.header, dtype=dtype
        )
        image.header["cal_min"] = image.header["cal_max"] = 0
        with atomic(path) as temporary:
            temporary.write_bytes(gzip.compress(image.to_bytes(), 1, mtime=0))
