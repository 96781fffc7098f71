// pass_any_point, pass_any_weighted: a pass on any dtypes, channels and sizes, under a filter up to NEAREST or a
// filter whose taps pass_weights has listed. pass_bytes.cuh has the fast form for uint8 images.
// Launch: one block per tile, whose threads take its elements in their output order.
// Reference: the cpu back end, matched exactly.
#include "numbers.cuh"
#include "resample.cuh"

enum Arithmetic { ADD, MULTIPLY, DIVIDE };

// One element of a uint16, float32 or float64 image.
INLINE u64 resample_real(int dtype, const Summing<i64>& summing, const u8* window, Footprint y, Footprint x) {
    Footprint inner = summing.along(y, x), outer = summing.between(y, x);
    bool whole = dtype == UINT16, wide = dtype == FLOAT64, in_singles = summing.sum == SINGLE;
    float single = 0;
    double precise = 0;
#pragma unroll 1
    for (int index = 0; index < outer.count; index++) {
        i64 at = (outer.first + index) * summing.stride_lines + inner.first * summing.stride_along;
        float single_line = 0;
        double line = 0;
#pragma unroll 1
        for (int tap = 0; tap < inner.count; tap++, at += summing.stride_along) {
            float value = wide ? 0 : whole ? ((const u16*)window)[at] : ((const float*)window)[at];
            if (in_singles) single_line = add(single_line, multiply(value, inner[tap].single));
            else line += (wide ? ((const double*)window)[at] : widen(value)) * inner[tap].precise;
        }
        if (in_singles) {
            single = add(single, multiply(single_line, outer[index].single));
            continue;
        }
        // Pillow stores an image between the two axes, and rounds halves up.
        if (!wide) line = whole ? clamp((int)(line + 0.5), 0, 65535) : widen(narrow(line));
        precise += line * outer[index].precise;
    }
    if (wide) return __double_as_longlong(precise * summing.scale);
    single = multiply(single, summing.scale);
    if (whole) return clamp(in_singles ? (int)rintf(single) : (int)(precise + 0.5), 0, 65535);
    return __float_as_uint(in_singles ? single : narrow(precise));
}

INLINE u64 convert(const Pass& pass, u64 bits, u32 channel) {
    if (pass.table) return load_bits(pass.table, (i64)channel * 256 + bits, pass.out_bytes);
    if (!pass.steps) return cast(bits, pass.in_dtype, pass.out_dtype);
    float value = as_float(bits, pass.in_dtype);
    const float* step = pass.arithmetic;
    for (int done = 0; done < pass.steps; done++, step += 1 + pass.channels) {
        float operation = step[0], operand = step[1 + channel];
        value = operation == (float)ADD        ? add(value, operand)
                : operation == (float)MULTIPLY ? multiply(value, operand)
                                               : divide(value, operand);
    }
    return cast_float(value, pass.out_dtype);
}

// Stores `sample(y, column, channel, bits)` for each element of the tile; it leaves `bits` alone for padding.
template <class Sample>
INLINE void write_tile(const Pass& pass, const Tile& tile, Sample sample) {
    u32 depth = pass.planar ? 1 : pass.channels, planes = pass.planar ? pass.channels : 1;
    u32 elements = (u32)tile.patches * tile.h * tile.w * pass.channels;
    for (u32 element = threadIdx.x; element < elements; element += blockDim.x) {
        u32 patch = element, lane = split(patch, depth), x = split(patch, tile.w), y = split(patch, tile.h);
        u32 plane = split(patch, planes), channel = lane + plane;
        i64 at = ((i64)patch * pass.channels + plane) * tile.patch_pixels + ((i64)y * tile.patch_w + x) * depth + lane;
        u64 bits = pass.fill ? load_bits(pass.fill, channel, pass.in_bytes) : 0;
        sample(y, patch * tile.w + x, channel, bits);
        store_bits(pass.out, tile.start + at, pass.out_bytes, convert(pass, bits, channel));
    }
}

extern "C" __global__ void __launch_bounds__(TILE_COLUMNS) pass_any_point(Pass pass) {
    __shared__ int lines[TILE_LINES], columns[TILE_COLUMNS];

    Tile tile = find_tile(pass);
    const Geometry& geometry = pass.geometry[tile.row];
    int index = threadIdx.x;
    if (index < tile.h) lines[index] = point(pass, geometry, Y, tile.top + index);
    if (index < tile.w * tile.patches) columns[index] = point(pass, geometry, X, tile.left + index);
    __syncthreads();

    i64 start = pass.in_offsets[tile.row] + geometry.offset;
    i64 stride_y = geometry.stride[Y], stride_x = geometry.stride[X], stride_c = geometry.stride_c;
    write_tile(pass, tile, [&](u32 y, u32 x, u32 channel, u64& bits) {
        i64 at = start + lines[y] * stride_y + columns[x] * stride_x + channel * stride_c;
        if (lines[y] >= 0 && columns[x] >= 0) bits = load_bits(pass.in, at, pass.in_bytes);
    });
}

extern "C" __global__ void __launch_bounds__(TILE_COLUMNS, 2) pass_any_weighted(Pass pass) {
    Tile tile = find_tile(pass);
    const Geometry& geometry = pass.geometry[tile.row];
    Summing<i64> summing(pass, geometry);
    i64 start = pass.in_offsets[tile.row] + geometry.offset, stride_c = geometry.stride_c;
    write_tile(pass, tile, [&](u32 y, u32 x, u32 channel, u64& bits) {
        Footprint line = footprint(pass, tile.row, Y, tile.top + y);
        Footprint column = footprint(pass, tile.row, X, tile.left + x);
        if (!line.count || !column.count) return;
        const u8* window = pass.in + (start + channel * stride_c) * pass.in_bytes;
        int pixel[1];
        if (pass.in_dtype == UINT8) summing.bytes(pixel, window, stride_c, line, column), bits = pixel[0];
        else bits = resample_real(pass.in_dtype, summing, window, line, column);
    });
}
