// What the pass and copy kernels share: integer names, and finding the row that a piece of work belongs to.
#pragma once

#define INLINE __device__ __forceinline__

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

// Gives `value % divisor` and leaves the quotient in `value`. Most divisors here exceed the value, which is cheap.
INLINE u32 split(u32& value, u32 divisor) {
    u32 quotient = 0;
    if (value >= divisor) quotient = divisor == 1 ? value : value / divisor;
    u32 remainder = value - quotient * divisor;
    value = quotient;
    return remainder;
}

// The row that owns `piece`, which becomes the piece's number within that row.
// Every row has `pieces_per_row` pieces, unless `ends` lists the running total after each row.
INLINE u32 find_row(u32& piece, u32 pieces_per_row, const i64* ends, u32 rows) {
    if (!ends) {
        u32 row = piece;
        piece = split(row, pieces_per_row);
        return row;
    }
    u32 low = 0, high = rows - 1;
    while (low < high) {
        u32 middle = (low + high) / 2;
        if (ends[middle] > piece) high = middle;
        else low = middle + 1;
    }
    if (low) piece -= (u32)ends[low - 1];
    return low;
}

INLINE int clamp(int value, int low, int high) { return min(max(value, low), high); }

// One 16-byte store to global memory. Written in C, the compiler sometimes splits it into four.
INLINE void store_vector(uint4* to, u32 x, u32 y, u32 z, u32 w) {
#ifdef __CUDA_ARCH__
    asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(to)), "r"(x), "r"(y), "r"(z),
                 "r"(w));
#else
    *to = uint4{x, y, z, w};
#endif
}

INLINE u64 load_bits(const void* data, i64 index, int item_bytes) {
    if (item_bytes == 4) return ((const u32*)data)[index];
    if (item_bytes == 1) return ((const u8*)data)[index];
    if (item_bytes == 2) return ((const u16*)data)[index];
    return ((const u64*)data)[index];
}

INLINE void store_bits(void* data, i64 index, int item_bytes, u64 bits) {
    if (item_bytes == 4) ((u32*)data)[index] = (u32)bits;
    else if (item_bytes == 1) ((u8*)data)[index] = (u8)bits;
    else if (item_bytes == 2) ((u16*)data)[index] = (u16)bits;
    else ((u64*)data)[index] = bits;
}
