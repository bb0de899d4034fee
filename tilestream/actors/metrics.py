"""The planner's figures, in Ray's metrics system. Prometheus sees them as `ray_tilestream_*`."""

from tilestream.actors.reader import Outcome


class Metrics:
    def __init__(self) -> None:
        from ray.util.metrics import Counter, Gauge

        self._bytes = Counter("tilestream_read_bytes", "Decoded bytes that readers have made.")
        self._seconds = Counter("tilestream_reader_seconds", "Readers' time.", ("activity",))
        self._ended = Counter("tilestream_jobs_ended", "Jobs that have ended.", ("outcome",))
        self._retries = Counter("tilestream_retries", "Failed attempts at partitions.")
        self._jobs = Gauge("tilestream_jobs", "Jobs that are running.")
        self._readers = Gauge("tilestream_readers", "Readers that are ready for work.")
        self._queued = Gauge("tilestream_queued_bytes", "Bytes of tiles that are queued.")

    def step_done(self, outcome: Outcome) -> None:
        if outcome.bytes_read:
            self._bytes.inc(outcome.bytes_read)
        for activity, seconds in outcome.seconds.items():
            if seconds:
                self._seconds.inc(seconds, {"activity": activity})

    def job_ended(self, outcome: str, retries: int) -> None:
        self._ended.inc(tags={"outcome": outcome})
        if retries:
            self._retries.inc(retries)

    def tick(self, jobs: int, readers: int, queued_bytes: int) -> None:
        self._jobs.set(jobs)
        self._readers.set(readers)
        self._queued.set(queued_bytes)
