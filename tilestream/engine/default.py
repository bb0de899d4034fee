"""The engine behind `ts.run` and `ts.tiles`, started on first use."""

import threading
from typing import Any

from tilestream.actors.stream import TileStream
from tilestream.dataset.views import Dataset
from tilestream.engine.engine import Engine
from tilestream.engine.request import Consumers

_lock = threading.Lock()
_engine: Engine | None = None


def default_engine() -> Engine:
    global _engine
    with _lock:
        if _engine and _engine.closed:
            _engine.close()
            _engine = None
        _engine = _engine or Engine()
        return _engine


def run(dataset: Dataset, consumers: Consumers, **options: Any) -> Any:
    """`Engine.run`, on the default engine."""
    return default_engine().run(dataset, consumers, **options)


def tiles(dataset: Dataset, **options: Any) -> TileStream:
    """`Engine.tiles`, on the default engine."""
    return default_engine().tiles(dataset, **options)


def shutdown() -> None:
    """Close the default engine now, and not at exit. The next use starts another."""
    with _lock:
        if _engine:
            _engine.close()
