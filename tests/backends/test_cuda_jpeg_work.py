"""How much decoding the JPEG kernels do, counted on the emulator in a copy of their source.

usage: python -m tests.emulator -m tests.backends.test_cuda_jpeg_work FOLDER
"""

import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from gpuloader.backends.cuda.jpeg import TILE_CHUNKS
from gpuloader.backends.cuda.source import COMPILE_OPTIONS, kernel_source
from tests import images
from tests.backends.test_cuda_jpeg import (
    AC,
    DC,
    assert_exact,
    on_canvas,
    parsed,
    random_blocks,
    run_kernels,
    stripes,
    whole,
    written_jpeg,
)

BATCH = 64
# What is counted for each image. The last three are rounds that follow one another: those of its slowest span, of its
# slowest tile, and of the tiles that are then mended in turn.
COUNTS = (
    *("chunks", "symbols", "transformed_symbols", "look_ups", "searches", "synchronised", "mended", "warps"),
    *("spans", "tiles", "span_rounds", "tile_rounds", "choosing_steps", "slowest_span", "slowest_tile", "in_turn"),
)
# The emulator runs one group at a time, so these variables serve each in turn.
PRELUDE = f"""
struct Counts {{ long long {", ".join(COUNTS)}; }};
__device__ Counts counts[{BATCH}], *counted = counts;
__device__ long long* decodes;
__device__ int rounds, groups_started;
__device__ bool has_leapt, warp_has_decoded[32];

// All threads call it after a round. A leap is at most half of a chunk's decode, and counts as a whole one.
__device__ void count_round() {{
    __syncthreads();
    if (threadIdx.x == 0) {{
        int warps = 0;
        for (bool& has_decoded : warp_has_decoded) warps += has_decoded, has_decoded = false;
        counted->warps += warps, rounds += (warps > 0) + has_leapt, has_leapt = false;
    }}
    __syncthreads();
}}
extern "C" __global__ void take_counts(Counts* out) {{
    out[threadIdx.x] = counts[threadIdx.x], counts[threadIdx.x] = {{}};
}}
"""
OWN_IMAGE = "counted = counts + owners[blockIdx.x];"
# On a GPU the tiles are mended at once, so none gains from the one before it. Running them backwards is the same.
BACKWARDS = "if (threadIdx.x == 0) blockIdx.x = gridDim.x - ++groups_started, groups_started %= gridDim.x;"
# Code, and the text that it goes before.
PROBES = [
    (f"{OWN_IMAGE} decodes = &counted->synchronised;", "__shared__ Trails trails;"),
    (f"{BACKWARDS} __syncthreads(); {OWN_IMAGE} decodes = &counted->mended;", "__shared__ u32 ends["),
    (OWN_IMAGE, "Chunk* chunks = at<Chunk>(scratch, image.chunks) + first;"),
    (OWN_IMAGE, "__shared__ Table table;"),
    ("++counted->chunks;", "scan.decode(first + own,"),
    ("++counted->symbols;", "const u32 difference = value_of("),
    ("++counted->transformed_symbols;", "store(along, value_of("),
    ("++counted->look_ups;", "const int middle = int(bits"),
    ("++counted->searches;", "return search(files"),
    ("++*decodes, warp_has_decoded[threadIdx.x / 32] = true;", "Skimmer skimmer;"),
    ("has_leapt = true;", "const int origin = from * CHUNK_BITS"),
    ("counted->choosing_steps += own == 0;", "u32 kept = 0,"),
    ("count_round();", "trails.choose(count);"),
    ("count_round();", "u32 wanted = own < count"),
    (
        """if (own == 0) {
            ++counted->spans, counted->span_rounds += rounds;
            counted->slowest_span = max(counted->slowest_span, rounds), rounds = 0;
        }""",
        "breaks.cast(is_broken);",
    ),
    (
        """if (threadIdx.x == 0) {
            ++counted->tiles, counted->tile_rounds += rounds;
            counted->slowest_tile = max(counted->slowest_tile, rounds), rounds = 0;
        }""",
        "if (!finishes_last(state.finished[1], tiles))",
    ),
    ("if (threadIdx.x == 0) counted->in_turn = rounds, rounds = 0;", "sum_across_tiles<PlainSum>("),
]


def changed_kernels(changes, prelude=""):
    """A context in which the kernels have each text replaced."""
    import cupy

    from gpuloader.backends.cuda import queue

    source = kernel_source("jpeg")
    for old, new in changes:
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    module = cupy.RawModule(code=prelude + source, options=COMPILE_OPTIONS)
    return mock.patch.object(queue, "_kernel", lambda device, _, name: module.get_function(name))


def count_work(files):
    """A record of COUNTS for each file that the kernels are given."""
    from gpuloader.backends.cuda import queue

    encoded = parsed(files)
    record, found = np.dtype([(name, "i8") for name in COUNTS]), []
    baseline = np.flatnonzero(encoded.headers["baseline"])
    with changed_kernels([(text, f"{code} {text}") for code, text in PROBES], PRELUDE):
        for rows in np.split(baseline, range(BATCH, len(baseline), BATCH)):
            batch, reader = encoded.take(rows), queue.Queue()
            run_kernels(batch, whole(batch))
            counts = reader.temporary(BATCH * record.itemsize)
            reader.launch("jpeg", "take_counts", 1, BATCH, counts)
            found.append(reader.download(counts, len(rows) * record.itemsize).view(record))
    return np.concatenate(found)


def figures(files):
    each = count_work(files)
    work = {name: int(each[name].sum()) for name in COUNTS}
    rounds = each["slowest_span"] + each["slowest_tile"] + each["in_turn"]
    return {
        "passes to synchronise": work["synchronised"] / work["chunks"],
        "passes to mend": work["mended"] / work["chunks"],
        "passes to transform whole images": work["transformed_symbols"] / work["symbols"],
        "passes of whole warps to synchronise and mend": 32 * work["warps"] / work["chunks"],
        "synchronising rounds per span": work["span_rounds"] / work["spans"],
        "choosing steps per round": work["choosing_steps"] / work["span_rounds"],
        "mending rounds per tile": (work["tile_rounds"] + work["in_turn"]) / work["tiles"],
        "symbols per chunk": work["symbols"] / work["chunks"],
        "searches per 1,000 look-ups": 1000 * work["searches"] / work["look_ups"],
        "rounds for the median image": np.median(rounds),
        "worst rounds": int(rounds.max()),
    }


def passes(found):
    return found["passes to synchronise"] + found["passes to mend"]


def test_real_files_take_few_passes(emulator, shared):
    found = figures([path.read_bytes() for path in sorted((shared / "imagenet_sample").glob("*/*"))[::4]])
    assert 2 < passes(found) < 2.7
    assert found["searches per 1,000 look-ups"] < 1


def test_real_files_that_fall_into_step_slowly_take_few_rounds(emulator, shared, capsys):
    main(shared / "slow_to_synchronise")
    name, _, rounds = capsys.readouterr().out.splitlines()[-1].rpartition(" ")
    assert name == "worst rounds" and 5 < int(rounds) <= 20


@pytest.mark.parametrize("sampling", images.SAMPLINGS)
def test_photos_take_few_rounds_at_any_quality(emulator, sampling):
    pixels = images.picture(400, 600)
    files = [images.jpeg(pixels, sampling, quality, optimize=own) for quality in (20, 90, 100) for own in (0, 1)]
    assert figures(files)["worst rounds"] <= 20


@pytest.mark.parametrize("sampling", ["444", "420"])
def test_flat_areas_are_crossed_in_one_leap(emulator, sampling):
    flat, framed = images.picture(2000, 3000, "flat"), on_canvas(images.picture(500, 600), 2500, 3500)
    for pixels, most_passes, most_rounds in ((flat, 1.2, 8), (framed, 3, 20)):
        found = figures([images.jpeg(pixels, sampling, optimize=own) for own in (False, True)])
        assert passes(found) < most_passes and found["worst rounds"] <= most_rounds


def test_noise_takes_no_more_passes_as_it_grows(emulator):
    for side in (200, 600):
        found = figures([images.jpeg(images.picture(side, side, "noisy"), "420", 100)])
        assert passes(found) < 45 and found["worst rounds"] < 80


def test_rounds_that_follow_one_another_across_tiles_are_all_counted(emulator):
    [work] = count_work([images.jpeg(stripes(800, 2000, 8), "420", 85)])  # it stays out of step
    assert work["slowest_tile"] + work["in_turn"] > 2 * TILE_CHUNKS
    assert work["synchronised"] + work["mended"] < 12 * work["chunks"]


def test_components_that_share_their_tables_still_synchronise(emulator):
    found = figures([written_jpeg(random_blocks(9000, np.random.default_rng(0)), ((DC, AC),) * 3, across=50)])
    assert found["worst rounds"] <= 20


def test_pixels_do_not_depend_on_the_search(emulator):
    pictures = [
        images.picture(300, 400),
        images.picture(200, 200, "noisy"),
        on_canvas(images.picture(99, 99), 900, 4000),
    ]
    files = [images.jpeg(pixels, "420", 100, optimize=own) for pixels in pictures for own in (False, True)]
    with changed_kernels([("MAX_ROUNDS = 64", "MAX_ROUNDS = 2")]):
        assert_exact(files)


def main(folder):
    paths = [path for path in sorted(Path(folder).rglob("*")) if path.suffix.lower() in (".jpg", ".jpeg")]
    if not paths:
        sys.exit(f"{folder} has no JPEGs")
    found = figures([path.read_bytes() for path in paths])
    worst = found.pop("worst rounds")
    for name, figure in found.items():
        print(f"{figure:8.2f}  {name}")
    print("worst rounds", worst)


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
