// An edit, as gpuloader/core/edits.py defines it.
#pragma once
#include "numbers.cuh"

namespace edits {

enum Kind {
    NOTHING, CONTRAST, PILLOW_CONTRAST, EQUALIZE, PILLOW_EQUALIZE, STRETCH,
    BLEND, PILLOW_BLEND, SCALE, HUE, PILLOW_HUE, HSV, LEVELS, FILL, NOISE,
    NEAREST, PILLOW_NEAREST, LINEAR, PILLOW_LINEAR, PILLOW_CUBIC, CUBIC,
    SHARPEN, PILLOW_SHARPEN, BLUR_DOWN, BLUR_ACROSS, PASTE, MIX,
};

constexpr int THREADS = 256;
constexpr int MOST_MEASURED_CHANNELS = 4;
constexpr int NOISE_BITS = 10;
constexpr double RED = 0.299, GREEN = 0.587, BLUE = 0.114;

// An image has fewer than 2**31 elements.
struct Edit {
    int kind, height, width, channels, out_height, out_width, planes, radius, row, partner_row, round, reads;
    int box_top, box_left, box_height, box_width;
    float values[9];
    u32 key;
    const void* data;
    const void* source;
    void* target;
    const void* partner;
};

// What edit_measure finds in an image.
union Measure {
    u8 tables[MOST_MEASURED_CHANNELS * 256];
    float mean_grey;
};

struct Half {
    u16 bits;
};

template <class T> INLINE float level(T value) { return value; }
INLINE float level(Half value) { return from_half(value.bits); }

INLINE void store(u8& to, float value) { to = (int)(fminf(fmaxf(value, 0.f), 255.f) + 0.5f); }
INLINE void store(u16& to, float value) { to = (int)(fminf(fmaxf(value, 0.f), 65535.f) + 0.5f); }
INLINE void store(float& to, float value) { to = value; }
INLINE void store(Half& to, float value) { to.bits = to_half(value); }

INLINE float whole_grey(const Edit& edit, const u8* pixel) {
    return floorf(edit.values[2] * pixel[0] + edit.values[3] * pixel[1] + edit.values[4] * pixel[2] + edit.values[5]);
}

// Calls `work` on this thread's share of `count` items. Neighbouring threads get neighbouring items.
template <class Work>
INLINE void each(u32 count, Work work) {
#pragma unroll 1
    for (u32 item = blockIdx.y * THREADS + threadIdx.x; item < count; item += gridDim.y * THREADS) work(item);
}

}  // namespace edits
