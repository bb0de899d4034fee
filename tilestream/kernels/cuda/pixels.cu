// Frames in, frames out: corrections, binning and rescaling. Each gives the CPU's very bits.

// A warp zeroes one span of one frame. `bounds` has each span's first and end byte.
KERNEL(THREADS) zero_spans(u8* frames, i64 count, i64 width, const i64* __restrict__ bounds,
                           i64 spans) {
    const i64 warp = thread_number() / WARP, span = warp % spans, frame = warp / spans;
    if (frame >= count) return;
    const i64 end = bounds[2 * span + 1];
    for (i64 at = bounds[2 * span] + threadIdx.x % WARP; at < end; at += WARP)
        frames[frame * width + at] = 0;
}

// The frames that share one load of the dark and the gain.
constexpr int ROWS = 8;

KERNEL(THREADS) correct(const Pixel* __restrict__ raw, i64 frames, i64 width,
                        const Result* __restrict__ dark, const Result* __restrict__ gain,
                        Result* __restrict__ out) {
    const i64 pixel = thread_number() % width, first = thread_number() / width * ROWS;
    const Result offset = dark[pixel], factor = gain[pixel];
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
        const i64 at = (first + row) * width + pixel;
        if (first + row < frames) out[at] = times(minus(as<Result>(raw[at]), offset), factor);
    }
}

// Each `bad` pixel becomes the mean of those of its row of `neighbours` that are not -1.
KERNEL(THREADS) repair(Result* frames, i64 count, i64 width, const i64* __restrict__ bad,
                       i64 bad_count, const i64* __restrict__ neighbours, i64 around) {
    const i64 which = thread_number() % bad_count, number = thread_number() / bad_count;
    if (number >= count) return;
    Result* frame = frames + number * width;
    double total = 0;
    int good = 0;
#pragma unroll 1
    for (i64 i = which * around; i < (which + 1) * around; ++i)
        if (neighbours[i] >= 0) total += as<double>(frame[neighbours[i]]), ++good;
    frame[bad[which]] = as<Result>(total / (good ? good : 1));
}

// `out` has `count` sums, `width` a line, each of `down` lines of `across` pixels.
KERNEL(THREADS) bin(const Pixel* __restrict__ pixels, i64 count, i64 width, i64 down, i64 across,
                    Result* __restrict__ out) {
    const i64 cell = thread_number();
    if (cell >= count) return;
    const Pixel* corner = pixels + (cell / width * down * width + cell % width) * across;
    Result sum = 0;
    for (i64 x = 0; x < across; ++x) {
        Result column = as<Result>(corner[x]);
        for (i64 y = 1; y < down; ++y)
            column = plus(column, as<Result>(corner[y * width * across + x]));
        sum = x ? plus(sum, column) : column;
    }
    out[cell] = sum;
}

KERNEL(THREADS) rescale(const Pixel* __restrict__ values, i64 count, double low, double factor,
                        double least, double most, Result* __restrict__ out) {
    const i64 i = thread_number();
    if (i >= count) return;
    const double scaled = rint((as<double>(values[i]) - low) * factor) + least;
    out[i] = as<Result>(scaled > least ? (scaled < most ? scaled : most) : least);
}
