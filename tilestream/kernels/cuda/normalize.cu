// Flat-field correction and the negative logarithm, in one pass.

KERNEL(THREADS) normalize(const Pixel* __restrict__ raw, i64 count, i64 width,
                          const float* __restrict__ dark, const float* __restrict__ span,
                          double low, double high, i64 minus_log, float* __restrict__ out) {
    const i64 i = thread_number(), pixel = i % width;
    if (i >= count) return;
    const double ratio = as<double>(over(minus(as<float>(raw[i]), dark[pixel]), span[pixel]));
    const double held = ratio < low ? low : ratio > high ? high : ratio;
    out[i] = as<float>(ratio != ratio ? 0 : minus_log ? -log(held) : held);
}
