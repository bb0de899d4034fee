"""The one way in which kernels are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast, overload

import numba

from tilestream.kernels.cache import KernelCache

F = TypeVar("F", bound=Callable[..., Any])


@overload
def kernel(function: F, /) -> F: ...
@overload
def kernel(**options: Any) -> Callable[[F], F]: ...
def kernel(function: F | None = None, /, **options: Any) -> F | Callable[[F], F]:
    """Compile on first use, keep the result on disk, and run without the GIL."""

    def compiler(function: F) -> F:
        compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
        with suppress(RuntimeError):  # no folder can be written, so each process compiles
            compiled._cache = KernelCache(function)
        return cast(F, compiled)

    return compiler if function is None else compiler(function)
