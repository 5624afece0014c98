"""Volumes as pictures, and pictures whose channels each have a file."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, count, repeat, takewhile

import numpy as np

from ltss_data.masks.intensities import Rule, eight_bit_levels
from ltss_data.masks.mask import UnreadableError
from ltss_data.masks.nifti import Volume, is_volume
from ltss_data.masks.pictures import PictureFile, SizeError, levels_of
from ltss_data.masks.raster import Raster
from ltss_data.masks.read import read_bytes
from ltss_data.masks.scaling import Bands, Scaling
from ltss_data.support import sources


@dataclass(slots=True)
class ChannelFiles(PictureFile):
    paths: list[str]  # the first is `path`

    def data(self) -> bytes:
        return b"".join(map(read_bytes, self.paths))

    def stamp(self) -> int:
        return hash(tuple(map(sources.stamp, self.paths)))

    def read(self, mask_size: tuple[int, int] | None = None, scaling: Scaling = "own") -> np.ndarray:
        picture = levels_of(self._stacked(), scaling)
        if mask_size and mask_size != picture.shape[:2]:
            raise SizeError("it has another size than its mask")
        return picture

    def exif_turn(self) -> None:
        return None

    def raster(self, every_band: bool = False) -> Raster | None:
        return self._stacked()

    def _stacked(self) -> Raster:
        files = list(map(PictureFile, self.paths))
        planes = [raster.colours if (raster := file.raster()) else file.read() for file in files]
        if len({plane.shape[:2] for plane in planes}) > 1 or any(
            (plane != plane[..., :1]).any() for plane in planes if plane.shape[2] > 1
        ):
            raise UnreadableError("each of its channels must be a grey picture, of one size")
        return Raster(np.dstack([plane[..., 0] for plane in planes]))


@dataclass(slots=True)
class VolumeFiles(ChannelFiles):
    mask: str | None = None  # whose grid it must share
    modalities: tuple[str, ...] = ()  # what the dataset calls its channels

    def raster(self, every_band: bool = False) -> None:
        """No range is taken from volumes."""

    def read(self, mask_size: tuple[int, int] | None = None, scaling: Scaling = "own") -> np.ndarray:
        """(D, H, W, channels)"""
        stored = scaling.volume_rules if isinstance(scaling, Bands) else ()
        rules: Iterator[Rule] = chain(stored, repeat("either"))
        stacked = np.stack(list(map(eight_bit_levels, self.channels(mask_size), rules)), axis=3)
        levels = levels_of(Raster(stacked.reshape(-1, *stacked.shape[2:])), scaling)
        return levels.reshape(*stacked.shape[:3], -1)

    def channels(self, mask_size: tuple[int, int] | None = None) -> Iterator[np.ndarray]:
        """(D, H, W) for each, with the stored values."""
        volumes = [Volume(read_bytes(path)) for path in self.paths]
        if not all(volume.lies_like(volumes[0]) for volume in volumes):
            raise UnreadableError("its channels differ in shape or orientation; resample them to one grid")
        if mask_size and self.mask and not volumes[0].lies_like(Volume(read_bytes(self.mask))):
            raise SizeError("its mask has another shape or orientation; resample the mask to its grid")
        return (channel for volume in volumes for channel in np.moveaxis(volume.slices(), 3, 0))


def channel_files(paths: list[str], mask: str | None = None, modalities: tuple[str, ...] = ()) -> PictureFile:
    if is_volume(paths[0]):
        return VolumeFiles(paths[0], paths, mask, modalities)
    return ChannelFiles(paths[0], paths) if len(paths) > 1 else PictureFile(paths[0])


def with_further_channels(path: str) -> PictureFile:
    """CASE_0000 with the files that follow it. Any other file stands alone."""
    case, first, extension = path.rpartition("_0000.")
    further = takewhile(sources.is_file, (f"{case}_{number:04}.{extension}" for number in count(1))) if first else ()
    return channel_files([path, *further])
