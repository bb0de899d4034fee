"""A digest of what an object computes, which is the same in any process."""

import copyreg
import dataclasses
import dis
import functools
import hashlib
import os
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tilestream.core.modules import is_users

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, type(...), np.dtype)


def fingerprint(value: Any) -> str:
    """Covers data by content, the user's functions and classes by their code and what that refers
    to, and libraries' by name. Dataclass fields with `compare=False` are left out."""
    digest = hashlib.sha256()
    _feed(digest, value, [])
    return digest.hexdigest()


def _feed(digest: Any, value: Any, path: list[int]) -> None:
    if isinstance(value, (*_PLAIN, np.generic, os.PathLike)):
        digest.update(f"{value!r};".encode(errors="backslashreplace"))
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        digest.update(f"{value.dtype}{value.shape};".encode())
        for block in np.nditer(
            value, ["external_loop", "buffered", "zerosize_ok"], order="C", buffersize=2**20
        ):
            digest.update(np.ascontiguousarray(block).view(np.uint8))
    elif id(value) in path:
        digest.update(f"up {len(path) - path.index(id(value))};".encode())
    else:
        digest.update(f"{type(value).__qualname__}(".encode())
        for part in _parts(value):
            _feed(digest, part, [*path, id(value)])
        digest.update(b")")


def _parts(value: Any) -> Iterator[Any]:
    if hasattr(type(value), "__fingerprint__"):
        yield value.__fingerprint__()
    elif isinstance(value, list | tuple):
        yield from value
    elif isinstance(value, Mapping):
        yield from value.items()
    elif isinstance(value, set | frozenset):
        yield from sorted(map(fingerprint, value))
    elif isinstance(value, types.CodeType):
        yield from (value.co_code, value.co_consts, value.co_names)
    elif isinstance(value, types.ModuleType):
        yield value.__name__
    elif isinstance(value, type | types.FunctionType):
        if is_users(value.__module__) or "<" in value.__qualname__:
            yield from _class_parts(value) if isinstance(value, type) else _function_parts(value)
        else:
            yield value.__qualname__
    elif isinstance(value, property):
        yield value.fget
    elif isinstance(value, functools.cached_property):
        yield value.func
    elif isinstance(value, classmethod | staticmethod):
        yield value.__func__
    elif hasattr(value, "py_func"):  # numba's
        yield value.py_func
    elif hasattr(value, "__dask_keys__"):
        yield value.name
    elif dataclasses.is_dataclass(value):
        yield type(value)
        yield from (getattr(value, f.name) for f in dataclasses.fields(value) if f.compare)
    else:
        yield from _pickled_parts(value)


def _class_parts(cls: type) -> Iterator[Any]:
    yield cls.__bases__
    for name, member in vars(cls).items():
        generated = name.startswith(("__", "_abc_")) and not isinstance(member, types.FunctionType)
        if not generated and not isinstance(member, types.MemberDescriptorType):
            yield name, member


def _function_parts(function: types.FunctionType) -> Iterator[Any]:
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    yield from (cell.cell_contents for cell in function.__closure__ or ())
    yield from (function.__globals__.get(name) for name in sorted(_names(function.__code__)))


def _names(code: types.CodeType) -> set[str]:
    inner = (_names(const) for const in code.co_consts if isinstance(const, types.CodeType))
    return {
        step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"
    }.union(*inner)


def _pickled_parts(value: Any) -> Iterator[Any]:
    try:
        reduced = copyreg.dispatch_table.get(type(value), lambda v: v.__reduce_ex__(4))(value)
    except TypeError:  # a lock or an open file, which says nothing of the result
        return
    if isinstance(reduced, str):
        yield reduced
    else:
        yield from (list(part) if isinstance(part, Iterator) else part for part in reduced)
