// From a file's scan to a plain stream of bits: no stuffed zeros, no markers, nothing after the end.
#pragma once
#include "jpeg_huffman.cuh"
#include "jpeg_prefix.cuh"

namespace jpeg {

// Counts data bytes (the low word) and restart markers, up to the marker that ends the scan.
struct Tally {
    static constexpr u64 RESTART = 1ull << 32, IRREGULAR = 1ull << 62, ENDED = 1ull << 63;

    static __device__ __forceinline__ u64 join(u64 earlier, u64 later) {
        return earlier & ENDED ? earlier : earlier + later;
    }
    static __device__ __forceinline__ int bytes(u64 tally) { return u32(tally); }
    static __device__ __forceinline__ int restarts(u64 tally) { return (tally >> 32) & 0x3FFFFFFF; }
};

// Hands the data bytes and restart markers of one chunk of the file to `sink`, and returns Tally's flags.
// An 0xFF only takes effect at the byte after it, so a chunk depends on earlier bytes alone. Chunks start at aligned
// addresses, so the 16-byte words that hold the scan's first and last byte are read whole.
template <class Sink>
__device__ __forceinline__ u64 read_chunk(const Image& image, const u8* files, int chunk, Sink& sink) {
    const u8* scan = files + image.file + image.scan_start;
    const int size = image.file_bytes - image.scan_start;
    int offset = chunk * CHUNK_BYTES - int(reinterpret_cast<u64>(scan) & 15);
    const int stop = min(offset + CHUNK_BYTES, size);
    if (offset >= stop) return 0;
    int marks = 0;  // how many 0xFF bytes came just before
    if (offset >= 2 && scan[offset - 1] == 0xFF) marks = 1 + (scan[offset - 2] == 0xFF);

    uint4 ahead = *reinterpret_cast<const uint4*>(scan + offset);
    while (offset < stop) {
        const u32 words[4] = {ahead.x, ahead.y, ahead.z, ahead.w};
        if (offset + 16 < stop) ahead = *reinterpret_cast<const uint4*>(scan + offset + 16);
#pragma unroll
        for (int i = 0; i < 4; ++i, offset += 4) {
            u32 word = words[i];
            const bool has_mark = (~word - 0x01010101u) & word & 0x80808080u;
            if (!has_mark && !marks && offset >= 0 && offset + 4 <= stop) {
                sink.word(word);
                continue;
            }
#pragma unroll 1
            for (int place = offset; place < min(offset + 4, stop); ++place, word >>= 8) {
                const u32 byte = word & 0xFF;
                if (place < 0) continue;
                if (byte == 0xFF) {
                    ++marks;
                    continue;
                }
                if (!marks || (marks == 1 && byte == 0)) {
                    sink.byte(marks ? 0xFF : byte);
                } else if ((byte & 0xF8) == 0xD0) {
                    sink.restart(byte & 7);
                } else {
                    return byte == 0xD9 ? Tally::ENDED : Tally::ENDED | Tally::IRREGULAR;
                }
                marks = 0;
            }
        }
    }
    return 0;
}

struct Counter {
    u32 bytes = 0, restarts = 0;

    __device__ __forceinline__ void word(u32) { bytes += 4; }
    __device__ __forceinline__ void byte(u32) { ++bytes; }
    __device__ __forceinline__ void restart(int) { ++restarts; }
};

// A spare word after every chunk's worth keeps the threads of a warp on different banks of shared memory.
__device__ __forceinline__ int padded(int word) { return word + (word >> 5); }

struct Writer {
    u32* staged;
    int origin;  // the byte of the stream that `staged` starts with
    int place;   // the next byte of `staged`
    int* segment_ends;
    int segment;
    Progress& progress;

    // Bytes are swapped within words, so that a word's first bit is its highest.
    __device__ __forceinline__ void byte(u32 value) {
        reinterpret_cast<u8*>(staged)[(place ^ 3) + (place >> 7) * 4] = value;
        ++place;
    }
    __device__ __forceinline__ void word(u32 value) {
        for (int i = 0; i < 4; ++i) byte(value >> 8 * i);
    }
    __device__ __forceinline__ void restart(int number) {
        if (number != (segment & 7)) progress.declined = 1;
        segment_ends[segment++] = (origin + place) * 8;
    }
};

__device__ __forceinline__ void build_tables(Table* tables, const Image& image, const u8* files) {
    for (int number = 0; number < 2 * image.components; ++number) {
        const u8* stored = files + image.file + image.huffman[number];
        const bool repeats = number >= 2 && image.huffman[number] == image.huffman[number - 2];
        for (int entry = threadIdx.x; entry < TABLE_ENTRIES; entry += TILE_CHUNKS) {
            tables[number].entries[entry] =
                repeats ? tables[number - 2].entries[entry] : table_entry(stored, number & 1, entry);
        }
    }
}

}  // namespace jpeg

// jpeg_count: build the Huffman tables, and find where each chunk's data belongs in the stream.
//   scratch   gets tables, Chunk::bytes_before, TileSums::bytes and the end of the last segment
//   progress  gets `chunks`, or is declined if the scan is empty, ends at an odd marker or miscounts its restarts
//   owners    the image of each tile
// Launch: TILE_CHUNKS threads; one group for each of `count` images, then one for each tile.
extern "C" __global__ void __launch_bounds__(jpeg::TILE_CHUNKS, 4)
    jpeg_count(unsigned char* scratch, jpeg::Progress* progress, const jpeg::Image* __restrict__ images,
               const int* __restrict__ owners, const unsigned char* __restrict__ files, int count) {
    using namespace jpeg;
    const int group = int(blockIdx.x) - count;
    if (group < 0) return build_tables(at<Table>(scratch, images[blockIdx.x].tables), images[blockIdx.x], files);
    const Image& image = images[owners[group]];
    Progress& state = progress[owners[group]];
    const int tile = group - image.first_group[0], chunk = tile * TILE_CHUNKS + threadIdx.x;
    TileSums* sums = at<TileSums>(scratch, image.sums);

    Counter counter;
    const u64 flags = read_chunk(image, files, chunk, counter);
    u64 total;
    const u64 before = sum_before<Tally>(flags | counter.restarts * Tally::RESTART | counter.bytes, total);
    if (chunk < image.file_chunks) at<Chunk>(scratch, image.chunks)[chunk].bytes_before = before;
    if (threadIdx.x == 0) sums[tile].bytes = total;

    if (!finishes_last(state.finished[0], image.tiles())) return;
    total = sum_across_tiles<Tally>(sums, image.tiles(), [](TileSums& tile) { return &tile.bytes; });
    if (threadIdx.x != 0) return;
    const int bytes = Tally::bytes(total);
    if (total & Tally::IRREGULAR || bytes == 0 || Tally::restarts(total) != image.segments - 1) {
        state.declined = 1;
    } else {
        state.chunks = (bytes + CHUNK_BYTES - 1) / CHUNK_BYTES;
        at<int>(scratch, image.segment_ends)[image.segments - 1] = bytes * 8;
    }
}

// jpeg_unstuff: write the stream.
//   scratch   gets the stream, and the bit at which each segment ends
//   progress  is declined if restart markers are out of order
// Launch: TILE_CHUNKS threads; one group for each tile.
extern "C" __global__ void __launch_bounds__(jpeg::TILE_CHUNKS)
    jpeg_unstuff(unsigned char* scratch, jpeg::Progress* progress, const jpeg::Image* __restrict__ images,
                 const int* __restrict__ owners, const unsigned char* __restrict__ files) {
    using namespace jpeg;
    __shared__ u32 staged[TILE_CHUNKS * (CHUNK_WORDS + 1) + 1];
    __shared__ int staged_end;
    const Image& image = images[owners[blockIdx.x]];
    Progress& state = progress[owners[blockIdx.x]];
    const int tile = blockIdx.x - image.first_group[0], chunk = tile * TILE_CHUNKS + threadIdx.x;
    const u64 tile_before = at<TileSums>(scratch, image.sums)[tile].bytes;
    if (state.chunks == 0 || tile_before & Tally::ENDED) return;

    const int begin = Tally::bytes(tile_before) & 3, origin = Tally::bytes(tile_before) - begin;
    const int last_chunk = min((tile + 1) * TILE_CHUNKS, image.file_chunks) - 1;
    if (chunk <= last_chunk) {
        const u64 before = Tally::join(tile_before, at<Chunk>(scratch, image.chunks)[chunk].bytes_before);
        int* segment_ends = at<int>(scratch, image.segment_ends);
        Writer writer{staged, origin, Tally::bytes(before) - origin, segment_ends, Tally::restarts(before), state};
        if (!(before & Tally::ENDED)) read_chunk(image, files, chunk, writer);
        if (chunk == last_chunk) staged_end = writer.place;
    }
    __syncthreads();

    u32* words = at<u32>(scratch, image.stream + origin);
    for (int word = threadIdx.x, end = staged_end; word * 4 < end; word += TILE_CHUNKS) {
        const u32 value = staged[padded(word)];
        if (word * 4 >= begin && word * 4 + 4 <= end) {
            words[word] = value;
            continue;
        }
        // The other bytes of this word belong to a neighbouring tile.
        for (int place = max(word * 4, begin); place < min(word * 4 + 4, end); ++place) {
            reinterpret_cast<u8*>(words)[place ^ 3] = value >> 8 * (~place & 3);
        }
    }
}
