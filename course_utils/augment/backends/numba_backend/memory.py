"""Intrinsics that move vectors to and from arrays. Each of them obeys NUMBA_BOUNDSCHECK.

A `position` is a tuple of indices, none of them negative. The lanes run along the last axis, whose values
must be neighbours in memory.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from .vectors import INT, INTS, LANES, VECTOR_BYTES, Lanes, convert, deinterleave, int_constant, interleave


class _Array:
    """Generates the LLVM code that addresses one array."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self.context = context
        self.builder = builder
        self.kind = kind
        self.itemsize = kind.dtype.bitwidth // 8
        self.array = context.make_array(kind)(context, builder, value)
        self.vector = context.get_value_type(Lanes(kind.dtype))

    def indices(self, kinds: Any, position: Any) -> list[Any]:
        values = cgutils.unpack_tuple(self.builder, position)
        return [
            self.context.cast(self.builder, *pair, types.intp) for pair in zip(values, kinds, strict=True)
        ]

    def pointer(self, indices: list[Any], width: Any = 1, to: Any = None) -> Any:
        """Return the address of `width` values, as a pointer to a vector or to the type `to`."""
        if self.context.enable_boundscheck:
            *row, column = indices
            end = self.builder.add(column, column.type(width) if isinstance(width, int) else width)
            for place in column, self.builder.sub(end, end.type(1)):
                self._item([*row, place], check=True)
        return self.builder.bitcast(self._item(indices, check=False), (to or self.vector).as_pointer())

    def _item(self, indices: list[Any], check: bool) -> Any:
        return cgutils.get_item_pointer(
            self.context, self.builder, self.kind, self.array, indices, boundscheck=check
        )

    def remaining(self, indices: list[Any], vector: Any) -> tuple[Any, Any]:
        """Return whether the type `vector` fits before the end of the row, and how many values are left."""
        row_length = self.builder.extract_value(self.array.shape, self.kind.ndim - 1)
        width = row_length.type(self.context.get_abi_sizeof(vector) // self.itemsize)
        fits = self.builder.icmp_signed("<=", indices[-1], self.builder.sub(row_length, width))
        return fits, self.builder.sub(row_length, indices[-1])

    def read(self, indices: list[Any], vector: Any) -> Any:
        """Load a value of the type `vector`, with zeros for whatever lies beyond the end of the row."""
        builder = self.builder
        pointer = self.pointer(indices, to=vector)
        fits, size = self.remaining(indices, vector)
        result = cgutils.alloca_once(builder, vector)
        with builder.if_else(fits, likely=True) as (whole, part):
            with whole:
                builder.store(builder.load(pointer, align=1), result)
            with part:
                padded = cgutils.alloca_once(builder, vector, zfill=True)
                self.copy_values(pointer, padded, size)
                builder.store(builder.load(padded), result)
        return builder.load(result)

    def write(self, indices: list[Any], value: Any) -> None:
        """Store a vector, without whatever lies beyond the end of the row."""
        pointer = self.pointer(indices, to=value.type)
        fits, size = self.remaining(indices, value.type)
        with self.builder.if_else(fits, likely=True) as (whole, part):
            with whole:
                self.builder.store(value, pointer, align=1)
            with part:
                self.copy_values(cgutils.alloca_once_value(self.builder, value), pointer, size)

    def copy_values(self, source: Any, target: Any, count: Any) -> None:
        """Copy a few values. Even a rare call of memcpy would make the loop around it spill its registers."""
        builder = self.builder
        item = ir.IntType(self.kind.dtype.bitwidth).as_pointer()
        old, new = (_opaque(builder, builder.bitcast(pointer, item)) for pointer in (source, target))
        with cgutils.for_range(builder, _opaque(builder, count)) as loop:
            position = _opaque(builder, loop.index)
            builder.store(builder.load(builder.gep(old, [position])), builder.gep(new, [position]))


def _opaque(builder: Any, value: Any) -> Any:
    """Pass a value through empty assembly code, so that LLVM spends no registers on optimising its use."""
    return builder.asm(ir.FunctionType(value.type, [value.type]), "", "=r,0", [value], side_effect=True)


def _opaque_load(builder: Any, pointer: Any) -> Any:
    """Load a value in a way that LLVM cannot optimise. The processor runs it as an ordinary load."""
    return builder.load_atomic(pointer, "monotonic", pointer.type.pointee.width // 8)


@intrinsic
def load(typing: Any, array: Any, position: Any) -> Any:
    """Load a vector. Lanes beyond the end of the row hold zero."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source = _Array(context, builder, array, arguments[0])
        return source.read(source.indices(position, arguments[1]), source.vector)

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
        vector = convert(context, builder, arguments[2], value, Lanes(array.dtype))
        target.write(target.indices(position, arguments[1]), vector)

    return types.void(array, position, value), generate


@intrinsic
def store_unmasked(typing: Any, array: Any, position: Any, value: Any) -> Any:
    """Store a vector in a row that is known to be long enough."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target = _Array(context, builder, array, arguments[0])
        vector = convert(context, builder, arguments[2], value, Lanes(array.dtype))
        builder.store(vector, target.pointer(target.indices(position, arguments[1]), LANES), align=1)

    return types.void(array, position, value), generate


@intrinsic
def load_words(typing: Any, array: Any, position: Any) -> Any:
    """Load 64 bytes as 16 words, from a row that is known to be long enough."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source = _Array(context, builder, array, arguments[0])
        indices = source.indices(position, arguments[1])
        return builder.load(source.pointer(indices, VECTOR_BYTES, ir.VectorType(INT, LANES)), align=1)

    return INTS(array, position), generate


@intrinsic
def store_words(typing: Any, array: Any, position: Any, words: Any) -> Any:
    """Store 16 words as 64 bytes, without those beyond the end of the row."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target = _Array(context, builder, array, arguments[0])
        target.write(target.indices(position, arguments[1]), arguments[2])

    return types.void(array, position, INTS), generate


@intrinsic(prefer_literal=True)
def load_interleaved(typing: Any, image: Any, position: Any, step: Any) -> Any:
    """Load 16 neighbouring pixels of `step` values each, and return a vector for each of those values."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source = _Array(context, builder, image, arguments[0])
        pixels = ir.VectorType(source.vector.element, step.literal_value * LANES)
        values = builder.load(source.pointer(source.indices(position, arguments[1]), LANES, pixels), align=1)
        colors = deinterleave(builder, values, step.literal_value)
        return context.make_tuple(builder, signature.return_type, colors)

    return types.UniTuple(Lanes(image.dtype), step.literal_value)(image, position, step), generate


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
        return context.make_tuple(builder, signature.return_type, deinterleave(builder, both, 2))

    return types.UniTuple(Lanes(array.dtype), 2)(array, row, INTS), generate


@intrinsic
def transpose_block(typing: Any, source: Any, start: Any, pitch: Any, target: Any, end: Any) -> Any:
    """Transpose 16 rows of 64 bytes, from one flat array into the rows of 64 bytes of another.

    The rows begin at `start`, `pitch` values apart.
    Their columns go to `end` and on. Bytes are four 16 x 16 blocks side by side, which share instructions.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        old = _Array(context, builder, source, arguments[0])
        new = _Array(context, builder, target, arguments[3])
        width = VECTOR_BYTES // old.itemsize
        line = ir.VectorType(old.vector.element, width)
        places = (
            builder.add(arguments[1], builder.mul(arguments[2], cgutils.intp_t(y))) for y in range(LANES)
        )
        rows = [builder.load(old.pointer([place], width, line), align=1) for place in places]
        for _ in range(4):  # four perfect shuffles of 16 rows transpose them
            rows = [
                row for pair in zip(rows[:8], rows[8:], strict=True) for row in interleave(builder, *pair)
            ]
        corner = new.pointer([arguments[4]], (width - 1) * width + LANES)
        for y, row in enumerate(rows):
            for block in range(0, width, LANES):
                values = builder.shuffle_vector(row, row, int_constant(range(block, block + LANES)))
                builder.store(values, builder.gep(corner, [INT((block + y) * width // LANES)]), align=1)

    return types.void(source, types.intp, types.intp, target, types.intp), generate


@intrinsic
def prefetch(typing: Any, array: Any, position: Any) -> Any:
    """Ask for a value of a flat array to be cached. This is a hint, so it may lie outside the array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = _Array(context, builder, array, arguments[0]).array.data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, INT, INT, INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, INT(0), INT(2), INT(1)])  # to read, in the second level, as data

    return types.void(array, types.intp), generate


@intrinsic
def flat(typing: Any, array: Any, start: Any, length: Any) -> Any:
    """View `length` values of an array's memory as one row, from `start` values after its first on."""
    kind = array.copy(ndim=1, layout="C")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        old = _Array(context, builder, array, arguments[0]).array
        view = context.make_array(kind)(context, builder)
        data = builder.gep(old.data, [arguments[1]])
        populate_array(view, data, [arguments[2]], [old.itemsize], old.itemsize, old.meminfo)
        return impl_ret_borrowed(context, builder, kind, view._getvalue())

    return kind(array, types.intp, types.intp), generate


@intrinsic
def copy_run(typing: Any, source: Any, start: Any, target: Any, end: Any, count: Any) -> Any:
    """Copy `count` values of a row, from the position `start` of one array to `end` of another."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        old = _Array(context, builder, source, arguments[0])
        new = _Array(context, builder, target, arguments[2])
        first = old.pointer(old.indices(start, arguments[1]), arguments[4])
        to = new.pointer(new.indices(end, arguments[3]), arguments[4])
        cgutils.raw_memcpy(builder, to, first, arguments[4], new.itemsize)

    return types.void(source, start, target, end, types.intp), generate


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
