"""Bright field, dark field and the mean pattern, from one pass over the data.

Usage: python examples/virtual_detectors.py [FILE]
"""

from simulated import BEAM_RADIUS, from_command_line

import tilestream as ts

scan = from_command_line()
out = ts.run(
    scan,
    {
        "bright field": ts.Masks(ts.masks.disk(scan.sig_shape, BEAM_RADIUS)),
        "dark field": ts.Masks(ts.masks.ring(scan.sig_shape, 1.5 * BEAM_RADIUS, 4 * BEAM_RADIUS)),
        "mean pattern": ts.Mean(),
    },
)

print("Saved", ts.save("virtual_detectors.h5", out, overwrite=True))
ts.plot(out, path="virtual_detectors.png", overwrite=True)
print("Drew virtual_detectors.png")
