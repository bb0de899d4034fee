"""The checksum that HDF5 filter 3 appends."""

from tilestream.kernels.decode.memory import big16, byte, copy, little32
from tilestream.kernels.decode.stage import DAMAGED, Bytes, Numbers, decoder

_SPAN = 256
"""Words a step: few enough for their weighted sum to fit 32 bits, so that it vectorises well."""


@decoder
def fletcher32(stage: Numbers, src: Bytes, dst: Bytes, wanted: Bytes, scratch: Bytes) -> int:
    length = len(src) - 4
    if length < 0 or length > len(dst):
        return DAMAGED
    low = high = at = 0
    while at + 2 <= length:
        words = min(_SPAN, (length - at) >> 1)
        plain = weighted = 0
        for index in range(words):
            word = big16(src, at + 2 * index)
            plain += word
            weighted += word * ((words - index) & 0xFFFF)
        # Like HDF5, write a multiple of 65535 as 65535, and keep 0 for all zeros.
        high += low * words + weighted
        low += plain
        low, high = (low - 1) % 65535 + 1 if low else 0, (high - 1) % 65535 + 1 if high else 0
        at += 2 * words
    if at < length:
        low += byte(src, at) << 8
        high += low
        low, high = (low - 1) % 65535 + 1 if low else 0, (high - 1) % 65535 + 1 if high else 0
    # HDF5 before 1.6.3 swapped the bytes of each half, and HDF5 still accepts that.
    swapped = big16(src, length) | big16(src, length + 2) << 16
    if low | high << 16 not in (little32(src, length), swapped):
        return DAMAGED
    copy(dst, 0, src, 0, length)
    return length
