# mypy: allow-untyped-defs
"""Vectors of float32 for Numba's loops, which stay in registers.

Left to itself, LLVM unrolls a short loop over a head into scalar code, and stores a running sum at each turn.
Arrays must be C-contiguous, and an index counts whole vectors from their start.
"""

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

FLAGS = ("reassoc", "contract", "nsz")


class _Vector(types.Type):
    def __init__(self, width):
        self.width = width
        super().__init__(f"Vector({width})")


@register_model(_Vector)
class _InRegisters(models.PrimitiveModel):
    def __init__(self, manager, kind):
        super().__init__(manager, kind, ir.VectorType(ir.FloatType(), kind.width))


def _address(context, builder, signature, arguments, vector):
    assert (signature.args[0].layout, signature.args[0].dtype) == ("C", types.float32)
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    start = builder.mul(arguments[1], arguments[1].type(vector.count))
    return builder.bitcast(builder.gep(data, [start]), vector.as_pointer())


@intrinsic(prefer_literal=True)
def load(_, array, index, width):
    def generate(context, builder, signature, arguments):
        vector = context.get_value_type(signature.return_type)
        return builder.load(_address(context, builder, signature, arguments, vector), align=4, typ=vector)

    return _Vector(width.literal_value)(array, types.intp, width), generate


@intrinsic
def store(_, array, index, vector):
    def generate(context, builder, signature, arguments):
        builder.store(
            arguments[2], _address(context, builder, signature, arguments, arguments[2].type), align=4
        )
        return context.get_dummy_value()

    return types.none(array, types.intp, vector), generate


@intrinsic(prefer_literal=True)
def zeros(_, width):
    return _Vector(width.literal_value)(width), lambda context, _, signature, __: context.get_constant_null(
        signature.return_type
    )


@intrinsic
def plus(_, total, factor, vector):
    """total + factor × vector."""

    def generate(context, builder, signature, arguments):
        kind, first = arguments[2].type, ir.IntType(32)(0)
        one = builder.insert_element(kind(None), arguments[1], first)
        spread = builder.shuffle_vector(one, one, ir.VectorType(first.type, kind.count)(None))
        return builder.fadd(arguments[0], builder.fmul(spread, arguments[2], flags=FLAGS), flags=FLAGS)

    return vector(vector, types.float32, vector), generate


@intrinsic
def dot(_, first, second):
    def generate(context, builder, signature, arguments):
        products, scalar = builder.fmul(*arguments, flags=FLAGS), ir.FloatType()
        name = f"llvm.vector.reduce.fadd.v{first.width}f32"
        total = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(scalar, [scalar, products.type]), name
        )
        return builder.call(total, [scalar(0), products], fastmath=FLAGS)

    return types.float32(first, second), generate
