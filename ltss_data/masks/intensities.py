"""Bringing volumes down to 8 bits. CT has units, and so one window. MRI has none, so each volume gets its own range."""

import re
from typing import Any, Literal

import numpy as np

Rule = Literal["ct", "own", "either"]  # the last is chosen for each volume by itself

FAT = -50  # in Hounsfield units. Fat and air lie below it
CT_WINDOW = (-1024, -160, 240, 2000), (0, 48, 224, 255)  # most of the levels go to soft tissue
_BELOW_WATER = np.arange(-1090, 0, 60)  # edges of bins, of which the last lies between fat and water
_CT_NAME = re.compile(r"(?<![a-z])(cb|ce|hr|ld|nc|nce)?cta?(?![a-z])", re.IGNORECASE)
_OTHER_NAME = re.compile(r"(?<![a-z])(mr[ai]?|t[12][a-z]*|flair|adc|dwi|pet|zscore)(?![a-z])", re.IGNORECASE)


def sample_of(voxels: np.ndarray, bits: int = 21) -> np.ndarray:
    """About 2**bits of the finite values."""
    return voxels[np.isfinite(voxels)][:: max(1, voxels.size >> bits) | 1]


def eight_bit_levels(voxels: np.ndarray, rule: Rule = "either") -> np.ndarray:
    """Of one channel. Runs store digests of what the default gives, and some were trained on it, so it must stay."""
    known = sample_of(voxels)
    window: Any = (0, 1), (0, 255)
    if rule == "ct" or (rule == "either" and known.size and (known < FAT).mean() > 0.001):
        window = CT_WINDOW
    elif known.size and known.min() < known.max():
        # A stripped skull leaves a blank around the brain, which would decide the percentiles.
        window = (known.min(), np.percentile(known[known > known.min()], 99.9)), (0, 255)
    return np.stack([np.interp(np.nan_to_num(part, nan=-np.inf), *window).round().astype(np.uint8) for part in voxels])


def rule_for(samples: list[np.ndarray], name: str) -> Rule:
    """For one channel of a dataset, from the values of some volumes and what the dataset calls it."""
    in_units = list(filter(may_be_hounsfield, samples))
    if not in_units or not (_CT_NAME.search(name) or (not _OTHER_NAME.search(name) and _shows_fat_or_air(in_units))):
        return "own"
    return "ct" if len(in_units) == len(samples) else "either"


def may_be_hounsfield(values: np.ndarray) -> bool:
    """False for most MRI, and for CT that was standardised, shifted or brought down to 8 bits."""
    lowest, highest = float(values.min()), float(values.max())
    return highest - lowest > 20 and (lowest < 0 or (highest != 255 and bool(np.percentile(values, 99) < 500)))


def _shows_fat_or_air(samples: list[np.ndarray]) -> bool:
    """They form peaks. The negative values of a signed map, such as a phase or a difference, thin out or stay level."""
    values = np.concatenate(samples)
    *bins, gap = np.histogram(values, _BELOW_WATER)[0].tolist()
    return bool(max(bins) > max(0.001 * len(values), 1.5 * gap + 4 * gap**0.5))
