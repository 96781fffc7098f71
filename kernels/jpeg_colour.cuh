// From planes to RGB, four pixels of a row at a time, with one sample in each byte of a word.
#pragma once
#include "jpeg_batch.cuh"

namespace jpeg {

// The offset in a plane of a component's sample.
__device__ __forceinline__ i64 place_of(const Extent& extent, int y, int x) {
    return i64(y - extent.top()) * extent.pitch() + (x - extent.left());
}

// Four samples from any offset. Pixels outside the window read a few bytes around the plane, which scratch has.
__device__ __forceinline__ u32 load_four(const u8* plane, i64 place) {
    const u32* words = reinterpret_cast<const u32*>(plane + (place & ~3ll));
    return __funnelshift_r(words[0], words[1], u32(place) * 8);
}

// libjpeg's triangle filter: 3/4 of the nearest sample and 1/4 of the next nearest, along each blended axis. Along any
// other axis both are the same sample, which gives plain repetition. The image's edges repeat too.
struct Upsampler {
    i64 near_row, far_row;
    u32 near_columns = 0, far_columns = 0;  // selectors for __byte_perm
    u32 rounding[2];                        // for pixels 0 and 2, and for pixels 1 and 3

    __device__ __forceinline__ Upsampler(const Image& image, const Extent& extent, int y, int x) {
        auto column = [&](int wanted) { return min(max(wanted, extent.low_x), extent.high_x); };
        const int shift_x = image.sampling_x >> 1, first = column((x - image.blend_x) >> shift_x);
        for (int i = 0; i < 4; ++i) {
            const int near = (x + i) >> shift_x, far = near + ((x + i) & 1 ? image.blend_x : -image.blend_x);
            near_columns |= (column(near) - first) << 4 * i;
            far_columns |= (column(far) - first) << 4 * i;
        }
        const int near = y >> (image.sampling_y >> 1), far = near + (y & 1 ? image.blend_y : -image.blend_y);
        near_row = place_of(extent, near, first);
        far_row = place_of(extent, min(max(far, extent.low_y), extent.high_y), first);
        // libjpeg alternates its rounding from pixel to pixel. These are in sixteenths.
        for (int i = 0; i < 2; ++i) {
            const int odd = (image.blend_x ? x + i : y) & 1;
            rounding[i] = (image.blend_x && image.blend_y ? 8 - odd : 4 + 4 * odd) * 0x00010001u;
        }
    }

    __device__ __forceinline__ u32 operator()(const u8* plane) const {
        const u32 near = load_four(plane, near_row), far = load_four(plane, far_row);
        u32 blended[2];
        for (int i = 0; i < 2; ++i) {
            auto two = [&](u32 row, u32 columns) { return __byte_perm(row, 0, columns) >> 8 * i & 0x00FF00FFu; };
            const u32 sides = two(near, far_columns) + two(far, near_columns);
            blended[i] = (9 * two(near, near_columns) + 3 * sides + two(far, far_columns) + rounding[i]) >> 4;
        }
        return __byte_perm(blended[0], blended[1], 0x6240);
    }
};

// libjpeg's conversion, with 16 fractional bits.
__device__ __forceinline__ void to_rgb(u32 (&words)[3], u32 luma, u32 blue, u32 red) {
    int rgb[12];
    for (int i = 0; i < 4; ++i) {
        const int y = __byte_perm(luma, 0x8000, 0x4054 | i << 8);  // the sample times 2^16, and a half
        const int cb = __byte_perm(blue, 0, 0x4440 | i), cr = __byte_perm(red, 0, 0x4440 | i);
        rgb[3 * i] = (y + 91881 * (cr - 128)) >> 16;
        rgb[3 * i + 1] = (y - 22554 * (cb - 128) - 46802 * (cr - 128)) >> 16;
        rgb[3 * i + 2] = (y + 116130 * (cb - 128)) >> 16;
    }
    for (int i = 0; i < 3; ++i) words[i] = pack_clamped(rgb[4 * i], rgb[4 * i + 1], rgb[4 * i + 2], rgb[4 * i + 3]);
}

}  // namespace jpeg

// jpeg_colour: upsample chroma and convert the window to RGB.
//   out       uint8 [height, width, 3] for each image, at any alignment; left alone if the image is declined
//   owners    the image of each group
// Launch: COLOUR_THREADS threads; one group for each COLOUR_QUADS runs of four pixels, with (width + 6) / 4 to a row.
// Reference: libjpeg-turbo with fancy upsampling, matched exactly.
extern "C" __global__ void __launch_bounds__(jpeg::COLOUR_THREADS, 4)
    jpeg_colour(unsigned char* __restrict__ out, const jpeg::Progress* __restrict__ progress,
                const jpeg::Image* __restrict__ images, const int* __restrict__ owners,
                const unsigned char* __restrict__ scratch) {
    using namespace jpeg;
    const Image image = images[owners[blockIdx.x]];  // a copy, or the loop would load its fields every time
    if (progress[owners[blockIdx.x]].declined) return;
    const int width = image.width;
    const u32 across = (width + 6) / 4, first = (blockIdx.x - image.first_group[2]) * COLOUR_QUADS + threadIdx.x;
    const u32 rows_per_step = COLOUR_THREADS / across, quads_per_step = COLOUR_THREADS % across;
    u32 row = first / across, quad = first % across;

#pragma unroll 1
    for (int step = 0; step < COLOUR_QUADS / COLOUR_THREADS; ++step, row += rows_per_step, quad += quads_per_step) {
        if (quad >= across) quad -= across, ++row;
        if (row >= u32(image.height)) return;
        // Runs start up to three pixels before the row, so that their twelve bytes are aligned words.
        u8* pixels = out + image.pixels + i64(row) * width * 3;
        const int column = 4 * quad - (-reinterpret_cast<u64>(pixels) & 3);
        if (column >= width) continue;
        const int y = image.top + row, x = image.left + column;

        const i64 place = place_of(image.extents[0], y, x);
        const u32 luma = load_four(scratch + image.planes[0], place);
        u32 blue = 0x80808080u, red = 0x80808080u, words[3];
        if (image.luma_blocks() > 1) {
            const Upsampler upsampled(image, image.extents[1], y, x);
            blue = upsampled(scratch + image.planes[1]), red = upsampled(scratch + image.planes[2]);
        } else if (image.components == 3) {
            blue = load_four(scratch + image.planes[1], place), red = load_four(scratch + image.planes[2], place);
        }
        to_rgb(words, luma, blue, red);

        if (column >= 0 && column + 4 <= width) {
            for (int i = 0; i < 3; ++i) reinterpret_cast<u32*>(pixels + 3 * column)[i] = words[i];
            continue;
        }
        for (int i = 0; i < 12; ++i) {
            if (u32(column + i / 3) < u32(width)) pixels[3 * column + i] = words[i / 4] >> 8 * (i % 4);
        }
    }
}
