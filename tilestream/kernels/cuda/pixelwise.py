"""Fold the rows of `pixels` into accumulators that stay on the device."""

from typing import Any

from tilestream.kernels.cuda.launching import THREADS, WARP, Kernel


def _fold(name: str, pixels: Any, *arguments: Any, result: Any = float) -> None:
    threads = -(-pixels.shape[1] // WARP) * THREADS
    Kernel("pixelwise", name)((pixels.dtype, result), threads, pixels, *pixels.shape, *arguments)


def add_frames(pixels: Any, sums: Any) -> None:
    _fold("add_frames", pixels, sums, result=sums.dtype)


def add_moments(pixels: Any, count: int, means: Any, squares: Any) -> None:
    _fold("add_moments", pixels, count, means, squares)


def multiply_frames(pixels: Any, floors: Any, products: Any) -> None:
    _fold("multiply_frames", pixels, floors, products)


def keep_extremes(pixels: Any, greatest: bool, extremes: Any) -> None:
    _fold("keep_extremes", pixels, greatest, extremes)
