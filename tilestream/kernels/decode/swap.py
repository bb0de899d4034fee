"""Big-endian values."""

from collections.abc import Callable
from typing import Any

from numba.core import cgutils

from tilestream.kernels.decode.memory import I64, Emitter, move1, operation
from tilestream.kernels.decode.stage import DAMAGED, Bytes, Numbers, decoder


def _swapper(size: int) -> Callable[..., int]:
    """Reverses each group of `size` bytes, 32 bytes at a time; gives how many bytes."""

    def swap(emit: Emitter, dst: Any, src: Any, length: Any) -> Any:
        steps = emit.builder.lshr(length, I64(5))
        with cgutils.for_range(emit.builder, steps) as loop:
            at = emit.builder.shl(loop.index, I64(5))
            vector = emit.load(src, at, 32)
            emit.store(dst, at, emit.pick(vector, vector, [i ^ (size - 1) for i in range(32)]))
        return emit.builder.shl(steps, I64(5))

    return operation(swap)


_swap2, _swap4, _swap8 = _swapper(2), _swapper(4), _swapper(8)


@decoder
def swap(stage: Numbers, src: Bytes, dst: Bytes, wanted: Bytes, scratch: Bytes) -> int:
    """Parameter: the size of a value, which is 2, 4 or 8."""
    size, length = stage[1], len(src)
    if length > len(dst) or length & (size - 1):
        return DAMAGED
    if size == 2:
        at = _swap2(dst, src, length)
    else:
        at = _swap4(dst, src, length) if size == 4 else _swap8(dst, src, length)
    while at < length:
        move1(dst, at, src, at ^ (size - 1))
        at += 1
    return length
