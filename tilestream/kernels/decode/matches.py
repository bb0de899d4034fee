"""The step that all LZ77 codecs share: continuing the output with bytes from earlier in it.

Shuffled pixels give many short matches, a quarter of them runs at distance 2, in an order
that no branch predictor learns. So runs and plain copies take the same path.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from tilestream.kernels.decode.memory import I8, I64, Emitter, move1, move32, operation
from tilestream.kernels.decode.stage import Bytes, helper

REACH = 32
"""The longest match for `repeat_short`, which always writes this much."""


def _run(emit: Emitter, dst: Any, to: Any) -> Any:
    """The last two bytes, 16 times."""
    pair = emit.load(dst, emit.builder.sub(to, I64(2)), 2)
    pair = emit.builder.bitcast(pair, ir.VectorType(ir.IntType(16), 1))
    return emit.builder.bitcast(emit.pick(pair, pair, [0] * 16), ir.VectorType(I8, 32))


@operation
def is_short(emit: Emitter, to: Any, distance: Any, length: Any) -> Any:
    """Whether a match starts inside the output and suits `repeat_short`. `to` is not 0."""
    build = emit.builder
    # Below each range, the subtraction wraps around to a huge number.
    near = build.icmp_unsigned("<", build.sub(distance, I64(3)), I64(REACH - 3))
    limit = build.select(near, distance, I64(REACH))
    inside = build.icmp_unsigned("<", build.sub(distance, I64(2)), build.sub(to, I64(1)))
    return build.zext(build.and_(inside, build.icmp_unsigned("<=", length, limit)), I64)


@operation
def repeat_short(emit: Emitter, dst: Any, to: Any, distance: Any) -> None:
    build = emit.builder
    is_run = build.icmp_unsigned("==", distance, I64(2))
    # A wide load of bytes that were just stored stalls, so a run loads from elsewhere.
    earlier = emit.load(dst, build.select(is_run, I64(0), build.sub(to, distance)), REACH)
    flag = build.insert_element(ir.VectorType(I8, 1)(None), build.sext(is_run, I8), I64(0))
    mask = emit.pick(flag, flag, [0] * REACH)
    run = build.and_(_run(emit, dst, to), mask)
    emit.store(dst, to, build.or_(run, build.and_(earlier, build.not_(mask))))


@operation
def _fill_run(emit: Emitter, dst: Any, to: Any, stop: Any) -> None:
    """Repeat the last two bytes, at least up to `stop` and by less than 32 bytes more."""
    build = emit.builder
    run = _run(emit, dst, to)
    emit.store(dst, to, run)
    # Aligned stores are twice as fast, but after an odd step the two bytes change places.
    step = build.and_(build.neg(build.ptrtoint(emit.pointer(dst, to, 1), I64)), I64(31))
    swapped = emit.pick(run, run, [index ^ 1 for index in range(32)])
    run = build.select(build.trunc(step, ir.IntType(1)), swapped, run)
    with cgutils.for_range_slice(build, build.add(to, step), stop, I64(32)) as (at, _):
        emit.store(dst, at, run)


@helper(forceinline=True)
def repeat(dst: Bytes, to: int, distance: int, length: int) -> None:
    """Make any match. The caller has checked both its ends."""
    at, stop, wide_end = to - distance, to + length, len(dst) - 32
    if distance <= 2 and to < wide_end:
        move1(dst, to, dst, at)
        _fill_run(dst, to + 1, stop if stop < wide_end else wide_end)
        if stop <= wide_end:
            return
        at, to = wide_end - distance, wide_end
    # All from `at` to `to` is whole periods, so each round can copy twice as much.
    while to < stop:
        size, done = to - at if to - at < stop - to else stop - to, 0
        while done < size and to + done <= wide_end:
            move32(dst, to + done, dst, at + done)
            done += 32
        while done < size:
            move1(dst, to + done, dst, at + done)
            done += 1
        to += size
