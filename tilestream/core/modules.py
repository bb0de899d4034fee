"""Telling the user's own modules from libraries."""

import os
import sys
import sysconfig
from functools import cache

_LIBRARY_FOLDERS = (
    *{sysconfig.get_path(name) + os.sep for name in ("stdlib", "platstdlib")},
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
)
_libraries: set[str] = set()


def is_users(name: str) -> bool:
    return name == "__main__" or source_file(name) is not None


def source_file(name: str) -> str | None:
    """The file of an imported module of the user's. None for the script, and for libraries."""
    # Through its dict, since a lazy module would answer for a missing attribute by importing.
    path = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    is_script = name in ("__main__", "__mp_main__")
    return path if isinstance(path, str) and not is_script and is_users_file(path) else None


@cache
def is_users_file(path: str) -> bool:
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))
    return path.endswith(".py") and not installed and not path.startswith(_LIBRARY_FOLDERS)


def users_modules() -> dict[str, str]:
    """The file of each imported module of the user's. Quick, among thousands of libraries'."""
    found = {name: source_file(name) for name in sys.modules.copy().keys() - _libraries}
    _libraries.update(name for name, path in found.items() if path is None)
    return {name: path for name, path in found.items() if path}
