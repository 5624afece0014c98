"""A float32 vector that lives in registers, for numba kernels. Callers keep the offsets in bounds.

A vector's length is that of the tuple passed as `lanes`, which numba knows when it compiles.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model


class Vector(types.Type):
    def __init__(self, count: int) -> None:
        super().__init__(f"Vector{count}")
        self.count = count


@register_model(Vector)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(ir.FloatType(), vector.count))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, count: int) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), ir.VectorType(ir.FloatType(), count).as_pointer())


@intrinsic
def zeros(typing: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return ir.Constant(ir.VectorType(ir.FloatType(), lanes.count), None)

    return Vector(lanes.count)(lanes), generate


@intrinsic
def load(typing: Any, array: Any, offset: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, lanes.count), align=4)

    return Vector(lanes.count)(array, types.int64, lanes), generate


@intrinsic
def store(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments, vector.count), align=4)

    return types.void(array, types.int64, vector), generate


@intrinsic
def add_scaled(typing: Any, total: Any, scale: Any, vector: Any) -> Any:
    """total + scale·vector"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(ir.Constant(arguments[0].type, None), arguments[1], ir.IntType(32)(0))
        spread = builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), total.count), None))
        return builder.fadd(arguments[0], builder.fmul(spread, arguments[2], flags=["contract"]), flags=["contract"])

    return total(total, types.float32, vector), generate


@intrinsic
def dot(typing: Any, first: Any, second: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        products = builder.fmul(*arguments)
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), products.type])
        add_up = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{first.count}f32")
        return builder.call(add_up, [ir.FloatType()(-0.0), products], fastmath=["reassoc"])

    return types.float32(first, second), generate
