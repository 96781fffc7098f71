"""How much decoding the JPEG kernels do, counted on the emulator in a copy of their source.

usage: python -m tests.emulator -m tests.backends.test_cuda_jpeg_work FOLDER
"""

import sys
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np

from gpuloader.backends.cuda.source import COMPILE_OPTIONS, kernel_source
from tests import images
from tests.backends.test_cuda_jpeg import AC, DC, parsed, random_blocks, run_kernels, whole, written_jpeg

# What to add to each count, and the line that it is added before.
PROBES = {
    "chunks": ("1", "scan.decode(first + own,"),
    "tiles": ("own == 0", "if (own == 0) sums[tile].dc"),
    "symbols": ("1", "const u32 difference = value_of("),
    "synchronised": ("blockDim.x > 32", "BlockCounter counter;"),
    "mended": ("blockDim.x == 32", "BlockCounter counter;"),
    "rounds": ("own == 0", "if (job < job_count) {"),
    "synchronising_warps": ("job < job_count && job % 32 == 0", "if (job < job_count) {"),
    "mending_rounds": ("lane == 0", "const int front ="),
    "look_ups": ("1", "const int middle = int(bits"),
    "searches": ("1", "return search(files"),
    "transformed_symbols": ("1", "if (along <= 63 * STEP)"),
}


def count_work(files):
    import cupy

    from gpuloader.backends.cuda import queue

    source = kernel_source("jpeg")
    for index, (amount, line) in enumerate(PROBES.values()):
        assert source.count(line) == 1, line
        source = source.replace(line, f"counts[{index}] += {amount}; {line}")
    source = f"""__device__ long long counts[{len(PROBES)}];\n{source}
        extern "C" __global__ void take_counts(long long* out) {{
            out[threadIdx.x] = counts[threadIdx.x], counts[threadIdx.x] = 0;
        }}"""
    module, encoded = cupy.RawModule(code=source, options=COMPILE_OPTIONS), parsed(files)
    encoded = encoded.take(np.flatnonzero(encoded.headers["baseline"]))
    with mock.patch.object(queue, "_kernel", lambda device, _, name: module.get_function(name)):
        run_kernels(encoded, whole(encoded))
        reader = queue.Queue()
        counts = reader.temporary(8 * len(PROBES))
        reader.launch("jpeg", "take_counts", 1, len(PROBES), np.uint64(counts))
        return Counter(dict(zip(PROBES, reader.download(counts, 8 * len(PROBES)).view(np.int64).tolist(), strict=True)))


def figures(files):
    work = count_work(files)
    return {
        "passes to synchronise": work["synchronised"] / work["chunks"],
        "passes to mend": work["mended"] / work["chunks"],
        "passes to transform whole images": work["transformed_symbols"] / work["symbols"],
        "passes of whole warps to synchronise and mend": (
            32 * (work["synchronising_warps"] + work["mending_rounds"]) / work["chunks"]
        ),
        "synchronising rounds per tile": work["rounds"] / work["tiles"],
        "mending rounds per tile": work["mending_rounds"] / work["tiles"],
        "symbols per chunk": work["symbols"] / work["chunks"],
        "searches per 1,000 look-ups": 1000 * work["searches"] / work["look_ups"],
    }


def test_real_files_take_few_passes(emulator, shared):
    found = figures([path.read_bytes() for path in sorted((shared / "imagenet_sample").glob("*/*"))[::4]])
    assert 1 < found["passes to synchronise"] + found["passes to mend"] < 3.2
    assert found["searches per 1,000 look-ups"] < 1


def test_a_flat_image_is_crossed_many_chunks_at_a_time(emulator):
    found = figures([images.jpeg(images.picture(2000, 2000, "flat"), "444")])
    assert found["passes to synchronise"] + found["passes to mend"] < 8
    assert found["mending rounds per tile"] < 64  # one chunk at a time would take 256 or more


def test_components_that_share_their_tables_still_synchronise(emulator):
    found = figures([written_jpeg(random_blocks(9000, np.random.default_rng(0)), ((DC, AC),) * 3, across=50)])
    assert found["synchronising rounds per tile"] + found["mending rounds per tile"] < 24


if __name__ == "__main__":
    paths = [path for path in sorted(Path(sys.argv[1]).rglob("*")) if path.suffix.lower() in (".jpg", ".jpeg")]
    for name, figure in figures([path.read_bytes() for path in paths]).items():
        print(f"{figure:8.2f}  {name}")
