"""Fetch chunks from a file, decode them and put their pixels in place, in one call."""

from numba import types

from tilestream.kernels.decode.memory import address, copy, fill, move1, move8, move16, move32
from tilestream.kernels.decode.stage import (
    DAMAGED,
    GRANULE,
    Bytes,
    Numbers,
    helper,
    run,
)
from tilestream.kernels.jit import kernel

READ_BYTES = 256 * 1024
"""Neighbouring chunks are read together up to this size, which stays in the second-level cache."""
_GAP = 4096
"""Reading through this much costs less than another system call."""

_pread = types.ExternalFunction(
    "pread", types.int64(types.int32, types.int64, types.int64, types.int64)
)


@helper()
def _read(descriptor: int, buffer: Bytes, size: int, offset: int) -> bool:
    done = 0
    while done < size:
        got = _pread(descriptor, address(buffer, done, size - done), size - done, offset + done)
        if got <= 0:
            return False
        done += got
    return True


@helper()
def _reach(chunks: Numbers, first: int) -> int:
    """Where in the file to end a read that starts with this chunk."""
    start = chunks[first, 0]
    stop: int = start + chunks[first, 1]
    later = first + 1
    while later < len(chunks) and chunks[later, 3] == chunks[first, 3]:
        offset, size = chunks[later, 0], chunks[later, 1]
        if offset < stop or offset > stop + _GAP or offset + size > start + READ_BYTES:
            break
        stop, later = offset + size, later + 1
    return stop


@helper()
def _decode(
    stages: Numbers, skipped: int, src: Bytes, dst: Bytes, wanted: Bytes, work: Bytes
) -> int:
    """Run the stages from the last to the first, but for those whose bit is set in `skipped`."""
    active = ~skipped & ((1 << len(stages)) - 1)
    if not active and len(src) == len(dst):
        copy(dst, 0, src, 0, len(src))
    room = len(work) >> 2
    index, side, length = len(stages), 0, len(src)
    while active and length != DAMAGED:
        index -= 1
        if active >> index:
            active ^= 1 << index
            target = work[side : side + room - 1024] if active else dst
            length = run(
                stages[index], src, target, wanted[:0] if active else wanted, work[2 * room :]
            )
            src, side = target[:length], room - side
    return length


@kernel(_nrt=False, no_cfunc_wrapper=True)
def decoded_length(stages: Numbers, skipped: int, src: Bytes, dst: Bytes, work: Bytes) -> int:
    """Decode one whole chunk."""
    return _decode(stages, skipped, src, dst, work[:0], work)


@helper(forceinline=True)
def _copy_box(out: Bytes, to: int, src: Bytes, at: int, part: Numbers, strides: Numbers) -> None:
    """Copy `part[2]` bytes a row, from `part[3]` rows a plane, of as many planes as follow."""
    width, rows, src_step, out_step = part[2], part[3], strides[0, 0], strides[1, 0]
    plane = 0
    while True:
        source, target, rest, axis = at, to, plane, 1
        while axis < strides.shape[1]:
            rest, index = rest // part[3 + axis], rest % part[3 + axis]
            source, target = source + index * strides[0, axis], target + index * strides[1, axis]
            axis += 1
        if rest:
            return
        row = 0
        while row < rows:
            if width > 64:
                copy(out, target, src, source, width)
            elif width >= 32:
                move32(out, target, src, source)
                move32(out, target + width - 32, src, source + width - 32)
            elif width >= 16:
                move16(out, target, src, source)
                move16(out, target + width - 16, src, source + width - 16)
            elif width >= 8:
                move8(out, target, src, source)
                move8(out, target + width - 8, src, source + width - 8)
            else:
                done = 0
                while done < width:
                    move1(out, target + done, src, source + done)
                    done += 1
            source, target, row = source + src_step, target + out_step, row + 1
        if strides.shape[1] == 1:
            return
        plane += 1


@kernel(_nrt=False, no_cfunc_wrapper=True)
def gather(
    chunks: Numbers,
    stages: Numbers,
    groups: Numbers,
    sources: Numbers,
    targets: Numbers,
    parts: Numbers,
    strides: Numbers,
    frame_bytes: int,
    out: Bytes,
    window: Bytes,
    decoded: Bytes,
    empty: Bytes,
    wanted: Bytes,
    work: Bytes,
) -> int:
    """Fill `out`. Gives 0, or k for a damaged and -k for an unreadable chunk, counting from 1.

    Frames `groups[g]` to `groups[g + 1]` share their chunks, one for each of `parts`. `chunks`
    lists them in that order, as (file offset, stored size, skipped stages, descriptor). Frame i
    starts at byte `sources[i]` of each chunk, where it takes `frame_bytes`, and at `targets[i]` of
    `out`. A part is (offset in the chunk's frame, offset in the output's, bytes a row, counts of
    each outer axis, innermost first). `strides` has those axes' steps in the chunk and in `out`.

    `empty` is the chunk that stands for those of size 0. With a descriptor of -1, `window` already
    holds the chunk, and its offset refers to that.
    """
    chunk_bytes = len(empty)
    batch = len(decoded) // chunk_bytes
    loaded, start, stop = -1, 0, len(window)
    group = first = 0
    while group < len(groups) - 1:
        head, tail = groups[group], groups[group + 1]
        last = min(first + batch, len(parts))
        # Where the chunk is a stretch of the output, it is decoded straight into it.
        straight = len(parts) == 1 and parts[0, 2] * (tail - head) == chunk_bytes
        frame = head
        while straight and frame < tail:
            straight = (
                sources[frame] == targets[frame] - targets[head] == (frame - head) * frame_bytes
            )
            frame += 1
        part = first
        while part < last:
            task = group * len(parts) + part
            offset, size, skipped = chunks[task, 0], chunks[task, 1], chunks[task, 2]
            descriptor = chunks[task, 3]
            to = targets[head] + parts[0, 1] if straight else (part - first) * chunk_bytes
            dst = out[to : to + chunk_bytes] if straight else decoded[to : to + chunk_bytes]
            flags = wanted[:0] if straight or chunk_bytes < 16 * GRANULE else wanted
            low, high = 0, chunk_bytes
            if len(flags):
                low, high = chunk_bytes, 0
                fill(flags, 0, len(flags), 0)
                span, axis = parts[part, 2], 0
                while axis < strides.shape[1]:
                    span += (parts[part, 3 + axis] - 1) * strides[0, axis]
                    axis += 1
                frame = head
                while frame < tail:
                    at = sources[frame] + parts[part, 0]
                    fill(flags, at // GRANULE, (at + span - 1) // GRANULE - at // GRANULE + 1, 1)
                    low, high = at if at < low else low, at + span if at + span > high else high
                    frame += 1
            if size == 0:
                copy(dst, 0, empty, 0, chunk_bytes)
            elif len(stages) == 0 and size == chunk_bytes >= 16 * GRANULE and descriptor >= 0:
                if not _read(descriptor, dst[low:], high - low, offset + low):
                    return -task - 1
            else:
                if descriptor != loaded or offset < start or offset + size > stop:
                    loaded, start, stop = descriptor, offset, _reach(chunks, task)
                    if not _read(descriptor, window, stop - start, start):
                        return -task - 1
                src = window[offset - start : offset - start + size]
                if _decode(stages, skipped, src, dst, flags, work) != chunk_bytes:
                    return task + 1
            part += 1
        # A frame at a time, so that narrow chunks complete each cache line while it is loaded.
        frame = tail if straight else head
        while frame < tail:
            part = first
            while part < last:
                at = (part - first) * chunk_bytes + sources[frame] + parts[part, 0]
                _copy_box(out, targets[frame] + parts[part, 1], decoded, at, parts[part], strides)
                part += 1
            frame += 1
        group, first = (group + 1, 0) if last == len(parts) else (group, last)
    return 0
