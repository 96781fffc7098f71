// pass_weights: the source pixels and weights of every output line and column, for filters with many taps.
//   pass.weights  per row and axis, as pass.cuh lays them out; the host leaves room for the most taps
// Launch: blockIdx.x is the row; the threads of the grid's y blocks share its lines and columns. No shared memory.
// Reference: gpuloader/backends/cpu/passes/weights.py, matched step by step.
#include "resample.cuh"

constexpr double PI = 3.141592653589793;

// One line's or column's weights, kept as doubles until their type is known.
struct Draft {
    Weight* weights;
    int outputs;

    INLINE Weight& slot(int tap) const { return weights[(i64)(tap + 1) * outputs]; }
    INLINE double& operator[](int tap) const { return slot(tap).precise; }
};

INLINE Taps opencv_taps(int filter, int index, int size, int resized, Draft out) {
    float x;
    int before = opencv_position(filter, index, size, resized, x);
    if (filter == CUBIC) {
        float a = -0.75f, far = x + 1, rest = 1 - x;
        float w0 = ((a * far - 5 * a) * far + 8 * a) * far - 4 * a;
        float w1 = ((a + 2) * x - (a + 3)) * x * x + 1;
        float w2 = ((a + 2) * rest - (a + 3)) * rest * rest + 1;
        out[0] = w0, out[1] = w1, out[2] = w2, out[3] = 1 - w0 - w1 - w2;
        return {before - 1, 4};
    }
    if (filter == LANCZOS) {
        float total = 0;
#pragma unroll 1
        for (int tap = 0; tap < 8; tap++) {
            double angle = -(double)(x + 3 - tap) * PI / 4;
            double wave = sinpi(tap * 1.25 - (double)(x + 3) / 4);
            float weight = fabs(angle) >= 1e-6 * PI / 4 ? wave / (angle * angle) : 1e30;
            out[tap] = weight;
            total += weight;
        }
        for (int tap = 0; tap < 8; tap++) out[tap] = (float)out[tap] * (1 / total);
        return {before - 3, 8};
    }
    out[0] = 1 - x, out[1] = x;
    return {before, 2};
}

INLINE Taps area_taps(int index, int size, int resized, Draft out) {
    double scale = opencv_scale(size, resized), start = index * scale, end = start + scale;
    double width = fmin(scale, size - start);
    int last = min((int)end, size - 1), first = min((int)ceil(start), last), count = 0;
    if (first - start > 1e-3) out[count++] = (float)((first - start) / width);
    int lead = count;
    for (int pixel = first; pixel < last; pixel++) out[count++] = (float)(1 / width);
    if (end - last > 1e-3) out[count++] = (float)(fmin(fmin(end - last, 1.0), width) / width);
    return {first - lead, count};
}

INLINE Taps pillow_taps(bool cubic, int index, int size, int resized, Draft out) {
    double scale = (double)size / resized, stretch = fmax(scale, 1.0), total = 0;
    double centre = (index + 0.5) * scale, support = (cubic ? 2.0 : 1.0) * stretch, step = 1.0 / stretch;
    int first = max((int)(centre - support + 0.5), 0), count = (int)fmin(centre + support + 0.5, (double)size) - first;
    for (int tap = 0; tap < count; tap++) {
        double x = fabs((tap + first - centre + 0.5) * step), weight;
        if (!cubic) weight = fmax(1.0 - x, 0.0);
        else if (x < 1.0) weight = (1.5 * x - 2.5) * x * x + 1;
        else weight = x < 2.0 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0.0;
        out[tap] = weight;
        total += weight;
    }
    for (int tap = 0; tap < count; tap++) out[tap] /= total;
    return {first, count};
}

// Taps past an edge read the edge pixel, so their weights join its own.
INLINE Taps inside(Taps taps, int size, Draft out) {
    if (int outside = max(-taps.first, 0)) {
        for (int tap = 0; tap < outside; tap++) out[outside] += out[tap];
        taps = {0, taps.count - outside};
        for (int tap = 0; tap < taps.count; tap++) out[tap] = out[tap + outside];
    }
    for (; taps.first + taps.count > size; taps.count--) out[taps.count - 2] += out[taps.count - 1];
    return taps;
}

INLINE Taps make_taps(const Pass& pass, const Geometry& geometry, int axis, int index, Draft out) {
    Sum sum = sum_of(pass, geometry);
    int size = geometry.window[axis], resized = geometry.resized[axis];
    if (sum == LINEAR_BYTES) {
        int filter = shrinks(geometry) ? LINEAR : pass.filter, near, far;
        int first = linear_taps(filter, axis, index, size, resized, near, far);
        out.slot(0).whole = near, out.slot(1).whole = far;
        return {first, far ? 2 : 1};
    }
    Taps taps = {index, 1};
    if (takes_mean(pass, geometry)) {
        taps = {index * (size / resized), size / resized};
        for (int tap = 0; tap < taps.count; tap++) out[tap] = 1;
    } else if (size == resized) out[0] = 1;
    else if (pass.filter >= LINEAR_ANTIALIASED)
        taps = pillow_taps(pass.filter == CUBIC_ANTIALIASED, index, size, resized, out);
    else if (pass.filter == AREA && shrinks(geometry)) taps = area_taps(index, size, resized, out);
    else taps = opencv_taps(pass.filter, index, size, resized, out);

    for (int tap = 0; tap < taps.count; tap++) {
        if (sum == PILLOW_BYTES) out[tap] = (int)(out[tap] * (1 << PILLOW_BITS) + (out[tap] < 0 ? -0.5 : 0.5));
        if (sum == OPENCV_BYTES) out[tap] = rint(out[tap] * (1 << OPENCV_BITS));
    }
    taps = inside(taps, size, out);
    for (int tap = 0; tap < taps.count && sum != PRECISE; tap++) {
        double weight = out[tap];
        if (sum == SINGLE) out.slot(tap).single = (float)weight;
        else out.slot(tap).whole = (int)weight;
    }
    return taps;
}

extern "C" __global__ void __launch_bounds__(128, 4) pass_weights(Pass pass) {
    const Geometry& geometry = pass.geometry[blockIdx.x];
    i64 lines = geometry.out[Y], both = lines + geometry.out[X];
    for (i64 at = blockIdx.y * blockDim.x + threadIdx.x; at < both; at += gridDim.y * blockDim.x) {
        int axis = at < lines ? Y : X, index = axis == Y ? at : at - lines;
        Draft out = {pass.weights + pass.weight_starts[2 * (i64)blockIdx.x + axis] + index, (int)geometry.out[axis]};
        int shown = place(geometry, axis, index, pass.border);
        out.weights->taps = shown < 0 ? Taps{0, 0} : make_taps(pass, geometry, axis, shown, out);
    }
}
