"""Sixteen values as one, for kernels. LLVM turns them into the vector instructions of any processor.

Left to itself, numba widens bytes to 64 bits and guards each short loop against overlap, which makes
pixel loops two or three times slower. Here arithmetic is in float32 if any operand is a float, and in
int32 otherwise. A scalar operand goes to every lane. `>>` shifts zeros in.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
Vector = Any
INT = ir.IntType(32)


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), LANES))


FLOATS, INTS, FLAGS = Lanes(types.float32), Lanes(types.int32), Lanes(types.boolean)


def numbers(values: Any) -> Any:
    values = list(values)
    return ir.Constant(ir.VectorType(INT, len(values)), values)


def convert(context: Any, builder: Any, value: Any, given: Any, wanted: Lanes) -> Any:
    """A scalar or a vector as `wanted`. Floats are truncated, and what goes into bytes saturates."""
    vector = context.get_value_type(wanted)
    if given == wanted:
        return value
    if not isinstance(given, Lanes):
        one = builder.insert_element(vector(None), context.cast(builder, value, given, wanted.dtype), INT(0))
        return builder.shuffle_vector(one, one, numbers([0] * LANES))
    ints = ir.VectorType(INT, LANES)
    if given != INTS:
        value = builder.fptosi(value, ints) if given == FLOATS else builder.zext(value, ints)
    if wanted.dtype == types.uint8:
        for beyond, limit in (("<", numbers([0] * LANES)), (">", numbers([255] * LANES))):
            value = builder.select(builder.icmp_signed(beyond, value, limit), limit, value)
        return builder.trunc(value, vector)
    return builder.sitofp(value, vector) if wanted == FLOATS else value


def _common(*kinds: Any) -> Lanes:
    dtypes = [getattr(kind, "dtype", kind) for kind in kinds]
    if all(isinstance(dtype, types.Boolean) for dtype in dtypes):
        return FLAGS
    return FLOATS if any(isinstance(dtype, types.Float) for dtype in dtypes) else INTS


def _lowering(emit: Callable[..., Any], common: Lanes | None = None) -> Callable[..., Any]:
    """`emit(builder, is_float, *operands)`, with all the operands converted to one kind of vector."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = common or _common(*signature.args)
        operands = [
            convert(context, builder, *pair, kind) for pair in zip(arguments, signature.args, strict=True)
        ]
        return emit(builder, kind == FLOATS, *operands)

    return generate


def _compare(sign: str, builder: Any, is_float: bool, a: Any, b: Any) -> Any:
    return (builder.fcmp_ordered if is_float else builder.icmp_signed)(sign, a, b)


def _compute(names: str, builder: Any, is_float: bool, a: Any, b: Any) -> Any:
    return getattr(builder, names.split()[-is_float])(a, b)


def _choose(sign: str, builder: Any, is_float: bool, a: Any, b: Any) -> Any:
    return builder.select(_compare(sign, builder, is_float, a, b), a, b)


def _call(name: str, builder: Any, is_float: bool, *operands: Any) -> Any:
    kind = ir.FunctionType(operands[0].type, [x.type for x in operands])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32"), operands
    )


def _define(name: str, emit: Callable[..., Any], result: Lanes | None = None) -> None:
    def typer(a: Any, b: Any) -> Any:
        return result or _common(a, b) if isinstance(a, Lanes) or isinstance(b, Lanes) else None

    type_callable(getattr(operator, name))(lambda context: typer)
    for kinds in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(getattr(operator, name), *kinds)(_lowering(emit, FLOATS if result is FLOATS else None))


for _name, _instructions in {
    **{"add": "add fadd", "sub": "sub fsub", "mul": "mul fmul"},
    **{"and_": "and_", "or_": "or_", "xor": "xor", "lshift": "shl", "rshift": "lshr"},
}.items():
    _define(_name, partial(_compute, _instructions))
_define("truediv", partial(_compute, "fdiv"), FLOATS)
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define(_name, partial(_compare, _sign), FLAGS)


@intrinsic
def ramp(typing: Any) -> Any:
    """0 to 15."""
    return INTS(), lambda *_: numbers(range(LANES))


@intrinsic
def floats(typing: Any, value: Any) -> Any:
    return FLOATS(value), _lowering(lambda builder, is_float, x: x, FLOATS)


@intrinsic
def ints(typing: Any, value: Any) -> Any:
    """Truncates. What does not fit becomes anything at all, so clamp before indexing with the result."""
    return INTS(value), _lowering(lambda builder, is_float, x: x, INTS)


@intrinsic
def floor(typing: Any, value: Any) -> Any:
    return FLOATS(value), _lowering(partial(_call, "floor"), FLOATS)


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` with one rounding where the processor can, which is how torch blends."""
    return FLOATS(a, b, c), _lowering(partial(_call, "fmuladd"), FLOATS)


@intrinsic
def smaller(typing: Any, a: Any, b: Any) -> Any:
    """`b` if either is NaN."""
    return _common(a, b)(a, b), _lowering(partial(_choose, "<"))


@intrinsic
def larger(typing: Any, a: Any, b: Any) -> Any:
    """`b` if either is NaN."""
    return _common(a, b)(a, b), _lowering(partial(_choose, ">"))


@intrinsic
def where(typing: Any, flags: Any, a: Any, b: Any) -> Any:
    """If `a` is a vector and `b` has its dtype, the result keeps that dtype."""
    kind = a if a == Lanes(getattr(b, "dtype", b)) else _common(a, b)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        options = (convert(context, builder, *pair, kind) for pair in zip(arguments[1:], (a, b), strict=True))
        return builder.select(arguments[0], *options)

    return kind(flags, a, b), generate


@intrinsic
def lane(typing: Any, vector: Any, position: Any) -> Any:
    return vector.dtype(vector, types.intp), lambda context, builder, _, given: builder.extract_element(
        *given
    )


@intrinsic
def backwards(typing: Any, vector: Any) -> Any:
    order = numbers(range(LANES)[::-1])
    return vector(vector), lambda context, builder, _, given: builder.shuffle_vector(*given, *given, order)


@intrinsic
def first_true(typing: Any, flags: Any) -> Any:
    """The number of the first lane that is true, or 16."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], ir.IntType(LANES))
        return builder.zext(builder.cttz(bits, cgutils.false_bit), cgutils.intp_t)

    return types.intp(flags), generate


@intrinsic
def between_bytes(typing: Any, a: Any, b: Any, weight: Any) -> Any:
    """`a + (b - a) * weight / 2**15`, rounded half up, in 16-bit lanes: twice as many fit in a register."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if a.dtype != types.uint8:  # a kernel is also compiled for floats, which never get here
            return arguments[0]
        short, wide = (ir.VectorType(ir.IntType(bits), LANES) for bits in (16, 32))
        start, end = (builder.zext(x, short) for x in arguments[:2])
        factor = builder.trunc(convert(context, builder, arguments[2], weight, INTS), short)
        reach = builder.shl(builder.sub(end, start), short([2] * LANES))
        product = builder.mul(builder.sext(reach, wide), builder.sext(factor, wide))
        halves = builder.trunc(builder.lshr(product, wide([16] * LANES)), short)
        step = builder.ashr(builder.add(halves, short([1] * LANES)), short([1] * LANES))
        return builder.trunc(builder.add(start, step), arguments[0].type)

    return a(a, b, weight), generate
