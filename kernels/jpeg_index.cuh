// With every chunk's start known: check the whole scan, and note where the window's blocks are.
#pragma once
#include "jpeg_chunk.cuh"
#include "jpeg_prefix.cuh"

namespace jpeg {

// Each component's DC differences since the last restart, modulo 2^16 as in libjpeg's coefficients.
struct DcSums {
    static constexpr u64 RESTARTED = 1ull << 63, FIELDS = 0xFFFFull << 40 | 0xFFFFull << 20 | 0xFFFF;

    static __device__ __forceinline__ u64 join(u64 earlier, u64 later) {
        return later & RESTARTED ? later : (earlier + later) & (FIELDS | RESTARTED);
    }
    static __device__ __forceinline__ u64 only(int component, u32 dc) { return u64(dc & 0xFFFF) << 20 * component; }
    static __device__ __forceinline__ u32 get(u64 sums, int component) { return sums >> 20 * component & 0xFFFF; }
};

// Written in C, this becomes a second branch in the symbol loop.
__device__ __forceinline__ void store_if(bool wanted, Record* records, int block, Record record) {
#ifdef __CUDA_ARCH__
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.v2.u32 [%1], {%2, %3}; }" ::"r"(u32(wanted)),
                 "l"(__cvta_generic_to_global(records) + i64(block) * sizeof(Record)), "r"(record.position),
                 "r"(record.dc));
#else
    if (wanted) records[block] = record;
#endif
}

struct Indexer {
    const Image& image;
    Record* records;
    u32 record_count;
    int block, block_count;  // both less image.first_record
    u32 luma = 0, blue = 0, red = 0, whole = 0;
    Overshoots overshoots;
    bool regular = true;

    __device__ __forceinline__ void symbol(u32 symbol, u32 bits, Place place, int end, u32 along) {
        // Some cameras write spare bytes after the last block, which libjpeg skips.
        if (block < block_count) overshoots.see(along);
        const u32 difference = value_of(symbol, bits);
        u32 dc = 0;
        if (place.table == 0) dc = luma += difference;
        if (place.table == TURN) dc = blue += difference;
        if (place.table == 2 * TURN) dc = red += difference;
        store_if(place.along == 0 && u32(block) < record_count, records, block, {u32(end), (dc & 0xFFFF) | whole});
    }
    __device__ __forceinline__ void segment_end(int segment, u32 along, int spare_bits) {
        if (segment == image.segments - 1) {
            regular &= block >= block_count;
        } else {
            const int expected = (segment + 1) * image.segment_blocks - image.first_record;
            regular &= block == expected && along == 0 && spare_bits < 8;
        }
        luma = blue = red = 0, whole = DC_IS_WHOLE;
    }

    __device__ __forceinline__ bool accepts() const { return regular && !overshoots.any(); }
    __device__ __forceinline__ u64 sums() const {
        return DcSums::only(0, luma) | DcSums::only(1, blue) | DcSums::only(2, red) | (whole ? DcSums::RESTARTED : 0);
    }
};

}  // namespace jpeg

// jpeg_index: decode every chunk once more, now knowing the number of each block.
//   scratch   gets a Record for each block in the window's MCU rows, Chunk::dc_before and TileSums::dc
//   progress  is declined for an invalid code, a run past the block's end, too few blocks, or a misplaced restart
//             marker. If it is not, every record has been written, and leads to a whole block within the stream.
// Launch: TILE_CHUNKS threads; one group for each tile.
extern "C" __global__ void __launch_bounds__(jpeg::TILE_CHUNKS, 4)
    jpeg_index(unsigned char* scratch, jpeg::Progress* progress, const jpeg::Image* __restrict__ images,
               const int* __restrict__ owners, const unsigned char* __restrict__ files) {
    using namespace jpeg;
    __shared__ Table tables[6];
    __shared__ u32 staged[TILE_CHUNKS * STAGED_WORDS + READ_AHEAD_WORDS];
    const Image& image = images[owners[blockIdx.x]];
    Progress& state = progress[owners[blockIdx.x]];
    const int tile = blockIdx.x - image.first_group[0], first = tile * TILE_CHUNKS, own = threadIdx.x;
    const int count = min(state.chunks - first, TILE_CHUNKS), tiles = tiles_for(state.chunks);
    if (count <= 0) return;

    load_tables(tables, at<Table>(scratch, image.tables), 2 * image.components);
    stage_chunks(staged, at<u32>(scratch, image.stream), first, count);
    Chunk* chunks = at<Chunk>(scratch, image.chunks) + first;
    TileSums* sums = at<TileSums>(scratch, image.sums);
    u64 total;
    // Its barriers also complete the copies above.
    const u32 block = sums[tile].blocks + sum_before<PlainSum>(own < count ? blocks_of(chunks[own].end) : 0, total);

    u64 dc = 0;
    if (own < count) {
        const int* segment_ends = at<int>(scratch, image.segment_ends);
        const Scan scan{image, files, tables, staged, segment_ends, 1 - image.luma_blocks(), image.components - 1};
        State start = State::unpacked(chunks[own].start);
        start.turn = scan.first_turn + int(block % image.mcu_blocks());
        Indexer indexer{image, at<Record>(scratch, image.records), u32(image.record_count),
                        int(block) - image.first_record, image.blocks - image.first_record};
        scan.decode(first + own, own, start, indexer);
        if (!indexer.accepts()) state.declined = 1;
        dc = indexer.sums();
    }
    dc = sum_before<DcSums>(dc, total);
    if (own < count) chunks[own].dc_before = dc;
    if (own == 0) sums[tile].dc = total;
    if (finishes_last(state.finished[2], tiles)) {
        sum_across_tiles<DcSums>(sums, tiles, [](TileSums& tile) { return &tile.dc; });
    }
}
