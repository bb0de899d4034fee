// Fold the rows of `pixels`, which is (frames, width), into accumulators with one value a pixel.
//
// A block takes 32 pixels, and its warps take the frames in turn, so that small frames too keep
// the device busy.

struct Column {
    const Pixel* __restrict__ pixels;
    i64 frames, width;
    i64 index = (i64)blockIdx.x * WARP + threadIdx.x % WARP;

    INLINE bool exists() const { return index < width; }
    INLINE bool writes() const { return exists() && threadIdx.x < WARP; }

    // `term(value, frame)` of each frame, joined. Joining `neutral` must change nothing.
    template <class T, class Join, class Term> INLINE T fold(T neutral, Join join, Term term) const {
        T value = neutral;
        if (exists()) {
#pragma unroll 8
            for (i64 frame = threadIdx.x / WARP; frame < frames; frame += WARPS)
                value = join(value, term(pixels[frame * width + index], frame));
        }
        return across_warps(value, join);
    }
};

KERNEL(THREADS) add_frames(const Pixel* pixels, i64 frames, i64 width, Result* sums) {
    const Column column{pixels, frames, width};
    const Result sum = column.fold(Result(0), Plus(), [](Pixel x, i64) { return as<Result>(x); });
    if (column.writes()) sums[column.index] += sum;
}

// Update the means of `count` frames, and their summed squared deviations. The second pass
// measures from the new mean, so that no offset cancels.
KERNEL(THREADS) add_moments(const Pixel* pixels, i64 frames, i64 width, i64 count, double* means,
                            double* squares) {
    const Column column{pixels, frames, width};
    const double old = column.exists() ? means[column.index] : 0;
    const double step = column.fold(0.0, Plus(), [=](Pixel x, i64) { return as<double>(x) - old; }) /
                        (count + frames);
    const double added = column.fold(0.0, Plus(), [=](Pixel x, i64) {
        const double deviation = as<double>(x) - old - step;
        return deviation * deviation;
    });
    if (column.writes()) {
        means[column.index] = old + step;
        squares[column.index] += added + count * step * step;
    }
}

KERNEL(THREADS) multiply_frames(const Pixel* pixels, i64 frames, i64 width, const double* floors,
                                double* products) {
    const Column column{pixels, frames, width};
    const double product = column.fold(
        1.0, Times(), [=](Pixel x, i64 frame) { return as<double>(x) - floors[frame] + 1; });
    if (column.writes()) products[column.index] *= product;
}

KERNEL(THREADS) keep_extremes(const Pixel* pixels, i64 frames, i64 width, i64 greatest,
                              Pixel* extremes) {
    const Column column{pixels, frames, width};
    const auto widened = [](Pixel x, i64) { return as<Wide>(x); };
    const Wide old = column.exists() ? as<Wide>(extremes[column.index]) : 0;
    const Wide extreme =
        greatest ? column.fold(old, Greatest(), widened) : column.fold(old, Least(), widened);
    if (column.writes()) extremes[column.index] = as<Pixel>(extreme);
}
