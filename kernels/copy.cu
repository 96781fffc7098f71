// copy_rows: copy each row of a column to its place in another, at any alignment.
//   out, in                  the buffers; the aligned 4-byte words that hold a row's ends must be readable
//   out_offsets, in_offsets  int64 [rows], in elements of item_bytes
//   sizes, ends              int64 [rows]: elements in each row, and the running total of pieces; or both null,
//                            and every row has row_size elements in pieces_per_row pieces
// Launch: one warp per piece of PIECE_BYTES, so that a large row does not hold up the rest. No shared memory.
// Reference: core/gather.py.
#include "common.cuh"

constexpr int PIECE_BYTES = 4096;

extern "C" __global__ void __launch_bounds__(128) copy_rows(
    u8* __restrict__ out, const i64* out_offsets, const u8* __restrict__ in, const i64* in_offsets, const i64* sizes,
    const i64* ends, i64 row_size, u32 item_bytes, u32 pieces_per_row, u32 pieces, u32 rows) {
    u32 piece = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32;
    int lane = threadIdx.x % 32;
    if (piece >= pieces) return;
    u32 row = find_row(piece, pieces_per_row, ends, rows);
    i64 start = (i64)piece * PIECE_BYTES, left = (sizes ? sizes[row] : row_size) * item_bytes - start;
    int size = left < PIECE_BYTES ? (int)left : PIECE_BYTES;
    out += out_offsets[row] * item_bytes + start;
    in += in_offsets[row] * item_bytes + start;

    int head = min((int)(-(u64)out % 16), size), tail = head + (size - head) / 16 * 16;
    if (lane < head) out[lane] = in[lane];
    if (tail + lane < size) out[tail + lane] = in[tail + lane];

    int skew = (u64)(in + head) % 16;
    for (int at = head + lane * 16; at < tail; at += 32 * 16) {
        uint4 bytes;
        if (skew == 0) {
            bytes = *(const uint4*)(in + at);
        } else {
            const u32* words = (const u32*)(in + at - skew % 4);
            u32 shift = skew % 4 * 8, last = shift ? words[4] : 0;
            bytes.x = __funnelshift_r(words[0], words[1], shift);
            bytes.y = __funnelshift_r(words[1], words[2], shift);
            bytes.z = __funnelshift_r(words[2], words[3], shift);
            bytes.w = __funnelshift_r(words[3], last, shift);
        }
        store_vector((uint4*)(out + at), bytes.x, bytes.y, bytes.z, bytes.w);
    }
}
