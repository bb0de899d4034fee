"""Unaligned and wide access to byte buffers, and calls into C.

Nothing here checks a position, unless numba's bounds checks are on: callers do. Vectors are
generic LLVM, which becomes AVX2, SSE2 or NEON. The host is little-endian.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


class Emitter:
    """Writes the LLVM for one operation."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder

    def pointer(self, buffer: Any, at: Any, size: Any, element: Any = I8) -> Any:
        """The address of `size` bytes in a buffer."""
        build = self.builder
        array = self.context.make_array(types.uint8[::1])(self.context, build, buffer)
        if self.context.enable_boundscheck:
            size = I64(size) if isinstance(size, int) else size
            outside = build.or_(
                build.icmp_unsigned(">", at, array.nitems),
                build.icmp_unsigned(">", size, build.sub(array.nitems, at)),
            )
            with cgutils.if_unlikely(build, outside):
                self.context.call_conv.return_user_exc(build, IndexError, ("outside a buffer",))
        return build.bitcast(build.gep(array.data, [at]), element.as_pointer())

    def load(self, buffer: Any, at: Any, size: int) -> Any:
        return self.builder.load(self.pointer(buffer, at, size, ir.VectorType(I8, size)), align=1)

    def store(self, buffer: Any, at: Any, vector: Any) -> None:
        size = vector.type.count * vector.type.element.width // 8
        self.builder.store(vector, self.pointer(buffer, at, size, vector.type), align=1)

    def pick(self, first: Any, second: Any, lanes: list[int]) -> Any:
        mask = ir.Constant(ir.VectorType(I32, len(lanes)), lanes)
        return self.builder.shuffle_vector(first, second, mask)


def operation(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Make `emit(emitter, *values)` callable in kernels. Integers go in and come out as int64."""

    def declare(typing_context: Any, *arguments: Any) -> Any:
        given = [types.int64 if isinstance(kind, types.Integer) else kind for kind in arguments]

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            result = emit(Emitter(context, builder), *cgutils.unpack_tuple(builder, values[0]))
            return I64(0) if result is None else result

        return types.int64(types.StarArgTuple.from_types(given)), generate

    declared: Callable[..., Any] = intrinsic(declare)
    return declared


def _reader(size: int, big_endian: bool = False) -> Callable[..., int]:
    def read(emit: Emitter, buffer: Any, at: Any) -> Any:
        value = emit.builder.load(emit.pointer(buffer, at, size, ir.IntType(8 * size)), align=1)
        return emit.builder.zext(emit.builder.bswap(value) if big_endian else value, I64)

    return operation(read)


def _mover(size: int) -> Callable[..., None]:
    def move(emit: Emitter, dst: Any, to: Any, src: Any, at: Any) -> None:
        emit.store(dst, to, emit.load(src, at, size))

    return operation(move)


byte, little16, little32 = _reader(1), _reader(2), _reader(4)
big16, big32, big64 = _reader(2, True), _reader(4, True), _reader(8, True)
# These load everything before they store, so the two ranges may overlap.
move1, move8, move16, move32 = _mover(1), _mover(8), _mover(16), _mover(32)


@operation
def copy(emit: Emitter, dst: Any, to: Any, src: Any, at: Any, size: Any) -> None:
    target, source = emit.pointer(dst, to, size), emit.pointer(src, at, size)
    cgutils.raw_memcpy(emit.builder, target, source, size, 1)


@operation
def fill(emit: Emitter, dst: Any, to: Any, size: Any, value: Any) -> None:
    cgutils.memset(emit.builder, emit.pointer(dst, to, size), size, emit.builder.trunc(value, I8))


@operation
def address(emit: Emitter, buffer: Any, at: Any, size: Any) -> Any:
    return emit.builder.ptrtoint(emit.pointer(buffer, at, size), I64)


@operation
def call_c(emit: Emitter, function: Any, *arguments: Any) -> Any:
    """Call the C function at an address, with pointers and integers."""
    kind = ir.FunctionType(I64, [I64] * len(arguments))
    return emit.builder.call(emit.builder.inttoptr(function, kind.as_pointer()), arguments)
