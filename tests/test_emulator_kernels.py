"""Kernels on the emulator: correct ones give CUDA's results, and each common mistake is caught.

The tests that use the `cuda` fixture also run on a real GPU, where they check the emulator's idea of CUDA.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

cupy = pytest.importorskip("cupy")
CUDARuntimeError = cupy.cuda.runtime.CUDARuntimeError

CORRECT = r"""
#define KERNEL extern "C" __global__ void

KERNEL indices(int* out) {
    int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    int place = block * blockDim.x * blockDim.y * blockDim.z + thread;
    atomicAdd(out + place, place + 1);
}

KERNEL __launch_bounds__(1024) prefix_sums(int* out, const int* in) {
    __shared__ int totals[32], unused;
    int lane = threadIdx.x % 32, place = blockIdx.x * blockDim.x + threadIdx.x, sum = in[place];
    for (int step = 1; step < 32; step *= 2) {
        int earlier = __shfl_up_sync(~0u, sum, step);
        if (lane >= step) sum += earlier;
    }
    if (lane == 31) totals[threadIdx.x / 32] = sum;
    __syncthreads();
    for (int warp = 0; warp < threadIdx.x / 32; warp++) sum += totals[warp];
    out[place] = sum;
}

KERNEL votes(unsigned* out, const unsigned* in) {
    unsigned value = in[threadIdx.x], half = threadIdx.x & 16 ? 0xFFFF0000 : 0xFFFF;
    out += 10 * threadIdx.x;
    out[0] = __shfl_sync(~0u, value, 3, 8);
    out[1] = __shfl_down_sync(~0u, value, 5, 16);
    out[2] = __shfl_xor_sync(~0u, value, 9);
    out[3] = __ballot_sync(half, value & 1) & half;
    out[4] = __match_any_sync(~0u, value);
    out[5] = __any_sync(~0u, value == 5) != 0;
    out[6] = __all_sync(~0u, value < 5) != 0;
    out[7] = __syncthreads_count(value == 2);
    out[8] = __syncthreads_or(value == 5) != 0;
    out[9] = __syncthreads_and(value < 5) != 0;
}

KERNEL integers(unsigned* out, const uint4* in) {
    uint4 v = __ldg(in + threadIdx.x);
    out += 12 * threadIdx.x;
    out[0] = __byte_perm(v.x, v.y, v.z & 0x7777);
    out[1] = __funnelshift_l(v.x, v.y, v.z);
    out[2] = __funnelshift_r(v.x, v.y, v.z);
    out[3] = __funnelshift_lc(v.x, v.y, v.z & 63);
    out[4] = __funnelshift_rc(v.x, v.y, v.z & 63);
    out[5] = __clz(v.w);
    out[6] = __ffs(v.w);
    out[7] = __popc(v.x);
    out[8] = __brev(v.x);
    out[9] = __umulhi(v.x, v.y);
    out[10] = __vcmpeq4(v.x & 0x01010101, v.y & 0x01010101);
    out[11] = __dp4a(v.x, v.y, v.w);
}

KERNEL rounded(int* out, const float* in) { out[threadIdx.x] = __float2int_rn(in[threadIdx.x]); }

struct Line { double slope; int offset; };
KERNEL by_value(double* out, Line line, float x, long long extra) { *out = line.slope * x + line.offset + extra; }
"""

MISTAKES = r"""
#define KERNEL extern "C" __global__ void

KERNEL __launch_bounds__(128) scale(float* data, float factor) { data[threadIdx.x] *= factor; }

KERNEL store(int* out, long long place) { out[place] = 1; }

KERNEL load(int* data, long long place) { *data = data[place]; }

KERNEL shift(int* data, long long bits) { *data = 1 << bits; }

KERNEL store_shared(int* out, long long place) {
    __shared__ int tile[8];
    tile[place] = 1;
    *out = tile[0];
}

KERNEL load_vector(int* data, long long place) { *data = ((const uint4*)(data + place))->y; }

KERNEL reverse(int* out, int barrier) {
    __shared__ int tile[64];
    tile[threadIdx.x] = threadIdx.x;
    if (barrier == 1) __syncthreads();
    if (barrier == 2) __syncwarp();
    out[blockIdx.x * 64 + threadIdx.x] = tile[63 - threadIdx.x];
}

KERNEL tickets(int* out, int* counter) { out[blockIdx.x * blockDim.x + threadIdx.x] = atomicAdd(counter, 1); }

KERNEL two_barriers() {
    if (threadIdx.x & 1) __syncthreads();
    else __syncthreads();
}

KERNEL half_a_shuffle() {
    if (threadIdx.x < 16) __shfl_sync(~0u, 1, 0);
    __syncthreads();
}

KERNEL wrong_mask() { __syncwarp(0xFFFF); }

KERNEL mixed_warp_operations() {
    if (threadIdx.x & 1) __syncwarp();
    else __ballot_sync(~0u, 1);
}
"""


def launch(source, name, grid, block, *arguments, options=()):
    cupy.RawModule(code=source, options=options).get_function(name)(grid, block, arguments)
    cupy.cuda.get_current_stream().synchronize()


def test_every_thread_of_every_block_runs_once(cuda):
    out = cupy.zeros(30 * 42, np.int32)
    launch(CORRECT, "indices", (5, 3, 2), (7, 2, 3), out)
    np.testing.assert_array_equal(out.get(), np.arange(30 * 42) + 1)


@pytest.mark.parametrize("threads", [32, 96, 1024])
def test_shuffles_barriers_and_shared_memory_make_a_prefix_sum(cuda, threads):
    values = np.random.default_rng(0).integers(-99, 99, (3, threads), np.int32)
    out = cupy.empty(values.shape, np.int32)
    launch(CORRECT, "prefix_sums", (3,), (threads,), out, cupy.asarray(values))
    np.testing.assert_array_equal(out.get(), values.cumsum(1))


def test_the_portable_context_switch_gives_the_same(emulator):
    out = cupy.empty(96, np.int32)
    launch(CORRECT, "prefix_sums", (1,), (96,), out, cupy.asarray(np.ones(96, np.int32)), options=("-DEMU_UCONTEXT",))
    np.testing.assert_array_equal(out.get(), np.arange(96) + 1)


def test_warp_and_block_votes(cuda):
    warps = np.random.default_rng(1).integers(0, 5, (2, 32), np.uint32)
    warps[1, 20] = 5
    out = cupy.empty((2, 32, 10), np.uint32)
    launch(CORRECT, "votes", (1,), (64,), out, cupy.asarray(warps))

    def mask(lanes):
        return sum(1 << int(lane) for lane in np.flatnonzero(lanes))

    for values, results in zip(warps, out.get(), strict=True):
        for lane, result in enumerate(results):
            assert result.tolist() == [
                values[lane // 8 * 8 + 3],
                values[lane + 5 if lane % 16 < 11 else lane],
                values[lane ^ 9],
                mask((values % 2 == 1) & (np.arange(32) // 16 == lane // 16)),
                mask(values == values[lane]),
                5 in values,
                5 not in values,
                (warps == 2).sum(),
                1,
                0,
            ]


def test_integer_intrinsics(cuda):
    inputs = np.random.default_rng(2).integers(0, 2**32, (200, 4), np.uint32)
    inputs[:, 3] >>= np.arange(200, dtype=np.uint32) % 33
    out = cupy.empty((200, 12), np.uint32)
    launch(CORRECT, "integers", (1,), (200,), out, cupy.asarray(inputs))

    for (x, y, z, w), result in zip(inputs.tolist(), out.get().tolist(), strict=True):
        both = y << 32 | x
        octets = both.to_bytes(8, "little")
        pairs = list(zip(octets[:4], octets[4:], strict=True))
        expected = [
            int.from_bytes([octets[z >> shift & 7] for shift in (0, 4, 8, 12)], "little"),
            both << z % 32 >> 32,
            both >> z % 32,
            both << min(z % 64, 32) >> 32,
            both >> min(z % 64, 32),
            32 - w.bit_length(),
            (w & -w).bit_length(),
            x.bit_count(),
            int(f"{x:032b}"[::-1], 2),
            x * y >> 32,
            int.from_bytes([255 * (a % 2 == b % 2) for a, b in pairs], "little"),
            sum(a * b for a, b in pairs) + w,
        ]
        assert result == [value % 2**32 for value in expected]


def test_floats_round_to_even_and_saturate(cuda):
    out = cupy.empty(6, np.int32)
    launch(CORRECT, "rounded", (1,), (6,), out, cupy.asarray(np.float32([0.5, 1.5, -2.5, 1e20, -1e20, np.nan])))
    assert out.get().tolist() == [0, 2, -2, 2**31 - 1, -(2**31), 0]


def test_structs_and_scalars_arrive_by_value(cuda):
    line = np.array([(1.5, 7)], np.dtype([("slope", "f8"), ("offset", "i4")], align=True))[0]
    out = cupy.empty(1, np.float64)
    launch(CORRECT, "by_value", (1,), (1,), np.uint64(out.data.ptr), line, np.float32(4), 2**40)
    assert out.get().tolist() == [13 + 2**40]


@pytest.mark.parametrize("factor", [2.0, np.float64(2), 2, np.int32(2), "2"], ids=repr)
def test_a_python_float_or_another_type_for_a_float_parameter_is_caught(emulator, factor):
    data = cupy.asarray(np.float32([1, 2]))
    launch(MISTAKES, "scale", (1,), (2,), data, np.float32(2))
    assert data.get().tolist() == [2, 4]

    with pytest.raises(TypeError, match="scale: argument 1 must be float32"):
        launch(MISTAKES, "scale", (1,), (2,), data, factor)


def test_bad_pointers_and_argument_counts_are_caught(emulator):
    data, host, factor = cupy.zeros(8, np.float32), np.zeros(8, np.float32), np.float32(2)
    for arguments, error, message in [
        ((data,), TypeError, "takes 2 arguments"),
        ((host, factor), TypeError, "must be a device array"),
        ((data[::2], factor), TypeError, "not contiguous"),
        ((np.uint64(host.ctypes.data), factor), CUDARuntimeError, "not an address on the current device"),
    ]:
        with pytest.raises(error, match=message):
            launch(MISTAKES, "scale", (1,), (1,), *arguments)


@pytest.mark.parametrize(
    ("grid", "block"),
    [((0,), (1,)), ((1, 65536), (1,)), ((2**31,), (1,)), ((1,), (1, 1, 65)), ((1,), (129,)), ((1,), (16, 16))],
)
def test_launch_limits_and_launch_bounds_are_enforced(emulator, grid, block):
    with pytest.raises(CUDARuntimeError, match="scale: (grid|block)"):
        launch(MISTAKES, "scale", grid, block, cupy.zeros(256, np.float32), np.float32(1))


@pytest.mark.parametrize(
    ("kernel", "fine", "wrong", "message"),
    [
        ("store", 9, 10, "store wrote out of bounds, after an allocation of 40 bytes"),
        ("store", 0, -1, "store wrote out of bounds, before an allocation"),
        ("store", 0, 2**55, "illegal address"),
        ("store_shared", 7, 8, "array index 8 is out of bounds at line 14"),
        ("load_vector", 4, 2, "misaligned address"),
    ],
)
def test_a_bad_access_is_a_sticky_fault(emulator, kernel, fine, wrong, message):
    data = cupy.zeros(10, np.int32)
    launch(MISTAKES, kernel, (1,), (1,), data, fine)

    with pytest.raises(CUDARuntimeError, match=message):
        launch(MISTAKES, kernel, (1,), (1,), data, wrong)
    with pytest.raises(CUDARuntimeError, match=message):
        cupy.empty(1)


@pytest.mark.parametrize(
    ("kernel", "fine", "wrong", "report"),
    [("store", 9, 10, "WRITE of size 4"), ("load", 9, 10, "READ of size 4"), ("shift", 30, 32, "shift exponent 32")],
)
def test_the_sanitizer_build_catches_overruns_and_undefined_behaviour(emulator, tmp_path, kernel, fine, wrong, report):
    script = tmp_path / "script.py"
    script.write_text(
        "import cupy\n"
        f"kernel = cupy.RawModule(code={MISTAKES!r}).get_function({kernel!r})\n"
        "data = cupy.zeros(10, 'int32')\n"
        f"for value in {fine}, {wrong}:\n"
        "    kernel((1,), (1,), (data, value))\n"
        "    data.get()\n"
        "    print(value, flush=True)\n"
    )
    command = [sys.executable, "-m", "tests.emulator", "--sanitize", script]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)

    assert result.returncode != 0
    assert result.stdout.split() == [str(fine)]
    assert report in result.stderr


@pytest.mark.parametrize(("barrier", "right"), [(1, True), (0, False), (2, False)], ids=["block", "none", "warp"])
def test_a_missing_barrier_gives_wrong_data_in_every_block(emulator, barrier, right):
    out = cupy.empty((5, 64), np.int32)
    launch(MISTAKES, "reverse", (5,), (64,), out, np.int32(barrier))
    assert (out.get() == np.arange(64)[::-1]).all(axis=1).tolist() == [right] * 5


def test_blocks_and_threads_run_out_of_order(emulator):
    out = cupy.empty((50, 32), np.int32)
    launch(MISTAKES, "tickets", (50,), (32,), out, cupy.zeros(1, np.int32))

    tickets = out.get()
    assert sorted(tickets.ravel()) == list(range(1600))
    assert (np.diff(tickets[:, 0]) < 0).any()
    assert (np.diff(tickets) < 0).any(axis=1).all()


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ("two_barriers", "divergent barriers"),
        ("half_a_shuffle", "deadlock"),
        ("wrong_mask", "not in its own mask"),
        ("mixed_warp_operations", "divergent warp operations"),
    ],
)
def test_divergence_is_caught(emulator, kernel, message):
    with pytest.raises(CUDARuntimeError, match=message):
        launch(MISTAKES, kernel, (2,), (32,))
