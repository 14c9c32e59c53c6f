"""SIMD vectors of sixteen lanes for kernels. LLVM turns them into the instructions of any processor.

Left to itself, numba widens bytes to 64 bits and guards each short loop against overlap, which makes
pixel loops two or three times slower. Here arithmetic is in float32 if any operand is a float, and in
int32 otherwise, unless a vector comes from `doubles`. A scalar operand goes to every lane. `>>` shifts
zeros in.

A numba intrinsic is called with the types of its arguments. It returns its signature, and a function that
generates its LLVM code.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from .compiler import inline

LANES = 16
VECTOR_BYTES = 4 * LANES  # of a vector of floats or words, and of a cache line
Vector = Any
INT = ir.IntType(32)


class Lanes(types.Type):
    """The numba type of a vector."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, LANES))


FLOATS = Lanes(types.float32)
DOUBLES = Lanes(types.float64)
INTS = Lanes(types.int32)
FLAGS = Lanes(types.boolean)


def int_constant(values: Any) -> Any:
    """Return an LLVM constant that holds the values as 32-bit integers."""
    values = list(values)
    return ir.Constant(ir.VectorType(INT, len(values)), values)


def deinterleave(builder: Any, vector: Any, step: int) -> list[Any]:
    """Return `vector[0::step]`, `vector[1::step]` and so on."""
    orders = (int_constant(range(first, vector.type.count, step)) for first in range(step))
    return [builder.shuffle_vector(vector, vector, order) for order in orders]


def convert(context: Any, builder: Any, value: Any, given: Any, wanted: Lanes) -> Any:
    """Convert a scalar or a vector to `wanted`. Floats are truncated, and what goes into bytes saturates."""
    vector = context.get_value_type(wanted)
    if given == wanted:
        return value
    if not isinstance(given, Lanes):
        scalar = context.cast(builder, value, given, wanted.dtype)
        first_lane = builder.insert_element(vector(None), scalar, INT(0))
        return builder.shuffle_vector(first_lane, first_lane, int_constant([0] * LANES))
    ints = ir.VectorType(INT, LANES)
    if given != INTS:
        value = builder.fptosi(value, ints) if given in (FLOATS, DOUBLES) else builder.zext(value, ints)
    if wanted.dtype == types.uint8:
        for beyond, limit in (("<", int_constant([0] * LANES)), (">", int_constant([255] * LANES))):
            value = builder.select(builder.icmp_signed(beyond, value, limit), limit, value)
        return builder.trunc(value, vector)
    return builder.sitofp(value, vector) if wanted in (FLOATS, DOUBLES) else value


def _common(*kinds: Any) -> Lanes:
    """Return the type of vector in which operands of these types are combined."""
    dtypes = [getattr(kind, "dtype", kind) for kind in kinds]
    if all(isinstance(dtype, types.Boolean) for dtype in dtypes):
        return FLAGS
    if DOUBLES in kinds:
        return DOUBLES
    return FLOATS if any(isinstance(dtype, types.Float) for dtype in dtypes) else INTS


def _lowering(emit: Callable[..., Any], common: Lanes | None = None) -> Callable[..., Any]:
    """Return a code generator that calls `emit(builder, is_float, *operands)` on vectors of one type."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = common or _common(*signature.args)
        operands = [
            convert(context, builder, *pair, kind) for pair in zip(arguments, signature.args, strict=True)
        ]
        return emit(builder, kind in (FLOATS, DOUBLES), *operands)

    return generate


def _compare(sign: str, builder: Any, is_float: bool, a: Any, b: Any) -> Any:
    compare = builder.fcmp_ordered if is_float else builder.icmp_signed
    return compare(sign, a, b)


def _compute(on_ints: str, on_floats: str, builder: Any, is_float: bool, a: Any, b: Any) -> Any:
    instruction = getattr(builder, on_floats if is_float else on_ints)
    return instruction(a, b)


def _choose(sign: str, builder: Any, is_float: bool, a: Any, b: Any) -> Any:
    return builder.select(_compare(sign, builder, is_float, a, b), a, b)


def _call_llvm(name: str, builder: Any, is_float: bool, *operands: Any) -> Any:
    kind = ir.FunctionType(operands[0].type, [operand.type for operand in operands])
    element = operands[0].type.element.intrinsic_name
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}{element}")
    return builder.call(function, operands)


def _define_operator(function: Any, emit: Callable[..., Any], result: Lanes | None = None) -> None:
    """Teach numba a binary operator for two vectors, and for a vector and a scalar."""

    def typer(a: Any, b: Any) -> Any:
        if not isinstance(a, Lanes) and not isinstance(b, Lanes):
            return None
        return result or _common(a, b)

    type_callable(function)(lambda context: typer)
    generate = _lowering(emit)
    for kinds in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(function, *kinds)(generate)


_define_operator(operator.add, partial(_compute, "add", "fadd"))
_define_operator(operator.sub, partial(_compute, "sub", "fsub"))
_define_operator(operator.mul, partial(_compute, "mul", "fmul"))
_define_operator(operator.truediv, partial(_compute, "fdiv", "fdiv"))
_define_operator(operator.and_, partial(_compute, "and_", "and_"))
_define_operator(operator.or_, partial(_compute, "or_", "or_"))
_define_operator(operator.xor, partial(_compute, "xor", "xor"))
_define_operator(operator.lshift, partial(_compute, "shl", "shl"))
_define_operator(operator.rshift, partial(_compute, "lshr", "lshr"))
_define_operator(operator.lt, partial(_compare, "<"), FLAGS)
_define_operator(operator.le, partial(_compare, "<="), FLAGS)
_define_operator(operator.gt, partial(_compare, ">"), FLAGS)
_define_operator(operator.ge, partial(_compare, ">="), FLAGS)
_define_operator(operator.eq, partial(_compare, "=="), FLAGS)
_define_operator(operator.ne, partial(_compare, "!="), FLAGS)


@inline
def round_up(length: int, multiple: int) -> int:
    """Round a length up to a multiple of a power of two."""
    return (length + multiple - 1) & -multiple


@intrinsic
def ramp(typing: Any) -> Any:
    """Return the numbers of the lanes, from 0 to 15."""
    return INTS(), lambda *_: int_constant(range(LANES))


@intrinsic
def floats(typing: Any, value: Any) -> Any:
    """Convert a scalar or a vector to a vector of float32."""
    return FLOATS(value), _lowering(lambda builder, is_float, x: x, FLOATS)


@intrinsic
def doubles(typing: Any, value: Any) -> Any:
    """Convert a scalar or a vector of integers to a vector of float64."""
    return DOUBLES(value), _lowering(lambda builder, is_float, x: x, DOUBLES)


@intrinsic
def ints(typing: Any, value: Any) -> Any:
    """Truncate to int32. A value that does not fit is undefined, so clamp what will become an index."""
    return INTS(value), _lowering(lambda builder, is_float, x: x, INTS)


@intrinsic
def floor(typing: Any, value: Any) -> Any:
    return value(value), _lowering(partial(_call_llvm, "floor"))


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """Compute `a * b + c` with one rounding where the processor can, which is how torch blends."""
    return FLOATS(a, b, c), _lowering(partial(_call_llvm, "fmuladd"), FLOATS)


@intrinsic
def minimum(typing: Any, a: Any, b: Any) -> Any:
    """Return the smaller value in each lane, or `b` if either is NaN."""
    return _common(a, b)(a, b), _lowering(partial(_choose, "<"))


@intrinsic
def maximum(typing: Any, a: Any, b: Any) -> Any:
    """Return the larger value in each lane, or `b` if either is NaN."""
    return _common(a, b)(a, b), _lowering(partial(_choose, ">"))


@intrinsic
def is_nan(typing: Any, value: Any) -> Any:
    return FLAGS(value), _lowering(lambda builder, is_float, x: builder.fcmp_unordered("uno", x, x), FLOATS)


@intrinsic
def where(typing: Any, flags: Any, a: Any, b: Any) -> Any:
    """Choose `a` or `b` in each lane. If `a` is a vector and `b` has its dtype, the result keeps that."""
    kind = a if a == Lanes(getattr(b, "dtype", b)) else _common(a, b)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        options = (convert(context, builder, *pair, kind) for pair in zip(arguments[1:], (a, b), strict=True))
        return builder.select(arguments[0], *options)

    return kind(flags, a, b), generate


@intrinsic
def lane(typing: Any, vector: Any, position: Any) -> Any:
    """Return the value in one lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(*arguments)

    return vector.dtype(vector, types.intp), generate


@intrinsic
def reverse(typing: Any, vector: Any) -> Any:
    """Return the lanes in the opposite order."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.shuffle_vector(arguments[0], arguments[0], int_constant(reversed(range(LANES))))

    return vector(vector), generate


@intrinsic
def first_true(typing: Any, flags: Any) -> Any:
    """Return the number of the first lane that is true, or 16 if none is."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], ir.IntType(LANES))
        return builder.zext(builder.cttz(bits, cgutils.false_bit), cgutils.intp_t)

    return types.intp(flags), generate


def interleave(builder: Any, a: Any, b: Any) -> list[Any]:
    """Interleave the first halves, and the second halves, of every 16 values of two vectors.

    For bytes, that is one instruction on any processor, however wide its registers are.
    """
    width = a.type.count
    orders = (
        [block + half + k // 2 + k % 2 * width for block in range(0, width, LANES) for k in range(LANES)]
        for half in (0, LANES // 2)
    )
    return [builder.shuffle_vector(a, b, int_constant(order)) for order in orders]


@intrinsic
def dot_bytes(typing: Any, words: Any, weights: Any) -> Any:
    """Weigh the bytes `a, b, c, d` of each word by the 16-bit halves `v, w` of `weights`.

    The results are `a * v + c * w` and `b * v + d * w`. LLVM finds the processor's 16-bit multiply-add.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        short, wide = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (16, 32))
        values = builder.bitcast(arguments[0], short)
        factors = builder.bitcast(convert(context, builder, arguments[1], weights, INTS), short)
        sums = []
        for part in builder.and_(values, short(255)), builder.lshr(values, short(8)):
            products = builder.mul(builder.sext(part, wide), builder.sext(factors, wide))
            sums.append(builder.add(*deinterleave(builder, products, 2)))
        return context.make_tuple(builder, signature.return_type, sums)

    return types.UniTuple(INTS, 2)(INTS, weights), generate


@intrinsic
def rarely(typing: Any, flag: Any) -> Any:
    """Return the flag, and tell LLVM to branch on it and not to compute both outcomes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(cgutils.bool_t, [cgutils.bool_t] * 2)
        expect = cgutils.get_or_insert_function(builder.module, kind, "llvm.expect.i1")
        return builder.call(expect, [arguments[0], cgutils.false_bit])

    return types.boolean(types.boolean), generate
