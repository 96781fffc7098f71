// edit_measure: what the measured kinds need to know of their whole image.
//   measures  Measure [gridDim.x]: the mean grey, or a table for each channel
//   records   Edit [gridDim.x], all of those kinds
//   dtype     UINT8, or FLOAT32 for CONTRAST
// Launch: one block of MEASURE_THREADS for each record. Sums have a fixed order, so results repeat.
// Reference: backends/cpu/edits/colours.py and pillow.py.
#include "edit.cuh"

namespace edits {

// A multiple of every channel count, so a thread that strides through the elements stays in one channel.
constexpr int MEASURE_THREADS = 768;

template <class T, class Sum>
INLINE double sum_of_share(const Edit& edit) {
    Sum sum = 0;
    u32 size = 3 * edit.height * edit.width;
    for (u32 index = threadIdx.x; index < size; index += MEASURE_THREADS) sum += ((const T*)edit.source)[index];
    return sum;
}

INLINE double greys_of_share(const Edit& edit) {
    const u8* pixels = (const u8*)edit.source;
    u32 sum = 0, size = edit.height * edit.width;
    for (u32 index = threadIdx.x; index < size; index += MEASURE_THREADS) {
        sum += edit.channels == 1 ? pixels[index] : (u32)whole_grey(edit, pixels + 3 * index);
    }
    return sum;
}

INLINE void find_mean(Measure& measure, const Edit& edit, int dtype) {
    __shared__ double sums[MEASURE_THREADS];
    if (edit.kind == PILLOW_CONTRAST) sums[threadIdx.x] = greys_of_share(edit);
    else sums[threadIdx.x] = dtype == UINT8 ? sum_of_share<u8, u32>(edit) : sum_of_share<float, double>(edit);
    for (u32 half = MEASURE_THREADS / 2; half >= 3; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
    }
    __syncthreads();
    if (threadIdx.x) return;
    double total = edit.kind == CONTRAST ? RED * sums[0] + GREEN * sums[1] + BLUE * sums[2] : sums[0] + sums[1] + sums[2];
    double mean = total / (edit.height * edit.width);
    measure.mean_grey = edit.kind == PILLOW_CONTRAST && edit.values[5] ? (int)(mean + 0.5) : mean;
}

INLINE void make_tables(Measure& measure, const Edit& edit) {
    __shared__ u32 counts[MOST_MEASURED_CHANNELS * 256];
    __shared__ int lows[MOST_MEASURED_CHANNELS], highs[MOST_MEASURED_CHANNELS];
    u32 channels = edit.channels, size = edit.height * edit.width * channels;
    bool stretch = edit.kind == STRETCH;
    for (u32 index = threadIdx.x; index < 256 * channels; index += MEASURE_THREADS) counts[index] = 0;
    __syncthreads();
    u32* own = counts + threadIdx.x % channels * 256;
    for (u32 index = threadIdx.x; index < size; index += MEASURE_THREADS) atomicAdd(own + ((const u8*)edit.source)[index], 1u);
    __syncthreads();

    // A warp for each channel turns counts into running totals, eight levels to a lane.
    if (u32 channel = threadIdx.x / 32, lane = threadIdx.x % 32; channel < channels) {
        u32 *eight = counts + 256 * channel + 8 * lane, sum = 0;
        for (int level = 0; level < 8; level++) {
            if (!stretch || ((const u8*)edit.data)[8 * lane + level]) sum += eight[level];
            eight[level] = sum;
        }
        u32 through = sum;
        for (u32 step = 1; step < 32; step *= 2) {
            u32 earlier = __shfl_up_sync(~0u, through, step);
            if (lane >= step) through += earlier;
        }
        u32 total = __shfl_sync(~0u, through, 31), cut = stretch ? (u32)(total * edit.values[0]) : 0;
        int low = 0, high = 0;
        for (int level = 0; level < 8; level++) {
            eight[level] += through - sum;
            low += __popc(__ballot_sync(~0u, eight[level] <= cut));
            high += __popc(__ballot_sync(~0u, eight[level] < total - cut));
        }
        if (lane == 0) lows[channel] = low, highs[channel] = high;
    }
    __syncthreads();

    for (u32 index = threadIdx.x; index < 256 * channels; index += MEASURE_THREADS) {
        int level = index % 256, low = lows[index / 256], high = highs[index / 256], mapped = level;
        if (high > low && stretch) {
            mapped = min(max(level - low, 0) * 255 / (high - low), 255);
        } else if (high > low && edit.kind == PILLOW_EQUALIZE) {
            u32 step = counts[index - level + high - 1] / 255;
            if (step) mapped = min((step / 2 + (level ? counts[index - 1] : 0)) / step, 255u);
        } else if (high > low && level >= low) {
            u32 darkest = counts[index - level + low];
            mapped = __float2int_rn((float)(counts[index] - darkest) * (255.f / (float)(size / channels - darkest)));
        }
        measure.tables[index] = mapped;
    }
}

}  // namespace edits

extern "C" __global__ void __launch_bounds__(edits::MEASURE_THREADS) edit_measure(
    edits::Measure* __restrict__ measures, const edits::Edit* __restrict__ records, int dtype) {
    const edits::Edit& edit = records[blockIdx.x];
    if (edit.kind <= edits::PILLOW_CONTRAST) edits::find_mean(measures[blockIdx.x], edit, dtype);
    else edits::make_tables(measures[blockIdx.x], edit);
}
