"""Compiled loops: arrays in, arrays out."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar, cast

from tilestream.core.backends import on_gpu

F = TypeVar("F", bound=Callable[..., Any])


def paired(kernel: F, data: Any) -> F:
    """`kernel`, or if `data` is on a GPU its twin: the same module and name, under `cuda`."""
    if not on_gpu(data):
        return kernel
    module = import_module(kernel.__module__.replace(__name__, f"{__name__}.cuda"))
    return cast(F, getattr(module, kernel.__name__))
