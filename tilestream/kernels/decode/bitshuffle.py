"""The chunks of HDF5 filter 32008."""

from tilestream.kernels.decode.bit_planes import unshuffle_bits
from tilestream.kernels.decode.memory import big32, big64, copy
from tilestream.kernels.decode.stage import DAMAGED, Bytes, Numbers, decoder, is_wanted, run
from tilestream.kernels.jit import kernel

BARE = 2
"""In place of "compressed": compressed blocks without a header, as many as fill the output."""


@decoder
def bitshuffle(stage: Numbers, src: Bytes, dst: Bytes, wanted: Bytes, scratch: Bytes) -> int:
    """Parameters: element size, elements a block, whether compressed, the blocks' own stage."""
    size, block, compressed = stage[1], stage[2], stage[3]
    at, total = 0, len(src)
    if compressed == BARE:
        total = len(dst)
    elif compressed:
        if len(src) < 12:
            return DAMAGED
        at, total, block = 12, big64(src, 0), big32(src, 8) // size
    if block == 0:
        block = max(8192 // size & -8, 128)
    if total < 0 or total > len(dst) or total % size or block & 7:
        return DAMAGED
    to, left = 0, total // size
    while left >= 8:
        count = min(block, left & -8)
        length = packed = count * size
        if compressed:
            if at + 4 > len(src):
                return DAMAGED
            at, packed = at + 4, big32(src, at)
        if packed > len(src) - at:
            return DAMAGED
        if is_wanted(wanted, to, to + length):
            planes, spare = scratch[: length + 64], scratch[(length + 127) & -64 :]
            if run(stage[4:], src[at : at + packed], planes, wanted, spare) != length:
                return DAMAGED
            unshuffle_bits(dst[to:], planes, spare, count, size)
        at, to, left = at + packed, to + length, left - count
    if total - to > len(src) - at:
        return DAMAGED
    copy(dst, to, src, at, total - to)
    return total


@kernel
def find_blocks(chunk: Bytes, size: int, block: int, starts: Numbers) -> None:
    """Where each whole block starts, and then the rest. All 0 unless the chain fits these sizes."""
    fits = len(chunk) >= 12 and big64(chunk, 0) == size and big32(chunk, 8) == block
    at = 12
    for index in range(len(starts) - 1):
        fits = fits and at + 4 <= len(chunk)
        if not fits:
            break
        starts[index] = at
        at += 4 + big32(chunk, at)
    starts[-1] = at
    # A stretch of no bytes would pass for a chunk that was never written.
    if not fits or at + (size % block > 0) > len(chunk):
        starts[:] = 0
