// A pass, as gpuloader/core/passes.py defines it: its arguments, its tiles, and the slots that choose pixels.
//
// A block writes one tile of one row's output: the same rectangle of a few patches that lie side by side.
// Tiles have one size in a launch, so the work is split by output pixels whatever the sizes of the images.
#pragma once
#include "common.cuh"

enum Filter { NONE, NEAREST_CENTRED, NEAREST, LINEAR, CUBIC, AREA, LANCZOS, LINEAR_ANTIALIASED, CUBIC_ANTIALIASED };
enum Border { CONSTANT, EDGE, REFLECT, SYMMETRIC };
enum Dtype {
    BOOL, INT8, INT16, UINT8, UINT16, FLOAT16, BFLOAT16, FLOAT32,  // float32 holds each of these exactly
    INT32, INT64, UINT32, UINT64, FLOAT64,
};
enum Axis { Y, X };

enum Limits {
    TILE_COLUMNS = 256,  // and the most threads in a block
    TILE_LINES = 128,    // and the fewest
    TILE_PIXELS = 4096,
};

struct Geometry {
    i64 offset, stride_c, stride[2], window[2], resized[2], origin[2], step[2], low[2], high[2], out[2];
};

// One axis of one row: `Taps [outputs]`, then `Weight [most taps, outputs]`, so that neighbours read side by side.
struct alignas(8) Taps {
    int first, count;  // a count of 0 marks padding
};
union Weight {
    Taps taps;
    int whole;
    float single;
    double precise;
};

struct Pass {
    u8* out;
    const i64* out_offsets;  // [rows], in elements
    const u8* in;
    const i64* in_offsets;
    const Geometry* geometry;
    const i64* tile_ends;      // the running total of tiles, or null where each row has tiles_per_row
    const void* table;         // output dtype [channels, 256], or null
    const void* fill;          // input dtype [channels], or null for zero
    const float* arithmetic;   // [steps, 1 + channels]: the operation, then its operands
    Weight* weights;           // made by pass_weights
    const i64* weight_starts;  // [rows, 2]: where each axis begins in `weights`
    int rows, tiles_per_row, channels, filter, border, steps, planar;
    int in_dtype, in_bytes, out_dtype, out_bytes;
    int grid_h, grid_w, tile_h, tile_w, tile_patches;
};
static_assert(sizeof(Pass) == 152, "must match PASS in backends/cuda/passes.py");

struct Tile {
    u32 row;
    int top, left;      // in the output before it is cut into patches
    int h, w, patches;  // with more than one patch, `w` is a patch's whole width
    int patch_w;
    i64 patch_pixels;
    i64 start;  // of the tile in `out`, in elements
};

INLINE Tile find_tile(const Pass& pass) {
    Tile tile;
    u32 number = blockIdx.x;
    tile.row = find_row(number, pass.tiles_per_row, pass.tile_ends, pass.rows);
    u32 patch_h = pass.geometry[tile.row].out[Y], patch_w = pass.geometry[tile.row].out[X];
    split(patch_h, pass.grid_h);
    split(patch_w, pass.grid_w);
    int x = 0, y = 0, patch_x = 0;
    if (number) {
        if (patch_w > pass.tile_w) x = split(number, (patch_w - 1) / pass.tile_w + 1) * pass.tile_w;
        if (pass.grid_w > 1) patch_x = split(number, (pass.grid_w - 1) / pass.tile_patches + 1) * pass.tile_patches;
        y = split(number, (patch_h - 1) / pass.tile_h + 1) * pass.tile_h;
    }
    int patch_y = number;
    tile.top = patch_y * patch_h + y;
    tile.left = patch_x * patch_w + x;
    tile.h = min(pass.tile_h, (int)patch_h - y);
    tile.w = min(pass.tile_w, (int)patch_w - x);
    tile.patches = min(pass.tile_patches, pass.grid_w - patch_x);
    tile.patch_w = patch_w;
    tile.patch_pixels = (i64)patch_h * patch_w;
    i64 patch = (i64)patch_y * pass.grid_w + patch_x, pixel = (i64)y * patch_w + x;
    tile.start = pass.out_offsets[tile.row] + patch * tile.patch_pixels * pass.channels;
    tile.start += pixel * (pass.planar ? 1 : pass.channels);
    return tile;
}

// The resampled line or column that an output one shows, or -1 for the fill.
INLINE int place(const Geometry& geometry, int axis, int index, int border) {
    int low = geometry.low[axis], size = (int)geometry.high[axis] - low;
    int at = (int)geometry.origin[axis] + index * (int)geometry.step[axis] - low;
    if (at >= 0 && at < size) return low + at;
    if (border == CONSTANT || size <= 0) return -1;
    if (border == EDGE || size == 1) return low + clamp(at, 0, size - 1);
    u32 repeats_edge = border == SYMMETRIC, period = 2u * (size - 1 + repeats_edge);
    u32 folded = (at < 0 ? -at - repeats_edge : at) % period;
    return low + (folded < (u32)size ? folded : period - repeats_edge - folded);
}

INLINE double opencv_scale(int size, int resized) { return 1.0 / ((double)resized / size); }

// Pillow adds up steps, so where a centre falls between two pixels, the rounding of that sum chooses.
INLINE int centred_tap(int index, int size, int resized) {
    long long twice = (2LL * index + 1) * size;
    if (twice % (2LL * resized) || size % resized == 0) return (int)(twice / (2LL * resized));
    double step = (double)size / resized, position = step / 2;
    for (int before = 0; before < index; before++) position += step;
    return (int)position;
}

// The window's line or column that an output one shows under the filters up to NEAREST, or -1 for the fill.
INLINE int point(const Pass& pass, const Geometry& geometry, int axis, int index) {
    int at = place(geometry, axis, index, pass.border);
    if (pass.filter == NONE || at < 0) return at;
    int size = geometry.window[axis];
    if (pass.filter == NEAREST_CENTRED) return centred_tap(at, size, geometry.resized[axis]);
    return min((int)(at * opencv_scale(size, geometry.resized[axis])), size - 1);
}
