"""The one form that all decoders have, so that they chain and nest with no Python between them.

A stage is an int64 array: the address of a decoder, then its parameters, which may hold further
stages. Addresses are passed at run time, so cached code never holds one, and only the decoders
that a file uses are compiled.

`decoder(stage, src, dst, wanted, scratch)` gives the number of bytes that `src` decodes to, or
`DAMAGED`. Whatever `src` holds, it ends, and stays inside its buffers. It may change all of `dst`
and `scratch`. It may leave out the parts of `dst` that are not wanted.
"""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.ccallback import CFunc
from numpy.typing import NDArray

from tilestream.kernels.cache import KernelCache
from tilestream.kernels.decode.memory import I64, Emitter, byte, operation

Bytes: TypeAlias = NDArray[np.uint8]
Numbers: TypeAlias = NDArray[np.int64]

DAMAGED = -1
GRANULE = 1024
"""`wanted` has a flag for each stretch of this many bytes. Without flags, all are wanted."""
SLACK = 512
"""`scratch` is twice this much longer than two `dst`s, so that wide moves need no edge cases."""

BYTES, NUMBERS = types.uint8[::1], types.int64[::1]

F = TypeVar("F", bound=Callable[..., Any])

# Nothing here allocates. Without reference counts, a slice costs nothing.
_OPTIONS = {"error_model": "numpy", "_nrt": False}


def helper(**options: Any) -> Callable[[F], F]:
    """For a function that only kernels call. It is cached as a part of them."""
    bare = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Callable[[F], F], numba.njit(**_OPTIONS, **bare, **options))


def decoder(function: Callable[[Numbers, Bytes, Bytes, Bytes, Bytes], int]) -> int:
    """Compile a decoder, and give its address."""
    signature = (NUMBERS, BYTES, BYTES, BYTES, BYTES), types.int64
    compiled: Any = CFunc(function, signature, locals={}, options=dict(_OPTIONS))
    compiled._cache = KernelCache(function)
    compiled.compile()
    _ALIVE.append(compiled)
    return int(compiled.address)


_ALIVE: list[Any] = []


@operation
def run(emit: Emitter, stage: Any, *buffers: Any) -> Any:
    """Call a stage's decoder."""
    build = emit.builder
    function = build.load(emit.context.make_array(NUMBERS)(emit.context, build, stage).data)
    kind = ir.FunctionType(I64, [value.type for value in (stage, *buffers)])
    return build.call(build.inttoptr(function, kind.as_pointer()), (stage, *buffers))


@helper()
def is_wanted(wanted: Bytes, start: int, stop: int) -> bool:
    granule = start // GRANULE
    while granule * GRANULE < stop:
        if granule >= len(wanted) or byte(wanted, granule):
            return True
        granule += 1
    return False
