"""Streams of tiles in Ray actors of your own. Each frame goes to exactly one of them.

Usage: python examples/ray_actors.py [FILE]
"""

import ray
from simulated import from_command_line

import tilestream as ts


@ray.remote
class Counter:
    def drain(self, stream):
        frames = counts = 0
        for tile in stream:  # the readers wait whenever the actors fall behind
            frames += len(tile)
            counts += tile.data.sum().item()
        return frames, counts


scan = from_command_line()

# The engine comes first: it starts a private Ray, which the actors then share.
with ts.Engine(memory="64MiB") as engine:
    counters = [Counter.remote() for _ in range(2)]
    streams = engine.split(scan, len(counters))
    shares = ray.get([c.drain.remote(s) for c, s in zip(counters, streams, strict=True)])

for number, (frames, counts) in enumerate(shares):
    print(f"Actor {number} took {frames} frames, with {counts} counts.")
assert sum(frames for frames, _ in shares) == scan.frame_count
