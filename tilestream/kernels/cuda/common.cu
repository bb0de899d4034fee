// Goes before each of the other files, after the declarations of their types `Pixel` and `Result`.
//
// Every number that a kernel is given is an i64 or a double. No kernel adds floats atomically, so
// the same input gives the same bits.

using u8 = unsigned char;
using u32 = unsigned int;
using i64 = long long;
using u64 = unsigned long long;

#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
#define INLINE __device__ __forceinline__

constexpr int WARP = 32;
[[maybe_unused]] constexpr u32 ALL_LANES = 0xffffffffu;
constexpr int THREADS = 256;
[[maybe_unused]] constexpr int WARPS = THREADS / WARP;

template <class T> struct Widest { using type = i64; };
template <> struct Widest<float> { using type = double; };
template <> struct Widest<double> { using type = double; };
// Holds any pixel exactly.
using Wide = Widest<Pixel>::type;

template <class To, class From> INLINE To as(From x) { return (To)x; }
template <class T> INLINE T plus(T a, T b) { return a + b; }
template <class T> INLINE T minus(T a, T b) { return a - b; }
template <class T> INLINE T times(T a, T b) { return a * b; }
template <class T> INLINE T over(T a, T b) { return a / b; }

#ifdef __CUDACC__
// CuPy always compiles with -ftz=true, which would turn subnormal float32 into 0. PTX is exempt.
template <> INLINE double as<double, float>(float x) {
    double wide;
    asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(x));
    return wide;
}
template <> INLINE float as<float, double>(double x) {
    float narrow;
    asm("cvt.rn.f32.f64 %0, %1;" : "=f"(narrow) : "d"(x));
    return narrow;
}
#define EXACT(name, instruction)                                                \
    template <> INLINE float name<float>(float a, float b) {                    \
        float c;                                                                \
        asm(instruction " %0, %1, %2;" : "=f"(c) : "f"(a), "f"(b));             \
        return c;                                                               \
    }
EXACT(plus, "add.rn.f32")
EXACT(minus, "sub.rn.f32")
EXACT(times, "mul.rn.f32")
EXACT(over, "div.rn.f32")

INLINE void prefetch(const void* address) { asm volatile("prefetch.L1 [%0];" ::"l"(address)); }

// The shared memory whose size the launch gives.
INLINE u8* launch_memory() {
    extern __shared__ __align__(16) u8 bytes[];
    return bytes;
}
#endif

INLINE i64 thread_number() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }

// Ways to join two values. In `Least` and `Greatest`, NaN wins.
struct Plus {
    template <class T> INLINE T operator()(T a, T b) const { return a + b; }
};
struct Times {
    template <class T> INLINE T operator()(T a, T b) const { return a * b; }
};
struct Least {
    template <class T> INLINE T operator()(T a, T b) const { return a < b || a != a ? a : b; }
};
struct Greatest {
    template <class T> INLINE T operator()(T a, T b) const { return a > b || a != a ? a : b; }
};

// The values of a whole warp, joined in lane 0.
template <class T, class Join> INLINE T across_warp(T value, Join join) {
#pragma unroll
    for (int step = WARP / 2; step; step /= 2)
        value = join(value, __shfl_down_sync(ALL_LANES, value, step));
    return value;
}

// For each thread of a block, the values of its lane in all warps, joined in a fixed order.
template <class T, class Join> INLINE T across_warps(T value, Join join) {
    __shared__ T values[THREADS];
    values[threadIdx.x] = value;
    __syncthreads();
    value = values[threadIdx.x % WARP];
#pragma unroll
    for (int warp = 1; warp < WARPS; ++warp)
        value = join(value, values[warp * WARP + threadIdx.x % WARP]);
    __syncthreads();
    return value;
}
