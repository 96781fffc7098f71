// pass_any_point, pass_any_weighted: a pass on any dtypes, channels and sizes, under NONE or NEAREST, or under a
// filter whose taps pass_weights has listed. pass_bytes.cuh has the fast form for uint8 images.
// Launch: one block per tile, whose threads take its elements in their output order.
// Reference: the cpu back end, matched exactly.
#include "numbers.cuh"
#include "resample.cuh"

enum Arithmetic { ADD, MULTIPLY, DIVIDE };

// One element of a uint16, float32 or float64 image.
INLINE u64 resample_real(
    const Pass& pass, Sum sum, float scale, const u8* window, i64 stride_y, i64 stride_x, Footprint down, Footprint across) {
    bool whole = pass.in_dtype == UINT16, wide = pass.in_dtype == FLOAT64;
    float single = 0;
    double precise = 0;
#pragma unroll 1
    for (int y = 0; y < down.count; y++) {
        i64 at = (down.first + y) * stride_y + across.first * stride_x;
        float single_line = 0;
        double line = 0;
#pragma unroll 1
        for (int x = 0; x < across.count; x++, at += stride_x) {
            float value = wide ? 0 : whole ? ((const u16*)window)[at] : ((const float*)window)[at];
            if (sum == SINGLE) single_line = add(single_line, multiply(value, across[x].single));
            else line += (wide ? ((const double*)window)[at] : widen(value)) * across[x].precise;
        }
        // Pillow stores an image between the two axes.
        if (sum == SINGLE) single = add(single, multiply(single_line, down[y].single));
        else precise += (wide ? line : whole ? clamp((int)rint(line), 0, 65535) : widen(narrow(line))) * down[y].precise;
    }
    if (wide) return __double_as_longlong(precise * scale);
    single = multiply(single, scale);
    if (whole) return clamp(sum == SINGLE ? (int)rintf(single) : (int)rint(precise), 0, 65535);
    return __float_as_uint(sum == SINGLE ? single : narrow(precise));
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
        if (lines[y] >= 0 && columns[x] >= 0)
            bits = load_bits(pass.in, start + lines[y] * stride_y + columns[x] * stride_x + channel * stride_c, pass.in_bytes);
    });
}

extern "C" __global__ void __launch_bounds__(TILE_COLUMNS, 2) pass_any_weighted(Pass pass) {
    Tile tile = find_tile(pass);
    const Geometry& geometry = pass.geometry[tile.row];
    Sum sum = sum_of(pass, geometry);
    float scale = sum_scale(pass, geometry);
    i64 start = pass.in_offsets[tile.row] + geometry.offset;
    i64 stride_y = geometry.stride[Y], stride_x = geometry.stride[X], stride_c = geometry.stride_c;
    write_tile(pass, tile, [&](u32 y, u32 x, u32 channel, u64& bits) {
        Footprint down = footprint(pass, tile.row, Y, tile.top + y), across = footprint(pass, tile.row, X, tile.left + x);
        if (!down.count || !across.count) return;
        const u8* window = pass.in + (start + channel * stride_c) * pass.in_bytes;
        if (pass.in_dtype != UINT8) {
            bits = resample_real(pass, sum, scale, window, stride_y, stride_x, down, across);
            return;
        }
        int pixel[1];
        resample_bytes(pixel, sum, scale, window, stride_y, stride_x, stride_c, (int)geometry.window[Y], down, across);
        bits = pixel[0];
    });
}
