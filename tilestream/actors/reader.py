"""The reader actor. Each call makes one message and returns, so it never waits for anyone."""

import math
import os
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from tilestream.actors.answering import Answering
from tilestream.actors.borrowing import Borrower, Checked
from tilestream.actors.folding import Folder, as_read, tiles_for
from tilestream.actors.parcel import Failure, Parcel
from tilestream.actors.runtime import Ref, Runtime
from tilestream.actors.spec import JobSpec, Message
from tilestream.actors.stopwatch import Stopwatch
from tilestream.actors.survey import Sight, build, look_for
from tilestream.actors.tuning import tune_reader_process
from tilestream.actors.watchdog import P, T, Watchdog
from tilestream.core.errors import user_code
from tilestream.core.region import Region, pieces
from tilestream.core.tile import Tile
from tilestream.core.tiling import TileFeed, join
from tilestream.planner.devices import GpuPlan, Seat
from tilestream.planner.partitioning import Partition, Tiling
from tilestream.readers.files import on_another_node
from tilestream.readers.memory import failed_attempts
from tilestream.transforms.pipeline import Pipeline

if TYPE_CHECKING:
    from tilestream.gpu.card import GpuWork

_REDUCING_SECONDS = 120.0
"""What compiling and running the built-ins on one tile may add to the time of its read."""


@dataclass(frozen=True, slots=True)
class Order:
    job: int
    start: tuple[Partition, Tiling] | None
    """Given with the first step of an attempt."""
    last: bool
    failures: int
    gpu: tuple[Seat, GpuPlan] | None = None
    """Given with the spec, to a reader whose GPU the job uses."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """What the planner learns of a step. The pixels, and any big state, pass it by."""

    bytes_read: int
    message_bytes: int
    partial_bytes: int
    seconds: dict[str, float]
    retilings: int = 0
    small_partial: Parcel | None = None


@dataclass(frozen=True)
class Greeting:
    pid: int
    beacon: Ref
    build: str | None
    line: str | None


class Reader(Answering):
    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._jobs: dict[int, _Work] = {}
        self._borrower = Borrower()
        self._watchdog = None
        if not runtime.in_process:
            self._watchdog = Watchdog()
            tune_reader_process()

    def hello(self, remote: bool) -> Greeting:
        if remote:
            on_another_node.set()
        beacon = self._runtime.put(None)
        return Greeting(os.getpid(), beacon, build() if remote else None, self._open_line())

    def look_for(self, paths: tuple[str, ...]) -> Sight:
        return look_for(paths)

    def check_gpu(self, seat: Seat) -> Checked:
        return self._borrower.check(seat)

    def step(
        self, order: Order, spec: JobSpec | None, part: Parcel | None
    ) -> tuple[Outcome | Failure, Message | None, Parcel | None]:
        """The next message of the job's current partition and, with the last, its partial state."""
        if spec:
            borrow = order.gpu and partial(self._borrower.work, *order.gpu)
            self._jobs[order.job] = _Work(spec, self._watchdog, borrow)
        if not self._runtime.in_process:
            failed_attempts.set(order.failures)
        outcome, message, state = self._jobs[order.job].step(order, part)
        if isinstance(outcome, Outcome) and state and state.nbytes < self._runtime.inline_bytes:
            return replace(outcome, small_partial=state), message, None
        return outcome, message, state

    def forget(self, job: int) -> None:
        if job in self._jobs:
            self._jobs.pop(job).stop()
        if not self._borrower.release() and not self._runtime.in_process:
            os._exit(1)  # only a new process can use the GPU again


class _Work:
    """A reader's share of one job."""

    def __init__(
        self,
        spec: JobSpec,
        watchdog: Watchdog | None,
        borrow: "Callable[[], GpuWork | None] | None",
    ) -> None:
        self._spec, self._watchdog, self._borrow = spec, watchdog, borrow
        self._gpu: GpuWork | None = None
        self._loaded = False
        self._attempt: Generator[Message | None, None, None] | None = None
        self._failure: Failure | None = None
        self._states: list[Any] = []
        self._watch = Stopwatch()
        self._bytes_read = 0

    def step(
        self, order: Order, part: Parcel | None
    ) -> tuple[Outcome | Failure, Message | None, Parcel | None]:
        try:
            if order.start:
                self.stop()
                time.sleep(0.1 * order.failures**2)  # an I/O error may need a moment to pass
                self._failure = None
                self._attempt = self._begin(*order.start, part)
            if self._failure or not self._attempt:
                return self._failure or Failure("A step came without its partition."), None, None
            self._watch, self._bytes_read = Stopwatch(), 0
            message = next(self._attempt)
            if order.last and message:  # on closing, a source checks that its files are unchanged
                next(self._attempt)
            state = self._folder.pack(self._states) if order.last and self._spec.fused else None
            if order.last:
                self.stop()
        except Exception as error:
            self._failure = Failure.of(error)
            self.stop()
            return self._failure, None, None
        sizes = self._bytes_read, message.nbytes if message else 0, state.nbytes if state else 0
        return (
            Outcome(*sizes, dict(self._watch.seconds), self._gpu.new_retries() if self._gpu else 0),
            message and replace(message, last=order.last),
            state,
        )

    def stop(self) -> None:
        attempt, self._attempt, self._states = self._attempt, None, []
        if attempt:
            attempt.close()

    def _load(self) -> None:
        spec = self._spec
        spec.surroundings.adopt()
        self._gpu = self._borrow() if self._borrow else None  # first, as unpickling may use it
        with user_code("Loading the dataset in a worker"):
            self._source: Any = spec.source and spec.source.unpack()
            self._views = spec.views.unpack()
        self._folder = Folder(spec.reductions if spec.fused else (), spec.meta.unpack())
        self._preparers = {i: (s.title, s.unpack()) for i, s in enumerate(spec.outlets) if s}
        self._loaded = True

    def _begin(
        self, partition: Partition, tiling: Tiling, part: Parcel | None
    ) -> Generator[Message | None, None, None]:
        if not self._loaded:
            self._load()
        attempt = partial(self._messages, partition, tiling, part)
        yield from self._gpu.shrinking(attempt) if self._gpu else attempt()

    def _messages(
        self, partition: Partition, tiling: Tiling, part: Parcel | None
    ) -> Generator[Message | None, None, None]:
        """The partition's messages, if the job has outlets, and then None."""
        gpu = self._gpu if self._gpu and self._gpu.active else None
        if gpu:
            tiling = replace(tiling, block_frames=gpu.block_frames, strip_frames=None)
        pipeline = Pipeline(part.unpack(copy=False) if part else self._source, *self._views)
        self._states = self._folder.zero()
        self._watch.lap("starting")
        source = pipeline.source
        with source.reading() as stored, source.viewing() as viewed, ExitStack() as uploads:
            for region in partition.regions:
                length = tiling.block_length(region.sig, math.prod(pipeline.sig_shape))
                read = stored
                if gpu:
                    read = uploads.enter_context(gpu.reading(pipeline, stored, region, length))
                read = self._guarded(read)
                if self._spec.in_place and not gpu:
                    view, reused = self._guarded(viewed), len(self._states) > 1
                    blocks = pipeline.in_place(view, read, region, length, reused)
                    self._process(blocks, region.pixels * pipeline.dtype.itemsize)
                    continue
                feed = TileFeed(pipeline.blocks(read, region, length))
                for piece in tiling.messages(region) if self._spec.outlets else [region]:
                    tile_bytes = piece.pixels * pipeline.dtype.itemsize
                    blocks = _blocks(feed, piece, tiling, length)
                    if self._spec.outlets:
                        yield self._process(blocks, tile_bytes)
                    else:
                        self._process(blocks, tile_bytes)
        yield None

    def _guarded(self, read: Callable[P, T], allowance: float = 0) -> Callable[P, T]:
        if self._watchdog and (seconds := self._spec.read_timeout):
            return self._watchdog.guard(read, seconds + allowance)
        return read

    def _process(self, blocks: Iterator[Tile], tile_bytes: int) -> Message:
        plain = None in self._spec.outlets
        kept: list[Tile] = []
        prepared: dict[int, list[Parcel]] = {outlet: [] for outlet in self._preparers}
        add = self._folder.add
        if self._spec.in_place:  # the built-ins' kernels are what touches the file
            add = self._guarded(add, _REDUCING_SECONDS)
        for block in blocks:
            self._watch.lap("reading")
            side = self._gpu.sides(block) if self._gpu and self._gpu.active else as_read(block)
            if self._states:
                add(self._states, side)
                self._watch.lap("reducing")
            for outlet, (title, consumer) in self._preparers.items():
                with user_code(title):
                    for tile in tiles_for(consumer, side):
                        prepared[outlet].append(Parcel.pack(consumer.prepare(tile), snapshot=True))
                self._watch.lap("preparing")
            if plain:
                kept.append(side(None))
            del block, side  # or two big slabs would be held during the next read
        made = sum(parcel.nbytes for parcels in prepared.values() for parcel in parcels)
        self._bytes_read += tile_bytes
        return Message(Parcel.pack(kept) if plain else None, prepared, plain * tile_bytes + made)


def _blocks(feed: TileFeed, region: Region, tiling: Tiling, length: int) -> Iterator[Tile]:
    """The region's blocks: as they were decoded, unless consumers want them cut elsewhere."""
    if (cuts := tiling.cuts(region.frames)) is None:
        yield from feed.take(len(region.frames))
        return
    longest = max(length, tiling.message_pixels * len(region.frames) // region.pixels)
    for piece in pieces(len(region.frames), length, cuts, longest):
        yield join([*feed.take(piece.stop - piece.start)])
