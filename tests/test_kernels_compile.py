"""Every kernel compiles with NVIDIA's own compiler, and keeps its variables in registers."""

import pytest

from gpuloader.backends.cuda.source import kernel_source
from tests.emulator.build import CompileException
from tests.emulator.nvrtc import ARCHITECTURES, MODULES, Resources, resources

pytest.importorskip("cuda.pathfinder", reason="needs CuPy and NVRTC: the cuda13 extra")


def test_the_kernels_are_found():
    assert MODULES


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("module", MODULES)
def test_no_kernel_spills_or_has_a_stack_frame(module, architecture):
    kernels = resources(kernel_source(module), architecture)

    assert kernels
    assert {name: used for name, used in kernels.items() if (used.stack_bytes, used.spill_bytes) != (0, 0)} == {}


def test_spills_stack_frames_and_shared_memory_are_seen():
    source = """
    extern "C" __global__ void indexed(int* data) {
        __shared__ int tile[100];
        int local[64] = {};
        for (int i = 0; i < 64; i++) local[data[i]] += i;
        tile[threadIdx.x] = local[data[64]];
        __syncthreads();
        data[threadIdx.x] = tile[data[65]];
    }
    extern "C" __global__ void __launch_bounds__(1024, 2) crowded(volatile int* data) {
        int local[64];
        #pragma unroll
        for (int i = 0; i < 64; i++) local[i] = data[i];
        #pragma unroll
        for (int i = 0; i < 64; i++) data[i] = local[63 - i];
    }
    """
    kernels = resources(source, "sm_90")

    assert kernels["indexed"][1:] == (400, 256, 0, None)
    assert kernels["crowded"].spill_bytes > 0
    assert (kernels["crowded"].registers, kernels["crowded"].threads) == (32, 1024)


def test_an_intrinsic_that_an_old_gpu_lacks_is_refused():
    source = 'extern "C" __global__ void sum(int* data) { *data = __reduce_add_sync(~0u, *data); }'

    assert "sum" in resources(source, "sm_80")
    with pytest.raises(CompileException, match="__reduce_add_sync"):
        resources(source, "sm_75")


@pytest.mark.parametrize(
    ("registers", "shared_bytes", "threads", "warps"),
    [(32, 0, 256, 64), (64, 0, 256, 32), (33, 0, 256, 48), (32, 48 << 10, 256, 32), (16, 0, 32, 32)],
)
def test_occupancy_follows_the_scarcest_resource(registers, shared_bytes, threads, warps):
    assert Resources(registers, shared_bytes, 0, 0, threads).occupancy("sm_90") == warps / 64
