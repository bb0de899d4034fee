"""`Engine`: a warm pool of actors, and the ways to run a job on it."""

import atexit
import os
import threading
import weakref
from collections.abc import Sequence
from typing import Any, Literal, Self

from tilestream.actors.connection import connect
from tilestream.actors.inline_runtime import InlineRuntime
from tilestream.actors.runtime import Runtime
from tilestream.actors.stream import TileStream
from tilestream.core.backends import accepted_backends
from tilestream.core.errors import TilestreamError
from tilestream.core.shapes import Shape
from tilestream.core.sizes import parse_size
from tilestream.dataset.views import Dataset
from tilestream.engine.checkpoint import Checkpoint, job_file
from tilestream.engine.course import Course, lay_out
from tilestream.engine.crew import Crew
from tilestream.engine.job import Job
from tilestream.engine.request import Consumers, Request, for_consumers, for_streams
from tilestream.engine.settings import Settings
from tilestream.planner.plan import Plan
from tilestream.planner.report import Report


class Engine:
    """Actors that stay warm from job to job. Jobs may overlap, and come from any thread.

    Args:
        address: A Ray cluster's address, or "auto" for the one running here. By default: the Ray
            that this process has joined, else `RAY_ADDRESS`, else a private local one. "inline"
            runs the same code in threads of this process, for debuggers.
        workers: How many readers. By default one for each CPU.
        memory: The bound on each job's queued tiles, in bytes or as in "256MiB". By default
            128 MiB for each reader, and at least 256 MiB.
        device: "auto" uses GPUs where they pay and pass a check, "gpu" wherever a job can use
            them, and fails if there is none. "cpu" uses none.
        scratch: Where a reslice that exceeds `memory` keeps its files. Every node must see it.
        read_timeout: Seconds that one read from storage may take before another reader tries.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        workers: int | None = None,
        memory: int | str | None = None,
        device: Literal["auto", "cpu", "gpu"] = "auto",
        scratch: str | os.PathLike[str] | None = None,
        read_timeout: float = 300.0,
    ) -> None:
        self.settings = Settings.of(workers, memory, device, scratch, read_timeout)
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._jobs: weakref.WeakSet[Job] = weakref.WeakSet()  # a running job's thread holds it
        self._closed = False
        self._connection = None if address == "inline" else connect(address)
        try:
            self._crew = Crew(self._runtime(), self.settings)
        except BaseException:
            if self._connection:
                self._connection.release()
            raise
        atexit.register(self.close)

    def run(
        self,
        dataset: Dataset,
        consumers: Consumers,
        *,
        fuse: bool = True,
        progress: bool = False,
        checkpoint: str | os.PathLike[str] | None = None,
        partition_size: int | str | None = None,
    ) -> Any:
        """One pass over the data. One consumer gives its result, and a dict of them gives a dict.

        Args:
            fuse: Run reductions inside the readers. False sends the tiles to consumer actors.
            progress: Show a progress bar.
            checkpoint: A folder for the job's progress. The same job, given it again, resumes.
            partition_size: How much a reader is leased at a time, as in "64MiB".
        """
        job = self.submit(
            dataset,
            consumers,
            fuse=fuse,
            progress=progress,
            checkpoint=checkpoint,
            partition_size=partition_size,
        )
        try:
            return job.result()
        finally:
            job.cancel()  # on Ctrl-C

    def submit(
        self,
        dataset: Dataset,
        consumers: Consumers,
        *,
        fuse: bool = True,
        progress: bool = False,
        checkpoint: str | os.PathLike[str] | None = None,
        partition_size: int | str | None = None,
    ) -> Job:
        """`run`, without waiting. What can be refused is refused here, before any work."""
        self._check_open()
        kept = None if checkpoint is None else job_file(checkpoint)
        request = _request(dataset, consumers, fuse, partition_size, kept)
        saved = None if kept is None else Checkpoint(request, consumers)
        try:
            return self._start(Course(self._crew, request, saved), progress)
        except BaseException:
            if saved:
                saved.release()
            raise

    def tiles(
        self,
        dataset: Dataset,
        *,
        ordered: bool = False,
        tile_shape: Shape | None = None,
        backend: str | Sequence[str] = "numpy",
    ) -> TileStream:
        """Each selected frame once, in this process. Leaving the loop early ends the job.

        Args:
            ordered: Give the frames in the order of their positions.
            tile_shape: The largest tile, as (frames, *signal part). By default, whole frames.
            backend: The type of `tile.data`: "numpy", "scipy.sparse", "sparse" or "cupy".
        """
        return self.split(dataset, 1, ordered=ordered, tile_shape=tile_shape, backend=backend)[0]

    def split(
        self,
        dataset: Dataset,
        n: int,
        *,
        ordered: bool = False,
        tile_shape: Shape | None = None,
        backend: str | Sequence[str] = "numpy",
    ) -> list[TileStream]:
        """n picklable streams for your own Ray actors and tasks. Each tile goes to exactly one.

        A stream takes whatever is next, so shares are uneven, and none waits for another. If the
        process that holds one dies, the others fail.
        """
        backends = accepted_backends(backend)
        request = for_streams(dataset, n, ordered, tile_shape)
        self._check_open()
        course = Course(self._crew, request)
        job = self._start(course, progress=False)

        def report(final: bool) -> Report:
            if final and n == 1:
                job.result()
            return job.report

        assert request.streams
        address, shape = course.main.address, request.streams.tile_shape
        on_leave = job.stop if n == 1 else None
        return [TileStream(address, i, shape, backends, report, on_leave) for i in range(n)]

    def plan(
        self,
        dataset: Dataset,
        consumers: Consumers | None = None,
        *,
        fuse: bool = True,
        partition_size: int | str | None = None,
        ordered: bool = False,
    ) -> Plan:
        """How `run` would go, and why. Without consumers: how `tiles(ordered=...)` would."""
        self._check_open()
        if consumers is None:
            return lay_out(self._crew, for_streams(dataset, 1, ordered, None))[1]
        return lay_out(self._crew, _request(dataset, consumers, fuse, partition_size))[1]

    @property
    def closed(self) -> bool:
        """Also true after `ray.shutdown()`, and in a forked child."""
        lost = self._connection is not None and not self._connection.alive
        return self._closed or self._pid != os.getpid() or lost

    def close(self) -> None:
        """Cancel its jobs and end its actors. The last engine to close ends a private Ray."""
        with self._lock:
            if self._closed or self._pid != os.getpid():
                return
            connected, self._closed = not self.closed, True
        atexit.unregister(self.close)
        try:
            for job in list(self._jobs):
                job.cancel()
            if connected:
                self._crew.close()
        finally:
            if self._connection:
                self._connection.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _runtime(self) -> Runtime:
        if self._connection is None:
            return InlineRuntime()
        from tilestream.actors.ray_runtime import RayRuntime

        return RayRuntime(self._connection.private)

    def _start(self, course: Course, progress: bool) -> Job:
        with self._lock:
            self._check_open()
            job = Job(course, progress)
            self._jobs.add(job)
        return job

    def _check_open(self) -> None:
        if self.closed:
            raise TilestreamError(
                "This engine is closed, or its Ray was shut down. Make a new one."
            )


def _request(
    dataset: Dataset,
    consumers: Consumers,
    fuse: bool,
    partition_size: int | str | None,
    checkpoint: str | None = None,
) -> Request:
    nbytes = None if partition_size is None else parse_size(partition_size, "partition_size")
    return for_consumers(dataset, consumers, fuse, nbytes, checkpoint)
