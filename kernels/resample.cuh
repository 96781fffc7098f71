// Summing source pixels under their weights, with the roundings listed in gpuloader/backends/cpu/passes/weights.py.
#pragma once
#include "pass.cuh"

constexpr int OPENCV_BITS = 11;
constexpr int PILLOW_BITS = 22;

enum Sum { LINEAR_BYTES, OPENCV_BYTES, PILLOW_BYTES, SINGLE, PRECISE };

INLINE bool shrinks(const Geometry& geometry) {
    return geometry.window[Y] >= geometry.resized[Y] && geometry.window[X] >= geometry.resized[X];
}

// OpenCV's AREA is three filters: LINEAR where an axis grows, a plain mean for whole factors, and else a weighted one.
INLINE bool takes_mean(const Pass& pass, const Geometry& geometry) {
    u32 h = geometry.window[Y], w = geometry.window[X], new_h = geometry.resized[Y], new_w = geometry.resized[X];
    return pass.filter == AREA && new_h && new_w && h % new_h == 0 && w % new_w == 0;
}

INLINE Sum sum_of(const Pass& pass, const Geometry& geometry) {
    bool pillow = pass.filter >= LINEAR_ANTIALIASED;
    if (pass.in_dtype != UINT8) return pillow || pass.in_dtype == FLOAT64 ? PRECISE : SINGLE;
    if (pass.filter != AREA) return pillow ? PILLOW_BYTES : pass.filter == LINEAR ? LINEAR_BYTES : OPENCV_BYTES;
    bool halves = geometry.window[Y] == 2 * geometry.resized[Y] && geometry.window[X] == 2 * geometry.resized[X];
    return shrinks(geometry) && !halves ? SINGLE : LINEAR_BYTES;
}

// Pillow rounds between the axes, and starts with the one that leaves it less to do.
INLINE bool sums_down_first(const Pass& pass, const Geometry& geometry) {
    i64 lost_h = geometry.window[Y] - geometry.resized[Y], lost_w = geometry.window[X] - geometry.resized[X];
    return pass.filter >= LINEAR_ANTIALIASED && lost_h > 0 && lost_h > 2 * lost_w;
}

// What a floating-point sum is multiplied by at the end.
INLINE float sum_scale(const Pass& pass, const Geometry& geometry) {
    if (!takes_mean(pass, geometry)) return 1;
    u64 down = (u32)geometry.window[Y] / (u32)geometry.resized[Y];
    return 1 / (float)(down * ((u32)geometry.window[X] / (u32)geometry.resized[X]));
}

// The source pixel at or before a resized pixel's centre, which may be -1, and the distance from it.
INLINE int opencv_position(int filter, int index, int size, int resized, float& fraction) {
    double scale = opencv_scale(size, resized);
    if (filter == AREA) {
        int before = (int)(index * scale);
        float past = (float)((index + 1) - (before + 1) * ((double)resized / size));
        fraction = past <= 0 ? 0 : past - floorf(past);
        return before;
    }
    float centre = (float)((index + 0.5) * scale - 0.5);
    fraction = centre - floorf(centre);
    return (int)floorf(centre);
}

// The first of two source pixels, to be clamped, and their 11-bit weights. Only the X axis merges them at edges.
INLINE int linear_taps(int filter, int axis, int index, int size, int resized, int& near, int& far) {
    float fraction = 0;
    int first = size == resized ? index : opencv_position(filter, index, size, resized, fraction);
    if (axis == X && (first < 0 || first >= size - 1)) first = clamp(first, 0, size - 1), fraction = 0;
    near = (int)rintf((1 - fraction) * (1 << OPENCV_BITS));
    far = (int)rintf(fraction * (1 << OPENCV_BITS));
    return first;
}

INLINE int linear_down(int near, int above, int far, int below) {
    return ((near * (above >> 4) >> 16) + (far * (below >> 4) >> 16) + 2) >> 2;
}

INLINE int round_to_byte(u32 sum) { return clamp((int)(sum + (1 << (PILLOW_BITS - 1))) >> PILLOW_BITS, 0, 255); }

// One output line's or column's part of the table that pass_weights made.
struct Footprint {
    const Weight* weights;
    int first, count, outputs;

    INLINE const Weight& operator[](int tap) const { return weights[(i64)(tap + 1) * outputs]; }
    // The weights in turn, which saves a 64-bit multiplication for each. Indexing then counts from the one after.
    INLINE const Weight& next() { return *(weights += outputs); }
};

INLINE Footprint footprint(const Pass& pass, u32 row, int axis, int index) {
    const Weight* weights = pass.weights + pass.weight_starts[2 * (i64)row + axis] + index;
    return {weights, weights->taps.first, weights->taps.count, (int)pass.geometry[row].out[axis]};
}

// How to sum one row's pixels. "Along" is the axis that is summed first; it is X unless `turned`.
template <class Stride>
struct Summing {
    Sum sum;
    float scale;
    bool turned;
    int lines;  // in the window, on the other axis
    Stride stride_along, stride_lines;

    INLINE Summing(const Pass& pass, const Geometry& geometry)
        : sum(sum_of(pass, geometry)), scale(sum_scale(pass, geometry)), turned(sums_down_first(pass, geometry)) {
        lines = geometry.window[turned ? X : Y];
        stride_along = geometry.stride[turned ? Y : X], stride_lines = geometry.stride[turned ? X : Y];
    }

    INLINE Footprint along(Footprint y, Footprint x) const { return turned ? y : x; }
    INLINE Footprint between(Footprint y, Footprint x) const { return turned ? x : y; }

    // Adds each channel's sum along one source line to `line`. `at` points to the pixel under the first tap.
    template <int CHANNELS, class Number>
    INLINE void sum_along(
        Number (&line)[CHANNELS], const u8* at, Stride stride_c, Footprint inner, Number Weight::* weight) const {
#pragma unroll 1
        for (int left = inner.count; left > 0; left--, at += stride_along) {
            Number factor = inner.next().*weight;
            for (int c = 0; c < CHANNELS; c++) line[c] += at[c * stride_c] * factor;
        }
    }

    // Calls `add(weight, line)` for each source line under a pixel, where `line` has each channel's sum along it.
    template <int CHANNELS, class Number, class Add>
    INLINE void each_line(
        const u8* window, Stride stride_c, Footprint y, Footprint x, Number Weight::* weight, Add add) const {
        Footprint inner = along(y, x), outer = between(y, x);
        window += (i64)inner.first * stride_along;
#pragma unroll 1
        for (int index = outer.first; index < outer.first + outer.count; index++) {
            Number line[CHANNELS] = {};
            sum_along(line, window + (i64)clamp(index, 0, lines - 1) * stride_lines, stride_c, inner, weight);
            add(outer.next().*weight, line);
        }
    }

    // CHANNELS channels of a uint8 pixel. `window` points to the window's first pixel, which need not exist.
    template <int CHANNELS>
    INLINE void bytes(int (&pixel)[CHANNELS], const u8* window, Stride stride_c, Footprint y, Footprint x) const {
        if (sum == SINGLE) {
            float total[CHANNELS] = {};
            each_line<CHANNELS>(window, stride_c, y, x, &Weight::single, [&](float weight, const float* line) {
                for (int c = 0; c < CHANNELS; c++) total[c] += line[c] * weight;
            });
            for (int c = 0; c < CHANNELS; c++) pixel[c] = clamp((int)rintf(total[c] * scale), 0, 255);
            return;
        }
        u32 total[CHANNELS] = {};  // unsigned, because LANCZOS's partial sums may wrap
        each_line<CHANNELS>(window, stride_c, y, x, &Weight::whole, [&](int weight, const int* line) {
            for (int c = 0; c < CHANNELS; c++) {
                if (sum == LINEAR_BYTES) total[c] += weight * (line[c] >> 4) >> 16;
                else total[c] += (u32)weight * (sum == PILLOW_BYTES ? round_to_byte(line[c]) : line[c]);
            }
        });
        for (int c = 0; c < CHANNELS; c++)
            pixel[c] = sum == LINEAR_BYTES ? (total[c] + 2) >> 2 : round_to_byte(total[c]);
    }
};
