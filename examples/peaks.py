"""A plain function of one frame, whose lists of peaks become one Arrow table.

Usage: python examples/peaks.py [FILE]
"""

import numpy as np
from scipy import ndimage
from simulated import from_command_line

import tilestream as ts


def find(frame, threshold=6):
    smooth = ndimage.gaussian_filter(frame.astype(np.float32), 2.5)
    y, x = np.nonzero((smooth == ndimage.maximum_filter(smooth, 11)) & (smooth > threshold))
    return {"y": y, "x": x, "height": smooth[y, x]}


if __name__ == "__main__":  # pipeline.yaml loads this file for `find` alone
    table = ts.run(from_command_line(), ts.MapFrames(find))
    print(f"{table.num_rows} peaks. The first: {table.slice(0, 1).to_pylist()}")
