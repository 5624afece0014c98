"""Telling whether alpha is a mask's label, a part of it, or only for show."""

import numpy as np

from ltss_data.masks.blends import MIN_BLENDS
from ltss_data.masks.mask import Kind
from ltss_data.masks.readings import Readings
from ltss_data.masks.sharing import Sharing
from ltss_data.support.errors import InputError

TRANSPARENT = "transparent"  # what --ignore and the class table call pixels of alpha 0
_FAINTEST_BRUSH = 64


def alpha_is_label(readings: Readings, sharing: Sharing) -> bool:
    """Whether the masks are of one colour, whose alpha varies."""
    if (readings.kinds != Kind.COLOUR).any() or len(np.unique(readings.alphas)) < 2:
        return False
    visible = readings.alphas > 0
    if len(np.unique(readings.colours)) == 1:
        return True
    one_ink = len(np.unique(readings.colours[visible])) == 1
    return one_ink and _has_alpha_steps(readings, visible, sharing)


def hidden_by_colour(readings: Readings, shown: np.ndarray, sharing: Sharing) -> np.ndarray:
    """The transparent codes, if their colour would mistake them for something else. `shown` ones go by colour."""
    clear, visible = shown & (readings.alphas == 0), shown & (readings.alphas > 0)
    if _has_alpha_steps(readings, visible, sharing):
        raise InputError(
            "a mask holds one colour at several levels of alpha, so either could be the label. "
            "Save the masks without alpha, or save their alpha as grey images."
        )
    if not clear.any():
        return clear
    beside_its_colour = sharing.any_mask_has(clear, visible, alike=readings.colours)
    # Transparent pixels keep whatever was erased or cut away.
    erased = clear & (readings.kinds == Kind.COLOUR)
    has_leftovers = len(np.unique(readings.colours[erased])) > 1 and sharing.any_mask_has(erased, visible)
    return clear if beside_its_colour or has_leftovers else np.zeros_like(clear)


def _has_alpha_steps(readings: Readings, visible: np.ndarray, sharing: Sharing) -> bool:
    """Whether a mask shows one colour at several levels of alpha, other than along a brush's soft edge."""
    alphas = readings.alphas
    levels = np.unique(alphas[visible])
    if len(levels) >= MIN_BLENDS and levels[-1] >= _FAINTEST_BRUSH:
        return False
    return any(
        sharing.any_mask_has(visible & (alphas == level), visible & (alphas > level), alike=readings.colours)
        for level in levels[:-1]
    )
