"""Intrinsics that move vectors to and from C-ordered arrays. Each of them obeys NUMBA_BOUNDSCHECK.

A `position` is a tuple of indices, none of them negative. The lanes run along the last axis.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .vectors import INT, INTS, LANES, Lanes, convert, int_constant


class _Array:
    """Generates the LLVM code that addresses one array."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        assert kind.layout == "C"
        self.context = context
        self.builder = builder
        self.kind = kind
        self.array = context.make_array(kind)(context, builder, value)
        self.vector = context.get_value_type(Lanes(kind.dtype))

    def indices(self, kinds: Any, position: Any) -> list[Any]:
        values = cgutils.unpack_tuple(self.builder, position)
        return [
            self.context.cast(self.builder, *pair, types.intp) for pair in zip(values, kinds, strict=True)
        ]

    def pointer(self, indices: list[Any], width: int = 1, to: Any = None) -> Any:
        """Return the address of `width` values, as a pointer to a vector or to the type `to`."""
        if self.context.enable_boundscheck:
            *row, column = indices
            for offset in {0, width - 1}:
                self._item([*row, self.builder.add(column, column.type(offset))], check=True)
        return self.builder.bitcast(self._item(indices, check=False), (to or self.vector).as_pointer())

    def _item(self, indices: list[Any], check: bool) -> Any:
        return cgutils.get_item_pointer(
            self.context, self.builder, self.kind, self.array, indices, boundscheck=check
        )

    def remaining(self, indices: list[Any]) -> tuple[Any, Any]:
        """Return whether a whole vector fits before the end of the row, and how many values are left."""
        row_length = self.builder.extract_value(self.array.shape, self.kind.ndim - 1)
        left = self.builder.sub(row_length, indices[-1])
        return self.builder.icmp_signed(">=", left, left.type(LANES)), left

    def copy_values(self, source: Any, target: Any, count: Any) -> None:
        """Copy a few values. Even a rare call of memcpy would make the loop around it spill its registers."""
        item = ir.IntType(self.kind.dtype.bitwidth).as_pointer()
        with cgutils.for_range(self.builder, count) as loop:
            old = self.builder.gep(self.builder.bitcast(source, item), [loop.index])
            new = self.builder.gep(self.builder.bitcast(target, item), [loop.index])
            self.builder.store(_opaque_load(self.builder, old), new)


def _opaque_load(builder: Any, pointer: Any) -> Any:
    """Load a value in a way that LLVM cannot optimise. The processor runs it as an ordinary load."""
    return builder.load_atomic(pointer, "monotonic", pointer.type.pointee.width // 8)


@intrinsic
def load(typing: Any, array: Any, position: Any) -> Any:
    """Load a vector. Lanes beyond the end of the row hold zero."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source = _Array(context, builder, array, arguments[0])
        indices = source.indices(position, arguments[1])
        pointer = source.pointer(indices)
        fits, size = source.remaining(indices)
        partial = cgutils.alloca_once(builder, source.vector)
        with builder.if_then(builder.not_(fits), likely=False):
            builder.store(source.vector(None), partial)
            source.copy_values(pointer, partial, size)
        return builder.load(builder.select(fits, pointer, partial), align=1)

    return Lanes(array.dtype)(array, position), generate


@intrinsic
def load_unmasked(typing: Any, array: Any, position: Any) -> Any:
    """Load a vector from a row that is known to be long enough."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source = _Array(context, builder, array, arguments[0])
        return builder.load(source.pointer(source.indices(position, arguments[1]), LANES), align=1)

    return Lanes(array.dtype)(array, position), generate


@intrinsic
def store(typing: Any, array: Any, position: Any, value: Any) -> Any:
    """Store a vector, without the lanes beyond the end of the row. Bytes are truncated and saturate."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target = _Array(context, builder, array, arguments[0])
        indices = target.indices(position, arguments[1])
        vector = convert(context, builder, arguments[2], value, Lanes(array.dtype))
        pointer = target.pointer(indices)
        fits, size = target.remaining(indices)
        with builder.if_else(fits, likely=True) as (whole, part):
            with whole:
                builder.store(vector, pointer, align=1)
            with part:
                target.copy_values(cgutils.alloca_once_value(builder, vector), pointer, size)

    return types.void(array, position, value), generate


@intrinsic
def stream(typing: Any, array: Any, position: Any, value: Any) -> Any:
    """Store a whole vector without caching it, at an address that is a multiple of its size.

    Call `fence` after the last such store.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target = _Array(context, builder, array, arguments[0])
        pointer = target.pointer(target.indices(position, arguments[1]), LANES)
        written = builder.store(arguments[2], pointer, align=LANES * array.dtype.bitwidth // 8)
        written.set_metadata("nontemporal", builder.module.add_metadata([INT(1)]))

    return types.void(array, position, value), generate


@intrinsic
def fence(typing: Any) -> Any:
    """Make the stores of `stream` visible to other threads."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate


def _fetch(context: Any, builder: Any, signature: Any, arguments: Any, width: int) -> Any:
    """Load `width` neighbours from each of 16 columns of one row, as a vector of LANES * width values."""
    source = _Array(context, builder, signature.args[0], arguments[0])
    row = source.indices(signature.args[1], arguments[1])
    item = ir.IntType(width * signature.args[0].dtype.bitwidth)
    # Scalar loads from memory are cheaper than taking the lanes out of a register.
    columns = cgutils.alloca_once_value(builder, arguments[2])
    columns = builder.bitcast(columns, INT.as_pointer())
    result = ir.VectorType(item, LANES)(None)
    for k in range(LANES):
        column = builder.zext(_opaque_load(builder, builder.gep(columns, [INT(k)])), cgutils.intp_t)
        value = builder.load(source.pointer([*row, column], width, item), align=1)
        result = builder.insert_element(result, value, INT(k))
    return builder.bitcast(result, ir.VectorType(source.vector.element, LANES * width))


@intrinsic
def take(typing: Any, array: Any, row: Any, columns: Any) -> Any:
    """Return `array[*row, columns]`, for a vector of columns."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _fetch(context, builder, signature, arguments, 1)

    return Lanes(array.dtype)(array, row, INTS), generate


@intrinsic
def take_pairs(typing: Any, array: Any, row: Any, columns: Any) -> Any:
    """Return `array[*row, columns]` and `array[*row, columns + 1]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        both = _fetch(context, builder, signature, arguments, 2)
        halves = [builder.shuffle_vector(both, both, int_constant(range(k, 2 * LANES, 2))) for k in (0, 1)]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(Lanes(array.dtype), 2)(array, row, INTS), generate


@intrinsic
def transpose_block(typing: Any, source: Any, start: Any, target: Any, end: Any) -> Any:
    """Copy the 16 x 16 block at `start` of one matrix, transposed, to `end` of another."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def lines(kind: Any, kinds: Any, value: Any, position: Any) -> list[Any]:
            matrix = _Array(context, builder, kind, value)
            y, x = matrix.indices(kinds, position)
            return [matrix.pointer([builder.add(y, y.type(down)), x], LANES) for down in range(LANES)]

        half = LANES // 2
        # These two orders interleave the first halves of two rows, and their second halves.
        orders = [int_constant(first + k // 2 + k % 2 * LANES for k in range(LANES)) for first in (0, half)]
        rows = [builder.load(line, align=1) for line in lines(source, start, *arguments[:2])]
        for _ in range(4):  # four perfect shuffles of 16 rows transpose them
            rows = [
                builder.shuffle_vector(rows[k], rows[k + half], order)
                for k in range(half)
                for order in orders
            ]
        for values, line in zip(rows, lines(target, end, *arguments[2:]), strict=True):
            builder.store(values, line, align=1)

    return types.void(source, start, target, end), generate


@intrinsic
def copy(typing: Any, source: Any, target: Any) -> Any:
    """Copy between arrays of one size. A slice assignment would take seconds to compile."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        old, new = (
            _Array(context, builder, *pair).array for pair in zip(signature.args, arguments, strict=True)
        )
        if context.enable_boundscheck:
            cgutils.do_boundscheck(context, builder, builder.sub(new.nitems, new.nitems.type(1)), old.nitems)
        cgutils.raw_memcpy(builder, new.data, old.data, new.nitems, new.itemsize)

    return types.void(source, target), generate
