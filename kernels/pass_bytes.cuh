// The fast form of a pass: uint8 rows under 2 GiB with 1 or 3 channels, through a table to items of 1, 2 or 4 bytes.
//
// Each thread samples one column of the tile, so its taps stay in registers and a warp reads neighbouring pixels.
// The bytes meet in shared memory in their output order, and leave through the table in 16-byte stores.
// Launch: one block per tile, of TILE_LINES to TILE_COLUMNS threads and no fewer than the tile has columns.
// Reference: the cpu back end, matched exactly.
#pragma once
#include "pass.cuh"

// Writes one plane of the tile: `runs` stretches of `length` items, `pitch` items apart in the output.
// Item i of a stretch belongs to channel i % CYCLE of `table`.
template <class Item, int CYCLE>
INLINE void store_runs(
    Item* out, i64 pitch, const u32* values, int first_value, int runs, int length, const u32* table) {
    constexpr int ITEMS = 16 / sizeof(Item), PER_WORD = 4 / sizeof(Item);
    int most_skew = runs == 1 || pitch % ITEMS == 0 ? (u64)out % 16 / sizeof(Item) : ITEMS - 1;
    u32 slots = (most_skew + length + ITEMS - 1) / ITEMS;
    for (u32 number = threadIdx.x; number < runs * slots; number += blockDim.x) {
        u32 run = number, slot = split(run, slots);
        Item* target = out + run * pitch;
        int start = (int)(slot * ITEMS) - (int)((u64)target % 16 / sizeof(Item));
        int at = first_value + (int)run * length + start;
        if (start < 0 || start + ITEMS > length) {
#pragma unroll 1
            for (int i = max(start, 0); i < min(start + ITEMS, length); i++)
                target[i] = table[i % CYCLE * 256 + ((const u8*)values)[at - start + i]];
            continue;
        }
        const u32* tables[CYCLE];
#pragma unroll
        for (int c = 0; c < CYCLE; c++) tables[c] = table + (u32)(start + c) % CYCLE * 256;
        u32 words[4] = {}, bytes = 0;
#pragma unroll
        for (int i = 0; i < ITEMS; i++) {
            if (i % 4 == 0) bytes = __funnelshift_r(values[(at >> 2) + i / 4], values[(at >> 2) + i / 4 + 1], at * 8);
            words[i / PER_WORD] |= tables[i % CYCLE][bytes >> i % 4 * 8 & 255] << i % PER_WORD * 8 * sizeof(Item);
        }
        *(uint4*)(target + start) = uint4{words[0], words[1], words[2], words[3]};
    }
}

template <class Item, int CHANNELS>
INLINE void store_tile(const Pass& pass, const Tile& tile, const u32* values, const u32* table) {
    Item* out = (Item*)pass.out + tile.start;
    int depth = pass.planar ? 1 : CHANNELS;
    bool whole_lines = tile.w == tile.patch_w;
    int runs = whole_lines ? tile.patches : tile.h, length = (whole_lines ? tile.h : 1) * tile.w * depth;
    i64 pitch = whole_lines ? tile.patch_pixels * CHANNELS : (i64)tile.patch_w * depth;
    if (depth > 1) return store_runs<Item, CHANNELS>(out, pitch, values, 0, runs, length, table);
#pragma unroll 1
    for (int c = 0; c < CHANNELS; c++, out += tile.patch_pixels)
        store_runs<Item, 1>(out, pitch, values, c * runs * length, runs, length, table + c * 256);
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
    __shared__ u32 table[CHANNELS * 256];
    __shared__ u32 values[CHANNELS * TILE_PIXELS / 4 + 1];  // the last word is read and shifted away
    __shared__ typename Sampler::Line lines[TILE_LINES];

    for (int i = threadIdx.x; i < CHANNELS * 256; i += blockDim.x)
        table[i] = pass.table ? (u32)load_bits(pass.table, i, pass.out_bytes) : i % 256;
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
