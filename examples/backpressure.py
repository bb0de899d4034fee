"""A fast source and a slow consumer: the readers wait, and the queue stays within its budget.

Usage: python examples/backpressure.py
"""

import time

import tilestream as ts

BUDGET = 16 * 2**20

# 256 MiB that are made as they are read, in tiles of 2 MiB.
dataset = ts.MemoryDataset(shape=(1024, 256, 256), tile_shape=(8, 256, 256))

with ts.Engine(memory=BUDGET) as engine:
    job = engine.submit(dataset, ts.testing.SlowConsumer(delay=0.01))
    while not job.done():
        time.sleep(0.5)
        print(f"Read {job.report.bytes_read >> 20} MiB of 256")
    frames = job.result()

print(job.report)
assert sorted(frames) == list(range(1024))
assert job.report.peak_queued_bytes <= BUDGET
