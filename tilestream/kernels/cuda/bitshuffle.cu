// The blocks of bitshuffle-LZ4 chunks (HDF5 filter 32008). `Pixel` is an unsigned integer.
//
// A warp takes a block. All of its lanes parse the same LZ4 sequences, so they never diverge, and
// share out each copy. The bit planes stay in shared memory: device memory sees the compressed
// bytes once and the pixels once. A thread block is one warp, so that none waits for a slower one.

constexpr int SIZE = sizeof(Pixel);

struct alignas(16) Sixteen { u32 words[4]; };
// The pixels that one byte of each bit plane describes.
struct alignas(SIZE == 1 ? 8 : 16) Eight { Pixel pixels[8]; };

// Add the bytes that extend a length. The input's size bounds the sum far below 2^31.
INLINE int extended(int length, const u8* __restrict__ in, int& at, int end) {
    for (int more = 255; more == 255 && at < end; length += more) more = in[at++];
    return length;
}

INLINE bool is_one_byte(const u8* pattern, int size, int lane) {
    bool same = true;
#pragma unroll 1
    for (int i = lane; i < size; i += WARP) same &= pattern[i] == pattern[0];
    return __all_sync(ALL_LANES, same);
}

// Needs 32 bytes or more.
INLINE void fill(u8* out, int start, int stop, u8 byte, int lane) {
    const u32 word = byte * 0x01010101u;
    const int first = (start + 15) & -16, last = stop & -16;
    if (start + lane < first) out[start + lane] = byte;
#pragma unroll 1
    for (int i = first + 16 * lane; i < last; i += 16 * WARP)
        *(Sixteen*)(out + i) = Sixteen{{word, word, word, word}};
    if (last + lane < stop) out[last + lane] = byte;
}

// Write `length` bytes at `to` that repeat those from `distance` before. Only bytes before `to`
// are read, so the lanes need not wait for each other. Most copies take one round: unrolling them
// would only add a preamble.
INLINE void repeat(u8* out, int to, int distance, int length, int lane) {
    const u8* pattern = out + to - distance;
    if (distance >= length) {
#pragma unroll 1
        for (int i = lane; i < length; i += WARP) out[to + i] = pattern[i];
    } else if (length > 2 * WARP && is_one_byte(pattern, distance, lane)) {
        // The empty high planes of counted data: most of all bytes, and seldom at distance 1.
        fill(out, to, to + length, pattern[0], lane);
    } else {
        const int step = WARP % (u32)distance;
#pragma unroll 1
        for (int i = lane, from = lane % (u32)distance; i < length; i += WARP) {
            out[to + i] = pattern[from];
            from += from + step < distance ? step : step - distance;
        }
    }
}

// Whether `in` is an LZ4 block of exactly `room` bytes. Whatever it holds, this stays in bounds.
INLINE bool decompress(const u8* __restrict__ in, int end, u8* out, int room, int lane) {
    for (int at = 0, to = 0; at < end;) {
        const int token = in[at++];
        int literals = token >> 4, length = (token & 15) + 4;
        if (literals == 15) literals = extended(literals, in, at, end);
        if (literals > end - at || literals > room - to) return false;
#pragma unroll 1
        for (int i = lane; i < literals; i += WARP) out[to + i] = in[at + i];
        at += literals, to += literals;
        if (at + 2 > end) return at == end && to == room;
        const int distance = in[at] | in[at + 1] << 8;
        at += 2;
        if (length == 19) length = extended(length, in, at, end);
        if (distance == 0 || distance > to || length > room - to) return false;
        __syncwarp();
        repeat(out, to, distance, length, lane);
        to += length;
    }
    return false;
}

// Exchange the bits under `mask` with those `shift` above them.
INLINE u32 exchange(u32 x, u32 mask, int shift) {
    const u32 differing = (x ^ x >> shift) & mask;
    return x ^ differing ^ differing << shift;
}

// Bit j of byte i becomes bit i of byte j, in the 8 bytes of `low` and `high`.
INLINE void transpose(u32& low, u32& high) {
    const u32 a = exchange(exchange(low, 0x00aa00aau, 7), 0x0000ccccu, 14);
    const u32 b = exchange(exchange(high, 0x00aa00aau, 7), 0x0000ccccu, 14);
    low = (a & 0x0f0f0f0fu) | (b << 4 & 0xf0f0f0f0u);
    high = (a >> 4 & 0x0f0f0f0fu) | (b & 0xf0f0f0f0u);
}

// Neighbouring lanes make neighbouring groups of 8 pixels, so loads and stores both coalesce.
INLINE void unshuffle(const u8* planes, int groups, Pixel* __restrict__ out, int lane) {
    const bool aligned = (u64)out % alignof(Eight) == 0;
    for (int group = lane; group < groups; group += WARP) {
        Eight eight = {};
#pragma unroll
        for (int byte = 0; byte < SIZE; ++byte) {
            u32 low = 0, high = 0;
#pragma unroll
            for (int bit = 0; bit < 4; ++bit) {
                low |= (u32)planes[(8 * byte + bit) * groups + group] << 8 * bit;
                high |= (u32)planes[(8 * byte + bit + 4) * groups + group] << 8 * bit;
            }
            if (!(low | high)) continue;
            transpose(low, high);
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                eight.pixels[i] |= (low >> 8 * i & 255) << 8 * byte;
                eight.pixels[i + 4] |= (high >> 8 * i & 255) << 8 * byte;
            }
        }
        if (aligned) {
            ((Eight*)out)[group] = eight;
        } else {
#pragma unroll
            for (int i = 0; i < 8; ++i) out[8 * group + i] = eight.pixels[i];
        }
    }
}

// Decode chunks of `chunk_pixels`, in `blocks` blocks of `block_pixels`, one after another into
// `out`. A chunk's row of `starts` says where in `stored` each block's 4-byte length is, and then
// where the up to 7 pixels are that no block holds. Needs a block's bytes of shared memory.
KERNEL(WARP) decode_blocks(const u8* __restrict__ stored, i64 stored_bytes,
                           const i64* __restrict__ starts, i64 blocks, i64 block_pixels,
                           i64 chunk_pixels, Pixel* __restrict__ out, int* refused) {
    const int lane = threadIdx.x;
    const u32 chunk = blockIdx.x / (u32)blocks, block = blockIdx.x % (u32)blocks;
    const i64 start = starts[(i64)blockIdx.x + chunk] + 4;
    const i64 stop = starts[(i64)blockIdx.x + chunk + 1];
    const i64 first = block * block_pixels, left = chunk_pixels - first;
    const int count = left < block_pixels ? left & -8 : block_pixels;
    const int tail_bytes = block + 1 == blocks ? chunk_pixels % 8 * SIZE : 0;
    out += chunk * chunk_pixels + first;

    u8* planes = launch_memory();
    bool good = 0 <= start && start <= stop && stop <= stored_bytes - tail_bytes &&
                stop - start < 1 << 20;
    if (good) {
        const u8* in = stored + start;
        const int size = stop - start;
#pragma unroll 1
        for (int i = 32 * lane; i < size; i += 32 * WARP) prefetch(in + i);
        good = decompress(in, size, planes, count * SIZE, lane);
    }
    if (!good) {
        if (lane == 0) atomicAdd(refused, 1);
        return;
    }
    __syncwarp();
    unshuffle(planes, count / 8, out, lane);
    if (lane < tail_bytes) ((u8*)(out + count))[lane] = stored[stop + lane];
}
