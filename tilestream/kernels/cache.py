"""Compiled kernels on disk, in the folder that numba chooses."""

import contextlib
import functools
import hashlib
import importlib.util
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile

_IMPORT = re.compile(r"^from (tilestream\.kernels[\w.]*) import (.+)", re.MULTILINE)


class KernelCache(FunctionCache):  # type: ignore[misc]
    """numba's cache, made safe for readers that compile at the same time.

    numba numbers a function's variants in one index, without a lock, so two processes can file
    different code under one number. It also misses changes to the helpers that a kernel inlines.
    Here a variant's file is named after its signature, its CPU and all of its source.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._source = _source_digest(function.__module__)
        self._cache_file = self

    def load(self, key: Any) -> Any:
        return self._file(key).load(key)

    def save(self, key: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk is no reason to fail a job
            self._file(key).save(key, data)

    def _file(self, key: Any) -> IndexDataCacheFile:
        digest = hashlib.sha256(f"{key}{self._source}".encode()).hexdigest()[:16]
        return IndexDataCacheFile(self._cache_path, f"{self._impl.filename_base}-{digest}", None)


@functools.cache
def _source_digest(module: str) -> str:
    """Of a module and the kernel modules that it imports."""
    spec = importlib.util.find_spec(module)
    assert spec
    source = Path(str(spec.origin)).read_text(encoding="utf-8")
    imported = [
        f"{origin}.{name}" if importlib.import_module(origin).__package__ == origin else origin
        for origin, names in _IMPORT.findall(source)
        for name in names.split(", ")
    ]
    return hashlib.sha256("".join([source, *map(_source_digest, imported)]).encode()).hexdigest()
