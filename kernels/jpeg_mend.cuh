// Making the states exact. The first chunk's is known, so once each chunk starts as its predecessor ends, all are.
// Nothing that jpeg_synchronise concluded is trusted, except that a chunk's end follows from its start.
#pragma once
#include "jpeg_prefix.cuh"
#include "jpeg_skim.cuh"

namespace jpeg {

// How far back a tile looks for the start of a flat area. The tiles beyond are crossed one after another.
constexpr int LOOK_BACK_TILES = 16;

// The whole group calls each of these.
struct Mender {
    const Scan& scan;
    Table* tables;
    const Table* stored_tables;
    Chunk* chunks;
    int chunk_count;
    const u32* stream;
    u32* ends;  // shared memory: the state before the tile, then each chunk's end
    Votes& votes;

    // The state that the chunk before this one ends in, as far as is known. Also leaves it in `ends[0]`.
    __device__ __forceinline__ u32 state_before(int chunk) const {
        __syncthreads();
        // One thread reads for all, because another tile's group may be changing that word.
        if (threadIdx.x == 0) ends[0] = chunk ? state_of(fresh(chunks[chunk - 1].end)) : first_state(scan);
        __syncthreads();
        return ends[0];
    }

    // The state before a tile, from the start of a flat area that leads up to it. UNKNOWN if there is none.
    __device__ __forceinline__ u32 leap_to(int tile) const {
        for (int earlier = tile - 1; earlier >= max(tile - LOOK_BACK_TILES, 0); --earlier) {
            if (!votes.cast(!is_flat(scan, stream, earlier * TILE_CHUNKS + threadIdx.x))) continue;
            const int area = earlier * TILE_CHUNKS + votes.last_up_to(TILE_CHUNKS - 1) + 1, to = tile * TILE_CHUNKS;
            const u32 start = state_before(area);
            return start == UNKNOWN || area == to ? start : leap(scan, stream, area, start, to);
        }
        return UNKNOWN;
    }

    // Decodes again each chunk of a tile that does not start as its predecessor ends, until none is left. Chunks before
    // the first such stay as they are, and it leaps at most once, so this takes at most two rounds a chunk.
    __device__ __forceinline__ void repair(int tile, u32& start, u32& end) const {
        const int own = threadIdx.x, first = tile * TILE_CHUNKS, count = min(chunk_count - first, TILE_CHUNKS);
        load_tables(tables, stored_tables, 2 * scan.image.components);
        stage_chunks(scan.staged, stream, first, count);
        votes.cast(own >= count || !is_flat(scan, stream, first + own));
        const int area = votes.last_up_to(own) + 1;  // where this chunk's flat area starts; past the chunk if in none
        if (ends[0] == UNKNOWN) {
            const u32 state = leap_to(tile);
            __syncthreads();
            if (own == 0) ends[0] = state;
            __syncthreads();
        }
        for (u32 leapt_from = UNKNOWN;;) {
            u32 wanted = own < count ? ends[own] : UNKNOWN;
            if (!votes.cast(wanted != UNKNOWN && wanted != start)) return;
            if (area < own && votes.last_up_to(own) >= area && ends[area] != leapt_from) {
                leapt_from = ends[area];
                const u32 state = leap(scan, stream, first + area, leapt_from, first + own);
                if (state != UNKNOWN) wanted = state;
            }
            if (wanted != UNKNOWN && wanted != start) {
                start = wanted, end = skim(scan, first + own, own, start).end;
                chunks[first + own].start = start, chunks[first + own].end = end;
            }
            __syncthreads();
            ends[own + 1] = state_of(end);
            __syncthreads();
        }
    }

    // Repairs a tile if it needs that, and returns its number of blocks.
    __device__ __forceinline__ u64 mend(int tile) const {
        const int own = threadIdx.x, chunk = tile * TILE_CHUNKS + own;
        const bool exists = chunk < chunk_count;
        u32 start = exists ? fresh(chunks[chunk].start) : UNKNOWN, end = exists ? fresh(chunks[chunk].end) : UNKNOWN;
        ends[own + 1] = state_of(end);
        state_before(tile * TILE_CHUNKS);
        if (__syncthreads_or(exists && (start != ends[own] || start == UNKNOWN))) repair(tile, start, end);
        u64 blocks;
        sum_before<PlainSum>(blocks_of(end), blocks);
        return blocks;
    }
};

}  // namespace jpeg

// jpeg_mend: make every chunk start as its predecessor ends, across spans and tiles too.
//   scratch   gets the exact Chunk::start and Chunk::end, and TileSums::blocks
// Launch: TILE_CHUNKS threads; one group for each tile.
extern "C" __global__ void __launch_bounds__(jpeg::TILE_CHUNKS, 2)  // at 3 blocks, NVRTC 13.5 spills
    jpeg_mend(unsigned char* scratch, jpeg::Progress* progress, const jpeg::Image* __restrict__ images,
              const int* __restrict__ owners, const unsigned char* __restrict__ files) {
    using namespace jpeg;
    __shared__ Table tables[6];
    __shared__ u32 staged[TILE_CHUNKS * STAGED_WORDS + READ_AHEAD_WORDS];
    __shared__ u32 ends[TILE_CHUNKS + 1];
    __shared__ Votes votes;
    const Image& image = images[owners[blockIdx.x]];
    Progress& state = progress[owners[blockIdx.x]];
    const int own_tile = blockIdx.x - image.first_group[0], tiles = tiles_for(state.chunks);
    if (own_tile >= tiles) return;

    const Scan scan = scan_to_skim(image, files, tables, staged, scratch);
    Chunk* chunks = at<Chunk>(scratch, image.chunks);
    TileSums* sums = at<TileSums>(scratch, image.sums);
    const Table* stored_tables = at<Table>(scratch, image.tables);
    const Mender mender{scan, tables, stored_tables, chunks, state.chunks, at<u32>(scratch, image.stream), ends, votes};
    const u64 own_blocks = mender.mend(own_tile);
    if (threadIdx.x == 0) sums[own_tile].blocks = own_blocks;
    if (!finishes_last(state.finished[1], tiles)) return;

    // A tile is still wrong only if the state before it was unknown, or was corrected meanwhile.
    for (int tile = 1; tile < tiles; ++tile) {
        const u32 start = fresh(chunks[tile * TILE_CHUNKS].start);
        if (mender.state_before(tile * TILE_CHUNKS) == start) continue;
        const u64 blocks = mender.mend(tile);
        if (threadIdx.x == 0) sums[tile].blocks = blocks;
    }
    __syncthreads();
    sum_across_tiles<PlainSum>(sums, tiles, [](TileSums& tile) { return &tile.blocks; });
}
