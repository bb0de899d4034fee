"""A source's frames as CuPy arrays, with the next read under way while one is used."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import cupy

from tilestream.core.backends import convert
from tilestream.core.shapes import Box, Frames, box_shape
from tilestream.gpu.chunks import Chunks, Declined
from tilestream.gpu.uploading import Upload, Uploader
from tilestream.readers.source import Read, Source


class _Pending(NamedTuple):
    upload: Upload
    unpack: Callable[[Any], Any]
    """Takes the uploaded bytes to the frames."""


class DeviceRead:
    """A `Read` that must be called as `upcoming` says, and be closed."""

    def __init__(
        self, uploader: Uploader, source: Source, read: Read, upcoming: Iterator[tuple[Frames, Box]]
    ) -> None:
        self._uploader, self._source, self._read, self._upcoming = uploader, source, read, upcoming
        self._decodes = bool(source.packed_frames)
        self._pending: _Pending | None = None

    def __call__(self, frames: Frames, sig: Box) -> Any:
        pending, self._pending = self._pending or self._start(*next(self._upcoming)), None
        with suppress(Declined):
            uploaded = pending.upload.result()
            if following := next(self._upcoming, None):
                self._pending = self._start(*following)
            return pending.unpack(uploaded)
        pending = self._from_cpu(frames, sig)
        return pending.unpack(pending.upload.result())

    def close(self) -> None:
        if self._pending:
            self._pending.upload.abandon()

    def _start(self, frames: Frames, sig: Box) -> _Pending:
        if self._decodes:
            with suppress(Declined):
                chunks = Chunks(self._source, frames)
                return _Pending(
                    Upload(self._uploader, chunks.pieces),
                    lambda stored: cupy.ascontiguousarray(chunks.decode(stored)[:, *sig]),
                )
        return self._from_cpu(frames, sig)

    def _from_cpu(self, frames: Frames, sig: Box) -> _Pending:
        shape = (len(frames), *box_shape(sig))
        pixels = convert(self._read(frames, sig), shape, ("numpy",))
        return _Pending(
            Upload.of_array(self._uploader, pixels),
            lambda uploaded: uploaded.view(self._source.dtype).reshape(shape),
        )
