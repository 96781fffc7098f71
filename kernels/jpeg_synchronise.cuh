// Finding the decoder's state at the start of every chunk. The first chunk's is known, so once each chunk starts as its
// predecessor ends, all are exact.
#pragma once
#include "jpeg_chunk.cuh"
#include "jpeg_prefix.cuh"

namespace jpeg {

struct BlockCounter {
    u32 block = 0;

    __device__ __forceinline__ void symbol(u32, u32, bool, u32, int, u32) {}
    __device__ __forceinline__ void segment_end(int, u32, int) {}
};

// Chunk::end for a packed start.
__device__ __forceinline__ u32 skim(const Scan& scan, int chunk, int slot, u32 start) {
    BlockCounter counter;
    const u32 state = scan.decode(chunk, slot, State::unpacked(start), counter).packed();
    return state | counter.block << 16;
}

// Where all components share their tables, nothing in the stream shows whose turn it is, and a wrong guess would never
// be corrected. The turn does not matter then, and is left out of the state.
__device__ __forceinline__ Scan scan_to_skim(const Image& image, const u8* files, const Table* tables, u32* staged,
                                             u8* scratch) {
    bool alike = true;
    for (int number = 2; number < 2 * image.components; ++number) {
        alike &= image.huffman[number] == image.huffman[number - 2];
    }
    const int* segment_ends = at<int>(scratch, image.segment_ends);
    return {image, files, tables, staged, segment_ends, alike ? 0 : 1 - image.luma_blocks(), alike ? 0 : 2};
}

constexpr int MAX_ROUNDS = 48;

// One warp walks along a tile whose first chunk starts in `state`, decodes again each chunk that does not start as its
// predecessor ends, and returns the tile's number of blocks.
struct Mender {
    const Scan& scan;
    Chunk* chunks;
    int chunk_count;
    const u32* stream;
    u16* starts;  // shared memory for a tile

    __device__ __forceinline__ u32 mend(int tile, u32 state) const {
        const int lane = threadIdx.x, count = min(chunk_count - tile * TILE_CHUNKS, TILE_CHUNKS);
        u32 blocks = 0;
        for (int base = 0; base < count; base += 32) {
            const int first = tile * TILE_CHUNKS + base, chunk = first + lane;
            const bool exists = base + lane < count;
            u32 start = exists ? fresh(chunks[chunk].start) : 0, end = exists ? fresh(chunks[chunk].end) : 0;
            bool is_staged = false;
            for (;;) {
                starts[base + lane] = start;
                const u32 earlier = state_of(__shfl_up_sync(ALL_LANES, end, 1)), wanted = lane ? earlier : state;
                const u32 broken = __ballot_sync(ALL_LANES, exists && start != wanted);
                if (!broken) break;
                if (!is_staged) stage_chunks(scan.staged, stream, first, min(count - base, 32));
                is_staged = true;
                __syncwarp();

                // A flat area repeats, so it never corrects a wrong guess, but its states repeat too. If the right
                // state was seen `period` chunks ago, the lanes after the front try the states that followed it then.
                const int front = __ffs(broken) - 1, seen = base + front - 1 - lane;
                const u32 right = __shfl_sync(ALL_LANES, wanted, front);
                const int period = __ffs(__ballot_sync(ALL_LANES, seen >= 0 && starts[seen] == right));
                const bool tries = exists && (lane == front || (lane > front && period));
                const u32 trial = tries && period ? starts[base + front - period + (lane - front) % period] : right;
                const u32 result = tries ? skim(scan, chunk, lane, trial) : 0;
                __syncwarp();

                const bool follows = state_of(__shfl_up_sync(ALL_LANES, result, 1)) == trial;
                const u32 failed = __ballot_sync(ALL_LANES, lane > front && !(tries && follows));
                if (tries && !(failed << (31 - lane))) {
                    chunks[chunk].start = start = trial;
                    chunks[chunk].end = end = result;
                }
            }
            blocks += blocks_of(end);
            state = state_of(__shfl_sync(ALL_LANES, end, 31));
        }
        for (int step = 1; step < 32; step *= 2) blocks += __shfl_xor_sync(ALL_LANES, blocks, step);
        return blocks;
    }
};

}  // namespace jpeg

// jpeg_synchronise: decode every chunk from a guess, then from its predecessor's end until the tile agrees with itself.
//   scratch   gets Chunk::start and Chunk::end. Each end follows from its start, but starts may still be wrong.
// Launch: TILE_CHUNKS threads; one group for each tile.
extern "C" __global__ void __launch_bounds__(jpeg::TILE_CHUNKS, 4)
    jpeg_synchronise(unsigned char* scratch, jpeg::Progress* progress, const jpeg::Image* __restrict__ images,
                     const int* __restrict__ owners, const unsigned char* __restrict__ files) {
    using namespace jpeg;
    __shared__ Table tables[6];
    __shared__ u32 staged[TILE_CHUNKS * STAGED_WORDS + READ_AHEAD_WORDS];
    __shared__ u32 ends[TILE_CHUNKS];
    __shared__ u16 starts[TILE_CHUNKS];
    __shared__ u32 jobs[TILE_CHUNKS];  // a start, and its chunk in the low byte
    __shared__ int job_counts[MAX_ROUNDS];
    const Image& image = images[owners[blockIdx.x]];
    const int first = (blockIdx.x - image.first_group[0]) * TILE_CHUNKS, own = threadIdx.x;
    const int count = min(progress[owners[blockIdx.x]].chunks - first, TILE_CHUNKS);
    if (count <= 0) return;

    const Scan scan = scan_to_skim(image, files, tables, staged, scratch);
    load_tables(tables, at<Table>(scratch, image.tables), 2 * image.components);
    stage_chunks(staged, at<u32>(scratch, image.stream), first, count);
    // Most bits are those of luma's AC coefficients.
    jobs[own] = State{0, first + own ? STEP : 0, scan.first_turn}.packed() << 8 | own;
    if (own < MAX_ROUNDS) job_counts[own] = 0;
    __syncthreads();

    // Jobs are packed into as few warps as hold them. Groups take different warps first, to use all of the schedulers.
    const int job = (own + 32 * blockIdx.x) % TILE_CHUNKS;
    for (int round = 0, job_count = count; round < MAX_ROUNDS; ++round) {
        if (job < job_count) {
            const u32 chunk = jobs[job] & 0xFF, start = jobs[job] >> 8;
            starts[chunk] = start;
            ends[chunk] = skim(scan, first + chunk, chunk, start);
        }
        __syncthreads();
        if (own > 0 && own < count && starts[own] != state_of(ends[own - 1])) {
            jobs[atomicAdd(&job_counts[round], 1)] = state_of(ends[own - 1]) << 8 | own;
        }
        __syncthreads();
        // Many jobs that do not become fewer mean a flat area, which jpeg_mend crosses with less work.
        const int left = job_counts[round];
        if (left == 0 || (round >= 2 && left > 32 && left >= job_count - job_count / 32)) break;
        job_count = left;
    }
    if (own < count) {
        Chunk& chunk = at<Chunk>(scratch, image.chunks)[first + own];
        chunk.start = starts[own], chunk.end = ends[own];
    }
}

// jpeg_mend: make every chunk start as its predecessor ends, across tiles too.
//   scratch   gets the exact Chunk::start and Chunk::end, and TileSums::blocks
// Launch: 32 threads; one group for each tile.
extern "C" __global__ void __launch_bounds__(32, 8)
    jpeg_mend(unsigned char* scratch, jpeg::Progress* progress, const jpeg::Image* __restrict__ images,
              const int* __restrict__ owners, const unsigned char* __restrict__ files) {
    using namespace jpeg;
    __shared__ Table tables[6];
    __shared__ u32 staged[32 * STAGED_WORDS + READ_AHEAD_WORDS];
    __shared__ u16 starts[TILE_CHUNKS];
    const Image& image = images[owners[blockIdx.x]];
    Progress& state = progress[owners[blockIdx.x]];
    const int own_tile = blockIdx.x - image.first_group[0], tiles = tiles_for(state.chunks);
    if (own_tile >= tiles) return;

    const Scan scan = scan_to_skim(image, files, tables, staged, scratch);
    load_tables(tables, at<Table>(scratch, image.tables), 2 * image.components);
    Chunk* chunks = at<Chunk>(scratch, image.chunks);
    TileSums* sums = at<TileSums>(scratch, image.sums);
    const Mender mender{scan, chunks, state.chunks, at<u32>(scratch, image.stream), starts};
    // Lane 0 decides for all, because the previous tile's group may be changing that word.
    auto start_of = [&](int tile) {
        const u32 start = tile ? state_of(fresh(chunks[tile * TILE_CHUNKS - 1].end)) : fresh(chunks[0].start);
        return __shfl_sync(ALL_LANES, start, 0);
    };

    const u32 own_blocks = mender.mend(own_tile, start_of(own_tile));
    if (threadIdx.x == 0) sums[own_tile].blocks = own_blocks;
    if (!finishes_last(state.finished[1], tiles)) return;

    // A tile is still wrong only if a correction ran to the very end of the one before it.
    u64 before = 0;
    for (int tile = 0; tile < tiles; ++tile) {
        const u32 old_start = fresh(chunks[tile * TILE_CHUNKS].start);
        u64 blocks = fresh(sums[tile].blocks);
        const u32 start = start_of(tile);
        __syncwarp();
        if (start != old_start) blocks = mender.mend(tile, start);
        if (threadIdx.x == 0) sums[tile].blocks = before;
        before += blocks;
        __syncwarp();
    }
}
