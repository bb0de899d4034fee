"""Which readers take part in a job that could use GPUs, and with how big a tile."""

from dataclasses import dataclass

from tilestream.core.sizes import GiB, MiB

READERS_A_GPU = 4
"""Feeding a card takes several processes' worth of Python. Each costs it a context."""
THREADS_A_READER = 4
BLOCK_BYTES = 256 * MiB
"""For pixels that never leave the device: long beside the Python that launches their kernels."""
CROSSING_BLOCK_BYTES = 32 * MiB
"""For pixels that the host holds too."""
MAX_BLOCK_FRAMES = 2**16
BLOCKS_HELD = 8
"""A tile, the next one's upload, what views make of it, and room for states and for others."""
PARTITION_BYTES = 4 * GiB
CPUS_WORTH_MIXING = 16
"""Beside a GPU that decodes, fewer CPU readers would add less than their stragglers cost."""


@dataclass(frozen=True)
class Seat:
    """A reader's claim to a GPU of its node."""

    gpu: int
    threads: int


def seat_of(rank: int, gpus: int, readers: int, cpus: int) -> Seat | None:
    """For reader number `rank` of a node's `readers`. The first ones take its GPUs in turn."""
    seated = min(readers, gpus * READERS_A_GPU)
    if rank >= seated:
        return None
    return Seat(rank % gpus, min(max(cpus // seated, 1), THREADS_A_READER))


@dataclass(frozen=True)
class Route:
    """What a reader with a GPU would do there for a job."""

    wanted: bool = False
    required: str = ""
    """Why CPU readers may not take part, if they may not."""
    uploads: bool = False
    """Whether frames go to the device as they are read."""
    resident: bool = False
    """Whether they are decoded there, and never come back."""
    frame_bytes: int = 0
    reasons: tuple[str, ...] = ()
    """What runs where, or else why no GPU is wanted."""


@dataclass(frozen=True)
class Gpu:
    """One that has passed its check."""

    label: str
    name: str
    free_bytes: int
    readers: int


@dataclass(frozen=True)
class Offer:
    gpus: tuple[Gpu, ...] = ()
    faults: tuple[str, ...] = ()
    """Why others cannot be used, which the user is warned of."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class GpuPlan:
    route: Route
    labels: tuple[str, ...]
    mixed: bool
    """Whether readers without one of these GPUs take partitions too."""
    block_frames: int
