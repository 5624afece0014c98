"""Unfiltering and counting, at a cost that follows a mask's edges rather than its pixels.

A label mask is runs of equal pixels, so its PNG residuals are runs of zeros. Both kernels cross a run a block at a time.
"""

import numpy as np
from numba import njit

from ltss_data.masks.blocks import BLOCK, common_prefix, copy_block, store_word

NONE, SUB, UP, AVERAGE, PAETH = range(5)
MAX_VALUES = 65_536


@njit(cache=True, nogil=True)
def unfilter(data: np.ndarray, height: int, stride: int, step: int) -> np.ndarray:
    """Undoes PNG's filters (specification, section 9). `data` is `height` rows of a filter type and `stride` bytes.

    `step` is the bytes in a pixel, 1 to 4. The result is empty if a filter type is unknown.
    """
    # A row of zeros stands above the image, and whole blocks may be written past a row's end.
    out = np.empty((height + 1) * stride + 2 * BLOCK, np.uint8)
    out[:stride] = 0
    zeros = np.zeros(BLOCK, np.uint8)
    spread = 0  # multiplying a pixel by this repeats it through a word
    for byte in range(0, 8, step):
        spread |= 1 << 8 * byte
    for row in range(height):
        method = data[row * (stride + 1)]
        if method > PAETH:
            return out[:0]
        start = (row + 1) * stride
        end = start + stride
        shift = row + 1 - stride  # data[at + shift] is the residual of out[at]
        at = start
        while at < end:
            above = at - stride
            if at >= start + step and at + shift + BLOCK <= len(data):
                if method == NONE:
                    copy_block(out, at, data, at + shift)
                    at += BLOCK
                    continue
                run = common_prefix(data, at + shift, zeros, 0)
                if run:
                    left = _pixel(out, at - step, step)
                    level = method != SUB and left == _pixel(out, above - step, step)
                    if method == UP or (method == PAETH and level):
                        # Left equals above-left, so Paeth picks above, and that stays so along the run.
                        copy_block(out, at, out, above)
                        at += run
                        continue
                    if method != SUB:
                        # While the row above is constant Paeth picks left, and so does Average if left equals it.
                        steady = common_prefix(out, above, out, above - step) if method == PAETH or level else 0
                        run = min(run, steady)
                    if run:
                        for offset in range(0, BLOCK, 8 - 8 % step):
                            store_word(out, at + offset, left * spread)
                        at += run
                        continue
            a = np.int64(out[np.uint64(at - step)]) if at >= start + step else 0
            c = np.int64(out[np.uint64(above - step)]) if at >= start + step else 0
            b = np.int64(out[np.uint64(above)])
            out[np.uint64(at)] = data[np.uint64(at + shift)] + _predict(method, a, b, c)
            at += 1
    return out[stride : (height + 1) * stride]


@njit(inline="always")
def _predict(method: int, a: int, b: int, c: int) -> int:
    """The prediction from the bytes to the left (a), above (b) and above-left (c)."""
    if method == PAETH:
        from_a, from_b, from_c = abs(b - c), abs(a - c), abs(a + b - 2 * c)
        return a if from_a <= min(from_b, from_c) else b if from_b <= from_c else c
    return a if method == SUB else b if method == UP else (a + b) >> 1 if method == AVERAGE else 0


@njit(inline="always")
def _pixel(data: np.ndarray, at: int, step: int) -> int:
    value = np.int64(data[np.uint64(at)])
    for byte in range(1, step):
        value |= np.int64(data[np.uint64(at + byte)]) << 8 * byte
    return value


@njit(inline="always")
def _run_end(data: np.ndarray, start: int, step: int) -> int:
    """The offset of the first pixel after `start` that differs from it."""
    at = start + step
    run = BLOCK
    while run == BLOCK and at + BLOCK <= len(data):
        run = common_prefix(data, at, data, at - step)
        at += run
    while run == BLOCK and at < len(data) and data[at] == data[at - step]:
        at += 1
    return at if step == 1 else at - at % 3 if step == 3 else at & -step


@njit(cache=True, nogil=True)
def count_values(data: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct `step`-byte little-endian values in `data`, and the pixels of each. Empty past MAX_VALUES."""
    for slots in (256, 8 * MAX_VALUES):  # the small hash table serves nearly every mask
        values = np.full(slots, -1, np.int64)
        sizes = np.zeros(slots, np.int64)
        room = 256 if step == 1 else min(slots // 2, MAX_VALUES)
        at = 0
        while at < len(data) and room >= 0:
            value, end = _pixel(data, at, step), _run_end(data, at, step)
            slot = (value if step == 1 else value * 0x9E3779B1 >> 24) & slots - 1
            while values[slot] != value:
                if values[slot] < 0:
                    values[slot] = value
                    room -= 1
                else:
                    slot = slot + 1 & slots - 1
            sizes[slot] += end - at
            at = end
        if room >= 0:
            return values[sizes > 0], sizes[sizes > 0] // step
    return values[:0], sizes[:0]


@njit(cache=True, nogil=True)
def relabel(data: np.ndarray, step: int, values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each pixel's label. `values` is sorted and holds every value in `data`."""
    out = np.empty(len(data) // step, labels.dtype)
    at = 0
    while at < len(data):
        end = _run_end(data, at, step)
        out[at // step : end // step] = labels[np.searchsorted(values, _pixel(data, at, step))]
        at = end
    return out


@njit(cache=True, nogil=True)
def count_pairs(first: np.ndarray, first_step: int, second: np.ndarray, second_step: int) -> np.ndarray:
    """(K, 3): each pair of values that two masks of one size hold at the same pixel, and how often."""
    slots = 256
    while True:
        pairs = np.zeros((slots, 3), np.int64)
        room, at, first_end, second_end, a, b = slots // 2, 0, 0, 0, 0, 0
        while at < len(first) // first_step and room >= 0:
            if at == first_end:
                a, first_end = _pixel(first, at * first_step, first_step), _run_end(first, at * first_step, first_step)
                first_end = first_end if first_step == 1 else first_end // first_step
            if at == second_end:
                b, second_end = (
                    _pixel(second, at * second_step, second_step),
                    _run_end(second, at * second_step, second_step),
                )
                second_end = second_end if second_step == 1 else second_end // second_step
            slot = a * 0x9E3779B1 + b * 0x85EBCA6B >> 20 & slots - 1
            while pairs[slot, 2] and (pairs[slot, 0] != a or pairs[slot, 1] != b):
                slot = slot + 1 & slots - 1
            if not pairs[slot, 2]:
                pairs[slot, 0], pairs[slot, 1] = a, b
                room -= 1
            end = min(first_end, second_end)
            pairs[slot, 2] += end - at
            at = end
        if room >= 0:
            return pairs[pairs[:, 2] > 0]
        slots *= 16
