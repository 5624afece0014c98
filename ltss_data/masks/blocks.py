"""Unaligned vector operations on byte arrays, for numba kernels. Callers keep the offsets in bounds."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

BLOCK = 32
_BLOCK_TYPE = ir.VectorType(ir.IntType(8), BLOCK)
_WORD_TYPE = ir.IntType(64)


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any, position: int, pointee: Any) -> Any:
    """The address that the array at `position` and the offset after it name."""
    array = context.make_array(signature.args[position])(context, builder, arguments[position])
    return builder.bitcast(builder.gep(array.data, [arguments[position + 1]]), pointee.as_pointer())


@intrinsic
def common_prefix(typing: Any, first: Any, i: Any, second: Any, j: Any) -> Any:
    """How many leading bytes of first[i : i + BLOCK] and second[j : j + BLOCK] are equal."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        call = context, builder, signature, arguments
        blocks = [builder.load(_pointer(*call, at, _BLOCK_TYPE), align=1) for at in (0, 2)]
        differences = builder.bitcast(builder.icmp_unsigned("!=", *blocks), ir.IntType(BLOCK))
        return builder.zext(builder.cttz(differences, ir.IntType(1)(0)), _WORD_TYPE)

    return types.int64(first, types.int64, second, types.int64), generate


@intrinsic
def copy_block(typing: Any, target: Any, i: Any, source: Any, j: Any) -> Any:
    """target[i : i + BLOCK] = source[j : j + BLOCK]"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        call = context, builder, signature, arguments
        block = builder.load(_pointer(*call, 2, _BLOCK_TYPE), align=1)
        builder.store(block, _pointer(*call, 0, _BLOCK_TYPE), align=1)

    return types.void(target, types.int64, source, types.int64), generate


@intrinsic
def store_word(typing: Any, target: Any, i: Any, word: Any) -> Any:
    """target[i : i + 8] = the word's bytes, lowest first"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _pointer(context, builder, signature, arguments, 0, _WORD_TYPE), align=1)

    return types.void(target, types.int64, types.int64), generate
