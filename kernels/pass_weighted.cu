// pass_weighted_<channels>: a uint8 pass under any filter whose taps pass_weights has listed.
// The contract is in pass_bytes.cuh.
#include "pass_bytes.cuh"
#include "resample.cuh"

struct Weighted {
    static constexpr int ROUND = 1;
    static constexpr u32 KEPT_LINES = 16;  // enough to shrink 7 times under the linear filter, or 3 under the cubic
    typedef Footprint Line;

    const Pass& pass;
    u32 row;
    i64 offset;
    Summing<int> summing;
    mutable int oldest = 0, next = 0;  // the source lines that this thread has kept, up to but without `next`

    INLINE Weighted(const Pass& pass, u32 row)
        : pass(pass), row(row), offset(pass.geometry[row].offset), summing(pass, pass.geometry[row]) {}
    INLINE Line line(int y) const { return footprint(pass, row, Y, y); }
    INLINE Line column(int x) const { return footprint(pass, row, X, x); }

    template <int CHANNELS>
    INLINE void sample(int (&pixel)[CHANNELS], const u8* start, int stride_c, Line line, Line column) const {
        if (!line.count || !column.count) return;
        if (summing.sum == PILLOW_BYTES && !summing.turned && (u32)line.count <= KEPT_LINES)
            sum_kept_lines(pixel, start + offset, stride_c, line, column);
        else summing.bytes(pixel, start + offset, stride_c, line, column);
    }

    // Pillow rounds each source line's sum to bytes, so a pixel of it fits a word. The thread goes down its column
    // with a ring of those words, and sums each source line once for all the outputs that it lies under.
    template <int CHANNELS>
    INLINE void sum_kept_lines(int (&pixel)[CHANNELS], const u8* window, int stride_c, Line line, Line column) const {
        __shared__ u32 kept[KEPT_LINES][TILE_COLUMNS];
        if (line.first < oldest || line.first > next) next = line.first;
        oldest = line.first;
        int end = line.first + line.count;
        window += (i64)column.first * summing.stride_along;
#pragma unroll 1
        for (; next < end; next++) {
            int sums[CHANNELS] = {};
            summing.sum_along(sums, window + (i64)next * summing.stride_lines, stride_c, column, &Weight::whole);
            u32 word = 0;
            for (int c = 0; c < CHANNELS; c++) word |= round_to_byte(sums[c]) << 8 * c;
            kept[next % KEPT_LINES][threadIdx.x] = word;
        }
        u32 total[CHANNELS] = {};
#pragma unroll 1
        for (int index = line.first; index < end; index++) {
            u32 word = kept[index % KEPT_LINES][threadIdx.x], weight = line.next().whole;
            for (int c = 0; c < CHANNELS; c++) total[c] += weight * (word >> 8 * c & 255);
        }
        for (int c = 0; c < CHANNELS; c++) pixel[c] = round_to_byte(total[c]);
    }
};

extern "C" __global__ void __launch_bounds__(TILE_COLUMNS, 3) pass_weighted_1(Pass pass) {
    pass_bytes<1, Weighted>(pass);
}

#if __CUDA_ARCH__ >= 1000
#define COLOUR_BLOCKS 2  // Blackwell's code needs more than the 80 registers that three blocks leave
#else
#define COLOUR_BLOCKS 3
#endif
extern "C" __global__ void __launch_bounds__(TILE_COLUMNS, COLOUR_BLOCKS) pass_weighted_3(Pass pass) {
    pass_bytes<3, Weighted>(pass);
}
