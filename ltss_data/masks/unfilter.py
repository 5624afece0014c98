"""Undoing PNG's filters (specification, section 9) at a cost that follows a mask's edges rather than its pixels.

A label mask is runs of equal pixels, so its residuals are runs of zeros, which are crossed a block at a time.
"""

import numpy as np
from numba import njit

from ltss_data.masks.blocks import BLOCK, add_blocks, differences, helper, lowest_bit, pixel_at, store_word

NONE, SUB, UP, AVERAGE, PAETH = range(5)


@njit(cache=True, nogil=True)
def unfilter(data: np.ndarray, height: int, stride: int, step: int) -> np.ndarray:
    """`data` is `height` rows of a filter type and `stride` bytes, and `step` is the bytes in a pixel, 1 to 8.

    The result is empty if a filter type is unknown.
    """
    # A row of zeros stands above the image, and whole blocks may be written past a row's end.
    out = np.empty((height + 1) * stride + 2 * BLOCK, np.uint8)
    out[:stride] = 0
    zeros = np.zeros(BLOCK, np.uint8)
    for row in range(height):
        if data[row * (stride + 1)] > PAETH:
            return out[:0]
        if step == 1:  # a constant, so the usual case is compiled by itself
            _unfilter_row(data, out, zeros, row, stride, 1)
        else:
            _unfilter_row(data, out, zeros, row, stride, step)
    return out[stride : (height + 1) * stride]


@helper
def _unfilter_row(data: np.ndarray, out: np.ndarray, zeros: np.ndarray, row: int, stride: int, step: int) -> None:
    method = data[row * (stride + 1)]
    at = start = (row + 1) * stride
    end = start + stride
    shift = row + 1 - stride  # data[at + shift] is the residual of out[at]
    last_block = len(data) - BLOCK - shift
    while method == NONE and at < end and at <= last_block:
        add_blocks(out, at, data, at + shift, zeros, 0)
        at += BLOCK
    while method == UP and at < end and at <= last_block:
        add_blocks(out, at, data, at + shift, out, at - stride)
        at += BLOCK
    while at < end:
        has_left = at >= start + step
        if has_left and at <= last_block and data[np.uint64(at + shift)] == 0:
            zero_residuals = lowest_bit(differences(data, at + shift, zeros, 0))
            run = _cross_run(out, zeros, at, stride, step, method, zero_residuals)
            if run:
                at += run
                continue
        a = np.int64(out[np.uint64(at - step)]) if has_left else 0
        c = np.int64(out[np.uint64(at - stride - step)]) if has_left else 0
        b = np.int64(out[np.uint64(at - stride)])
        out[np.uint64(at)] = np.uint8((data[np.uint64(at + shift)] + _predict(method, a, b, c)) & 255)
        at += 1


@helper
def _cross_run(out: np.ndarray, zeros: np.ndarray, at: int, stride: int, step: int, method: int, run: int) -> int:
    """Fills in as many as it can of the `run` bytes whose residuals are zero, and returns how many."""
    above = at - stride
    left = pixel_at(out, at - step, step)
    if method != SUB:
        level = left == pixel_at(out, above - step, step)
        if method == PAETH and level:  # left equals above-left, so Paeth picks above, and that stays so along the run
            add_blocks(out, at, out, above, zeros, 0)
            return run
        if method == AVERAGE and not level:
            return 0
        # While the row above is constant, Paeth picks left, and so does Average, as left equals that row.
        run = min(run, lowest_bit(differences(out, above, out, above - step)))
    word = 0
    for byte in range(0, 8, step):
        word |= left << 8 * byte
    for offset in range(0, BLOCK, 6 if step % 3 == 0 else 8):
        store_word(out, at + offset, word)
    return run


@helper
def _predict(method: int, a: int, b: int, c: int) -> int:
    """The prediction from the bytes to the left (a), above (b) and above-left (c)."""
    if method == PAETH:
        from_a, from_b, from_c = abs(b - c), abs(a - c), abs(a + b - 2 * c)
        b_or_c = b if from_b <= from_c else c
        return a if from_a <= min(from_b, from_c) else b_or_c  # no early return: a branch would be a coin toss
    if method == SUB:
        return a
    if method == UP:
        return b
    return (a + b) >> 1 if method == AVERAGE else 0
