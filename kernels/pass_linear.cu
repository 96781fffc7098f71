// pass_linear_<channels>: a uint8 pass under LINEAR. The contract is in pass_bytes.cuh.
#include "pass_bytes.cuh"
#include "resample.cuh"

struct Linear {
    static constexpr int ROUND = 2;
    struct alignas(16) Line {
        u32 first, second;  // offsets in the row
        int near, far;      // their weights; `near` is negative for padding
    };

    const Pass& pass;
    const Geometry& geometry;

    INLINE Linear(const Pass& pass, u32 row) : pass(pass), geometry(pass.geometry[row]) {}
    INLINE Line along(int axis, int index) const {
        int at = place(geometry, axis, index, pass.border), size = geometry.window[axis];
        if (at < 0) return {0, 0, -1, 0};
        int near, far, first = linear_taps(LINEAR, axis, at, size, geometry.resized[axis], near, far);
        u32 stride = geometry.stride[axis], start = axis == X ? geometry.offset : 0;
        int second = clamp(first + (far != 0), 0, size - 1);
        return {start + clamp(first, 0, size - 1) * stride, start + second * stride, near, far};
    }
    INLINE Line line(int y) const { return along(Y, y); }
    INLINE Line column(int x) const { return along(X, x); }

    // Padding reads the row's first bytes and drops the result: with no branch, a round's loads go out together.
    template <int CHANNELS>
    INLINE void sample(int (&pixel)[CHANNELS], const u8* row, int stride_c, Line line, Line column) const {
        u32 shown = ~((line.near | column.near) >> 31);
        if (stride_c != 1) stride_c &= shown;
        const u8* above_left = row + ((line.first + column.first) & shown);
        const u8* above_right = row + ((line.first + column.second) & shown);
        const u8* below_left = row + ((line.second + column.first) & shown);
        const u8* below_right = row + ((line.second + column.second) & shown);
        for (int c = 0; c < CHANNELS; c++) {
            int above = above_left[c * stride_c] * column.near + above_right[c * stride_c] * column.far;
            int below = below_left[c * stride_c] * column.near + below_right[c * stride_c] * column.far;
            int value = linear_down(line.near, above, line.far, below);
            pixel[c] = shown ? value : pixel[c];
        }
    }
};

extern "C" __global__ void __launch_bounds__(TILE_COLUMNS, 4) pass_linear_1(Pass pass) { pass_bytes<1, Linear>(pass); }
extern "C" __global__ void __launch_bounds__(TILE_COLUMNS, 4) pass_linear_3(Pass pass) { pass_bytes<3, Linear>(pass); }
