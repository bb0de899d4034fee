// Summaries of flat arrays of values, whichever frames and pixels they came from.

template <class T, class Join> INLINE T across_block(T value, Join join) {
    return across_warp(across_warps(value, join), join);
}

// Each block writes the least, greatest, sum and count of its finite values, as a row of `rows`.
// `least` and `greatest` are beyond all of those.
KERNEL(THREADS) summarise(const Pixel* __restrict__ values, i64 count, double least,
                          double greatest, Wide* rows) {
    Wide low = greatest, high = least, sum = 0, finite = 0;
#pragma unroll 8
    for (i64 i = thread_number(); i < count; i += (i64)gridDim.x * THREADS) {
        const Wide value = as<Wide>(values[i]);
        if (value - value != 0) continue;  // NaN or Inf
        low = value < low ? value : low;
        high = value > high ? value : high;
        sum += value, finite += 1;
    }
    low = across_block(low, Least()), high = across_block(high, Greatest());
    sum = across_block(sum, Plus()), finite = across_block(finite, Plus());
    if (threadIdx.x == 0) {
        Wide* row = rows + 4 * blockIdx.x;
        row[0] = low, row[1] = high, row[2] = sum, row[3] = finite;
    }
}

// The first bins are counted in shared memory, which is where most values of a detector fall.
constexpr int NEAR_BINS = 4096;

// Count each value at `bin_of(value)`, unless that is negative.
template <class BinOf>
INLINE void count_by(const Pixel* __restrict__ values, i64 count, BinOf bin_of, u64* counts) {
    __shared__ u32 near[NEAR_BINS];
    for (int bin = threadIdx.x; bin < NEAR_BINS; bin += THREADS) near[bin] = 0;
    __syncthreads();
    // Equal values in a row are added at once, or sparse frames would all queue up for bin 0.
    int current = -1;
    u32 run = 0;
    const auto flush = [&] {
        if (current >= NEAR_BINS) atomicAdd(counts + current, (u64)run);
        else if (current >= 0) atomicAdd(near + current, run);
    };
#pragma unroll 4
    for (i64 i = thread_number(); i < count; i += (i64)gridDim.x * THREADS) {
        const int bin = bin_of(values[i]);
        if (bin != current) flush(), current = bin, run = 0;
        ++run;
    }
    flush();
    __syncthreads();
    for (int bin = threadIdx.x; bin < NEAR_BINS; bin += THREADS)
        if (near[bin]) atomicAdd(counts + bin, (u64)near[bin]);
}

// Count each integer at `value - low`.
KERNEL(THREADS) count_values(const Pixel* values, i64 count, i64 low, u64* counts) {
    count_by(values, count, [=](Pixel x) { return (int)(as<Wide>(x) - low); }, counts);
}

// Count the values from `low` to `high` into [edges[i], edges[i + 1]), with the last bin closed.
KERNEL(THREADS) count_bins(const Pixel* values, i64 count, const double* __restrict__ edges,
                           i64 bins, double low, double high, u64* counts) {
    const int last = bins - 1;
    const double scale = bins / (high - low);
    const auto bin_of = [=](Pixel x) {
        const double value = as<double>(x), guess = (value - low) * scale;
        if (!(low <= value && value <= high)) return -1;
        int left = guess < last ? (int)guess : last;
        if (edges[left] <= value && value < edges[left + 1]) return left;
        left = 0;
        for (int right = last; left < right;) {
            const int middle = (left + right + 1) / 2;
            if (edges[middle] <= value) left = middle;
            else right = middle - 1;
        }
        return left;
    };
    count_by(values, count, bin_of, counts);
}
