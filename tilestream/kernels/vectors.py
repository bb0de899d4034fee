"""A numba type for vector registers, and the means to write operations on it in LLVM's IR."""

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

I32 = ir.IntType(32)

WIDE = bool(binding.get_host_cpu_features().get("avx512bw"))
"""Whether there are 32 registers of 64 bytes. It shapes loops, but never the order of a sum."""


class Vectors(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, rows: int, lanes: int) -> None:
        self.dtype, self.rows, self.lanes = dtype, rows, lanes
        self.is_float = isinstance(dtype, types.Float)
        super().__init__(f"Vectors({dtype}, {rows}, {lanes})")


def number_type(like: Any) -> Any:
    """That of a scalar, or of an array's elements. Swapped ones are records of one field."""
    dtype = getattr(like, "dtype", like)
    return dtype.members[0][1] if isinstance(dtype, types.Record) else dtype


class _VectorsModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Vectors) -> None:
        row = ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.lanes)
        super().__init__(manager, kind, ir.ArrayType(row, kind.rows))


register_model(Vectors)(_VectorsModel)


class Emitter:
    """An IR builder, with the few steps that the operations share."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.ir = context, builder

    def row_type(self, kind: Vectors) -> Any:
        return self.context.get_value_type(kind).element

    def address(self, kind: Any, array: Any, index: Any) -> Any:
        return self.ir.gep(
            self.context.make_array(kind)(self.context, self.ir, array).data, [index]
        )

    def load(self, result: Vectors, kind: Any, array: Any, index: Any) -> Any:
        return self.read(self.row_type(result), kind, array, index)

    def read(self, as_type: Any, kind: Any, array: Any, index: Any) -> Any:
        """A number or a row of them, in native byte order."""
        value = self.ir.load(
            self.ir.bitcast(self.address(kind, array, index), as_type.as_pointer()), align=1
        )
        if not isinstance(kind.dtype, types.Record):
            return value
        size = kind.dtype.size
        if not isinstance(as_type, ir.VectorType):
            word = self.ir.bswap(self.ir.bitcast(value, ir.IntType(8 * size)))
            return self.ir.bitcast(word, as_type)
        length = size * as_type.count
        each_byte = self.ir.bitcast(value, ir.VectorType(ir.IntType(8), length))
        return self.ir.bitcast(self.pick(each_byte, [i ^ size - 1 for i in range(length)]), as_type)

    def store(self, kind: Any, array: Any, index: Any, row: Any) -> None:
        pointer = self.ir.bitcast(self.address(kind, array, index), row.type.as_pointer())
        self.ir.store(row, pointer, align=1)

    def pick(self, row: Any, lanes: Any, beyond: Any = None) -> Any:
        indices = ir.VectorType(I32, len(lanes))(list(lanes))
        return self.ir.shuffle_vector(row, row if beyond is None else beyond, indices)

    def splat(self, value: Any, lanes: int) -> Any:
        first = self.ir.insert_element(ir.VectorType(value.type, 1)(None), value, I32(0))
        return self.pick(first, [0] * lanes)

    def arithmetic(self, name: str, kind: Vectors, a: Any, b: Any) -> Any:
        if kind.is_float:
            return getattr(self.ir, f"f{name}")(a, b, flags=("contract",))
        return getattr(self.ir, name)(a, b)

    def cast(self, kind: Vectors, row: Any, to: Vectors) -> Any:
        target = ir.VectorType(self.row_type(to).element, row.type.count)
        if row.type == target:
            return row
        if kind.is_float:
            return self.ir.fpext(row, target)
        if to.is_float:
            return (self.ir.sitofp if kind.dtype.signed else self.ir.uitofp)(row, target)
        return (self.ir.sext if kind.dtype.signed else self.ir.zext)(row, target)

    def add_neighbours(self, kind: Vectors, row: Any) -> Any:
        """Half as many integers, twice as wide. Shifts are cheaper than moves between lanes."""
        bits, count = row.type.element.width, row.type.count // 2
        pairs = self.ir.bitcast(row, ir.VectorType(ir.IntType(2 * bits), count))
        half, down = pairs.type([bits] * count), self.ir.ashr if kind.dtype.signed else self.ir.lshr
        return self.ir.add(down(self.ir.shl(pairs, half), half), down(pairs, half))

    def fold(self, kind: Vectors, row: Any, lanes: int) -> Any:
        while (half := row.type.count // 2) >= lanes:
            low, high = self.pick(row, range(half)), self.pick(row, range(half, 2 * half))
            row = self.arithmetic("add", kind, low, high)
        return row


def operation(typer: Callable[..., Any]) -> Callable[..., Any]:
    """`typer` takes types, and gives the result's and a function that emits it row by row."""
    return intrinsic(prefer_literal=True)(typer)  # type: ignore[no-any-return]


def emits(result: Any, arguments: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        values = [
            list(cgutils.unpack_tuple(builder, value, kind.rows))
            if isinstance(kind, Vectors)
            else value
            for kind, value in zip(arguments, values, strict=True)
        ]
        rows = emit(Emitter(context, builder), *values)
        return (
            context.get_dummy_value() if result is types.void else cgutils.pack_array(builder, rows)
        )

    return result(*arguments), generate
