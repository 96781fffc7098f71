// Decoding one chunk of the stream from a given state. A chunk owns the symbols that end in it.
#pragma once
#include "jpeg_huffman.cuh"

namespace jpeg {

// The decoder between two chunks, in 16 bits.
struct State {
    int back;   // how many bits before the chunk the next symbol starts
    u32 along;  // the next coefficient of the block, times STEP
    int turn;   // the block of the MCU: luma counts up to 0, Cb is 1 and Cr is 2

    __device__ __forceinline__ u32 packed() const { return (back & 31) | along | (turn + 3) << 11; }
    static __device__ __forceinline__ State unpacked(u32 bits) {
        return {int(bits & 31), bits & (63 * STEP), int(bits >> 11 & 7) - 3};
    }
};

constexpr int TURN = 2 * sizeof(Table);

// A state as the symbol loop keeps it. `turn` and `table` count bytes of tables.
struct Place {
    u32 along;
    int turn;
    u32 table;

    static __device__ __forceinline__ Place of(State state) {
        return {state.along, state.turn * TURN, max(state.turn, 0) * TURN + (state.along ? u32(sizeof(Table)) : 0)};
    }
    __device__ __forceinline__ State state(int back) const { return {back, along, turn / TURN}; }
};

// Chunk::end holds a packed state and a number of blocks.
__device__ __forceinline__ u32 state_of(u32 end) { return end & 0xFFFF; }
__device__ __forceinline__ u32 blocks_of(u32 end) { return end >> 16; }

// In shared memory, a chunk follows a copy of the word before it. The odd length also spreads chunks over the banks.
constexpr int STAGED_WORDS = CHUNK_WORDS + 1;
constexpr int READ_AHEAD_WORDS = 3;

// The whole group copies `count` chunks to shared memory; the caller synchronises.
__device__ __forceinline__ void stage_chunks(u32* staged, const u32* stream, int first, int count) {
    const u32* words = stream + first * CHUNK_WORDS;
#pragma unroll 4
    for (int i = threadIdx.x; i < count * (CHUNK_WORDS / 4); i += blockDim.x) {
        const uint4 four = reinterpret_cast<const uint4*>(words)[i];
        u32* to = staged + 4 * i + i / (CHUNK_WORDS / 4) + 1;
        to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
    }
    const int chunk = threadIdx.x;
    if (chunk < count) staged[chunk * STAGED_WORDS] = first + chunk ? words[chunk * CHUNK_WORDS - 1] : 0;
}

struct Scan {
    const Image& image;
    const u8* files;
    const Table* tables;  // in shared memory
    u32* staged;          // likewise
    const int* segment_ends;
    int first_turn, last_turn;

    // The first segment that ends after the chunk's start. Chunk 0 also takes those that end at bit 0.
    __device__ __forceinline__ int segment_at(int chunk) const {
        int low = 0, high = chunk ? image.segments - 1 : 0;
        while (low < high) {
            const int middle = (low + high) >> 1;
            if (segment_ends[middle] > chunk * CHUNK_BITS) {
                high = middle;
            } else {
                low = middle + 1;
            }
        }
        return low;
    }

    __device__ __forceinline__ const Table& table_at(Place place) const {
        return *reinterpret_cast<const Table*>(reinterpret_cast<const u8*>(tables) + place.table);
    }
    __device__ __forceinline__ u32 symbol_at(Place place, u32 bits) const {
        return find_symbol(table_at(place), place.table / sizeof(Table), bits, image, files);
    }

    // The place after a symbol that leads to `along`. It only selects, because a warp would run both sides of a branch.
    __device__ __forceinline__ Place after(Place place, u32 along) const {
        const bool ends = along >= 64 * STEP;
        const int next = place.turn == last_turn * TURN ? first_turn * TURN : place.turn + TURN;
        const u32 table = ends ? max(next, 0) : place.table | u32(sizeof(Table));
        return {ends ? 0 : along, ends ? next : place.turn, table};
    }

    // Decodes `chunk`, which is staged in `slot`, tells `visitor` of each symbol and segment end, and returns the state
    // after it. Any bits and any state are safe: each symbol takes at least a bit, and none passes the chunk's end.
    template <class Visitor>
    __device__ __forceinline__ State decode(int chunk, int slot, State start, Visitor& visitor) const {
        // Positions count bits from the start of `staged`, to save work in the loop.
        const int end = (slot + 1) * STAGED_WORDS * 32, origin = chunk * CHUNK_BITS - (end - CHUNK_BITS);
        int position = end - CHUNK_BITS - start.back;
        Place place = Place::of(start);
        for (int segment = segment_at(chunk); segment < image.segments; ++segment) {
            const int bits_left = segment_ends[segment] - chunk * CHUNK_BITS;
            const int limit = end - CHUNK_BITS + min(bits_left, CHUNK_BITS);
            BitReader<volatile u32> reader(staged, position);
            for (;;) {
                u32 bits = reader.peek(), symbol = symbol_at(place, bits);
                // Bits past the limit cannot change a symbol that fits. No code is all ones, so padding never fits.
                int target = reader.position + length_of(symbol);
                if (target > limit) break;
                do {
                    reader.move_to(target);
                    const u32 along = place.along + move_of(symbol);
                    visitor.symbol(symbol, bits, place, origin + target, along);
                    visitor.block += along >= 64 * STEP;
                    place = after(place, along);
                    bits = reader.peek(), symbol = look_up(table_at(place), bits);
                    target += length_of(symbol);
                } while ((target <= limit) & (symbol != 0));
            }
            position = reader.position;
            if (bits_left > CHUNK_BITS) break;
            visitor.segment_end(segment, place.along, limit - position);
            position = limit, place = Place::of({0, 0, first_turn});
        }
        return place.state(end - position);
    }
};

}  // namespace jpeg
