// Prefix sums and votes within a tile, and sums across an image's tiles.
// `Sum::join(earlier, later)` is associative, with identity 0.
#pragma once
#include "jpeg_batch.cuh"

namespace jpeg {

struct PlainSum {
    static __device__ __forceinline__ u64 join(u64 earlier, u64 later) { return earlier + later; }
};

// The sum of the values of all earlier threads. All TILE_CHUNKS threads call it, and all get `total`.
template <class Sum>
__device__ __forceinline__ u64 sum_before(u64 value, u64& total) {
    __shared__ u64 warp_totals[TILE_CHUNKS / 32];
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    for (int step = 1; step < 32; step *= 2) {
        const u64 earlier = __shfl_up_sync(ALL_LANES, value, step);
        if (lane >= step) value = Sum::join(earlier, value);
    }
    const u64 in_warp = __shfl_up_sync(ALL_LANES, value, 1);
    if (lane == 31) warp_totals[warp] = value;
    __syncthreads();
    u64 before = 0;
    total = 0;
    for (int other = 0; other < TILE_CHUNKS / 32; ++other) {
        if (other == warp) before = total;
        total = Sum::join(total, warp_totals[other]);
    }
    __syncthreads();
    return lane ? Sum::join(before, in_warp) : before;
}

// A yes or no from each of TILE_CHUNKS threads, in shared memory.
struct Votes {
    u32 warps[TILE_CHUNKS / 32];

    // All threads call it, and learn whether any says yes. Its barriers also order the caller's own writes.
    __device__ __forceinline__ bool cast(bool yes) {
        const u32 lanes = __ballot_sync(ALL_LANES, yes);
        __syncthreads();
        if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = lanes;
        return __syncthreads_or(yes);
    }

    // The nearest thread that said yes, or -1.
    __device__ __forceinline__ int last_up_to(int thread) const {
        int warp = thread / 32;
        u32 lanes = warps[warp] & ALL_LANES >> (31 - thread % 32);
        while (!lanes && warp) lanes = warps[--warp];
        return 32 * warp + 31 - __clz(lanes);
    }

    // Likewise, or TILE_CHUNKS.
    __device__ __forceinline__ int first_from(int thread) const {
        int warp = thread / 32;
        u32 lanes = warps[warp] & ALL_LANES << thread % 32;
        while (!lanes && warp + 1 < TILE_CHUNKS / 32) lanes = warps[++warp];
        return lanes ? 32 * warp + __ffs(lanes) - 1 : TILE_CHUNKS;
    }
};

// True in the last of `groups` groups to get here, which may then read what the others wrote, through `fresh`.
// This saves a launch, and no group waits for another.
__device__ __forceinline__ bool finishes_last(u32& finished, int groups) {
    __shared__ bool is_last;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence();
        is_last = atomicAdd(&finished, 1u) == u32(groups - 1);
        __threadfence();
    }
    __syncthreads();
    return is_last;
}

// Replaces a field of each tile by its sum over the earlier tiles, and returns the sum over all.
template <class Sum, class Field>
__device__ __forceinline__ u64 sum_across_tiles(TileSums* sums, int tiles, Field field) {
    u64 carried = 0;
    for (int first = 0; first < tiles; first += TILE_CHUNKS) {
        const int tile = first + threadIdx.x;
        u64 total;
        const u64 before = sum_before<Sum>(tile < tiles ? fresh(*field(sums[tile])) : 0, total);
        if (tile < tiles) *field(sums[tile]) = Sum::join(carried, before);
        carried = Sum::join(carried, total);
    }
    return carried;
}

}  // namespace jpeg
