"""Unaligned vector operations on byte arrays, for numba kernels. Callers keep the offsets in bounds."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

BLOCK = 64
_BLOCK_TYPE = ir.VectorType(ir.IntType(8), BLOCK)
_WORD_TYPE = ir.IntType(64)


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any, position: int, pointee: Any) -> Any:
    """The address that the array at `position` and the offset after it name."""
    array = context.make_array(signature.args[position])(context, builder, arguments[position])
    return builder.bitcast(builder.gep(array.data, [arguments[position + 1]]), pointee.as_pointer())


@intrinsic
def differences(typing: Any, first: Any, i: Any, second: Any, j: Any) -> Any:
    """Bit k says whether first[i + k] != second[j + k]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        call = context, builder, signature, arguments
        blocks = [builder.load(_pointer(*call, at, _BLOCK_TYPE), align=1) for at in (0, 2)]
        return builder.bitcast(builder.icmp_unsigned("!=", *blocks), _WORD_TYPE)

    return types.int64(first, types.int64, second, types.int64), generate


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """Its position, or BLOCK if there is none."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate


@intrinsic
def add_blocks(typing: Any, target: Any, i: Any, first: Any, j: Any, second: Any, k: Any) -> Any:
    """target[i : i + BLOCK] = first[j : j + BLOCK] + second[k : k + BLOCK]"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        call = context, builder, signature, arguments
        blocks = [builder.load(_pointer(*call, at, _BLOCK_TYPE), align=1) for at in (2, 4)]
        builder.store(builder.add(*blocks), _pointer(*call, 0, _BLOCK_TYPE), align=1)

    return types.void(target, types.int64, first, types.int64, second, types.int64), generate


@intrinsic
def store_word(typing: Any, target: Any, i: Any, word: Any) -> Any:
    """target[i : i + 8] = the word's bytes, lowest first"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _pointer(context, builder, signature, arguments, 0, _WORD_TYPE), align=1)

    return types.void(target, types.int64, types.int64), generate


# For a kernel's helpers: inlined, and with no reference counts on their arrays, which cost more than their work.
helper = njit(forceinline=True, _nrt=False)


@helper
def pixel_at(data: np.ndarray, at: int, step: int) -> np.int64:
    """The little-endian value of `step` bytes."""
    value = np.int64(data[np.uint64(at)])
    for byte in range(1, step):
        value |= np.int64(data[np.uint64(at + byte)]) << 8 * byte
    return value
