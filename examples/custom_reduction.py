"""A reduction of your own: the brightest frame. It runs inside the readers, like the built-ins.

Usage: python examples/custom_reduction.py [FILE]
"""

import numpy as np
from simulated import from_command_line

import tilestream as ts


class Brightest(ts.Reduction):
    """The state is (total, position). Ties go to the later position, however tiles are cut."""

    def setup(self, meta):
        self.nav_shape = meta.nav_shape

    def zero(self, meta):
        return -np.inf, 0

    def add(self, state, tile):
        totals = tile.data.reshape(len(tile), -1).sum(axis=1, dtype=np.float64)
        return max(state, *zip(totals, tile.frames, strict=True))

    def merge(self, a, b):
        return max(a, b)

    def finish(self, state):
        return tuple(map(int, np.unravel_index(state[1], self.nav_shape)))


scan = from_command_line()
out = ts.run(scan, {"where": Brightest(), "totals": ts.FrameSum()})
print(f"The brightest frame is at {out['where']}, with {out['totals'][out['where']]:.0f} counts.")
assert out["totals"][out["where"]] == np.nanmax(out["totals"])
