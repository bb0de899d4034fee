"""What every source must do, checked against an array."""

import pickle

import numpy as np

from tilestream.core.shapes import whole


def read(source, frames=None, sig=None):
    frames = np.arange(source.frame_count) if frames is None else np.asarray(frames, np.int64)
    with source.reading() as reader:
        return reader(frames, sig or whole(source.sig_shape))


def assert_reads(source, expected, rounds=8):
    """All frames, then seeded picks of frames and boxes, from a copy as a reader would get it."""
    assert source.shape == expected.shape
    assert source.dtype == expected.dtype.newbyteorder("=")
    flat = expected.reshape(-1, *source.sig_shape)
    rng = np.random.default_rng(0)
    requests = [(np.arange(len(flat)), whole(source.sig_shape))]
    for turn in range(rounds):
        frames = rng.permutation(len(flat))[: rng.integers(1, len(flat) + 1)]
        edges = [sorted(rng.choice(n + 1, 2, replace=False).tolist()) for n in source.sig_shape]
        box = tuple(slice(*edge) for edge in edges)
        box = box[: turn % 3] + whole(source.sig_shape)[turn % 3 :]
        requests.append((np.sort(frames) if turn % 2 else frames, box))
    results = []
    for frames, box in requests:
        with pickle.loads(pickle.dumps(source.part(frames, box))).reading() as reader:
            results.append(reader(frames, box))
    for (frames, box), result in zip(requests, results, strict=True):
        wanted = flat[frames][:, *box]
        assert result.dtype == source.dtype
        if isinstance(result, np.ndarray):
            assert result.flags.c_contiguous
            assert result.flags.aligned
            np.testing.assert_array_equal(result, wanted)
        else:
            np.testing.assert_array_equal(result.toarray(), wanted.reshape(len(frames), -1))


def noise(shape, dtype="u2", high=100, seed=0):
    values = np.random.default_rng(seed).integers(0, high, (2, *shape))
    return (values[0] + 1j * values[1] if np.dtype(dtype).kind == "c" else values[0]).astype(dtype)


def records(frames, header=b"", footer=b""):
    return b"".join(header + frame.tobytes() + footer for frame in frames)
