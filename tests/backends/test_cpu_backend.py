"""The CPU back end's memory: a batch is the user's while they hold it, and is reused once they do not."""

import pickle

import numpy as np
import pytest

from gpuloader.backends import open_backend
from gpuloader.backends.cpu.arrays import HostArray
from gpuloader.backends.cpu.pool import IDLE_ROUNDS
from gpuloader.core.column import BFLOAT16, Column
from gpuloader.core.passes import Pass
from gpuloader.formats.image import read_headers
from tests import images
from tests.backends.chunks import received

MB = 1 << 20


def batch(backend, value, size_bytes=MB, framework=None):
    with backend.workspace() as workspace:
        out = workspace.empty(np.array([[size_bytes]]), np.dtype(np.uint8))
        out.host[:] = value
        output = workspace.finish([out])
    assert output.columns[0].data is out.data
    return received(output, framework)[0]


@pytest.mark.parametrize("framework", [None, "torch"])
def test_memory_is_reused_only_after_its_last_view_is_dropped(framework):
    if framework:
        pytest.importorskip(framework)
    backend = open_backend("cpu")
    view = batch(backend, 1, framework=framework)[64:128]
    address = np.asarray(view).ctypes.data - 64
    others = [batch(backend, 2) for _ in range(20)]
    assert address % 64 == 0
    assert address not in [other.ctypes.data for other in others]
    assert (view == 1).all()
    assert backend.held_bytes()["host"] == 0
    del view
    assert backend.held_bytes()["host"] >= MB
    assert batch(backend, 3).ctypes.data == address


def test_idle_memory_stays_under_the_limit_and_close_frees_it():
    backend = open_backend("cpu", memory_limit=4 * MB)
    kept, *dropped = (batch(backend, value) for value in range(20))
    del dropped
    assert MB <= backend.held_bytes()["host"] <= 4 * MB
    backend.close()
    assert not kept.any()
    del kept
    assert backend.held_bytes() == {"device": 0, "pinned": 0, "host": 0}


def test_one_huge_buffer_is_not_kept_for_good():
    backend = open_backend("cpu")
    batch(backend, 0, 30 * MB)
    assert backend.held_bytes()["host"] >= 30 * MB
    for _ in range(IDLE_ROUNDS + 1):
        batch(backend, 0)
    assert backend.held_bytes()["host"] < 2 * MB


def test_finished_columns_are_packed_and_share_memory_with_nothing():
    mine = np.arange(12).reshape(4, 3)
    with open_backend("cpu").workspace() as workspace:
        staged = workspace.staging(MB)
        staged[:] = 5
        made = workspace.empty(np.full((4, 1), 3), mine.dtype)
        workspace.copy(Column.from_array(mine), made)
        columns = [Column.from_array(mine), Column.from_array(mine.ravel()).take(np.array([7, 2, 2]))]
        columns += [Column.from_array(staged.reshape(4, -1)), made, made, made.take(np.array([3, 0]))]
        columns += [workspace.adopt(mine), Column.from_array(np.array(["a", "bc"]))]
        *finished, objects = workspace.finish([*columns, Column.from_objects([mine, None])]).columns
    for place, (column, result) in enumerate(zip(columns, finished, strict=True)):
        np.testing.assert_array_equal(result.host, np.ravel(column.rows()))
        assert result.is_packed
        others = [mine, staged, *(other.host for other in finished[:place])]
        assert not any(np.shares_memory(result.host, other) for other in others)
    np.testing.assert_array_equal(objects.row(0), mine)
    assert not np.shares_memory(objects.row(0), mine)


def test_a_users_function_may_change_what_it_gets_and_what_it_returned():
    mine = np.ones((2, 3))
    with open_backend("cpu").workspace() as workspace:
        array = workspace.own_array(Column.from_array(mine))
        array *= 2
        adopted = workspace.adopt(array)
        array *= 2
    assert (mine == 1).all()
    np.testing.assert_array_equal(adopted.rows(), np.full((2, 3), 2))


def test_bfloat16_reaches_torch_as_itself_and_numpy_as_bits():
    torch = pytest.importorskip("torch")
    with open_backend("cpu").workspace() as workspace:
        output = workspace.finish([workspace.adopt(torch.tensor([1.0, -2.0], dtype=torch.bfloat16))])
    data = output.columns[0].data
    assert data.dtype == BFLOAT16
    assert received(output, "torch")[0].tolist() == [1, -2]
    assert output.array(data).tolist() == [0x3F80, 0xC000]


def test_arrays_behave_as_numpys():
    array = batch(open_backend("cpu"), 2)[:6].reshape(2, 3)
    assert type(array.asnumpy()) is np.ndarray
    assert type(array.max()) is np.uint8
    assert type((array + 1).sum(axis=0)) is HostArray
    assert pickle.loads(pickle.dumps(array)).asnumpy().tolist() == [[2] * 3] * 2


def test_decoded_windows_match_pillow_and_are_counted():
    data = images.jpeg(images.picture(40, 50))
    encoded = images.column([data])
    encoded.headers = read_headers(encoded)
    with open_backend("cpu").workspace() as workspace:
        pixels = workspace.decode(encoded, np.array([[3, 9, 20, 31]]))
    np.testing.assert_array_equal(pixels.row(0), images.pillow_pixels(data)[3:23, 9:40])
    assert workspace.decoded == {"host": 1}


def test_a_part_of_a_batch_of_huge_images_fits_the_memory_limit():
    with open_backend("cpu", memory_limit=400 * MB).workspace() as workspace:
        [cost] = workspace.decode_cost(images.column([b""]), np.array([[0, 0, 4000, 4000]]))
    assert workspace.scratch_limit_bytes // cost * 4000 * 4000 * 3 <= 400 * MB


@pytest.mark.parametrize(("offset", "out_size"), [(1, 4), (-1, 4), (0, 3)])
def test_a_pass_that_would_leave_its_buffers_is_refused(offset, out_size):
    plan = Pass(np.array([[offset, 1, 2, 1, 2, 2, 2, 2, 0, 0, 1, 1, 0, 0, 2, 2, 2, 2]]), 1)
    with open_backend("cpu").workspace() as workspace, pytest.raises(ValueError, match="row 0"):
        out = workspace.empty(np.array([[out_size]]), np.dtype(np.uint8))
        workspace.run_pass(plan, Column.from_array(np.zeros((1, 4), np.uint8)), out)
