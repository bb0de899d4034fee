"""The GPU that a reader has been given, and one job's use of it."""

import itertools
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import replace
from functools import cache
from typing import TypeVar

import cupy

from tilestream.consumers.base import Sink, has_twin
from tilestream.core.backends import accepted_backends, convert, on_gpu
from tilestream.core.errors import JobError
from tilestream.core.region import Region
from tilestream.core.sizes import format_size
from tilestream.core.tile import Tile
from tilestream.gpu.check import first_mismatch
from tilestream.gpu.reading import DeviceRead
from tilestream.gpu.uploading import Uploader
from tilestream.planner.devices import GpuPlan, Seat
from tilestream.readers.source import Read
from tilestream.transforms.pipeline import Pipeline

T = TypeVar("T")

SHRINKAGE = 4


class Card:
    """Exists only once its kernels have matched the CPU. It belongs to the thread that made it."""

    def __init__(self, seat: Seat) -> None:
        cupy.cuda.Device(seat.gpu).use()
        self.model = cupy.cuda.runtime.getDeviceProperties(seat.gpu)["name"].decode()
        self.uploader = Uploader(seat.gpu, seat.threads)
        if mismatch := first_mismatch(self.uploader):
            raise JobError(f"its result for {mismatch} differs from the CPU's.")

    def free_bytes(self) -> int:
        return int(cupy.cuda.runtime.memGetInfo()[0])

    def work(self, plan: GpuPlan) -> "GpuWork":
        return GpuWork(self, plan)

    def release(self) -> bool:
        """Give its memory back. False if a kernel has crashed, which CUDA never forgets."""
        try:
            cupy.cuda.get_current_stream().synchronize()
            cupy.get_default_memory_pool().free_all_blocks()
        except cupy.cuda.runtime.CUDARuntimeError:
            return False
        return True


class GpuWork:
    def __init__(self, card: Card, plan: GpuPlan) -> None:
        self._card, self._plan = card, plan
        self.block_frames = plan.block_frames
        self._retries = 0
        self.active = True
        """False once the job has been left to this reader's CPU."""

    def reading(
        self, pipeline: Pipeline, read: Read, region: Region, length: int
    ) -> AbstractContextManager[Read]:
        """`read`, for `pipeline.blocks`, giving frames on the device where the plan wants them."""
        if not self._plan.route.uploads:
            return nullcontext(read)
        upcoming = pipeline.reads(region, length)
        return closing(DeviceRead(self._card.uploader, pipeline.source, read, upcoming))

    def sides(self, block: Tile) -> Callable[[Sink | None], Tile]:
        """Gives the block where a sink wants it, or for None on the host. It crosses only once."""

        @cache
        def moved(backend: str) -> Tile:
            return replace(block, data=convert(block.data, block.shape, (backend,)))

        def side(sink: Sink | None) -> Tile:
            backends = accepted_backends(sink.backend if sink else "numpy")
            if not sink or "cupy" not in (backends if on_gpu(block.data) else backends[:1]):
                return moved("numpy") if on_gpu(block.data) else block
            tile = moved("cupy")
            # CuPy has no read-only arrays, and others have yet to see this one.
            return tile if has_twin(sink) else replace(tile, data=tile.data.copy())

        return side

    def shrinking(
        self, attempt: Callable[[], Generator[T, None, None]]
    ) -> Generator[T, None, None]:
        """What `attempt` yields. Out of memory, it starts again with smaller tiles, and skips."""
        given = 0
        while True:
            try:
                with closing(attempt()) as items:
                    for item in itertools.islice(items, given, None):
                        given += 1
                        yield item
                return
            except Exception as error:
                if not any(isinstance(e, cupy.cuda.memory.OutOfMemoryError) for e in _chain(error)):
                    raise
                self._shrink(error)
            self._card.release()

    def new_retries(self) -> int:
        """How many there were since the last call."""
        count, self._retries = self._retries, 0
        return count

    def _shrink(self, error: Exception) -> None:
        route, self._retries = self._plan.route, self._retries + 1
        if self.block_frames > 1:
            self.block_frames = max(self.block_frames // SHRINKAGE, 1)
        elif self.active and not route.required:
            self.active = False
        else:
            raise JobError(
                f"The GPU is out of memory even with one frame of {format_size(route.frame_bytes)} "
                f'at a time. Free some of its memory, or use device="cpu". {error}'
            ) from None


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__
