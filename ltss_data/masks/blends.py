"""Telling the blends of a smoothed or compressed edge from small classes."""

import numpy as np

from ltss_data.labels.classes import colour_name
from ltss_data.masks.mask import Kind, UnreadableError, pack_colours, unpack_colours
from ltss_data.masks.read import MaskFile
from ltss_data.support.errors import some

MIN_BLENDS = 8


def describe_blends(source: MaskFile) -> str:
    """A list of the mask's blended values, for a message, or "" if it seems to have none.

    A blend is scattered: few of its pixels lie in a 2×2 block of their own. It also lies between values that are not.
    """
    try:
        mask = source.read()
    except UnreadableError:
        return ""
    coloured = mask.kind is Kind.COLOUR
    pixels = pack_colours(mask.pixels) if coloured else mask.pixels
    if mask.pixels.shape[2:] == (4,) and (pixels == pixels[0, 0]).all():  # only alpha can hold the label
        coloured = False
        pixels = mask.pixels[..., 3]
    corner = pixels[:-1, :-1]
    in_block = (corner == pixels[1:, :-1]) & (corner == pixels[:-1, 1:]) & (corner == pixels[1:, 1:])
    values, areas = np.unique(pixels, return_counts=True)
    blocks = np.bincount(np.searchsorted(values, corner[in_block]), minlength=len(values))
    solid = blocks * 5 >= areas
    if solid.sum() < 2 or areas[solid].sum() < areas.sum() / 2:
        return ""
    channels = unpack_colours(values) if coloured else values[:, None]
    between = ((channels >= channels[solid].min(axis=0)) & (channels <= channels[solid].max(axis=0))).all(axis=1)
    blends = values[between & ~solid].tolist()
    if len(blends) < max(MIN_BLENDS, int(solid.sum())):
        return ""
    return f" ({some(map(colour_name, blends) if coloured else blends)})"
