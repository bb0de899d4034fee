"""The user's own functions and classes, named as `module:name` or `file.py:name`."""

import importlib
import runpy
import sys
import traceback
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

from tilestream.cli.place import Place, choices


def resolve(reference: str, place: Place) -> Any:
    """Modules beside the pipeline file, or in the current folder without one, are found too."""
    where, _, name = reference.rpartition(":")
    if not where or not name:
        raise place.mistake(
            f"{reference!r} does not name a function or class. "
            'Write it like "peaks.py:find" or "scipy.ndimage:median_filter".'
        )
    file = place.path(where).absolute() if where.endswith(".py") else None
    if file and not file.is_file():
        raise place.mistake(f"there is no file {file}.")
    if (folder := str(file.parent if file else place.path(".").absolute())) not in sys.path:
        sys.path.append(folder)
    try:
        with redirect_stdout(sys.stderr):
            found = _run(file) if file else vars(importlib.import_module(where))
    except (Exception, SystemExit) as error:
        absent = isinstance(error, ModuleNotFoundError) and f"{where}.".startswith(f"{error.name}.")
        trace = "" if absent else "\n\n" + "".join(traceback.format_exception(error))
        cause = f"loading {where} raised {type(error).__name__}: {error}{trace}"
        raise place.mistake(cause) from error
    if source := found.get("__file__"):
        place.inputs.append(source)
    if not callable(value := found.get(name) if file else getattr(sys.modules[where], name, None)):
        public = [each for each, value in found.items() if callable(value) and each[0] != "_"]
        raise place.mistake(f"{where} has no function or class {name!r}. {choices(name, public)}")
    return value


@cache
def _run(file: Path) -> dict[str, Any]:
    """Its code belongs to no importable module, so it is pickled whole for the workers."""
    return runpy.run_path(str(file), run_name=f"<{file.stem}>")
