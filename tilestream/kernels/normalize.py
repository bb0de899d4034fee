"""Flat-field correction and the negative logarithm, in one pass."""

import numpy as np

from tilestream.core.shapes import Array
from tilestream.kernels.jit import kernel
from tilestream.kernels.pixels import kernel_input

_ROOT_HALF_BITS = np.float32(np.sqrt(0.5)).view(np.int32)
_LOG_2 = np.float32(np.log(2))
_SERIES = tuple(np.float32(2 / power) for power in (9, 7, 5, 3, 1))
_ZERO, _ONE = np.float32(0), np.float32(1)


def normalize_frames(
    data: Array, dark: Array, span: Array, low: float, high: float, minus_log: bool
) -> Array:
    """(data - dark) / span, held between `low` and `high`, or its -log. NaN becomes 0.

    With `minus_log`, the limits must be positive, finite and not denormal.
    """
    out = np.empty(data.shape, np.float32)
    frames, limits = kernel_input(data, len(data), -1), (np.float32(low), np.float32(high))
    _normalize(frames, dark, span, *limits, minus_log, out.reshape(frames.shape))
    return out


@kernel(inline="always")
def _minus_log(x: np.float32) -> np.float32:
    """Within a few units in the last place. The C library's would stop the loop's vectorising."""
    # x = m * 2**exponent, with m between the square roots of 1/2 and 2.
    bits = np.float32(x).view(np.int32)
    exponent = np.int32(np.int32(bits - _ROOT_HALF_BITS) >> 23)
    m = np.int32(bits - (exponent << 23)).view(np.float32)
    # -log(m) = 2 * artanh(s), whose series is short as |s| < 0.172.
    s = (_ONE - m) / (_ONE + m)
    c9, c7, c5, c3, c1 = _SERIES
    z = s * s
    return s * (c1 + z * (c3 + z * (c5 + z * (c7 + z * c9)))) - np.float32(exponent) * _LOG_2


@kernel
def _normalize(
    frames: Array,
    dark: Array,
    span: Array,
    low: np.float32,
    high: np.float32,
    minus_log: bool,
    out: Array,
) -> None:
    for n in range(len(frames)):
        raw, frame = frames[n], out[n]
        for p in range(len(raw)):
            ratio = (np.float32(raw[p]) - dark[p]) / span[p]
            held = low if ratio < low else high if ratio > high else ratio
            value = _minus_log(held) if minus_log else held
            frame[p] = value if ratio == ratio else _ZERO
