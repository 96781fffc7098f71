// The edits that change each pixel where it is. Reference: backends/cpu/edits/colours.py, operation for operation.
#pragma once
#include "edit.cuh"

namespace edits {

template <class T>
INLINE void blend(const Edit& edit, float shift) {
    float own = edit.values[0], other = edit.values[1];
    float to_red = edit.values[3] + shift, to_green = edit.values[4] + shift, to_blue = edit.values[5] + shift;
    each(edit.height * edit.width, [&](u32 index) {
        T* pixel = (T*)edit.target + 3 * index;
        float red = pixel[0], green = pixel[1], blue = pixel[2];
        float grey = other * ((float)RED * red + (float)GREEN * green + (float)BLUE * blue);
        store(pixel[0], own * red + (grey + to_red));
        store(pixel[1], own * green + (grey + to_green));
        store(pixel[2], own * blue + (grey + to_blue));
    });
}

INLINE float rounded(float value) { return floorf(value + 0.5f); }

INLINE float hue_channel(float sixths, float top, float spread) {
    if (sixths >= 6.f) sixths -= 6.f;
    return top - spread * fminf(fmaxf(fminf(sixths, 4.f - sixths), 0.f), 1.f);
}

template <class T>
INLINE void hue(const Edit& edit, bool with_gains) {
    each(edit.height * edit.width, [&](u32 index) {
        T* pixel = (T*)edit.target + 3 * index;
        float red = pixel[0], green = pixel[1], blue = pixel[2];
        float top = fmaxf(fmaxf(red, green), blue), spread = top - fminf(fminf(red, green), blue);
        float angle = top == red ? green - blue : top == green ? blue - red + 2.f * spread : red - green + 4.f * spread;
        float divisor = 6.f * (spread > 0.f ? spread : 1.f), sixths;
        if (sizeof(T) == 1 && !with_gains) {
            float turns = (rounded(angle * rounded((256 << 12) / divisor) / 4096.f) + edit.values[1]) / 256.f;
            sixths = (turns - floorf(turns)) * (float)(6. * 256 / 255);
            spread = top * rounded(spread * rounded((255 << 12) / fmaxf(top, 1.f)) / 4096.f) * (float)(1. / 255);
        } else {
            float turns = angle / divisor + edit.values[0];
            sixths = (turns - floorf(turns)) * 6.f;
        }
        if (with_gains) {
            float saturation = fminf(spread * edit.values[1] / (top > 0.f ? top : 1.f), 1.f);
            top = sizeof(T) == 1 ? fminf(top * edit.values[2], 255.f) : top * edit.values[2];
            spread = top * saturation;
        }
        store(pixel[0], hue_channel(sixths + 5.f, top, spread));
        store(pixel[1], hue_channel(sixths + 3.f, top, spread));
        store(pixel[2], hue_channel(sixths + 1.f, top, spread));
    });
}

// Calls `change(level, channel)` on every byte, four to a thread, through the aligned words that hold them.
template <class Change>
INLINE void change_bytes(const Edit& edit, Change change) {
    u32 skew = (u64)edit.target % 4, channels = edit.channels, size = edit.height * edit.width * channels;
    u8* bytes = (u8*)edit.target;
    each((skew + size + 3) / 4, [&](u32 word) {
        u32 first = word ? 4 * word - skew : 0, end = min(4 * word + 4 - skew, size), channel = first % channels;
        if (end - first < 4) {
            for (u32 index = first; index < end; index++) bytes[index] = change(bytes[index], index % channels);
            return;
        }
        u32 old = *(u32*)(bytes + first), changed = 0;
#pragma unroll
        for (int shift = 0; shift < 32; shift += 8) {
            changed |= (u32)change(old >> shift & 255, channel) << shift;
            if (++channel == channels) channel = 0;
        }
        *(u32*)(bytes + first) = changed;
    });
}

template <class T>
INLINE void scale(const Edit& edit) {
    float factor = edit.values[0], shift = edit.values[3];
    if constexpr (sizeof(T) == 1) {
        change_bytes(edit, [&](u32 level, u32) {
            u8 scaled;
            store(scaled, factor * level + shift);
            return scaled;
        });
    } else {
        T* pixels = (T*)edit.target;
        each(edit.height * edit.width * edit.channels, [&](u32 at) { store(pixels[at], factor * pixels[at] + shift); });
    }
}

INLINE void levels(const Edit& edit) {
    u32 low = edit.values[0], high = edit.values[1], bits = edit.values[2], lift = edit.values[3];
    change_bytes(edit, [&](u32 level, u32) {
        level &= bits;
        return level < low || level > high ? level : lift ? min(level + lift, 255u) : 255 - level;
    });
}

INLINE void look_up(const Edit& edit, const u8* __restrict__ tables) {
    change_bytes(edit, [&](u32 level, u32 channel) { return tables[256 * channel + level]; });
}

}  // namespace edits
