"""Where the time goes."""

from collections import defaultdict
from time import perf_counter


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self._since = perf_counter()

    def lap(self, activity: str | None = None) -> None:
        """Book the time since the last lap to `activity`, or to nothing."""
        now = perf_counter()
        if activity:
            self.seconds[activity] += now - self._since
        self._since = now
