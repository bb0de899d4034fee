"""Vector registers for kernels whose loops the compiler would not vectorise by itself.

A `Vectors` value is a few rows of a few lanes, both fixed at compile time. Operations become
LLVM's generic vector instructions, so they run on any CPU, and add in the same order on each.
Arrays are C-contiguous and indexed as if flat. Nothing here checks bounds.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from tilestream.kernels.jit import kernel

F = TypeVar("F", bound=Callable[..., Any])
_I32 = ir.IntType(32)


def specialised(*constants: object) -> Callable[[F], F]:
    """Make a kernel of a closure over `constants`, with a symbol and a cache file of its own."""

    def compile_closure(function: F) -> F:
        function.__qualname__ = "_".join(map(str, (function.__name__, *constants)))
        return kernel(function)

    return compile_closure


class Vectors(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, rows: int, lanes: int) -> None:
        self.dtype, self.rows, self.lanes = dtype, rows, lanes
        self.is_float = isinstance(dtype, types.Float)
        super().__init__(f"Vectors({dtype}, {rows}, {lanes})")


class _VectorsModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Vectors) -> None:
        row = ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.lanes)
        super().__init__(manager, kind, ir.ArrayType(row, kind.rows))


register_model(Vectors)(_VectorsModel)


class _Emitter:
    """An IR builder, with the few steps that the operations share."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.ir = context, builder

    def row_type(self, kind: Vectors) -> Any:
        return self.context.get_value_type(kind).element

    def address(self, kind: Any, array: Any, index: Any) -> Any:
        return self.ir.gep(
            self.context.make_array(kind)(self.context, self.ir, array).data, [index]
        )

    def pick(self, row: Any, lanes: Any) -> Any:
        return self.ir.shuffle_vector(row, row, ir.VectorType(_I32, len(lanes))(list(lanes)))

    def splat(self, value: Any, lanes: int) -> Any:
        first = self.ir.insert_element(ir.VectorType(value.type, 1)(None), value, _I32(0))
        return self.pick(first, [0] * lanes)

    def arithmetic(self, name: str, kind: Vectors, a: Any, b: Any) -> Any:
        if kind.is_float:
            return getattr(self.ir, f"f{name}")(a, b, flags=("contract",))
        return getattr(self.ir, name)(a, b)

    def fold(self, kind: Vectors, row: Any, lanes: int) -> Any:
        while (half := row.type.count // 2) >= lanes:
            low, high = self.pick(row, range(half)), self.pick(row, range(half, 2 * half))
            row = self.arithmetic("add", kind, low, high)
        return row


def _operation(typer: Callable[..., Any]) -> Callable[..., Any]:
    """`typer` takes types, and gives the result's and a function that emits it row by row."""
    return intrinsic(prefer_literal=True)(typer)  # type: ignore[no-any-return]


def _emits(result: Any, arguments: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        values = [
            cgutils.unpack_tuple(builder, value, kind.rows) if isinstance(kind, Vectors) else value
            for kind, value in zip(arguments, values, strict=True)
        ]
        rows = emit(_Emitter(context, builder), *values)
        return (
            context.get_dummy_value() if result is types.void else cgutils.pack_array(builder, rows)
        )

    return result(*arguments), generate


@_operation
def zeros(_: Any, like: Any, rows: Any, lanes: Any) -> Any:
    """Zeros of the dtype of `like`, which is an array or a scalar."""
    result = Vectors(getattr(like, "dtype", like), rows.literal_value, lanes.literal_value)
    return _emits(
        result, (like, rows, lanes), lambda e, *_: [e.row_type(result)(None)] * result.rows
    )


@_operation
def load(_: Any, array: Any, index: Any, stride: Any, rows: Any, lanes: Any) -> Any:
    """Row r holds the elements from `index + r * stride` on."""
    result = Vectors(array.dtype, rows.literal_value, lanes.literal_value)

    def emit(e: _Emitter, data: Any, start: Any, step: Any, *_: Any) -> Any:
        starts = [e.ir.add(start, e.ir.mul(step, step.type(r))) for r in range(result.rows)]
        pointer = e.row_type(result).as_pointer()
        return [
            e.ir.load(e.ir.bitcast(e.address(array, data, i), pointer), align=1) for i in starts
        ]

    return _emits(result, (array, types.intp, types.intp, rows, lanes), emit)


@_operation
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for an element to be brought into the cache. It may lie outside the array."""

    def emit(e: _Emitter, data: Any, position: Any) -> None:
        address = e.ir.bitcast(e.address(array, data, position), cgutils.voidptr_t)
        signature = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(e.ir.module, signature, "llvm.prefetch.p0")
        e.ir.call(function, [address, _I32(0), _I32(3), _I32(1)])  # read, all levels, data

    return _emits(types.void, (array, types.intp), emit)


@_operation
def cast(_: Any, vectors: Any, like: Any) -> Any:
    """Convert to the dtype of `like`: a float, or an integer that is no narrower."""
    result = Vectors(getattr(like, "dtype", like), vectors.rows, vectors.lanes)
    if vectors.is_float:
        name = "fpext" if result.dtype.bitwidth >= vectors.dtype.bitwidth else "fptrunc"
    elif result.is_float:
        name = "sitofp" if vectors.dtype.signed else "uitofp"
    else:
        name = "sext" if vectors.dtype.signed else "zext"

    def emit(e: _Emitter, rows: Any, _: Any) -> Any:
        target = e.row_type(result)
        return [row if row.type == target else getattr(e.ir, name)(row, target) for row in rows]

    return _emits(result, (vectors, like), emit)


@_operation
def keep(_: Any, vectors: Any, bits: Any) -> Any:
    """Zero, in every row, the lanes whose bit is clear. `bits` has as many bits as a row lanes."""

    def emit(e: _Emitter, rows: Any, word: Any) -> Any:
        spread = e.splat(word, vectors.lanes)
        lanes = spread.type
        own_bit = e.ir.and_(spread, lanes([1 << lane for lane in range(vectors.lanes)]))
        chosen = e.ir.icmp_unsigned("!=", own_bit, lanes(None))
        return [e.ir.select(chosen, row, row.type(None)) for row in rows]

    return _emits(vectors, (vectors, bits), emit)


@_operation
def fold(_: Any, vectors: Any, lanes: Any) -> Any:
    """Add the halves of each row together until `lanes` are left."""
    result = Vectors(vectors.dtype, vectors.rows, lanes.literal_value)
    return _emits(
        result, (vectors, lanes), lambda e, rows, _: [e.fold(result, r, result.lanes) for r in rows]
    )


@_operation
def totals(_: Any, vectors: Any) -> Any:
    """A tuple with the sum of each row."""
    return _emits(
        types.UniTuple(vectors.dtype, vectors.rows),
        (vectors,),
        lambda e, rows: [e.ir.extract_element(e.fold(vectors, r, 1), _I32(0)) for r in rows],
    )


@_operation
def outer(_: Any, pixels: Any, weights: Any, guard: Any) -> Any:
    """Each row of `pixels` times each of `weights`. With `guard`, 0 times NaN or Inf is 0."""
    result = Vectors(pixels.dtype, pixels.rows * weights.rows, pixels.lanes)

    def product(e: _Emitter, x: Any, w: Any) -> Any:
        if guard.literal_value:
            x = e.ir.select(e.ir.fcmp_unordered("!=", w, w.type(None)), x, x.type(None))
        return e.arithmetic("mul", result, x, w)

    return _emits(
        result,
        (pixels, weights, guard),
        lambda e, xs, ws, _: [product(e, x, w) for x in xs for w in ws],
    )


@_operation
def scale(_: Any, vectors: Any, factor: Any) -> Any:
    def emit(e: _Emitter, rows: Any, value: Any) -> Any:
        return [e.arithmetic("mul", vectors, row, e.splat(value, vectors.lanes)) for row in rows]

    return _emits(vectors, (vectors, vectors.dtype), emit)


@_operation
def add(_: Any, a: Any, b: Any) -> Any:
    return _emits(
        a,
        (a, b),
        lambda e, xs, ys: [e.arithmetic("add", a, x, y) for x, y in zip(xs, ys, strict=True)],
    )
