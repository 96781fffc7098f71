// edit_1, edit_2, edit_4, edit_8: one round of edits on images whose items have that many bytes. Kinds may differ.
//   records   Edit [gridDim.x], with addresses; no two write the same image
//   measures  Measure [gridDim.x] from edit_measure; read only for the kinds that are measured
//   dtype     the pixels' Dtype; the kinds that compute are given only uint8, uint16, float16 and float32
// Launch: blockIdx.x is the record, so a block takes one branch; blocks along y share its pixels. THREADS threads.
// Reference: backends/cpu/edits/launch.py, matched exactly but for the last bit of a float image's mean.
#include "edit_colours.cuh"
#include "edit_pillow.cuh"
#include "edit_places.cuh"

namespace edits {

constexpr int BLOCKS = 4;  // at once on a multiprocessor; left to itself, the compiler aims for 5 and spills

template <class T>
INLINE void run(const Edit* __restrict__ records, const Measure* __restrict__ measures, int dtype) {
    // In shared memory, the compiler knows that storing a pixel does not change the record.
    __shared__ Edit edit;
    if (threadIdx.x < sizeof edit / 4) ((u32*)&edit)[threadIdx.x] = ((const u32*)(records + blockIdx.x))[threadIdx.x];
    __syncthreads();
    int kind = edit.kind;
    if (kind == FILL || kind == NOISE) return fill<T>(edit);
    if (kind == NEAREST) return nearest<T>(edit);
    if (kind == PILLOW_NEAREST) return pillow_nearest<T>(edit);
    if (kind == PASTE) return paste<T>(edit);
    if constexpr (sizeof(T) < 8) {
        if (kind == MIX) return sizeof(T) == 2 && dtype == FLOAT16 ? mix<Half>(edit) : mix<T>(edit);
        if (kind == LINEAR) return interpolate<T, 2>(edit);
        if (kind == CUBIC) return interpolate<T, 4>(edit);
        if (kind == SHARPEN) return sharpen<T>(edit);
        if (kind == BLUR_DOWN || kind == BLUR_ACROSS) return blur<T>(edit);
    }
    if constexpr (sizeof(T) == 1 || sizeof(T) == 4) {
        if (kind == SCALE) return scale<T>(edit);
        if (kind == HUE || kind == HSV) return hue<T>(edit, kind == HSV);
        if (kind == BLEND || kind == CONTRAST) {
            return blend<T>(edit, kind == CONTRAST ? edit.values[2] * measures[blockIdx.x].mean_grey : 0.f);
        }
    }
    if constexpr (sizeof(T) == 1) {
        if (kind == LEVELS) return levels(edit);
        if (kind == PILLOW_BLEND) return pillow_blend(edit);
        if (kind == PILLOW_CONTRAST) return pillow_contrast(edit, measures[blockIdx.x].mean_grey);
        if (kind == PILLOW_HUE) return pillow_hue(edit);
        if (kind == PILLOW_SHARPEN) return pillow_sharpen(edit);
        if (kind == PILLOW_LINEAR) return pillow_interpolate<2>(edit);
        if (kind == PILLOW_CUBIC) return pillow_interpolate<4>(edit);
        look_up(edit, measures[blockIdx.x].tables);
    }
}

}  // namespace edits

extern "C" __global__ void __launch_bounds__(edits::THREADS, edits::BLOCKS) edit_1(
    const edits::Edit* records, const edits::Measure* measures, int dtype) {
    edits::run<u8>(records, measures, dtype);
}

extern "C" __global__ void __launch_bounds__(edits::THREADS, edits::BLOCKS) edit_2(
    const edits::Edit* records, const edits::Measure* measures, int dtype) {
    edits::run<u16>(records, measures, dtype);
}

extern "C" __global__ void __launch_bounds__(edits::THREADS, edits::BLOCKS) edit_4(
    const edits::Edit* records, const edits::Measure* measures, int dtype) {
    edits::run<float>(records, measures, dtype);
}

extern "C" __global__ void __launch_bounds__(edits::THREADS, edits::BLOCKS) edit_8(
    const edits::Edit* records, const edits::Measure* measures, int dtype) {
    edits::run<u64>(records, measures, dtype);
}
