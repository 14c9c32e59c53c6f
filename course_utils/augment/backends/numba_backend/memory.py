"""Instructions that move vectors to and from arrays. Each of them obeys NUMBA_BOUNDSCHECK.

A `position` is a tuple of indices, none of them negative. The lanes run along the last axis, whose values
must be neighbours in memory.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.np.arrayobj import populate_array

from .compiler import helper
from .vectors import INT, LANES, LINE, Lanes, Operand, Vector, deinterleave, instruction, interleave, shuffle


def _fields(array: Operand) -> Any:
    return array.context.make_array(array.kind)(array.context, array.builder, array.value)


class _Place:
    """Generates the LLVM code that addresses one position in an array."""

    def __init__(self, array: Operand, position: Operand) -> None:
        self.context = array.context
        self.builder = array.builder
        self.kind = array.kind
        self.fields = _fields(array)
        self.item = self.context.get_value_type(self.kind.dtype)
        self.itemsize = self.kind.dtype.bitwidth // 8
        pairs = zip(cgutils.unpack_tuple(self.builder, position.value), position.kind, strict=True)
        *self.row, self.column = (self.context.cast(self.builder, *pair, types.intp) for pair in pairs)

    def pointer(self, count: int = LANES, offset: Any = None) -> Any:
        """Return the address of a vector of `count` values, here or `offset` values further along."""
        column = self.column if offset is None else self.builder.add(self.column, offset)
        if self.context.enable_boundscheck:
            self._address(self.builder.add(column, column.type(count - 1)))
        return self.builder.bitcast(self._address(column), ir.VectorType(self.item, count).as_pointer())

    def _address(self, column: Any) -> Any:
        indices, check = [*self.row, column], self.context.enable_boundscheck
        return cgutils.get_item_pointer(
            self.context, self.builder, self.kind, self.fields, indices, False, check
        )

    def remaining(self, count: int) -> tuple[Any, Any]:
        """Return whether `count` values fit before the end of the row, and how many values are left."""
        length = self.builder.extract_value(self.fields.shape, self.kind.ndim - 1)
        fits = self.builder.icmp_signed("<=", self.column, self.builder.sub(length, length.type(count)))
        return fits, self.builder.sub(length, self.column)

    def copy_values(self, source: Any, target: Any, count: Any) -> None:
        """Copy a few values. Even a rare call of memcpy would make the loop around it spill its registers."""
        builder = self.builder
        old, new = (
            _opaque(builder, builder.bitcast(each, self.item.as_pointer())) for each in (source, target)
        )
        with cgutils.for_range(builder, _opaque(builder, count)) as loop:
            position = _opaque(builder, loop.index)
            builder.store(builder.load(builder.gep(old, [position])), builder.gep(new, [position]))


def _opaque(builder: Any, value: Any) -> Any:
    """Pass a value through empty assembly code, so that LLVM spends no registers on optimising its use."""
    return builder.asm(ir.FunctionType(value.type, [value.type]), "", "=r,0", [value], side_effect=True)


def _lanes_of(array: Any, *others: Any) -> Lanes:
    return Lanes(array.dtype)


@instruction(_lanes_of)
def load(builder: Any, array: Operand, position: Operand) -> Vector:
    """Load a vector. Lanes beyond the end of the row hold zero."""
    place = _Place(array, position)
    fits, size = place.remaining(LANES)
    result = cgutils.alloca_once(builder, ir.VectorType(place.item, LANES))
    with builder.if_else(fits, likely=True) as (whole, part):
        with whole:
            builder.store(builder.load(place.pointer(), align=1), result)
        with part:
            padded = cgutils.alloca_once(builder, ir.VectorType(place.item, LANES), zfill=True)
            place.copy_values(place.pointer(1), padded, size)
            builder.store(builder.load(padded), result)
    return builder.load(result)


@instruction(_lanes_of)
def load_unmasked(builder: Any, array: Operand, position: Operand) -> Vector:
    """Load a vector from a row that is known to be long enough."""
    return builder.load(_Place(array, position).pointer(), align=1)


@instruction(types.void)
def store(builder: Any, array: Operand, position: Operand, value: Operand) -> None:
    """Store a vector, without the lanes beyond the end of the row. Bytes are truncated and saturate."""
    place = _Place(array, position)
    vector = value.value if value.kind == LINE else value.to(_lanes_of(array.kind))
    fits, size = place.remaining(vector.type.count)
    with builder.if_else(fits, likely=True) as (whole, part):
        with whole:
            builder.store(vector, place.pointer(vector.type.count), align=1)
        with part:
            place.copy_values(cgutils.alloca_once_value(builder, vector), place.pointer(1), size)


@instruction(types.void)
def store_unmasked(builder: Any, array: Operand, position: Operand, value: Operand) -> None:
    """Store a vector in a row that is known to be long enough."""
    builder.store(value.to(_lanes_of(array.kind)), _Place(array, position).pointer(), align=1)


@instruction(LINE)
def load_line(builder: Any, array: Operand, position: Operand) -> Vector:
    """Load 64 bytes from a row that is known to be long enough."""
    return builder.load(_Place(array, position).pointer(LINE.count), align=1)


@instruction(lambda array, _, step: types.UniTuple(_lanes_of(array), step.literal_value), prefer_literal=True)
def load_interleaved(builder: Any, array: Operand, position: Operand, step: Operand) -> Any:
    """Load 16 neighbouring pixels of `step` values each, and return a vector for each of those values."""
    place, count = _Place(array, position), step.kind.literal_value
    pixels = builder.bitcast(place.pointer(), ir.VectorType(place.item, count * LANES).as_pointer())
    return cgutils.pack_array(builder, deinterleave(builder, builder.load(pixels, align=1), count))


@instruction(types.void)
def stream(builder: Any, array: Operand, position: Operand, vector: Operand) -> None:
    """Store floats without caching them, at a multiple of 64 bytes. Call `fence` after the last."""
    written = builder.store(vector.value, _Place(array, position).pointer(), align=LINE.count)
    written.set_metadata("nontemporal", builder.module.add_metadata([INT(1)]))


@instruction(types.void)
def fence(builder: Any) -> None:
    """Make the stores of `stream` visible to other threads."""
    builder.fence("seq_cst")


@instruction(_lanes_of)
def take(builder: Any, array: Operand, position: Operand, offsets: Operand) -> Vector:
    """Return the values that lie a vector of `offsets` further along the row."""
    place = _Place(array, position)
    # Scalar loads from memory are cheaper than taking the lanes out of a register. Atomic ones stay loads.
    stored = builder.bitcast(cgutils.alloca_once_value(builder, offsets.value), INT.as_pointer())
    result = ir.VectorType(place.item, LANES)(None)
    for k in range(LANES):
        offset = builder.load_atomic(builder.gep(stored, [INT(k)]), "monotonic", 4)
        pointer = builder.bitcast(
            place.pointer(1, builder.zext(offset, cgutils.intp_t)), place.item.as_pointer()
        )
        result = builder.insert_element(result, builder.load(pointer), INT(k))
    return result


@instruction(types.void)
def transpose_block(
    builder: Any, source: Operand, start: Operand, pitch: Operand, target: Operand, end: Operand
) -> None:
    """Transpose 16 rows of 64 bytes, from one flat array into the rows of 64 bytes of another.

    The rows begin at `start`, `pitch` values apart, and their columns go to `end` and on.
    Bytes are four 16 x 16 blocks side by side, of which two share instructions.
    """
    old, new = _Place(source, start), _Place(target, end)
    line = LINE.count // old.itemsize
    width = min(line, 2 * LANES)
    number = cgutils.intp_t
    for left in range(0, line, width):
        offsets = (builder.add(builder.mul(pitch.value, number(y)), number(left)) for y in range(LANES))
        rows = [builder.load(old.pointer(width, offset), align=1) for offset in offsets]
        for _ in range(4):  # four perfect shuffles of 16 rows transpose them
            rows = [row for k in range(8) for row in interleave(builder, rows[k], rows[k + 8])]
        for y, row in enumerate(rows):
            for x in range(0, width, LANES):
                column = shuffle(builder, range(x, x + LANES), row)
                builder.store(column, new.pointer(offset=number((left + x + y) * line)), align=1)


@instruction(types.void)
def prefetch(builder: Any, array: Operand, offset: Operand) -> None:
    """Ask for a value of a flat array to be cached. This is a hint, so it may lie outside the array."""
    address = builder.bitcast(builder.gep(_fields(array).data, [offset.value]), cgutils.voidptr_t)
    kind = ir.FunctionType(ir.VoidType(), [address.type, INT, INT, INT])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [address, INT(0), INT(2), INT(1)])  # to read, in the second level, as data


def _row_of(array: Any, *others: Any) -> Any:
    return array.copy(ndim=1, layout="C")


@instruction(_row_of)
def flat(builder: Any, array: Operand, start: Operand, length: Operand) -> Any:
    """View `length` values of an array's memory as one row, from `start` values after its first on."""
    context, old = array.context, _fields(array)
    view = context.make_array(_row_of(array.kind))(context, builder)
    data = builder.gep(old.data, [start.value])
    populate_array(view, data, [length.value], [old.itemsize], old.itemsize, old.meminfo)
    return impl_ret_borrowed(context, builder, _row_of(array.kind), view._getvalue())


@instruction(types.void)
def copy_pair(builder: Any, source: Operand, start: Operand, target: Operand, end: Operand) -> None:
    """Copy two neighbouring words at once. As one integer they leave the vector units free."""
    kind = ir.IntType(64).as_pointer()
    old, new = (builder.bitcast(_Place(*each).pointer(2), kind) for each in ((source, start), (target, end)))
    builder.store(builder.load(old, align=1), new, align=1)


@helper
def copy(source: Any, target: Any) -> None:
    """Copy between contiguous arrays. A slice assignment would take seconds to compile."""
    old, new = flat(source, 0, source.size), flat(target, 0, target.size)
    for i in range(len(old)):
        new[i] = old[i]
