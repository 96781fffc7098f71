// From a block's symbols to its samples. Coefficients never leave shared memory.
#pragma once
#include "jpeg_index.cuh"

namespace jpeg {

// Where each coefficient of the zigzag order lies in the block, row by row.
__device__ const u8 NATURAL_ORDER[64] = {
    0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,  12, 19, 26, 33, 40, 48,
    41, 34, 27, 20, 13, 6,  7,  14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23,
    30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63,
};

// libjpeg-turbo's SIMD code adds two inputs of a pass in 16 bits. It is exact while they lie in [-LIMIT, LIMIT), and
// pictures stay under half of that.
constexpr u32 LIMIT = 1 << 14;

struct alignas(4) Pair {
    short left, right;
};

// The Loeffler-Ligtenberg-Moschytz inverse DCT with the 13-bit constants of libjpeg's "islow". Unsigned, because
// partial sums may wrap.
template <int SHIFT>
__device__ __forceinline__ void inverse_dct(int (&values)[8], u32 offset) {
    u32 in[8];
    for (int i = 0; i < 8; ++i) in[i] = values[i];
    const u32 bias = (offset << SHIFT) + (1 << (SHIFT - 1));
    const u32 sum = (in[0] + in[4]) * 8192 + bias, difference = (in[0] - in[4]) * 8192 + bias;
    const u32 outer = in[2] * 10703 + in[6] * 4433, inner = in[2] * 4433 - in[6] * 10704;
    const u32 even[4] = {sum + outer, difference + inner, difference - inner, sum - outer};

    const u32 a = in[3] + in[7], b = in[1] + in[5];
    const u32 for_3_and_7 = b * 9633 - a * 6436, for_1_and_5 = a * 9633 + b * 6437;
    const u32 odd[4] = {
        for_1_and_5 + in[1] * 4926 - in[7] * 7373,
        for_3_and_7 + in[3] * 4177 - in[5] * 20995,
        for_1_and_5 - in[5] * 4176 - in[3] * 20995,
        for_3_and_7 - in[7] * 4927 - in[1] * 7373,
    };
    for (int i = 0; i < 4; ++i) {
        values[i] = int(even[i] + odd[i]) >> SHIFT;
        values[7 - i] = int(even[i] - odd[i]) >> SHIFT;
    }
}

// The number in scan order of a component's block.
__device__ __forceinline__ int block_number(const Image& image, int component, int y, int x) {
    if (component) return (y * image.mcus_x + x) * image.mcu_blocks() + image.luma_blocks() + component - 1;
    const int shift_y = image.sampling_y >> 1, shift_x = image.sampling_x >> 1;
    const int in_mcu = (y & (image.sampling_y - 1)) << shift_x | (x & (image.sampling_x - 1));
    return ((y >> shift_y) * image.mcus_x + (x >> shift_x)) * image.mcu_blocks() + in_mcu;
}

__device__ __forceinline__ short dc_of(Record record, int component, const Image& image, u8* scratch) {
    if (record.dc & DC_IS_WHOLE) return short(record.dc);
    const int chunk = (record.position - 1) / CHUNK_BITS;
    const u64 before = DcSums::join(at<TileSums>(scratch, image.sums)[chunk / TILE_CHUNKS].dc,
                                    at<Chunk>(scratch, image.chunks)[chunk].dc_before);
    return short(record.dc + DcSums::get(before, component));
}

}  // namespace jpeg

// jpeg_transform: decode, dequantise and transform the blocks that the window needs.
//   scratch   gets the planes
//   progress  is declined if a value is outside LIMIT
//   owners    the image of each group
// Launch: TRANSFORM_THREADS threads, one for each block. Each plane starts a new group.
// Reference: libjpeg-turbo's jpeg_idct_islow, matched exactly.
extern "C" __global__ void __launch_bounds__(jpeg::TRANSFORM_THREADS, 8)
    jpeg_transform(unsigned char* scratch, jpeg::Progress* progress, const jpeg::Image* __restrict__ images,
                   const int* __restrict__ owners, const unsigned char* __restrict__ files) {
    using namespace jpeg;
    __shared__ Table table;
    __shared__ Pair pairs[32][TRANSFORM_THREADS];  // a thread's block lies in one bank
    __shared__ u32 places[64];                     // in zigzag order: the byte offset in `pairs`, over the quantiser
    const Image& image = images[owners[blockIdx.x]];
    Progress& state = progress[owners[blockIdx.x]];
    const int own = threadIdx.x;
    int group = blockIdx.x - image.first_group[1], component = 0;
    for (; group * TRANSFORM_THREADS >= image.extents[component != 0].blocks(); ++component) {
        group -= (image.extents[component != 0].blocks() + TRANSFORM_THREADS - 1) / TRANSFORM_THREADS;
    }

    load_tables(&table, at<Table>(scratch, image.tables) + 2 * component + 1, 1);
    if (own < 64) {
        const u32 place = NATURAL_ORDER[own] / 2 * sizeof(pairs[0]) + NATURAL_ORDER[own] % 2 * sizeof(short);
        places[own] = place << 8 | files[image.file + image.quant[component] + own];
    }
    for (int i = 0; i < 32; ++i) pairs[i][own] = {0, 0};
    __syncthreads();

    // After the barrier, because other groups may decline the image while this one reads the flag.
    const Extent extent = image.extents[component != 0];
    const u32 index = group * TRANSFORM_THREADS + own, across = extent.pitch() / 8;
    if (index >= u32(extent.blocks()) || state.declined) return;
    const int y = index / across, x = index % across;
    const int number = block_number(image, component, extent.top() / 8 + y, extent.left() / 8 + x);
    const Record record = at<Record>(scratch, image.records)[number - image.first_record];

    BitReader<u32> reader(at<u32>(scratch, image.stream), record.position);
    u32 reach = 0;  // under 2 * LIMIT while all values are within LIMIT
    auto store = [&](u32 along, int value) {
        const u32 place = places[along / STEP];
        value *= int(place & 0xFF);
        reach |= value + LIMIT;
        *reinterpret_cast<short*>(reinterpret_cast<u8*>(&pairs[0][own]) + (place >> 8)) = short(value);
    };
    store(0, dc_of(record, component, image, scratch));
    // The symbol after a full block is not this block's, but any symbol leads past the end from there.
    for (u32 along = 0;;) {
        u32 bits = reader.peek(), symbol = find_symbol(table, 2 * component + 1, bits, image, files);
        if (along + move_of(symbol) > 63 * STEP) break;
        do {
            reader.move_to(reader.position + length_of(symbol));
            along += move_of(symbol);
            store(along, value_of(symbol, bits));
            bits = reader.peek(), symbol = look_up(table, bits);
        } while ((along + move_of(symbol) <= 63 * STEP) & (symbol != 0));
    }

#pragma unroll 1
    for (int column = 0; column < 4; ++column) {
        int left[8], right[8];
        for (int row = 0; row < 8; ++row) {
            const Pair pair = pairs[4 * row + column][own];
            left[row] = pair.left, right[row] = pair.right;
        }
        inverse_dct<11>(left, 0);
        inverse_dct<11>(right, 0);
        for (int row = 0; row < 8; ++row) {
            reach |= (left[row] + LIMIT) | (right[row] + LIMIT);
            pairs[4 * row + column][own] = {short(left[row]), short(right[row])};
        }
    }
    if (reach >= 2 * LIMIT) state.declined = 1;

    uint2* samples = at<uint2>(scratch, image.planes[component]) + i64(y) * 8 * across + x;
#pragma unroll 2
    for (int row = 0; row < 8; ++row, samples += across) {
        int values[8];
        for (int column = 0; column < 4; ++column) {
            const Pair pair = pairs[4 * row + column][own];
            values[2 * column] = pair.left, values[2 * column + 1] = pair.right;
        }
        inverse_dct<18>(values, 128);
        *samples = uint2{pack_clamped(values[0], values[1], values[2], values[3]),
                         pack_clamped(values[4], values[5], values[6], values[7])};
    }
}
