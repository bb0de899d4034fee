// Sums over each row of `pixels`, which is (frames, width), under masks.
//
// Masks come as lists of the pixels that they touch, so the cost follows their area, and a NaN
// under a zero weight is never seen. The lists are cut into segments.

// The frames that share one load of an index and a weight.
constexpr int ROWS = 8;

// A warp sums one segment of `ROWS` frames, in `Result`, into `partials` of (frames, segments).
// Without `indices`, entry i is pixel i. Without `weights`, all are 1.
KERNEL(THREADS) sum_segments(const Pixel* __restrict__ pixels, i64 frames, i64 width,
                             const u32* __restrict__ indices, const double* __restrict__ weights,
                             const i64* __restrict__ bounds, i64 segments,
                             double* __restrict__ partials) {
    const i64 warp = thread_number() / WARP;
    const i64 segment = warp % segments, first = warp / segments * ROWS;
    if (first >= frames) return;
    const Pixel* rows[ROWS];
    Result sums[ROWS];
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
        rows[row] = pixels + (first + row < frames ? first + row : first) * width;
        sums[row] = 0;
    }
    const i64 end = bounds[segment + 1];
#pragma unroll 2
    for (i64 entry = bounds[segment] + threadIdx.x % WARP; entry < end; entry += WARP) {
        const i64 index = indices ? indices[entry] : entry;
        const Result weight = weights ? (Result)weights[entry] : 1;
#pragma unroll
        for (int row = 0; row < ROWS; ++row) sums[row] += weight * as<Result>(rows[row][index]);
    }
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
        const Result sum = across_warp(sums[row], Plus());
        if (threadIdx.x % WARP == 0 && first + row < frames)
            partials[(first + row) * segments + segment] = (double)sum;
    }
}

// Mask m has the segments from `firsts[m]` to `firsts[m + 1]`. `sums` is (frames, masks).
KERNEL(THREADS) join_segments(const double* __restrict__ partials, i64 frames, i64 segments,
                              const i64* __restrict__ firsts, i64 masks,
                              double* __restrict__ sums) {
    const i64 cell = thread_number(), frame = cell / masks, mask = cell % masks;
    if (frame >= frames) return;
    double sum = 0;
#pragma unroll 8
    for (i64 segment = firsts[mask]; segment < firsts[mask + 1]; ++segment)
        sum += partials[frame * segments + segment];
    sums[cell] = sum;
}
