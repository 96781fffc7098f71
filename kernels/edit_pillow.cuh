// The edits with Pillow's arithmetic. Reference: backends/cpu/edits/pillow.py, operation for operation.
#pragma once
#include "edit_colours.cuh"
#include "edit_places.cuh"

namespace edits {

constexpr float CUTTING_OFF = 1.f / 1024 - 0.5f;

INLINE u8 blended(const Edit& edit, float base, float level) {
    return (int)fminf(fmaxf(base + edit.values[0] * (level - base) + edit.values[1], 0.f), 255.f);
}

INLINE void pillow_blend(const Edit& edit) {
    each(edit.height * edit.width, [&](u32 index) {
        u8* pixel = (u8*)edit.target + 3 * index;
        float grey = whole_grey(edit, pixel);
        for (int channel = 0; channel < 3; channel++) pixel[channel] = blended(edit, grey, pixel[channel]);
    });
}

INLINE void pillow_contrast(const Edit& edit, float mean) {
    change_bytes(edit, [&](u32 level, u32) { return blended(edit, mean, level); });
}

INLINE void pillow_hue(const Edit& edit) {
    each(edit.height * edit.width, [&](u32 index) {
        u8* pixel = (u8*)edit.target + 3 * index;
        float red = pixel[0], green = pixel[1], blue = pixel[2];
        float top = fmaxf(fmaxf(red, green), blue), spread = top - fminf(fminf(red, green), blue), divisor = fmaxf(spread, 1.f);
        float ahead = top == red ? blue : top == green ? red : green, behind = top == red ? green : top == green ? blue : red;
        float angle = (top == red ? 0. : top == green ? 2. : 4.) + (top - ahead) / divisor - (top - behind) / divisor;
        float turns = angle * (1. / 6) + (angle < 0.f);
        float sixths = (float)((int)(turns * 255.) + (int)edit.values[1] & 255) * 6.f / 255.f;
        spread = top * floorf(spread * 255.f / fmaxf(top, 1.f)) * (float)(1. / 255);
        store(pixel[0], hue_channel(sixths + 5.f, top, spread));
        store(pixel[1], hue_channel(sixths + 3.f, top, spread));
        store(pixel[2], hue_channel(sixths + 1.f, top, spread));
    });
}

INLINE void pillow_sharpen(const Edit& edit) {
    from_neighbours<u8>(edit, [&](u8& to, float value, float around) {
        to = blended(edit, rounded((4.f * value + around) * (float)(1. / 13)), value);
    });
}

template <class T>
INLINE void pillow_nearest(const Edit& edit) {
    const float* matrix = edit.values;
    auto place = [](int start, float by_x, float by_y, i64 x, i64 y) {
        return (int)(start + (int)(by_x * 65536.f) * x + (int)(by_y * 65536.f) * y >> 16);
    };
    each(edit.out_height * edit.out_width, [&](u32 index) {
        u32 y = index, x = split(y, edit.out_width);
        int top = place(edit.box_left, matrix[3], matrix[4], x, y), left = place(edit.box_top, matrix[0], matrix[1], x, y);
        copy_pixel<T>(edit, index, top, left);
    });
}

template <int TAPS>
INLINE float pillow_weight(int tap, float part) {
    float rest = 1.f - part;
    if (TAPS == 2) return tap ? part : rest;
    float near = tap < 2 ? part : rest, far = tap < 2 ? rest : part;
    return tap == 0 || tap == 3 ? -near * far * far : (near - 2.f) * near * near + 1.f;
}

template <int TAPS>
INLINE void pillow_interpolate(const Edit& edit) {
    each(edit.out_height * edit.out_width, [&](u32 index) {
        float2 place = trace(edit, index);
        float down = place.y - floorf(place.y), across = place.x - floorf(place.x);
        int top = (int)floorf(place.y) - (TAPS / 2 - 1), left = (int)floorf(place.x) - (TAPS / 2 - 1);
        bool inside = place.y >= -0.5f && place.y < edit.height - 0.5f && place.x >= -0.5f && place.x < edit.width - 0.5f;
#pragma unroll 1
        for (int channel = 0; channel < edit.channels; channel++) {
            u8& to = ((u8*)edit.target)[index * edit.channels + channel];
            if (!inside) {
                to = ((const u8*)edit.data)[channel];
                continue;
            }
            float total = 0;
#pragma unroll 1
            for (int x = 0; x < TAPS; x++) {
                const u8* taps = (const u8*)edit.source + min(max(left + x, 0), edit.width - 1) * edit.channels + channel;
                float column = 0;
#pragma unroll
                for (int y = 0; y < TAPS; y++) {
                    int line = min(max(top + y, 0), edit.height - 1);
                    column += pillow_weight<TAPS>(y, down) * taps[line * edit.width * edit.channels];
                }
                total += pillow_weight<TAPS>(x, across) * column;
            }
            store(to, total + CUTTING_OFF);
        }
    });
}

}  // namespace edits
