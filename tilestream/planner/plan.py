"""The sizes of a job's partitions, messages and blocks, with the reasons for them."""

import math
from dataclasses import dataclass, field, replace

from tilestream.core.geometry import Forced, Geometry
from tilestream.core.sizes import MiB, format_size
from tilestream.core.tiling import PASS_FRAMES
from tilestream.planner.devices import GpuPlan
from tilestream.planner.partitioning import Limits, Partition, Tiling, cut, cut_evenly, in_passes
from tilestream.transforms.pipeline import BLOCK_BYTES

DEFAULT_MEMORY = 256 * MiB
MESSAGE_BYTES = 64 * MiB
"""Ray's work on a message costs as much as copying tens of MiB, so messages are big."""
FORWARDED_BLOCK_BYTES = 16 * MiB
"""Preparing and storing a block cost more than a miss of the cache, so those sent are longer."""
PARTITION_BYTES = 256 * MiB
QUICK_PARTITION_BYTES = 512 * MiB
BAND_BYTES = 16 * MiB
MAX_GRAIN = 4096


@dataclass(frozen=True)
class Demand:
    """What a job's consumers ask for, taken together."""

    memory: int
    takers: int
    """The most actors or streams that share one queue. 0: no tile leaves the readers."""
    elastic: bool = False
    """Whether `memory` is just the default, so that the queue may grow with the pool."""
    ordered: bool = False
    whole_frames: bool = True
    tile_frames: tuple[int, ...] = ()
    aligns: tuple[int, ...] = ()
    partition_bytes: int | None = None
    forced: Forced = field(default_factory=Forced)
    notes: tuple[str, ...] = ()
    quick: bool = False
    """Whether all that is done to the pixels is fast, beside the cost of a partition."""
    in_place: bool = False
    """Whether readers reduce the source's pixels as they are, wherever they lie."""
    forwards: bool = False
    """Whether readers send their blocks on, and reduce none."""
    backends: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """The title of each consumer that runs inside the readers, and the arrays that it takes."""
    wide_bands: bool = False
    """Read parts of frames in as few and as big pieces as the budget allows."""


@dataclass(frozen=True)
class Capacity:
    """What the pool has to offer."""

    workers: int
    store_bytes: int | None = None
    """The smallest object store of any node."""
    reader_bytes: int | None = None
    """The least memory that a node has for each of its readers."""
    one_node: bool = True
    """Whether there is no other, and none can join."""
    holders: tuple[str, ...] = ()
    """The nodes that have the files on a disk of their own, unless all do."""


@dataclass(frozen=True, eq=False)
class Plan:
    """How a job would run. Printing it gives the reasons."""

    partitions: list[Partition]
    tiling: Tiling
    capacity: Capacity
    memory: int
    """The most that a reader decodes at once, or an exchange keeps in memory."""
    queue_bytes: int
    frame_count: int
    frame_pixels: int
    frame_bytes: int
    decodes: float
    """How often the average chunk is decoded."""
    reasons: tuple[str, ...]
    gpu: GpuPlan | None = None
    warnings: tuple[str, ...] = ()

    @property
    def workers(self) -> int:
        return self.capacity.workers

    @property
    def nbytes(self) -> int:
        return self.frame_count * self.frame_bytes

    def message_bytes(self, partition: Partition) -> tuple[int, ...]:
        messages = (each for region in partition.regions for each in self.tiling.messages(region))
        return tuple(each.pixels * self.frame_bytes // self.frame_pixels for each in messages)

    def __str__(self) -> str:
        return "\n".join(self.reasons)

    __repr__ = __str__


def make_plan(geometry: Geometry, demand: Demand, capacity: Capacity) -> Plan:
    demand, workers = _within(demand, capacity), capacity.workers
    frame_pixels, count = math.prod(geometry.sig_shape), geometry.scan.count
    grain = _common_multiple(demand.tile_frames)
    queue = _queue_bytes(demand, capacity)
    message_frames = _message_frames(geometry, demand, queue, workers, grain)
    tiling = Tiling(
        block_frames=_block_frames(geometry, demand, grain),
        message_pixels=message_frames * frame_pixels,
        grain=grain,
        align=_common_multiple(demand.aligns),
    )
    if demand.forced.partitions:
        done = cut_evenly(geometry, demand.forced.partitions)
    else:
        frames = _partition_frames(geometry, demand, queue, workers, message_frames)
        partition = frames * geometry.widest_frame_bytes
        block = min(BLOCK_BYTES, demand.memory) if demand.quick and not demand.takers else None
        band = min(4 * BAND_BYTES, demand.memory // 4) if demand.wide_bands else block or BAND_BYTES
        band = max(min(band, demand.memory, partition), 1)
        # Strips of a file that is read in place cost no copy, so they pay for smaller frames.
        limits = Limits(
            partition, band, demand.memory, block, PASS_FRAMES if demand.in_place else 1
        )
        done = cut(geometry, tiling, limits, demand.ordered, parts=not demand.whole_frames)
        tiling = replace(tiling, strip_frames=done.strip_frames)

    nbytes = count * geometry.frame_bytes
    reasons = [
        f"{count} frames ({format_size(nbytes)}) go to {workers} readers in "
        f"{len(done.partitions)} partitions. {done.reason}",
        *demand.notes,
    ]
    if demand.takers:
        size = format_size(message_frames * geometry.frame_bytes)
        order = "in order, " if demand.ordered else ""
        reasons.append(
            f"Tiles cross the queue {order}in messages of up to {size}, "
            f"with at most {format_size(queue)} waiting."
        )
        if geometry.frame_bytes * grain > queue:
            reasons.append("One tile is bigger than that, so they cross one at a time.")
    return Plan(
        done.partitions,
        tiling,
        capacity,
        demand.memory,
        queue,
        count,
        frame_pixels,
        geometry.frame_bytes,
        done.decodes,
        tuple(reasons),
    )


def _within(demand: Demand, capacity: Capacity) -> Demand:
    """Leave room for tiles in hand, results and other jobs, or a node would spill or swap."""
    rooms = {
        "the object store": capacity.store_bytes,
        "a node's memory for a reader": capacity.reader_bytes,
    }
    for name, room in rooms.items():
        if room and demand.memory > room // 3:
            note = f"The budget is cut to a third of {name}, which is {format_size(room)}."
            demand = replace(demand, memory=room // 3, notes=(*demand.notes, note))
    return demand


def _queue_bytes(demand: Demand, capacity: Capacity) -> int:
    """A fixed queue would give a big pool small messages, and the planner could not keep up."""
    if not demand.elastic:
        return demand.memory
    wanted = 2 * MESSAGE_BYTES * capacity.workers
    return max(min(wanted, (capacity.store_bytes or 0) // 3), demand.memory)


def _block_frames(geometry: Geometry, demand: Demand, grain: int) -> int:
    if demand.forced.trickle:
        return grain
    frame_bytes = geometry.widest_frame_bytes
    longer = min(FORWARDED_BLOCK_BYTES, demand.memory // 16) if demand.forwards else 0
    frames = min(max(BLOCK_BYTES, longer), demand.memory) // frame_bytes
    # Halo frames are computed again for each block, so blocks are long beside them.
    frames = max(frames, min(8 * geometry.halo, demand.memory // frame_bytes // 4))
    return in_passes(frames) if demand.in_place else max(frames // grain, 1) * grain


def _message_frames(
    geometry: Geometry, demand: Demand, queue: int, workers: int, grain: int
) -> int:
    if demand.forced.trickle:
        return grain
    # Each reader keeps two messages under way. Ordered ones also wait for those before them.
    share = queue // max(2 * workers + 2 * demand.ordered, 4)
    nbytes = geometry.scan.count * geometry.frame_bytes
    size = min(MESSAGE_BYTES, max(share, min(MiB, queue // 4)))
    size = min(size, max(nbytes // (8 * workers), 16 * MiB))  # so that taking overlaps reading
    if demand.takers > 1:  # enough messages that the takers end up with like shares
        size = min(size, nbytes // (16 * demand.takers))
    return max(size // geometry.frame_bytes // grain, 1) * grain


def _partition_frames(
    geometry: Geometry, demand: Demand, queue: int, workers: int, message_frames: int
) -> int:
    frame_bytes, count = geometry.widest_frame_bytes, geometry.scan.count
    if demand.partition_bytes:
        return max(demand.partition_bytes // frame_bytes, 1)
    # A partition costs a few messages and a state the size of some frames. Several a reader let
    # a fast reader take over from a slow one. They grow with the pool, so that the planner and
    # the merge have no more to do each second than they have for a small one.
    share = max(-(-count // workers), 1)
    usual = QUICK_PARTITION_BYTES if demand.quick else PARTITION_BYTES
    longest = max(max(usual, PARTITION_BYTES * workers // 16) // frame_bytes, 64 * workers)
    if geometry.ships_pixels:
        longest = max(queue // (3 * workers + 1), min(4 * MiB, queue)) // frame_bytes
    if demand.ordered:  # readers can only run ahead of the first partition by the budget
        longest = min(longest, message_frames)
    longest = max(longest, 8 * geometry.halo, 1)
    worth_a_round = usual if demand.quick else 8 * MiB
    rounds = min(4, share * frame_bytes // worth_a_round, share // 64)
    if demand.quick:
        rounds = min(rounds, share // (64 * workers))
    rounds = max(rounds, -(-share // longest), 1)
    return -(-share // rounds)


def _common_multiple(lengths: tuple[int, ...]) -> int:
    multiple = math.lcm(*lengths)
    return multiple if multiple <= MAX_GRAIN else max(lengths)
