"""Vector registers for kernels whose loops the compiler would not vectorise by itself.

A `Vectors` value is a few rows of a few lanes, both fixed at compile time. Operations become
LLVM's generic vector instructions, so they run on any CPU, and add in the same order on each.
Arrays are indexed as if flat, so row r of one starts at `r * pitch(array)`. Loads undo the byte
order of those that `taking_pixels` has marked as swapped. Nothing here checks bounds.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils

from tilestream.kernels.jit import kernel
from tilestream.kernels.vectors import I32, Emitter, Vectors, emits, number_type, operation

F = TypeVar("F", bound=Callable[..., Any])


def taking_pixels(compiled: F) -> F:
    """Let a kernel's first array be in either byte order, which numba has no types for."""

    @wraps(compiled, updated=())
    def call(pixels: Any, *others: Any) -> Any:
        if not pixels.dtype.isnative:
            pixels = pixels.view([("swapped", pixels.dtype.newbyteorder("="))])
        return compiled(pixels, *others)

    return call  # type: ignore[return-value]


def specialised(*constants: object) -> Callable[[F], F]:
    """Make a kernel of a closure over `constants`, with a symbol and a cache file of its own."""

    def compile_closure(function: F) -> F:
        function.__qualname__ = "_".join(map(str, (function.__name__, *constants)))
        return taking_pixels(kernel(function))

    return compile_closure


@operation
def pitch(_: Any, array: Any) -> Any:
    """How many elements apart the rows of a 2-D array start."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        fields = context.make_array(array)(context, builder, values[0])
        if array.layout == "C":  # NumPy leaves the stride of a single row open
            return builder.extract_value(fields.shape, 1)
        return builder.sdiv(builder.extract_value(fields.strides, 0), fields.itemsize)

    return types.intp(array), generate


@operation
def is_float(_: Any, array: Any) -> Any:
    """Known at compile time."""
    answer = ir.IntType(1)(isinstance(number_type(array), types.Float))
    return types.boolean(array), lambda *_: answer


@operation
def element(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        as_type = context.get_value_type(signature.return_type)
        return Emitter(context, builder).read(as_type, array, *values)

    return number_type(array)(array, types.intp), generate


@operation
def zeros(_: Any, like: Any, rows: Any, lanes: Any) -> Any:
    """Zeros of the dtype of `like`, which is an array or a scalar."""
    result = Vectors(number_type(like), rows.literal_value, lanes.literal_value)
    return emits(
        result, (like, rows, lanes), lambda e, *_: [e.row_type(result)(None)] * result.rows
    )


@operation
def load(_: Any, array: Any, index: Any, stride: Any, rows: Any, lanes: Any) -> Any:
    """Row r holds the elements from `index + r * stride` on."""
    result = Vectors(number_type(array), rows.literal_value, lanes.literal_value)

    def emit(e: Emitter, data: Any, start: Any, step: Any, *_: Any) -> Any:
        starts = [e.ir.add(start, e.ir.mul(step, step.type(r))) for r in range(result.rows)]
        return [e.load(result, array, data, i) for i in starts]

    return emits(result, (array, types.intp, types.intp, rows, lanes), emit)


@operation
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a single row, from `index` on."""

    def emit(e: Emitter, data: Any, start: Any, rows: Any) -> None:
        e.store(array, data, start, *rows)

    return emits(types.void, (array, types.intp, vector), emit)


@operation
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for an element to be brought into the cache. It may lie outside the array."""

    def emit(e: Emitter, data: Any, position: Any) -> None:
        address = e.ir.bitcast(e.address(array, data, position), cgutils.voidptr_t)
        signature = ir.FunctionType(ir.VoidType(), [address.type, I32, I32, I32])
        function = cgutils.get_or_insert_function(e.ir.module, signature, "llvm.prefetch.p0")
        e.ir.call(function, [address, I32(0), I32(3), I32(1)])  # read, all levels, data

    return emits(types.void, (array, types.intp), emit)


@operation
def cast(_: Any, vectors: Any, like: Any) -> Any:
    """Convert to the dtype of `like`, which is no narrower unless it is from integer to float."""
    result = Vectors(number_type(like), vectors.rows, vectors.lanes)
    return emits(
        result,
        (vectors, like),
        lambda e, rows, _: [e.cast(vectors, row, result) for row in rows],
    )


@operation
def keep(_: Any, vectors: Any, bits: Any) -> Any:
    """Zero, in every row, the lanes whose bit is clear. `bits` has as many bits as a row lanes."""

    def emit(e: Emitter, rows: Any, word: Any) -> Any:
        spread = e.splat(word, vectors.lanes)
        lanes = spread.type
        own_bit = e.ir.and_(spread, lanes([1 << lane for lane in range(vectors.lanes)]))
        chosen = e.ir.icmp_unsigned("!=", own_bit, lanes(None))
        return [e.ir.select(chosen, row, row.type(None)) for row in rows]

    return emits(vectors, (vectors, bits), emit)


@operation
def exceeds(_: Any, vector: Any, limit: Any) -> Any:
    """A bit for each of 64 integers, lowest first: whether it is greater than `limit`."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        row, bound = (
            builder.extract_value(values[0], 0),
            Emitter(context, builder).splat(values[1], 64),
        )
        compare = builder.icmp_signed if vector.dtype.signed else builder.icmp_unsigned
        return builder.bitcast(compare(">", row, bound), ir.IntType(64))

    return types.uint64(vector, vector.dtype), generate


@operation
def fold(_: Any, vectors: Any, lanes: Any) -> Any:
    """Add the halves of each row together until `lanes` are left."""
    result = Vectors(vectors.dtype, vectors.rows, lanes.literal_value)
    return emits(
        result, (vectors, lanes), lambda e, rows, _: [e.fold(result, r, result.lanes) for r in rows]
    )


@operation
def totals(_: Any, vectors: Any) -> Any:
    """A tuple with the sum of each row."""
    return emits(
        types.UniTuple(vectors.dtype, vectors.rows),
        (vectors,),
        lambda e, rows: [e.ir.extract_element(e.fold(vectors, r, 1), I32(0)) for r in rows],
    )


@operation
def add_products(_: Any, sums: Any, pixels: Any, weights: Any, index: Any, guard: Any) -> Any:
    """Add each row of `pixels` times a row of `weights`, from `index` on, until `sums` is full.

    With `guard`, NaN or Inf times a zero weight is zero.
    """

    def emit(e: Emitter, totals: Any, xs: Any, data: Any, start: Any, _: Any) -> Any:
        for row in range(sums.rows):
            group, frame = divmod(row, pixels.rows)
            if not frame:  # loaded just in time, so that all weights share one register
                w = e.load(sums, weights, data, e.ir.add(start, start.type(group * sums.lanes)))
            x = xs[frame]
            if guard.literal_value:
                x = e.ir.select(e.ir.fcmp_unordered("!=", w, w.type(None)), x, x.type(None))
            totals[row] = e.arithmetic("add", sums, totals[row], e.arithmetic("mul", sums, x, w))
        return totals

    return emits(sums, (sums, pixels, weights, types.intp, guard), emit)


@operation
def choose(_: Any, a: Any, b: Any, lesser: Any) -> Any:
    """The lesser or else the greater floats, lane by lane. A NaN in `b` is passed over."""
    order = "<" if lesser.literal_value else ">"

    def emit(e: Emitter, xs: Any, ys: Any, _: Any) -> Any:
        pairs = zip(xs, ys, strict=True)
        return [e.ir.select(e.ir.fcmp_ordered(order, y, x), y, x) for x, y in pairs]

    return emits(a, (a, b, lesser), emit)


@operation
def transpose(_: Any, vectors: Any) -> Any:
    """Swap rows and lanes. Both are powers of two, and there are no more rows than lanes."""
    result = Vectors(vectors.dtype, vectors.lanes, vectors.rows)

    def emit(e: Emitter, rows: Any) -> Any:
        count, lanes = vectors.rows, vectors.lanes
        zipped = [i for lane in range(lanes) for i in (lane, lanes + lane)]
        for _ in range(count.bit_length() - 1):
            pairs = zip(rows[: count // 2], rows[count // 2 :], strict=True)
            rows = [
                e.pick(a, part, b) for a, b in pairs for part in (zipped[:lanes], zipped[lanes:])
            ]
        return [e.pick(row, range(i, i + count)) for row in rows for i in range(0, lanes, count)]

    return emits(result, (vectors,), emit)


@operation
def add_at(_: Any, table: Any, labels: Any, index: Any, terms: Any) -> Any:
    """Add row r of `terms` to row `labels[index + r]` of `table`."""
    kind = Vectors(table.dtype, 1, terms.lanes)

    def emit(e: Emitter, data: Any, label_data: Any, start: Any, rows: Any) -> None:
        for r, row in enumerate(rows):
            label = e.ir.load(e.address(labels, label_data, e.ir.add(start, start.type(r))))
            at = e.ir.mul(e.ir.zext(label, start.type), start.type(terms.lanes))
            total = e.arithmetic(
                "add", kind, e.load(kind, table, data, at), e.cast(terms, row, kind)
            )
            e.store(table, data, at, total)

    return emits(types.void, (table, labels, types.intp, terms), emit)


@operation
def scale(_: Any, vectors: Any, factor: Any) -> Any:
    def emit(e: Emitter, rows: Any, value: Any) -> Any:
        return [e.arithmetic("mul", vectors, row, e.splat(value, vectors.lanes)) for row in rows]

    return emits(vectors, (vectors, vectors.dtype), emit)


@operation
def add(_: Any, sums: Any, terms: Any) -> Any:
    """Add `terms` in the dtype of `sums`. If they have more lanes, several go into each."""

    def one_row(e: Emitter, total: Any, row: Any) -> Any:
        if not sums.is_float:
            while row.type.count > sums.lanes and row.type.element.width < sums.dtype.bitwidth:
                row = e.add_neighbours(terms, row)
        row = e.fold(sums, e.cast(terms, row, sums), sums.lanes)
        return e.arithmetic("add", sums, total, row)

    return emits(
        sums,
        (sums, terms),
        lambda e, xs, ys: [one_row(e, x, y) for x, y in zip(xs, ys, strict=True)],
    )
