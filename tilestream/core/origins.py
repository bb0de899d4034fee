"""Which consumer made a result, and from what, for as long as the result lives.

Results are plain arrays and dataclasses, whose shape cannot tell a scan from a frame of the same
size. This record lets them be saved and drawn with the right axes all the same.
"""

import weakref
from contextlib import suppress
from typing import Any, NamedTuple

from tilestream.core.meta import Meta


class Origin(NamedTuple):
    consumer: Any
    meta: Meta


_origins: dict[int, Origin] = {}


def note_origin(result: Any, consumer: Any, meta: Meta) -> None:
    with suppress(TypeError):  # numbers, lists and dicts take no weak reference
        weakref.finalize(result, _origins.pop, id(result), None).atexit = False
        _origins[id(result)] = Origin(consumer, meta)


def origin_of(result: Any) -> Origin | None:
    return _origins.get(id(result))
