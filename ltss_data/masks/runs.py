"""Counting and relabelling a mask run by run. `data` is its bytes, and `step` the bytes in a pixel."""

import numpy as np
from numba import njit

from ltss_data.masks.blocks import BLOCK, differences, helper, lowest_bit, pixel_at

MAX_VALUES = 65_536


@njit(cache=True, nogil=True)
def _run_ends(data: np.ndarray, step: int) -> np.ndarray:
    """The index of the pixel after each run of equal ones."""
    ends = np.empty(len(data) // step + 1, np.int32)  # only the part that is used is ever touched
    # With a constant step, the usual case is compiled by itself.
    count = _find_ends(data, 1, ends) if step == 1 else _find_ends(data, step, ends)
    return ends[:count]


@helper
def _find_ends(data: np.ndarray, step: int, ends: np.ndarray) -> int:
    count = last = 0
    at = step
    while at < len(data):
        whole = at + BLOCK <= len(data)
        changes = differences(data, at, data, at - step) if whole else np.int64(data[at] != data[at - step])
        while changes:
            byte = at + lowest_bit(changes)
            pixel = byte // 3 if step == 3 else byte >> (step >> 1)  # byte // step, for 1, 2 and 4
            ends[np.uint64(count)] = pixel
            count += pixel != last  # several bytes of one pixel may differ, and a branch would be a coin toss
            last = pixel
            changes &= changes - 1  # without its lowest bit
        at += BLOCK if whole else 1
    ends[count] = len(data) // step
    return count + 1


@helper
def _add(table: np.ndarray, first: int, second: int, pixels: int) -> bool:
    """Adds to a pair's row in a hash table of (first, second, pixels). True if the pair is new."""
    last = np.uint64(len(table) - 1)
    slot = np.uint64((first * 0x9E3779B1 + second * 0x85EBCA6B) >> 20) & last
    while table[slot, 2] and (table[slot, 0] != first or table[slot, 1] != second):
        slot = (slot + np.uint64(1)) & last
    table[slot, 0], table[slot, 1] = first, second
    table[slot, 2] += pixels
    return table[slot, 2] == pixels


@njit(cache=True, nogil=True)
def count_values(data: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values, and the pixels of each. Empty past MAX_VALUES."""
    ends = _run_ends(data, step)
    start = 0
    if step == 1:
        sizes = np.zeros(256, np.int64)
        for end in ends:
            sizes[data[np.uint64(start)]] += end - start
            start = end
        values = np.flatnonzero(sizes)
        return values, sizes[values]
    for slots in (128, 4096, 2 * MAX_VALUES):  # the first serves nearly every mask
        table = np.zeros((slots, 3), np.int64)
        room = slots // 2
        start = 0
        for end in ends:
            room -= _add(table, pixel_at(data, start * step, step), 0, end - start)
            start = end
            if room < 0:
                break
        if room >= 0:
            used = np.flatnonzero(table[:, 2])
            return table[:, 0][used], table[:, 2][used]
    return np.empty(0, np.int64), np.empty(0, np.int64)


@njit(cache=True, nogil=True)
def count_pairs(first: np.ndarray, first_step: int, second: np.ndarray, second_step: int) -> np.ndarray:
    """(K, 3): each pair of values that two masks of one size hold at the same pixel, and how often."""
    first_ends, second_ends = _run_ends(first, first_step), _run_ends(second, second_step)
    slots = 256
    while True:
        table = np.zeros((slots, 3), np.int64)
        room = slots // 2
        start = i = j = 0
        while i < len(first_ends) and room >= 0:
            first_end, second_end = first_ends[np.uint64(i)], second_ends[np.uint64(j)]
            end = min(first_end, second_end)
            first_value = pixel_at(first, start * first_step, first_step)
            second_value = pixel_at(second, start * second_step, second_step)
            room -= _add(table, first_value, second_value, end - start)
            start = end
            i += end == first_end
            j += end == second_end
        if room >= 0:
            return table[table[:, 2] > 0]
        slots *= 16


@njit(cache=True, nogil=True)
def relabel(data: np.ndarray, step: int, values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each pixel's label. `values` is sorted and holds every value in `data`."""
    out = np.empty(len(data) // step, labels.dtype)
    start = 0
    for end in _run_ends(data, step):
        out[start:end] = labels[np.searchsorted(values, pixel_at(data, start * step, step))]
        start = end
    return out
