// What the kernels use of CUDA, for g++. The threads of a block are fibres: see fibres.cpp.

struct Index { unsigned x; };
extern "C" {
extern Index threadIdx, blockIdx, blockDim, gridDim;
extern unsigned char* shim_launch_memory;
void shim_wait_for_warp();
void shim_wait_for_block();
unsigned long long shim_shuffle_down(unsigned long long bits, int delta);
bool shim_all(bool vote);
double log(double), rint(double);
}

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static

inline void __syncwarp() { shim_wait_for_warp(); }
inline bool __all_sync(unsigned, bool vote) { return shim_all(vote); }
inline void __syncthreads() { shim_wait_for_block(); }
inline unsigned char* launch_memory() { return shim_launch_memory; }
inline void prefetch(const void* address) { *(const volatile char*)address; }

template <class T> T atomicAdd(T* address, T value) { return (*address += value) - value; }

template <class T> T __shfl_down_sync(unsigned, T value, int delta) {
    unsigned long long bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    bits = shim_shuffle_down(bits, delta);
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

// The driver takes a pointer to each argument, and believes that it has the parameter's type.
// Here a kernel can also tell its parameters, by the codes of Python's struct module.
template <class T> constexpr char code = '?';
template <class T> constexpr char code<T*> = 'P';
template <> inline constexpr char code<long long> = 'q';
template <> inline constexpr char code<double> = 'd';

template <class... Parameters> const char* signature(void (*)(Parameters...)) {
    static const char codes[] = {code<Parameters>..., 0};
    return codes;
}

template <class... Parameters> void call(void (*kernel)(Parameters...), char* arguments) {
    struct InOrder {
        InOrder(void (*kernel)(Parameters...), Parameters... values) { kernel(values...); }
    };
    InOrder{kernel, *(Parameters*)((arguments += 8) - 8)...};
}

#define EXPORT(kernel)                                                             \
    extern "C" void call_##kernel(char* arguments) { call(kernel, arguments); }    \
    extern "C" const char* signature_##kernel() { return signature(kernel); }
