"""Letting a warm actor find the caller's modules and relative paths as the caller does now."""

import contextlib
import importlib
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_loader
from pathlib import Path
from typing import Any, NamedTuple, Self

from tilestream.core.modules import users_modules

_PROCESS = os.urandom(8)


class Module(NamedTuple):
    path: str
    modified: int
    source: bytes | None
    """Sent only where actors may run on other machines."""


@dataclass(frozen=True)
class Surroundings:
    process: bytes
    folder: str
    path: tuple[str, ...]
    modules: dict[str, Module]
    """The user's own."""

    @classmethod
    def here(cls, with_sources: bool) -> Self:
        modules = {}
        for name, path in users_modules().items():
            with contextlib.suppress(OSError):
                source = Path(path).read_bytes() if with_sources else None
                modules[name] = Module(path, os.stat(path).st_mtime_ns, source)
        return cls(_PROCESS, os.getcwd(), tuple(map(os.path.abspath, sys.path)), modules)

    def adopt(self) -> None:
        if self.process == _PROCESS:
            return
        with contextlib.suppress(OSError):  # another machine need not have that folder
            os.chdir(self.folder)
        sys.path += [entry for entry in self.path if entry not in sys.path]
        _importer.learn(self.modules)


class _Importer(MetaPathFinder, SourceLoader):  # type: ignore[misc]
    """Imports the caller's source of a module that this machine lacks, or has another one of."""

    def __init__(self) -> None:
        self._modules: dict[str, Module] = {}

    def learn(self, modules: dict[str, Module]) -> None:
        if modules.items() <= self._modules.items():
            return
        if any(self._modules.get(name, new)[:2] != new[:2] for name, new in modules.items()):
            for name in self._modules:  # one was edited, and old code must not give the next result
                sys.modules.pop(name, None)
        self._modules |= modules
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        importlib.invalidate_caches()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: Any = None
    ) -> ModuleSpec | None:
        module = self._modules.get(name)
        sent_within = (
            key.startswith(f"{name}.") and m.source is not None for key, m in self._modules.items()
        )
        if (module is None or module.source is None) and not any(sent_within):
            return None
        local = PathFinder.find_spec(name, path)
        if module is None:  # a package without an __init__.py
            return local or ModuleSpec(name, None, is_package=True)
        if local and local.origin and Path(local.origin).read_bytes() == module.source:
            return local
        spec = spec_from_loader(name, self)
        if spec and local and local.submodule_search_locations:
            spec.submodule_search_locations = local.submodule_search_locations
        return spec

    def get_filename(self, name: str) -> str:
        return self._modules[name].path

    def get_data(self, path: str) -> bytes:
        return next(m.source or b"" for m in self._modules.values() if m.path == path)


_importer = _Importer()
