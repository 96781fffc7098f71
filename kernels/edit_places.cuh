// The edits that depend on where a pixel is. Reference: backends/cpu/edits/places.py, operation for operation.
#pragma once
#include "edit.cuh"

namespace edits {

template <class T>
INLINE void fill(const Edit& edit) {
    u32 channels = edit.channels, line = edit.box_width * channels;
    each(edit.box_height * line, [&](u32 y) {
        u32 within = split(y, line), index = ((edit.box_top + y) * edit.width + edit.box_left) * channels + within;
        u32 bits = (edit.key + index) * 0x9E3779B1u;
        bits = (bits ^ bits >> 16) * 0x85EBCA6Bu;
        bits = (bits ^ bits >> 13) * 0xC2B2AE35u;
        ((T*)edit.target)[index] = ((const T*)edit.data)[edit.kind == NOISE ? bits >> (32 - NOISE_BITS) : within % channels];
    });
}

template <class T>
INLINE void paste(const Edit& edit) {
    u32 line = edit.width * edit.channels, left = edit.box_left * edit.channels, span = edit.box_width * edit.channels;
    u32 top = edit.box_top * line, depth = edit.box_height * line;
    each(edit.height * line, [&](u32 index) {
        bool inside = index - top < depth && index % line - left < span;
        ((T*)edit.target)[index] = ((const T*)(inside ? edit.partner : edit.source))[index];
    });
}

template <class T>
INLINE void mix(const Edit& edit) {
    const T *source = (const T*)edit.source, *partner = (const T*)edit.partner;
    each(edit.height * edit.width * edit.channels, [&](u32 index) {
        store(((T*)edit.target)[index], edit.values[0] * level(source[index]) + edit.values[1] * level(partner[index]));
    });
}

// Where a target pixel lies in the source. What lies far outside is brought nearer, to fit an integer.
INLINE float2 trace(const Edit& edit, u32 pixel) {
    const float* matrix = edit.values;
    float x = split(pixel, edit.out_width), y = pixel;
    float shrink = 1.f / (matrix[6] * x + (matrix[7] * y + matrix[8]));
    float across = (matrix[0] * x + (matrix[1] * y + matrix[2])) * shrink;
    float down = (matrix[3] * x + (matrix[4] * y + matrix[5])) * shrink;
    return make_float2(fminf(fmaxf(across, -4.f), edit.width + 4), fminf(fmaxf(down, -4.f), edit.height + 4));
}

template <class T>
INLINE const T* pixel_at(const Edit& edit, int y, int x) {
    bool inside = (u32)y < (u32)edit.height && (u32)x < (u32)edit.width;
    return inside ? (const T*)edit.source + (y * edit.width + x) * edit.channels : (const T*)edit.data;
}

template <class T>
INLINE void copy_pixel(const Edit& edit, u32 index, int y, int x) {
    const T* pixel = pixel_at<T>(edit, y, x);
    for (int channel = 0; channel < edit.channels; channel++) {
        ((T*)edit.target)[index * edit.channels + channel] = pixel[channel];
    }
}

template <class T>
INLINE void nearest(const Edit& edit) {
    each(edit.out_height * edit.out_width, [&](u32 index) {
        float2 place = trace(edit, index);
        copy_pixel<T>(edit, index, floorf(place.y + 0.5f), floorf(place.x + 0.5f));
    });
}

template <int TAPS>
INLINE float weight(int tap, float part) {
    float rest = 1.f - part;
    if (TAPS == 2) return tap ? part : rest;
    float near = tap < 2 ? part : rest, far = tap < 2 ? rest : part;
    return tap == 0 || tap == 3 ? -0.75f * near * far * far : (1.25f * near - 2.25f) * near * near + 1.f;
}

template <class T, int TAPS>
INLINE void interpolate(const Edit& edit) {
    each(edit.out_height * edit.out_width, [&](u32 index) {
        float2 place = trace(edit, index);
        float down = place.y - floorf(place.y), across = place.x - floorf(place.x);
        int top = (int)floorf(place.y) - (TAPS / 2 - 1), left = (int)floorf(place.x) - (TAPS / 2 - 1);
        bool touches = top > -TAPS && top < edit.height && left > -TAPS && left < edit.width;
#pragma unroll 1
        for (int channel = 0; channel < edit.channels; channel++) {
            T& to = ((T*)edit.target)[index * edit.channels + channel];
            if (!touches) {
                to = ((const T*)edit.data)[channel];
                continue;
            }
            float total = 0;
#pragma unroll 1
            for (int x = 0; x < TAPS; x++) {
                float column = 0;
#pragma unroll
                for (int y = 0; y < TAPS; y++) column += weight<TAPS>(y, down) * pixel_at<T>(edit, top + y, left + x)[channel];
                total += weight<TAPS>(x, across) * column;
            }
            store(to, total);
        }
    });
}

// Calls `write(target, value, the sum of the 3x3 values)`, but copies the outermost pixels.
template <class T, class Write>
INLINE void from_neighbours(const Edit& edit, Write write) {
    int channels = edit.channels, line = edit.width * channels;
    each(edit.height * line, [&](u32 index) {
        const T* middle = (const T*)edit.source + index;
        T& to = ((T*)edit.target)[index];
        int y = index / line, within = index % line;
        if (y == 0 || y == edit.height - 1 || within < channels || within >= line - channels) {
            to = *middle;
            return;
        }
        auto column = [&](int shift) { return level(middle[shift - line]) + middle[shift] + middle[shift + line]; };
        write(to, *middle, column(-channels) + column(0) + column(channels));
    });
}

template <class T>
INLINE void sharpen(const Edit& edit) {
    from_neighbours<T>(edit, [&](T& to, float value, float around) {
        store(to, edit.values[0] * value + edit.values[1] * (4.f * value + around));
    });
}

INLINE int reflected(int place, int size) {
    if ((u32)place < (u32)size) return place;
    place = max(place, -place) % max(2 * size - 2, 1);
    return place < size ? place : 2 * size - 2 - place;
}

template <class T>
INLINE void blur(const Edit& edit) {
    bool down = edit.kind == BLUR_DOWN;
    int size = down ? edit.height : edit.width, stride = down ? edit.width * edit.channels : edit.channels;
    const float* weights = (const float*)edit.data;
    each(edit.height * edit.width * edit.channels, [&](u32 index) {
        int place = index / stride % size;
        const T* line = (const T*)edit.source + (index - place * stride);
        float total = weights[0] * line[place * stride];
        for (int distance = 1; distance <= edit.radius; distance++) {
            float before = line[reflected(place - distance, size) * stride];
            total += weights[distance] * (before + line[reflected(place + distance, size) * stride]);
        }
        store(((T*)edit.target)[index], total);
    });
}

}  // namespace edits
