// Decoding only to learn states: through a chunk, or in one leap across a flat area.
#pragma once
#include "jpeg_chunk.cuh"

namespace jpeg {

constexpr u32 UNKNOWN = 0xFFFF;  // in place of a packed state

struct Skimmer {
    u32 block = 0;
    Overshoots overshoots;

    __device__ __forceinline__ void symbol(u32, u32, Place, int, u32 along) { overshoots.see(along); }
    __device__ __forceinline__ void segment_end(int, u32, int) {}
};

struct Skimmed {
    u32 end;  // as Chunk::end
    bool overshoots;
};

__device__ __forceinline__ Skimmed skim(const Scan& scan, int chunk, int slot, u32 start) {
    Skimmer skimmer;
    const u32 state = scan.decode(chunk, slot, State::unpacked(start), skimmer).packed();
    return {state | skimmer.block << 16, skimmer.overshoots.any()};
}

// Where all components share their tables, nothing in the stream shows whose turn it is, and a wrong guess would never
// be corrected. The turn does not matter then, and is left out of the state.
__device__ __forceinline__ Scan scan_to_skim(const Image& image, const u8* files, const Table* tables, u32* staged,
                                             u8* scratch) {
    bool alike = true;
    for (int number = 2; number < 2 * image.components; ++number) {
        alike &= image.huffman[number] == image.huffman[number - 2];
    }
    const int* segment_ends = at<int>(scratch, image.segment_ends);
    return {image, files, tables, staged, segment_ends, alike ? 0 : 1 - image.luma_blocks(), alike ? 0 : 2};
}

__device__ __forceinline__ u32 first_state(const Scan& scan) { return State{0, 0, scan.first_turn}.packed(); }

// A flat area repeats a few bits, so a decoder that enters it out of step stays so, and overshoots nothing.
// A chunk counts as flat once the bits have repeated, every 64 or fewer, for this many chunks before it.
constexpr int FLAT_AFTER_CHUNKS = 2;

__device__ __forceinline__ bool is_flat(const Scan& scan, const u32* stream, int chunk) {
    const int first = chunk - FLAT_AFTER_CHUNKS;
    if (first < 0 || scan.segment_ends[scan.segment_at(first)] <= (chunk + 1) * CHUNK_BITS) return false;
    const u32* words = stream + first * CHUNK_WORDS;
    // Whether a word comes again 64 - `shift` bits later. Each shorter period has a multiple among those.
    auto recurs = [&](int word, int shift) {
        return __funnelshift_r(words[word + 2], words[word + 1], shift) == words[word];
    };
    u32 shifts = 0;
    for (int shift = 0; shift < 32; ++shift) shifts |= u32(recurs(0, shift)) << shift;
    while (shifts && !recurs(1, __ffs(shifts) - 1)) shifts &= shifts - 1;
    if (!shifts) return false;
    for (int word = 2; word < (FLAT_AFTER_CHUNKS + 1) * CHUNK_WORDS - 2; ++word) {
        if (!recurs(word, __ffs(shifts) - 1)) return false;
    }
    return true;
}

constexpr int MAX_CYCLE_BITS = CHUNK_BITS / 4;

// The state at the start of chunk `to`, if all is flat from chunk `from`, which starts in `start`. The decoder goes
// round a cycle there, most often of one MCU, so only the remainder is decoded. UNKNOWN if no cycle shows.
__device__ __forceinline__ u32 leap(const Scan& scan, const u32* stream, int from, u32 start, int to) {
    const State state = State::unpacked(start);
    const int origin = from * CHUNK_BITS - state.back;
    auto bits_at = [&](int position) {
        return __funnelshift_l(stream[(position >> 5) + 1], stream[position >> 5], position);
    };
    Place place = Place::of(state);
    int position = origin, limit = origin + MAX_CYCLE_BITS;
    for (bool has_cycle = false;;) {
        const u32 symbol = scan.symbol_at(place, bits_at(position));
        if (position + length_of(symbol) > limit) return has_cycle ? place.state(limit - position).packed() : UNKNOWN;
        position += length_of(symbol), place = scan.after(place, place.along + move_of(symbol));
        if (!has_cycle && place.state(state.back).packed() == start && bits_at(position) == bits_at(origin) &&
            bits_at(position + 32) == bits_at(origin + 32)) {
            has_cycle = true;
            limit = position + state.back + (to - from) * CHUNK_BITS % (position - origin);
        }
    }
}

}  // namespace jpeg
