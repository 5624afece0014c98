"""A format of one's own: each mask is a .grid file, with a line of class ids for each row of pixels."""

import numpy as np

from ltss_data import Claim, Evidence, Format, Mask, MaskFile, Target, UnreadableError, grey_mask


class GridMask(MaskFile):
    def read(self) -> Mask:
        try:
            return grey_mask(np.loadtxt(self.data().decode().splitlines(), np.uint8, ndmin=2))
        except ValueError as error:
            raise UnreadableError(str(error)) from error


class Grids(Format):
    def recognise(self, target: Target) -> Claim | None:
        grids = target.files(".grid")
        if not grids:
            return None
        return Claim(Evidence.CONTENT, lambda: target.paired(self, grids, GridMask))
