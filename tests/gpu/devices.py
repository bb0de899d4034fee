"""Where the GPU tests run: on a real card, or on the stand-in for CuPy."""

import json
import os
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

STANDIN = str(Path(__file__).with_name("standin"))


def has_card():
    try:
        import cupy

        return not cupy.__file__.startswith(STANDIN) and cupy.cuda.runtime.getDeviceCount() > 0
    except (ImportError, RuntimeError):
        return False


class Scene:
    """Tells the stand-in of every process how to behave, and what it has done since."""

    def __init__(self, folder=None):
        self._folder = Path(folder or os.environ["STANDIN_FOLDER"])

    def set(self, **settings):
        (self._folder / "draft").write_text(json.dumps(settings))
        (self._folder / "draft").replace(self._folder / "scene.json")
        (self._folder / "log.jsonl").write_text("")

    def events(self, kind):
        lines = (self._folder / "log.jsonl").read_text().splitlines()
        return [event for event in map(json.loads, lines) if kind in event]

    def values(self, kind):
        return [event[kind] for event in self.events(kind)]


def _unload():
    bound = ("cupy.", "tilestream.gpu.", "tilestream.kernels.cuda.")
    return {name: sys.modules.pop(name) for name in [*sys.modules] if f"{name}.".startswith(bound)}


@contextmanager
def standing_in(folder, builds):
    """Within it, `import cupy` gives the stand-in, here and in the processes that this starts."""
    before = _unload()
    try:
        with (
            mock.patch.dict(os.environ, STANDIN_FOLDER=str(folder), STANDIN_BUILDS=str(builds)),
            mock.patch.object(sys, "path", [STANDIN, *sys.path]),
        ):
            yield Scene(folder)
    finally:
        _unload()
        sys.modules.update(before)
