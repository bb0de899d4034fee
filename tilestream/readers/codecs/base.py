"""What a codec provides."""

import ctypes
import importlib
from abc import ABC, abstractmethod
from contextlib import ExitStack
from typing import Self


class Codec(ABC):
    """One HDF5 filter that is decoded without HDF5. It pickles small, and imports no kernel."""

    @classmethod
    def parse(cls, values: tuple[int, ...]) -> Self | None:
        """The codec for a filter's parameters, or None for a variant that is not understood."""
        return cls()

    @abstractmethod
    def stage(self, stack: ExitStack) -> list[int]:
        """The decoder's address and parameters, for one thread, valid until `stack` closes."""

    def __str__(self) -> str:
        return type(self).__name__.lower()


def c_function(module: str, name: str) -> int:
    """The address of a public function of the C library that an extension module links to."""
    library = ctypes.CDLL(importlib.import_module(module).__file__)
    return ctypes.cast(library[name], ctypes.c_void_p).value or 0


def with_context(stack: ExitStack, module: str, create: str, decode: str, free: str) -> list[int]:
    """The address of such a function, and a context for it that `stack` frees."""
    context = ctypes.CFUNCTYPE(ctypes.c_void_p)(c_function(module, create))()
    if not context:
        raise MemoryError(create)
    stack.callback(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(c_function(module, free)), context)
    return [c_function(module, decode), context]
