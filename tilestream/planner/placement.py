"""Where readers run."""

from collections.abc import Mapping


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
