// pass_point_<channels>: a uint8 pass under a filter up to NEAREST. The contract is in pass_bytes.cuh.
#include "pass_bytes.cuh"

struct Point {
    static constexpr int ROUND = 4;
    struct alignas(8) Line {
        u32 offset, shown;
    };

    const Pass& pass;
    const Geometry& geometry;

    INLINE Point(const Pass& pass, u32 row) : pass(pass), geometry(pass.geometry[row]) {}
    INLINE Line along(int axis, int index) const {
        int at = point(pass, geometry, axis, index);
        return {at * (u32)geometry.stride[axis] + (axis == X ? (u32)geometry.offset : 0), at >= 0};
    }
    INLINE Line line(int y) const { return along(Y, y); }
    INLINE Line column(int x) const { return along(X, x); }

    template <int CHANNELS>
    INLINE void sample(int (&pixel)[CHANNELS], const u8* row, int stride_c, Line line, Line column) const {
        const u8* at = row + (line.offset + column.offset);
        if (line.shown && column.shown)
            for (int c = 0; c < CHANNELS; c++) pixel[c] = at[c * stride_c];
    }
};

extern "C" __global__ void __launch_bounds__(TILE_COLUMNS, 4) pass_point_1(Pass pass) { pass_bytes<1, Point>(pass); }
extern "C" __global__ void __launch_bounds__(TILE_COLUMNS, 4) pass_point_3(Pass pass) { pass_bytes<3, Point>(pass); }
