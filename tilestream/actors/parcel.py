"""Values and errors on their way between processes."""

import contextlib
import io
import pickle
import sys
import traceback
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np

from tilestream.core.backends import on_gpu
from tilestream.core.errors import JobError, SourceError, TilestreamError
from tilestream.core.shapes import Array


@dataclass(frozen=True, slots=True)
class Parcel:
    """A pickled value of known size, whose arrays Ray stores and fetches without another copy.

    Actors on the way pass it on unopened, so they need none of the user's modules.
    """

    pickled: bytes
    buffers: tuple[Array, ...]

    @classmethod
    def pack(cls, value: Any, *, snapshot: bool = False, on_host: bool = False) -> Self:
        """With `snapshot`, later changes to the value's arrays do not reach the parcel.

        With `on_host`, its CuPy arrays come out as NumPy's.
        """
        from ray import cloudpickle  # only now, so that Ray can start while it is imported

        found: list[pickle.PickleBuffer] = []
        pickler = _host_pickler() if on_host and "cupy" in sys.modules else cloudpickle.CloudPickler
        pickler(file := io.BytesIO(), protocol=5, buffer_callback=found.append).dump(value)
        pickled = file.getvalue()
        views = (np.frombuffer(buffer.raw(), np.uint8) for buffer in found)
        return cls(pickled, tuple(v.copy() if snapshot and v.flags.writeable else v for v in views))

    def unpack(self, *, copy: bool = True) -> Any:
        """Without `copy`, the value's arrays are read-only views that keep the parcel's alive."""
        buffers = [b.copy() if copy else b.data.toreadonly() for b in self.buffers]
        return pickle.loads(self.pickled, buffers=buffers)

    @property
    def nbytes(self) -> int:
        return len(self.pickled) + sum(buffer.nbytes for buffer in self.buffers)


@cache
def _host_pickler() -> Any:
    from ray.cloudpickle import CloudPickler

    class HostPickler(CloudPickler):
        def reducer_override(self, value: Any) -> Any:
            if on_gpu(value):
                return np.asarray, (value.get(),)
            return super().reducer_override(value)  # type: ignore[no-untyped-call]

    return HostPickler


@dataclass(frozen=True)
class Failure:
    """An error as plain data, so that it arrives whatever its class needs in order to unpickle."""

    message: str
    kind: type[TilestreamError] = JobError
    cause: Parcel | None = None
    transient: bool = False
    """Whether trying again might help."""

    @classmethod
    def of(cls, error: BaseException) -> Self:
        ours = isinstance(error, TilestreamError)
        message = str(error) if ours else f"The job failed with {type(error).__name__}: {error}"
        cause = error.__cause__ if ours else error
        if isinstance(error, SourceError):
            return cls(message, SourceError, transient=isinstance(cause, OSError))
        parcel = None
        if cause is not None:
            message += "\n\n" + "".join(traceback.format_exception(cause))
            with contextlib.suppress(Exception):
                parcel = Parcel.pack(cause, snapshot=True)
        return cls(message, JobError, parcel)

    def error(self) -> TilestreamError:
        error = self.kind(self.message)
        if self.cause:
            with contextlib.suppress(Exception):
                error.__cause__ = self.cause.unpack()
        return error


CANCELLED = Failure("The job was cancelled.")
