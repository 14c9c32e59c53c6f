"""SIMD vectors of sixteen lanes for kernels. LLVM turns them into the instructions of any processor.

Left to itself, numba widens bytes to 64 bits and guards each short loop against overlap, which makes
pixel loops two or three times slower. Here arithmetic is in float32 if any operand is a float, and in
int32 otherwise, unless a vector comes from `doubles`. A scalar operand goes to every lane. `>>` shifts
zeros in.

The functions here do not compute, but generate LLVM code. Their argument `builder` is supplied by numba.
"""

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial, wraps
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

    def __init__(self, dtype: Any, count: int = LANES) -> None:
        self.dtype = dtype
        self.count = count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.count))


FLOATS = Lanes(types.float32)
DOUBLES = Lanes(types.float64)
INTS = Lanes(types.int32)
FLAGS = Lanes(types.boolean)
LINE = Lanes(types.uint8, VECTOR_BYTES)  # only `add_weighted` computes with these


@dataclass
class Operand:
    """An argument of an instruction: its numba type, and its LLVM value."""

    context: Any
    builder: Any
    kind: Any
    value: Any

    def to(self, wanted: Lanes) -> Any:
        """Convert a scalar or a vector. Floats are truncated, and what goes into bytes saturates."""
        builder, value = self.builder, self.value
        vector = self.context.get_value_type(wanted)
        if self.kind == wanted:
            return value
        if not isinstance(self.kind, Lanes):
            scalar = self.context.cast(builder, value, self.kind, wanted.dtype)
            return shuffle(builder, [0] * LANES, builder.insert_element(vector(None), scalar, INT(0)))
        if self.kind != INTS:
            convert = builder.fptosi if self.kind in (FLOATS, DOUBLES) else builder.zext
            value = convert(value, ir.VectorType(INT, LANES))
        if wanted.dtype == types.uint8:
            return _narrow(builder, value, 8, 0, 255)
        return builder.sitofp(value, vector) if wanted in (FLOATS, DOUBLES) else value


def _generator(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Return numba's kind of code generator, for one that takes the builder and `Operand`s."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *map(partial(Operand, context, builder), signature.args, values))

    return generate


def instruction(returns: Any, prefer_literal: bool = False) -> Callable[[Any], Callable[..., Any]]:
    """Let kernels call a code generator. `returns` is a type, or finds one from those of the arguments."""

    def define(emit: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(emit)
        def declare(typing: Any, *kinds: Any) -> Any:
            result = returns if isinstance(returns, types.Type) else returns(*kinds)
            return result(*kinds), _generator(emit)

        return intrinsic(prefer_literal=prefer_literal)(declare)

    return define


def shuffle(builder: Any, order: Iterable[int], a: Any, b: Any = None) -> Any:
    """Pick values from one LLVM vector, or from two that follow each other."""
    lanes = list(order)
    return builder.shuffle_vector(a, b or a, ir.VectorType(INT, len(lanes))(lanes))


def interleave(builder: Any, a: Any, b: Any) -> list[Any]:
    """Interleave the first halves, and the second halves, of every 16 values of two vectors.

    For bytes, that is one instruction on any processor, however wide its registers are.
    """
    width = a.type.count
    order = [block + k // 2 + k % 2 * width for block in range(0, width, LANES) for k in range(LANES)]
    return [shuffle(builder, (half + k for k in order), a, b) for half in (0, LANES // 2)]


def deinterleave(builder: Any, vector: Any, step: int) -> list[Any]:
    """Return `vector[0::step]`, `vector[1::step]` and so on."""
    return [shuffle(builder, range(first, vector.type.count, step), vector) for first in range(step)]


def _narrow(builder: Any, vector: Any, bits: int, low: int, high: int) -> Any:
    """Clamp integers, and cut them down to fewer bits."""
    for beyond, limit in ("<", vector.type(low)), (">", vector.type(high)):
        vector = builder.select(builder.icmp_signed(beyond, vector, limit), limit, vector)
    return builder.trunc(vector, ir.VectorType(ir.IntType(bits), vector.type.count))


def _common(*kinds: Any) -> Lanes:
    """Return the type of vector in which operands of these types are combined."""
    dtypes = [getattr(kind, "dtype", kind) for kind in kinds]
    if DOUBLES in kinds:
        return DOUBLES
    return FLOATS if any(isinstance(dtype, types.Float) for dtype in dtypes) else INTS


def _compute(
    on_ints: str, on_floats: str, sign: tuple[str, ...], builder: Any, a: Operand, b: Operand
) -> Any:
    """Call one of two methods of the builder. Those that compare take a `sign` first."""
    kind = _common(a.kind, b.kind)
    return getattr(builder, on_ints if kind == INTS else on_floats)(*sign, a.to(kind), b.to(kind))


def _define_operator(function: Any, on_ints: str, on_floats: str = "", *sign: str) -> None:
    """Teach numba a binary operator for two vectors, and for a vector and a scalar."""

    def typer(a: Any, b: Any) -> Any:
        if not isinstance(a, Lanes) and not isinstance(b, Lanes):
            return None
        return FLAGS if sign else _common(a, b)

    type_callable(function)(lambda context: typer)
    for kinds in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(function, *kinds)(_generator(partial(_compute, on_ints, on_floats, sign)))


_COMPARE = "icmp_signed", "fcmp_ordered"
_define_operator(operator.add, "add", "fadd")
_define_operator(operator.sub, "sub", "fsub")
_define_operator(operator.mul, "mul", "fmul")
_define_operator(operator.truediv, "sdiv", "fdiv")
_define_operator(operator.and_, "and_")
_define_operator(operator.or_, "or_")
_define_operator(operator.xor, "xor")
_define_operator(operator.lshift, "shl")
_define_operator(operator.rshift, "lshr")
_define_operator(operator.lt, *_COMPARE, "<")
_define_operator(operator.gt, *_COMPARE, ">")
_define_operator(operator.ge, *_COMPARE, ">=")
_define_operator(operator.eq, *_COMPARE, "==")


def _call_llvm(builder: Any, name: str, *vectors: Any) -> Any:
    kind = ir.FunctionType(vectors[0].type, [vector.type for vector in vectors])
    name = f"llvm.{name}.v{LANES}{vectors[0].type.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), vectors)


def _choose(builder: Any, sign: str, a: Operand, b: Operand) -> Any:
    kind = _common(a.kind, b.kind)
    return builder.select(_compute(*_COMPARE, (sign,), builder, a, b), a.to(kind), b.to(kind))


@inline
def round_up(length: int, multiple: int) -> int:
    """Round a length up to a multiple of a power of two."""
    return (length + multiple - 1) & -multiple


@instruction(INTS)
def ramp(builder: Any) -> Vector:
    """Return the numbers of the lanes, from 0 to 15."""
    return ir.VectorType(INT, LANES)(list(range(LANES)))


@instruction(FLOATS)
def floats(builder: Any, value: Operand) -> Vector:
    """Convert a scalar or a vector to a vector of float32."""
    return value.to(FLOATS)


@instruction(DOUBLES)
def doubles(builder: Any, value: Operand) -> Vector:
    """Convert a scalar or a vector of integers to a vector of float64."""
    return value.to(DOUBLES)


@instruction(INTS)
def ints(builder: Any, value: Operand) -> Vector:
    """Truncate to int32. A value that does not fit is undefined, so clamp what will become an index."""
    return value.to(INTS)


@instruction(_common)
def floor(builder: Any, vector: Operand) -> Vector:
    return _call_llvm(builder, "floor", vector.value)


@instruction(FLOATS)
def fma(builder: Any, a: Operand, b: Operand, c: Operand) -> Vector:
    """Compute `a * b + c` with one rounding where the processor can, which is how torch blends."""
    return _call_llvm(builder, "fmuladd", a.to(FLOATS), b.to(FLOATS), c.to(FLOATS))


@instruction(_common)
def minimum(builder: Any, a: Operand, b: Operand) -> Vector:
    """Return the smaller value in each lane, or `b` if either is NaN."""
    return _choose(builder, "<", a, b)


@instruction(_common)
def maximum(builder: Any, a: Operand, b: Operand) -> Vector:
    """Return the larger value in each lane, or `b` if either is NaN."""
    return _choose(builder, ">", a, b)


@instruction(lambda flags, a, b: _common(a, b))
def where(builder: Any, flags: Operand, a: Operand, b: Operand) -> Vector:
    """Choose `a` or `b` in each lane."""
    kind = _common(a.kind, b.kind)
    return builder.select(flags.value, a.to(kind), b.to(kind))


@instruction(lambda vector, position: vector.dtype)
def lane(builder: Any, vector: Operand, position: Operand) -> Any:
    """Return the value in one lane."""
    return builder.extract_element(vector.value, position.value)


@instruction(lambda vector: vector)
def reverse(builder: Any, vector: Operand) -> Vector:
    """Return the lanes in the opposite order."""
    return shuffle(builder, reversed(range(LANES)), vector.value)


@instruction(types.UniTuple(INTS, 4))
def add_weighted(builder: Any, sums: Operand, upper: Operand, lower: Operand, weights: Operand) -> Any:
    """Add two lines of 64 bytes, times the 16-bit halves of `weights`, to 64 sums.

    The sums are in an order that `pack_sums` undoes. LLVM finds the processor's 16-bit multiply-add.
    """
    shorts, wide = ir.VectorType(ir.IntType(16), 2 * LANES), ir.VectorType(INT, 2 * LANES)
    factors = builder.sext(builder.bitcast(weights.to(INTS), shorts), wide)
    halves = interleave(builder, upper.value, lower.value)
    quarters = [pairs for half in halves for pairs in interleave(builder, half, half.type(None))]
    results = []
    for total, pairs in zip(cgutils.unpack_tuple(builder, sums.value), quarters, strict=True):
        products = builder.mul(builder.sext(builder.bitcast(pairs, shorts), wide), factors)
        results.append(builder.add(total, builder.add(*deinterleave(builder, products, 2))))
    return cgutils.pack_array(builder, results)


@instruction(LINE)
def pack_sums(builder: Any, sums: Operand, shift: Operand) -> Vector:
    """Shift the sums of `add_weighted` down, and return them as a line of 64 saturated bytes."""

    def pack(pair: list[Any], bits: int, low: int, high: int) -> Any:  # one instruction on x86
        count = pair[0].type.count
        block = count // 4
        order = [
            start + side + k for start in range(0, count, block) for side in (0, count) for k in range(block)
        ]
        return shuffle(builder, order, *(_narrow(builder, each, bits, low, high) for each in pair))

    whole = [builder.ashr(total, shift.to(INTS)) for total in cgutils.unpack_tuple(builder, sums.value)]
    shorts = [pack(pair, 16, -(2**15), 2**15 - 1) for pair in (whole[:2], whole[2:])]
    return pack(shorts, 8, 0, 255)
