"""Moving vectors to and from C-ordered arrays. Each of these obeys NUMBA_BOUNDSCHECK.

A place is a tuple of indices, none negative. The lanes run along the last axis.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .vectors import INT, INTS, LANES, Lanes, convert, numbers


class _Array:
    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        assert kind.layout == "C"
        self.context, self.builder, self.kind = context, builder, kind
        self.array = context.make_array(kind)(context, builder, value)
        self.vector = context.get_value_type(Lanes(kind.dtype))

    def indices(self, kinds: Any, place: Any) -> list[Any]:
        values = cgutils.unpack_tuple(self.builder, place)
        return [
            self.context.cast(self.builder, *pair, types.intp) for pair in zip(values, kinds, strict=True)
        ]

    def pointer(self, indices: list[Any], width: int = 1, to: Any = None) -> Any:
        """The address of `width` values, as a pointer to a vector or to `to`."""
        for offset in {width - 1, 0} if self.context.enable_boundscheck else ():
            self._item([*indices[:-1], self.builder.add(indices[-1], indices[-1].type(offset))], True)
        return self.builder.bitcast(self._item(indices, False), (to or self.vector).as_pointer())

    def _item(self, indices: list[Any], check: bool) -> Any:
        return cgutils.get_item_pointer(
            self.context, self.builder, self.kind, self.array, indices, boundscheck=check
        )

    def room(self, indices: list[Any]) -> tuple[Any, Any]:
        """Whether a whole vector fits before the end of the row, and the number of values up to that end."""
        left = self.builder.sub(self.builder.extract_value(self.array.shape, self.kind.ndim - 1), indices[-1])
        return self.builder.icmp_signed(">=", left, left.type(LANES)), left

    def move(self, source: Any, target: Any, count: Any) -> None:
        """Copy a few values. Even a rare call of memcpy would cost the loop around it its registers."""
        item = ir.IntType(self.kind.dtype.bitwidth).as_pointer()
        with cgutils.for_range(self.builder, count) as loop:
            old, new = (
                self.builder.gep(self.builder.bitcast(p, item), [loop.index]) for p in (source, target)
            )
            self.builder.store(_opaque_load(self.builder, old), new)


def _opaque_load(builder: Any, pointer: Any) -> Any:
    """An ordinary load that LLVM leaves as it is."""
    return builder.load_atomic(pointer, "monotonic", pointer.type.pointee.width // 8)


@intrinsic
def load(typing: Any, array: Any, place: Any) -> Any:
    """Lanes beyond the end of the row hold zero."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source = _Array(context, builder, array, arguments[0])
        indices = source.indices(place, arguments[1])
        pointer, (fits, size) = source.pointer(indices), source.room(indices)
        spare = cgutils.alloca_once(builder, source.vector)
        with builder.if_then(builder.not_(fits), likely=False):
            builder.store(source.vector(None), spare)
            source.move(pointer, spare, size)
        return builder.load(builder.select(fits, pointer, spare), align=1)

    return Lanes(array.dtype)(array, place), generate


@intrinsic
def load_unmasked(typing: Any, array: Any, place: Any) -> Any:
    """`load` where the row is known to be long enough."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source = _Array(context, builder, array, arguments[0])
        return builder.load(source.pointer(source.indices(place, arguments[1]), LANES), align=1)

    return Lanes(array.dtype)(array, place), generate


@intrinsic
def store(typing: Any, array: Any, place: Any, value: Any) -> Any:
    """Lanes beyond the end of the row are dropped. Into bytes, values are truncated and saturate."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target = _Array(context, builder, array, arguments[0])
        indices = target.indices(place, arguments[1])
        vector = convert(context, builder, arguments[2], value, Lanes(array.dtype))
        pointer, (fits, size) = target.pointer(indices), target.room(indices)
        with builder.if_else(fits, likely=True) as (whole, part):
            with whole:
                builder.store(vector, pointer, align=1)
            with part:
                target.move(cgutils.alloca_once_value(builder, vector), pointer, size)

    return types.void(array, place, value), generate


@intrinsic
def stream(typing: Any, array: Any, place: Any, value: Any) -> Any:
    """Store a whole vector past the cache, at an address that is a multiple of its size. Then `fence`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target = _Array(context, builder, array, arguments[0])
        pointer = target.pointer(target.indices(place, arguments[1]), LANES)
        written = builder.store(arguments[2], pointer, align=LANES * array.dtype.bitwidth // 8)
        written.set_metadata("nontemporal", builder.module.add_metadata([INT(1)]))

    return types.void(array, place, value), generate


@intrinsic
def fence(typing: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate


def _fetch(context: Any, builder: Any, signature: Any, arguments: Any, width: int) -> Any:
    """`width` neighbours from each of the places in one row, as a vector of LANES * width."""
    source = _Array(context, builder, signature.args[0], arguments[0])
    row = source.indices(signature.args[1], arguments[1])
    item = ir.IntType(width * signature.args[0].dtype.bitwidth)
    # Scalar loads from memory are cheaper than taking the lanes out of a register.
    places = cgutils.alloca_once_value(builder, arguments[2])
    places = builder.bitcast(places, INT.as_pointer())
    result = ir.VectorType(item, LANES)(None)
    for k in range(LANES):
        place = builder.zext(_opaque_load(builder, builder.gep(places, [INT(k)])), cgutils.intp_t)
        value = builder.load(source.pointer([*row, place], width, item), align=1)
        result = builder.insert_element(result, value, INT(k))
    return builder.bitcast(result, ir.VectorType(source.vector.element, LANES * width))


@intrinsic
def take(typing: Any, array: Any, row: Any, places: Any) -> Any:
    """array[*row, places]"""
    return Lanes(array.dtype)(array, row, INTS), lambda *given: _fetch(*given, width=1)  # type: ignore[misc]


@intrinsic
def take_pairs(typing: Any, array: Any, row: Any, places: Any) -> Any:
    """array[*row, places] and array[*row, places + 1]"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        both = _fetch(context, builder, signature, arguments, 2)
        halves = [builder.shuffle_vector(both, both, numbers(range(k, 2 * LANES, 2))) for k in (0, 1)]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(Lanes(array.dtype), 2)(array, row, INTS), generate


@intrinsic
def transpose_block(typing: Any, source: Any, start: Any, target: Any, end: Any) -> Any:
    """Copy the 16 x 16 block at `start` of one matrix, transposed, to `end` of another."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def lines(kind: Any, kinds: Any, value: Any, place: Any) -> list[Any]:
            matrix = _Array(context, builder, kind, value)
            y, x = matrix.indices(kinds, place)
            return [matrix.pointer([builder.add(y, y.type(down)), x], LANES) for down in range(LANES)]

        half = LANES // 2
        zips = [numbers(first + k // 2 + k % 2 * LANES for k in range(LANES)) for first in (0, half)]
        rows = [builder.load(line, align=1) for line in lines(source, start, *arguments[:2])]
        for _ in range(4):  # four perfect shuffles of 16 rows transpose them
            rows = [
                builder.shuffle_vector(rows[k], rows[k + half], order) for k in range(half) for order in zips
            ]
        for values, line in zip(rows, lines(target, end, *arguments[2:]), strict=True):
            builder.store(values, line, align=1)

    return types.void(source, start, target, end), generate


@intrinsic
def copy(typing: Any, source: Any, target: Any) -> Any:
    """Between arrays of one size. A slice assignment takes seconds to compile."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        old, new = (
            _Array(context, builder, *pair).array for pair in zip(signature.args, arguments, strict=True)
        )
        if context.enable_boundscheck:
            cgutils.do_boundscheck(context, builder, builder.sub(new.nitems, new.nitems.type(1)), old.nitems)
        cgutils.raw_memcpy(builder, new.data, old.data, new.nitems, new.itemsize)

    return types.void(source, target), generate
