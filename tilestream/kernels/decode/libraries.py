"""LZ4, Zstandard and zlib streams, through the C libraries' own checked decoders."""

from tilestream.kernels.decode.memory import address, call_c, little32
from tilestream.kernels.decode.stage import DAMAGED, Bytes, Numbers, decoder

_INT_MAX = 2**31 - 1


@decoder
def lz4(stage: Numbers, src: Bytes, dst: Bytes, wanted: Bytes, scratch: Bytes) -> int:
    """Parameter: `LZ4_decompress_safe`, which counts in 32 bits."""
    source, target = address(src, 0, len(src)), address(dst, 0, len(dst))
    if len(src) > _INT_MAX or len(dst) > _INT_MAX:
        return DAMAGED
    length: int = call_c(stage[1], source, target, len(src), len(dst)) & 0xFFFFFFFF
    return length if length <= _INT_MAX else DAMAGED


@decoder
def zstd(stage: Numbers, src: Bytes, dst: Bytes, wanted: Bytes, scratch: Bytes) -> int:
    """Parameters: `ZSTD_decompressDCtx` and its context."""
    source, target = address(src, 0, len(src)), address(dst, 0, len(dst))
    length: int = call_c(stage[1], stage[2], target, len(dst), source, len(src))
    return max(length, DAMAGED)


@decoder
def deflate(stage: Numbers, src: Bytes, dst: Bytes, wanted: Bytes, scratch: Bytes) -> int:
    """Parameters: `libdeflate_zlib_decompress` and its context."""
    source, target = address(src, 0, len(src)), address(dst, 0, len(dst))
    length = address(scratch, 0, 8)
    if call_c(stage[1], stage[2], source, len(src), target, len(dst), length) & 0xFFFFFFFF:
        return DAMAGED
    return little32(scratch, 0) | little32(scratch, 4) << 32
