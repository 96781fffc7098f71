"""The kernels' own edges: tiles, alignment and narrowed windows. test_passes.py compares with OpenCV and Pillow."""

import numpy as np
import pytest

from gpuloader.backends import open_backend
from gpuloader.backends.cuda import source as kernel_files
from gpuloader.core.column import Column
from gpuloader.core.passes import OFFSET, STRIDE_Y, Border, Filter, Pass
from tests.backends import chunks
from tests.backends.test_passes import PILLOW, Row, check, noise, normalising


def outputs(device, plan, source, dtype):
    with open_backend(device).workspace() as workspace:
        out = workspace.empty(plan.geometry[:, -2:].prod(axis=1)[:, None] * plan.channels, dtype)
        workspace.run_pass(plan, source, out)
        return workspace.to_host(out).host.copy()


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.float64])
def test_outputs_of_many_tiles_at_every_alignment(cuda, dtype, planar):
    for channels in (1, 3):
        table = noise((channels, 256), dtype)
        for sizes in [[(19, 257), (3, 700), (140, 31), (1, 1)], [(300, 1)] * 2, [(129, 129)], [(17, 513)]]:
            check([Row(noise((*size, channels))) for size in sizes], table=table, planar=planar)
        for size, grid in [((34, 600), (2, 2)), ((32, 336), (2, 21)), ((260, 45), (2, 3))]:
            check([Row(noise((*size, channels)))] * 2, table=table, planar=planar, grid=grid)


def test_more_channels_than_a_tile_has_elements(cuda):
    check([Row(noise((2, 3, 5000), np.int16))], planar=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32, np.float64])
@pytest.mark.parametrize("kind", list(Filter)[1:], ids=lambda kind: kind.name)
def test_resizing_gives_the_same_bytes_as_on_the_cpu(cuda, kind, dtype):
    random = np.random.default_rng(kind)
    sizes = [
        *random.integers(1, 70, (10, 2, 2)).tolist(),
        [(24, 36), (12, 18)],
        [(24, 35), (8, 5)],
        [(9, 600), (5, 300)],
        [(29, 17), (11, 45)],  # Pillow goes down first
    ]
    rows = [Row(noise((*size, 3), dtype), resized=resized, padding=((1, 2), (2, 1))) for size, resized in sizes]
    plan = Pass(np.array([row.geometry() for row in rows]), 3, kind, Border.REFLECT)
    source = Column.from_rows([row.stored for row in rows])
    np.testing.assert_array_equal(outputs("cuda", plan, source, dtype), outputs("cpu", plan, source, dtype))


@pytest.mark.parametrize("border", [Border.CONSTANT, Border.REFLECT], ids=lambda border: border.name)
@pytest.mark.parametrize("kind", PILLOW, ids=lambda kind: kind.name)
def test_kept_lines_survive_every_number_of_taps_and_every_change_of_direction(cuda, kind, border):
    for width in (140, 50):  # a thread takes every line of the wide output, and every fifth of the narrow one
        rows = [
            Row(noise((height, 200, 3)), resized=(20, width), padding=((25, 7), (1, 0)), steps=(step, 1))
            for height in (7, 20, 33, 75, 80, 85, 130)
            for step in (1, -1)
        ]
        rows += [Row(noise((height, 400, 3)), resized=(20, width)) for height in range(140, 180, 5)]
        check(rows, filter=kind, border=border)


@pytest.mark.parametrize("kind", [Filter.NONE, Filter.LINEAR, Filter.CUBIC], ids=lambda kind: kind.name)
def test_only_the_pixels_that_are_shown_need_exist(cuda, kind):
    image, far = noise((12, 4000, 3)), 1_000_000  # lines, which lie past 32-bit offsets
    near = Row(image, kept=((4, 8), (4, 30)), padding=((2, 2), (2, 2)))
    plan = Pass(np.array([near.geometry()]), 3, kind, table=normalising(3))
    moved = plan.geometry.copy()
    moved[:, OFFSET] -= far * moved[:, STRIDE_Y]
    moved[:, [4, 6, 8, 12, 14]] += far  # the window's and the resized height, the origin, and both bounds
    source = Column.from_array(image[None])
    result = outputs("cuda", Pass(moved, 3, kind, table=plan.table), source, np.float32)
    np.testing.assert_array_equal(result, outputs("cpu", plan, source, np.float32))


def test_tiny_floats_are_not_flushed_to_zero(request, cuda):
    if not request.config.getoption("--real-gpu"):
        pytest.skip("the emulator flushes them, and cannot run the PTX that does not")
    tiny = Row(np.float32([1e-45, -3e-39, 1e-38]).reshape(1, 3, 1))
    for dtype in (np.float64, np.bool_):
        check([tiny], dtype)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.complex128])
def test_rows_are_copied_between_any_alignments(cuda, dtype):
    random = np.random.default_rng(0)
    data = random.integers(0, 100, 30_000).astype(dtype)
    for sizes in ([*range(40), 4095, 4096, 4097, 9000, 0], [4100] * 17, [1] * 70):
        shapes = np.array(sizes)[:, None]
        source = Column(data, random.integers(0, 20_000, len(sizes)), shapes)
        with open_backend().workspace() as workspace:
            there = workspace.empty(np.array([[len(data)]]), dtype, temporary=True)
            workspace.copy(Column.from_array(data[None]), there)
            out = workspace.empty(shapes, dtype)
            workspace.copy(Column(there.data, source.offsets, shapes), out)
            np.testing.assert_array_equal(workspace.to_host(out).host, np.concatenate(source.rows()))


def test_common_passes_take_the_fast_kernels(emulator):
    source = Column.from_array(noise((2, 8, 8, 3)))
    for kind in (Filter.NONE, Filter.LINEAR, Filter.LINEAR_ANTIALIASED):
        outputs("cuda", Pass(chunks.whole_images([(8, 8)] * 2), 3, kind, table=chunks.TABLE), source, np.float32)
    assert emulator.launched == dict.fromkeys(["pass_point_3", "pass_linear_3", "pass_weights", "pass_weighted_3"], 1)


def test_headers_are_pasted_once(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_files, "KERNELS", tmp_path)
    (tmp_path / "a.cu").write_text('#include "b.cuh"\n#include "c.cuh"\nA\n')
    (tmp_path / "b.cuh").write_text('#pragma once\n#include "c.cuh"  // why\nB\n')
    (tmp_path / "c.cuh").write_text("#pragma once\nC\n")
    assert kernel_files.kernel_source("a").split() == ["C", "B", "A"]
