// The fast form of a pass: uint8 rows under 2 GiB with 1 or 3 channels, through a table to items of 1, 2 or 4 bytes.
//
// The table is required, and its entries are widened to 32 bits.
// Each thread samples one column of the tile, so its taps stay in registers and a warp reads neighbouring pixels.
// The bytes meet in shared memory in their output order, and leave through the table in 16-byte stores.
// Launch: one block per tile, of TILE_LINES to TILE_COLUMNS threads and no fewer than the tile has columns.
// Reference: the cpu back end, matched exactly.
#pragma once
#include "pass.cuh"

// `threads` threads, of which this is number `lane`, write `length` items from the bytes at `first` in `values`.
// Item i belongs to channel i % CYCLE of `table`.
template <class Item, int CYCLE>
INLINE void store_run(Item* out, const u32* values, u32 first, u32 length, const u32* table, u32 lane, u32 threads) {
    constexpr u32 ITEMS = 16 / sizeof(Item), PER_WORD = 4 / sizeof(Item);
    u32 head = min(-(u32)(u64)out % 16 / (u32)sizeof(Item), length), vectors = (length - head) / ITEMS;
    if (lane < length - vectors * ITEMS) {  // under 32 items lie before the first vector or after the last
        u32 i = lane < head ? lane : lane + vectors * ITEMS;
        out[i] = table[i % CYCLE * 256 + ((const u8*)values)[first + i]];
    }
    uint4* aligned = (uint4*)(out + head);
    values += (first + head) / 4;
    u32 shift = (first + head) % 4 * 8;
#pragma unroll 1
    for (u32 vector = lane; vector < vectors; vector += threads) {
        const u32* tables[CYCLE];
        u32 channel = (head + vector * ITEMS) % CYCLE;
#pragma unroll
        for (u32 c = 0; c < CYCLE; c++)
            tables[c] = table + (channel + c < CYCLE ? channel + c : channel + c - CYCLE) * 256;
        const u32* source = values + vector * (ITEMS / 4);
        u32 words[4] = {}, bytes = 0;
#pragma unroll
        for (u32 i = 0; i < ITEMS; i++) {
            if (i % 4 == 0) bytes = __funnelshift_r(source[i / 4], source[i / 4 + 1], shift);
            words[i / PER_WORD] += tables[i % CYCLE][bytes >> i % 4 * 8 & 255] << i % PER_WORD * 8 * sizeof(Item);
        }
        store_vector(aligned + vector, words[0], words[1], words[2], words[3]);
    }
}

// In each plane, a tile is one run of the output for each patch, or else for each line.
template <class Item, int CHANNELS>
INLINE void store_tile(const Pass& pass, const Tile& tile, const u32* values, const u32* table) {
    u32 depth = pass.planar ? 1 : CHANNELS;
    bool whole_lines = tile.w == tile.patch_w;
    u32 runs = whole_lines ? tile.patches : tile.h, length = (whole_lines ? tile.h : 1) * tile.w * depth;
    i64 pitch = whole_lines ? tile.patch_pixels * CHANNELS : (i64)tile.patch_w * depth;
    // The block shares a lone run. Several go one to a warp.
    u32 threads = runs == 1 ? blockDim.x : 32, lane = runs == 1 ? threadIdx.x : threadIdx.x % 32;
    for (u32 run = runs == 1 ? 0 : threadIdx.x / 32; run < runs; run += blockDim.x / 32) {
        Item* out = (Item*)pass.out + tile.start + run * pitch;
        if (depth > 1) {
            store_run<Item, CHANNELS>(out, values, run * length, length, table, lane, threads);
            continue;
        }
#pragma unroll 1
        for (u32 c = 0; c < CHANNELS; c++, out += tile.patch_pixels)
            store_run<Item, 1>(out, values, (c * runs + run) * length, length, table + c * 256, lane, threads);
    }
}

// A Sampler has a `Line` made by `line(y)`, another made by `column(x)`, and `sample(pixel, row, stride_c, line,
// column)`, which leaves `pixel` alone where it is padding. Only the pixels that the output shows need exist, so
// offsets are summed modulo 2^32, which brings those back inside the row.
template <int CHANNELS, class Sampler, bool INTERLEAVED>
INLINE void sample_column(
    u8* values, const Pass& pass, const Tile& tile, const Sampler& sampler, const typename Sampler::Line* lines) {
    u32 columns = tile.w * tile.patches, first_line = threadIdx.x, index = split(first_line, columns);
    u32 groups = blockDim.x / columns;
    if (first_line >= groups) return;
    const Geometry& geometry = pass.geometry[tile.row];
    const u8* row = pass.in + pass.in_offsets[tile.row];
    int stride_c = INTERLEAVED ? 1 : (int)geometry.stride_c;  // a constant goes into the loads' own offsets
    auto column = sampler.column(tile.left + index);
    int fill[CHANNELS];
    for (int c = 0; c < CHANNELS; c++) fill[c] = pass.fill ? ((const u8*)pass.fill)[c] : 0;

    u32 patch = index, x = split(patch, tile.w);
    int depth = pass.planar ? 1 : CHANNELS, plane = pass.planar ? tile.h * columns : 1;
    int at = ((patch * tile.h + first_line) * tile.w + x) * depth, step = groups * tile.w * depth;
    // All of a round's loads are issued before its stores, which the compiler must assume could change them.
    for (int y = first_line; y < tile.h; y += Sampler::ROUND * groups, at += Sampler::ROUND * step) {
        int pixels[Sampler::ROUND][CHANNELS];
#pragma unroll
        for (int i = 0; i < Sampler::ROUND; i++) {
            for (int c = 0; c < CHANNELS; c++) pixels[i][c] = fill[c];
            sampler.sample(pixels[i], row, stride_c, lines[min(y + i * (int)groups, tile.h - 1)], column);
        }
#pragma unroll
        for (int i = 0; i < Sampler::ROUND; i++)
            if (y + i * (int)groups < tile.h)
                for (int c = 0; c < CHANNELS; c++) values[at + i * step + c * plane] = pixels[i][c];
    }
}

template <int CHANNELS, class Sampler>
INLINE void pass_bytes(const Pass& pass) {
    __shared__ uint4 table_vectors[CHANNELS * 64];
    __shared__ u32 values[CHANNELS * TILE_PIXELS / 4 + 1];  // the last word is read and shifted away
    __shared__ typename Sampler::Line lines[TILE_LINES];

    for (u32 i = threadIdx.x; i < CHANNELS * 64; i += blockDim.x) table_vectors[i] = ((const uint4*)pass.table)[i];
    const u32* table = (const u32*)table_vectors;
    Tile tile = find_tile(pass);
    Sampler sampler(pass, tile.row);
    if ((int)threadIdx.x < tile.h) lines[threadIdx.x] = sampler.line(tile.top + threadIdx.x);
    __syncthreads();

    if (CHANNELS == 1 || pass.geometry[tile.row].stride_c == 1)
        sample_column<CHANNELS, Sampler, true>((u8*)values, pass, tile, sampler, lines);
    else sample_column<CHANNELS, Sampler, false>((u8*)values, pass, tile, sampler, lines);
    __syncthreads();

    if (pass.out_bytes == 4) store_tile<u32, CHANNELS>(pass, tile, values, table);
    else if (pass.out_bytes == 2) store_tile<u16, CHANNELS>(pass, tile, values, table);
    else store_tile<u8, CHANNELS>(pass, tile, values, table);
}
