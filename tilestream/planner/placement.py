"""Where readers run."""

from collections.abc import Mapping
from dataclasses import replace

from tilestream.core.geometry import Geometry
from tilestream.core.sizes import format_size
from tilestream.planner import devices
from tilestream.planner.devices import Gpu, GpuPlan, Offer, Route
from tilestream.planner.plan import Capacity, Demand, Plan, make_plan


def readers_by_node(cpus: Mapping[str, int], workers: int | None) -> dict[str, int]:
    """One reader a CPU, or else `workers` of them in proportion to the nodes' CPUs."""
    if workers is None and any(cpus.values()):
        return dict(cpus)
    weights = cpus if any(cpus.values()) else dict.fromkeys(cpus, 1)
    total, workers = sum(weights.values()), 1 if workers is None else workers
    shares = {node: divmod(workers * weight, total) for node, weight in weights.items()}
    counts = {node: whole for node, (whole, _) in shares.items()}
    for node in sorted(shares, key=lambda node: -shares[node][1])[: workers - sum(counts.values())]:
        counts[node] += 1
    return counts


def place(
    geometry: Geometry, demand: Demand, capacity: Capacity, route: Route, offer: Offer
) -> Plan:
    """`make_plan`, for a cluster with GPUs."""
    if not offer.gpus:
        plan = make_plan(geometry, demand, capacity)
        unusable = ("The readers run on CPUs, as no GPU can be used.",)
        why = unusable if route.wanted else route.reasons
        reasons = (*plan.reasons, *why, *offer.faults, *offer.notes)
        return replace(plan, reasons=reasons, warnings=offer.faults)

    readers = sum(gpu.readers for gpu in offer.gpus)
    others = capacity.workers - readers
    worth = devices.CPUS_WORTH_MIXING * len(offer.gpus) if route.resident else 1
    mixed = not route.required and others >= worth
    crossing = min(devices.CROSSING_BLOCK_BYTES, demand.memory)
    longest = devices.BLOCK_BYTES if route.resident else crossing
    share = min(gpu.free_bytes // gpu.readers for gpu in offer.gpus)
    block = min(longest, share // devices.BLOCKS_HELD)
    if not mixed:
        capacity = replace(capacity, workers=readers, holders=())
    if route.resident and not mixed and not demand.partition_bytes:
        size = _partition_bytes(geometry, readers, block)
        demand = replace(demand, partition_bytes=size)
    plan = make_plan(geometry, demand, capacity)

    grain = plan.tiling.grain
    frames = min(max(block // route.frame_bytes, 8 * geometry.halo), devices.MAX_BLOCK_FRAMES)
    frames = plan.tiling.block_frames if demand.forced.trickle else max(frames // grain, 1) * grain
    if mixed:
        rest = f"The other {others} readers take partitions on their CPUs."
    else:
        cause = route.required or "a GPU would end up waiting for them"
        rest = f"The other {others} readers take no part, as {cause}."
    reasons = (
        *map(_described, offer.gpus),
        f"A tile on a GPU has up to {frames} frames ({format_size(frames * route.frame_bytes)}).",
        *[rest] * (others > 0),
        *route.reasons,
        *offer.faults,
        *offer.notes,
    )
    gpu = GpuPlan(route, tuple(gpu.label for gpu in offer.gpus), mixed, frames)
    return replace(plan, gpu=gpu, reasons=(*plan.reasons, *reasons), warnings=offer.faults)


def _partition_bytes(geometry: Geometry, readers: int, block: int) -> int:
    """Like shares, of several tiles each, since a partition's first read overlaps nothing."""
    share = max(-(-geometry.scan.count // readers), 1)
    nbytes = share * geometry.widest_frame_bytes
    rounds = max(min(nbytes // max(8 * block, 1), 2), -(-nbytes // devices.PARTITION_BYTES))
    return -(-share // rounds) * geometry.widest_frame_bytes


def _described(gpu: Gpu) -> str:
    use = "One reader has" if gpu.readers == 1 else f"{gpu.readers} readers share"
    return f"{use} {gpu.name}, with {format_size(gpu.free_bytes)} free."
