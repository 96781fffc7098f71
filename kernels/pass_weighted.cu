// pass_weighted_<channels>: a uint8 pass under any filter whose taps pass_weights has listed.
// The contract is in pass_bytes.cuh.
#include "pass_bytes.cuh"
#include "resample.cuh"

struct Weighted {
    static constexpr int ROUND = 1;
    typedef Footprint Line;

    const Pass& pass;
    u32 row;
    i64 offset;
    Summing<int> summing;

    INLINE Weighted(const Pass& pass, u32 row)
        : pass(pass), row(row), offset(pass.geometry[row].offset), summing(pass, pass.geometry[row]) {}
    INLINE Line line(int y) const { return footprint(pass, row, Y, y); }
    INLINE Line column(int x) const { return footprint(pass, row, X, x); }

    template <int CHANNELS>
    INLINE void sample(int (&pixel)[CHANNELS], const u8* start, int stride_c, Line line, Line column) const {
        if (line.count && column.count) summing.bytes(pixel, start + offset, stride_c, line, column);
    }
};

extern "C" __global__ void __launch_bounds__(TILE_COLUMNS, 3) pass_weighted_1(Pass pass) {
    pass_bytes<1, Weighted>(pass);
}

extern "C" __global__ void __launch_bounds__(TILE_COLUMNS, 3) pass_weighted_3(Pass pass) {
    pass_bytes<3, Weighted>(pass);
}
