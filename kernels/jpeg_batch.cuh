// What the host tells the JPEG kernels, and what they keep in scratch memory. backends/cuda/jpeg.py mirrors this file.
// "Block" always means 8x8 samples here; a CUDA thread block is a "group".
#pragma once

namespace jpeg {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

constexpr u32 ALL_LANES = 0xFFFFFFFFu;
constexpr int CHUNK_BYTES = 128;  // one thread's share of a scan
constexpr int CHUNK_WORDS = CHUNK_BYTES / 4;
constexpr int CHUNK_BITS = CHUNK_BYTES * 8;
constexpr int TILE_CHUNKS = 256;  // one group's share
// A group of jpeg_synchronise takes a span of chunks, whose first few are the last of the span before.
constexpr int SPAN_CHUNKS = 192, OVERLAP_CHUNKS = 16;
constexpr int SPAN_THREADS = TILE_CHUNKS;
constexpr int TRANSFORM_THREADS = 128;
constexpr int COLOUR_THREADS = 256;
constexpr int COLOUR_QUADS = 8 * COLOUR_THREADS;  // runs of four pixels for each group

__device__ __forceinline__ int tiles_for(int chunks) { return (chunks + TILE_CHUNKS - 1) / TILE_CHUNKS; }

// The samples of a component that the window needs, both ends included. Its plane holds the blocks that they touch.
struct Extent {
    int low_y, high_y, low_x, high_x;

    __device__ int top() const { return low_y & ~7; }
    __device__ int left() const { return low_x & ~7; }
    __device__ int pitch() const { return (high_x | 7) + 1 - left(); }
    __device__ int blocks() const { return (pitch() >> 3) * ((high_y >> 3) + 1 - (low_y >> 3)); }
};

struct Image {
    i64 file, pixels;                                                    // offsets in the input and the output
    i64 tables, stream, segment_ends, chunks, sums, records, planes[3];  // offsets in scratch memory
    int file_bytes, scan_start;
    int quant[3], huffman[6];  // offsets in the file; for each component its DC table, then its AC table
    int components, sampling_x, sampling_y;
    int blend_x, blend_y;  // whether chroma is interpolated along that axis
    int mcus_x, blocks;
    int segments, segment_blocks;  // restart markers cut the scan into segments
    int first_record, record_count;  // the blocks, in scan order, of the MCU rows that the window needs
    int top, left, height, width;    // the window
    Extent extents[2];               // luma, chroma
    int file_chunks;                 // enough for the scan at any alignment
    int first_group[4];  // in the launches over tiles, blocks, pixels and spans

    __device__ int tiles() const { return tiles_for(file_chunks); }
    __device__ int luma_blocks() const { return sampling_x * sampling_y; }
    __device__ int mcu_blocks() const { return luma_blocks() + components - 1; }
};
static_assert(sizeof(Image) == 248, "IMAGE in jpeg.py");

// Zero at the start of a batch.
struct Progress {
    u32 declined;
    int chunks;       // in the unstuffed scan; stays 0 if jpeg_count declines, so that later kernels skip the image
    u32 finished[3];  // groups that are done, in the three kernels whose last group sums up
};

struct Chunk {
    u64 bytes_before;  // a Tally of the file's bytes, from the start of the tile
    u64 dc_before;     // DcSums from the start of the tile
    u32 start, end;    // decoder states; `end` also counts the blocks that end in the chunk
};

// First a tile's own totals, then those of all tiles before it.
struct TileSums {
    u64 bytes, blocks, dc;
};

struct alignas(8) Record {
    u32 position;  // of the block's first AC symbol, in bits
    u32 dc;        // 16 bits, summed from the start of the chunk unless DC_IS_WHOLE
};
constexpr u32 DC_IS_WHOLE = 1 << 16;
static_assert(sizeof(Progress) == 20 && sizeof(Chunk) == 24 && sizeof(TileSums) == 24, "the sizes in jpeg.py");

template <class T>
__device__ __forceinline__ T* at(u8* scratch, i64 offset) {
    return reinterpret_cast<T*>(scratch + offset);
}

// Reads past the L1 cache, which does not see what other groups of the same launch write.
template <class T>
__device__ __forceinline__ T fresh(const T& value) {
    return *static_cast<const volatile T*>(&value);
}

// Four values, each clamped to 0..255, with `a` in the lowest byte.
__device__ __forceinline__ u32 pack_clamped(int a, int b, int c, int d) {
#ifdef __CUDA_ARCH__
    u32 high, all;
    asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, 0;" : "=r"(high) : "r"(d), "r"(c));
    asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %3;" : "=r"(all) : "r"(b), "r"(a), "r"(high));
    return all;
#else
    auto clamped = [](int value) { return u32(min(max(value, 0), 255)); };
    return clamped(a) | clamped(b) << 8 | clamped(c) << 16 | clamped(d) << 24;
#endif
}

}  // namespace jpeg
