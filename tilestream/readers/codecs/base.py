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


def library_stage(stack: ExitStack, module: str, create: str, decode: str, free: str) -> list[int]:
    """A function of the C library that an extension module links to, and a context for it."""
    library = ctypes.CDLL(importlib.import_module(module).__file__)
    context = ctypes.CFUNCTYPE(ctypes.c_void_p)((create, library))()
    if not context:
        raise MemoryError(create)
    stack.callback(library[free], ctypes.c_void_p(context))
    return [ctypes.cast(library[decode], ctypes.c_void_p).value or 0, context]
