"""A job in progress."""

import math
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from tilestream.actors.parcel import CANCELLED, Failure
from tilestream.core.errors import JobError
from tilestream.engine.course import Course
from tilestream.engine.progress import progress_bar
from tilestream.engine.run import Stopped
from tilestream.planner.plan import Plan
from tilestream.planner.report import Report


@dataclass(frozen=True)
class Partial:
    """The reductions' results over the frames done so far: the same frames for all of them."""

    result: Any
    """Shaped like the job's result."""
    frames: int
    total: int


class Job:
    """Made by `Engine.submit`. It runs on whether or not anyone waits for it."""

    def __init__(self, course: Course, progress: bool) -> None:
        self._course, self._progress = course, progress
        self._stop: Future[Failure] = Future()
        self._outcome: Future[Any] = Future()
        self._changed = threading.Condition()
        self._started = time.perf_counter()
        self._ended: float | None = None
        self._thread = threading.Thread(target=self._work, name="tilestream job", daemon=True)
        self._thread.start()

    @property
    def plan(self) -> Plan:
        return self._course.main.plan

    @property
    def report(self) -> Report:
        """The figures so far, a tenth of a second old at most. Final once the job is done."""
        seconds = (self._ended or time.perf_counter()) - self._started
        return replace(self._course.report, seconds=seconds)

    def done(self) -> bool:
        return self._outcome.done()

    def result(self, timeout: float | None = None) -> Any:
        """Wait for the result, or the job's error. After a `TimeoutError` the job runs on."""
        return self._outcome.result(timeout)

    def stop(self) -> None:
        """`cancel`, without waiting."""
        with suppress(InvalidStateError):
            self._stop.set_result(CANCELLED)

    def cancel(self) -> None:
        """Stop the job, and wait until its unfinished outputs are gone. It does nothing if done."""
        self.stop()
        self._outcome.exception()

    def partials(self) -> Iterator[Partial]:
        """Growing results, ending with the final one.

        Each is made when it is asked for, so a slow caller skips some and never holds up the job.
        """
        request, merger, seen = self._course.main.request, self._course.main.merger, 0
        if not request.reductions:
            raise JobError("Only reductions have partial results, and this job has none.")
        total, frame_pixels = request.meta.frame_count, math.prod(request.meta.sig_shape)
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self.done() or merger.pixels // frame_pixels > seen)
            snapshot = None if self.done() else merger.snapshot()
            if snapshot is None or (seen := snapshot[1] // frame_pixels) == total:
                break
            yield Partial(request.shaped(snapshot[0]), seen, total)
        yield Partial(self.result(), total, total)

    def __repr__(self) -> str:
        state = "running" if not self.done() else "failed" if self._outcome.exception() else "done"
        return f"<Job, {state}: {self.report.frames:,} of {self.plan.frame_count:,} frames>"

    def _work(self) -> None:
        course = self._course
        try:
            with progress_bar(course.progress[1], self._progress) as show:

                def on_news() -> None:
                    show(course.progress[0])
                    self._wake_viewers()

                result = course.execute(self._stop, on_news)
        except BaseException as error:
            self._ended = time.perf_counter()
            self._outcome.set_exception(
                error.failure.error() if isinstance(error, Stopped) else error
            )
        else:
            self._ended = time.perf_counter()
            self._outcome.set_result(result)
        self._wake_viewers()

    def _wake_viewers(self) -> None:
        with self._changed:
            self._changed.notify_all()
