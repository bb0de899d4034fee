"""Differential phase contrast: find the beam, then integrate its shifts over a 2-D scan.

Usage: python examples/dpc.py [FILE]
"""

from scipy import ndimage
from simulated import BEAM_RADIUS, from_command_line

import tilestream as ts

scan = from_command_line()

pattern = ts.run(scan, ts.Mean())
center = ndimage.center_of_mass(pattern > pattern.max() / 2)
print(f"The beam is at y = {center[0]:.2f}, x = {center[1]:.2f}")

# The right rotation between scan and detector is the one that leaves the least curl.
dpc = ts.run(scan, ts.CenterOfMass(center, radius=BEAM_RADIUS, rotation=0, descan="plane"))
print(f"Spread of the divergence: {dpc.divergence.std():.3f}, of the curl: {dpc.curl.std():.3f}")

ts.plot({"dpc": dpc}, path="dpc.png", overwrite=True)
print("Drew dpc.png")
