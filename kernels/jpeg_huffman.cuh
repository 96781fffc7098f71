// Huffman tables, and reading symbols with them.
#pragma once
#include "jpeg_batch.cuh"

namespace jpeg {

// A symbol is 16 bits: its length with its value (5), how far it moves along the block (7), the value's size (4).
// The move is left in place, so positions in a block count in steps of STEP.
constexpr u32 STEP = 1 << 5;
constexpr u32 END_OF_BLOCK = 127;  // further than any run can overshoot, so that the two can be told apart

// An invalid code overshoots the block's end from anywhere, so one check finds both faults.
__device__ __forceinline__ u32 invalid(bool is_ac) { return (is_ac ? 64 : 65) * STEP | 16; }

// Sees where each symbol leads in its block.
struct Overshoots {
    u32 least = ~0u;  // past the block's end, less one; wraps within the block

    __device__ __forceinline__ void see(u32 along) { least = min(least, along - 65 * STEP); }
    __device__ __forceinline__ bool any() const { return least < (END_OF_BLOCK + 1 - 65) * STEP; }
};

__device__ __forceinline__ int length_of(u32 symbol) { return symbol & 31; }
__device__ __forceinline__ u32 move_of(u32 symbol) { return symbol & (127 * STEP); }

// The signed value that follows the code at the top of `bits`.
__device__ __forceinline__ int value_of(u32 symbol, u32 bits) {
    const u32 size = symbol >> 12;
    const u32 rest = bits << (length_of(symbol) - size);
    const int value = __funnelshift_l(rest, 0, size);
    return int(rest) < 0 ? value : value + 1 - (1 << size);
}

// The symbol whose code starts the 16 bits of `code`, from a table as the file stores it; 0 if it needs more than
// `known_bits` of them.
__device__ __forceinline__ u32 search(const u8* stored, bool is_ac, u32 code, int known_bits) {
    int index = 16;
#pragma unroll 1
    for (int length = 1; length <= 16; ++length) {
        const u32 count = stored[length - 1], rank = code >> (16 - length);
        if (rank < count) {
            if (length > known_bits) return 0;
            const u32 byte = stored[index + rank], run = byte >> 4, size = byte & 15;
            if (!is_ac) return byte > 11 ? invalid(is_ac) : size << 12 | STEP | (length + size);
            if (byte == 0) return END_OF_BLOCK * STEP | length;
            if (size > 10 || (size == 0 && run != 15)) return invalid(is_ac);
            return size << 12 | (run + 1) * STEP | (length + size);
        }
        code -= count << (16 - length);
        index += count;
    }
    return invalid(is_ac);
}

// Long codes crowd at the top of the code space, so a table tells 9 bits apart below MIDDLE, 13 bits from there, and
// all 16 from FINE. The three index formulas cross at those points, so the right one is the largest: one look-up and
// no branch. The few codes that are too long for their part have the entry 0 and are searched for.
constexpr int TABLE_ENTRIES = 1024;
constexpr int MIDDLE = 0xF700, FINE = 0xFF00;
constexpr int MIDDLE_ENTRY = MIDDLE >> 7, FINE_ENTRY = MIDDLE_ENTRY + ((FINE - MIDDLE) >> 3);
static_assert(FINE_ENTRY + 0x10000 - FINE <= TABLE_ENTRIES, "a table holds its three parts");

struct alignas(16) Table {
    u16 entries[TABLE_ENTRIES];
};

__device__ __forceinline__ u32 table_entry(const u8* stored, bool is_ac, int entry) {
    if (entry < MIDDLE_ENTRY) return search(stored, is_ac, entry << 7, 9);
    if (entry < FINE_ENTRY) return search(stored, is_ac, MIDDLE + ((entry - MIDDLE_ENTRY) << 3), 13);
    return search(stored, is_ac, min(FINE + entry - FINE_ENTRY, 0xFFFF), 16);
}

// The symbol at the top of `bits`, or 0. `table` is in shared memory. Symbol loops use this, and leave by their one
// branch when they get 0, so that the search costs them none.
__device__ __forceinline__ u32 look_up(const Table& table, u32 bits) {
    const int middle = int(bits >> 19) + (MIDDLE_ENTRY - (MIDDLE >> 3)), fine = int(bits >> 16) + (FINE_ENTRY - FINE);
    return table.entries[max(max(int(bits >> 23), middle), fine)];
}

// Never 0. `number` is the table's index in `image.huffman`.
__device__ __forceinline__ u32 find_symbol(const Table& table, int number, u32 bits, const Image& image,
                                           const u8* files) {
    if (const u32 symbol = look_up(table, bits)) return symbol;
    return search(files + image.file + image.huffman[number], number & 1, bits >> 16, 16);
}

// The whole group copies tables to shared memory; the caller synchronises.
__device__ __forceinline__ void load_tables(Table* to, const Table* from, int count) {
    for (int i = threadIdx.x; i < count * int(sizeof(Table) / 16); i += blockDim.x) {
        reinterpret_cast<uint4*>(to)[i] = reinterpret_cast<const uint4*>(from)[i];
    }
}

// Reads words whose first bit is the highest. The two words after the one at `position` must be readable.
template <class Word>
struct BitReader {
    const Word* words;
    int position, word;
    u32 current, next, ahead;

    __device__ __forceinline__ BitReader(const u32* words, int position)
        : words(words), position(position), word(position >> 5), current(words[word]), next(words[word + 1]) {}

    // Also loads the word that `move_to` may need, so that this load and the table's wait at the same time. Unless
    // `Word` is volatile, the compiler may put it off. Volatile global loads would skip the L1 cache.
    __device__ __forceinline__ u32 peek() {
        ahead = words[word + 2];
        return __funnelshift_l(next, current, position);
    }

    // After `peek`, by at most 32 bits.
    __device__ __forceinline__ void move_to(int target) {
        const bool crosses = target >> 5 != word;
        current = crosses ? next : current, next = crosses ? ahead : next;
        position = target, word = target >> 5;
    }
};

}  // namespace jpeg
