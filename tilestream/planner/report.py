"""What a job did, and where its time went."""

from dataclasses import dataclass, field

from tilestream.core.sizes import format_size


@dataclass(frozen=True)
class Report:
    seconds: float = 0.0
    frames: int = 0
    """Those that every consumer has taken in."""
    nbytes: int = 0
    """Their size, decoded and after the views, but for a correction that reductions take over."""
    bytes_read: int = 0
    """The same measure of all that readers have made, taken in or not."""
    peak_queued_bytes: int = 0
    """Counted from before a message is read until it is handed over."""
    retries: int = 0
    seconds_in: dict[str, float] = field(default_factory=dict)
    """By activity, summed over the actors. "backpressure" is wall time with a reader held back."""
    partitions_by_reader: dict[str, int] = field(default_factory=dict)
    """By "node pid"."""
    planner_pid: int = 0

    @property
    def throughput(self) -> float:
        """Bytes a second."""
        return self.nbytes / self.seconds if self.seconds else 0.0

    def __str__(self) -> str:
        spent = sorted(self.seconds_in.items(), key=lambda item: -item[1])
        return (
            f"{self.frames} frames ({format_size(self.nbytes)}) in {self.seconds:.3f} s: "
            f"{self.throughput / 1e9:.3g} GB/s, with at most "
            f"{format_size(self.peak_queued_bytes)} queued and {self.retries} retries.\n"
            f"Seconds, over all actors: {', '.join(f'{name} {s:.3f}' for name, s in spent)}."
        )
