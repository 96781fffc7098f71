"""The DALI decoder: DALI's own CPU mode, a real GPU where there is one, and a stand-in for its mixed mode."""

import sys
import types

import cupy
import numpy as np
import pytest

from gpuloader.backends import open_backend
from gpuloader.backends.cpu import dali
from gpuloader.core.errors import BadRows
from tests import images
from tests.backends import chunks
from tests.backends.chunks import decoded_rows, mixed_files


class Images:
    """Outputs in separate device allocations, overwritten from another stream the moment that they are dropped."""

    def __init__(self, files, arrays):
        self._stream = cupy.cuda.Stream(non_blocking=True)
        with self._stream:
            self._arrays = [cupy.asarray(images.pillow_pixels(file.tobytes())) for file in files]
        self._stream.synchronize()
        arrays += self._arrays

    def shape(self):
        return [array.shape for array in self._arrays]

    def __getitem__(self, index):
        return types.SimpleNamespace(data_ptr=lambda: self._arrays[index].data.ptr)

    def __del__(self):
        with self._stream:
            for array in self._arrays:
                array.fill(0)
        self._stream.synchronize()


@pytest.fixture
def dali_backend(request, backend, monkeypatch):
    """The back end, and by how many levels its pixels may differ from Pillow's on average."""
    pytest.importorskip("nvidia.dali")
    real_gpu = backend == "cuda" and request.config.getoption("--real-gpu")
    if backend == "cuda" and not real_gpu:
        request.getfixturevalue("emulator").schedule = "late"
        arrays = []

        def run(encoded):
            try:
                return (Images(encoded, arrays),)
            except OSError as error:
                raise RuntimeError from error

        monkeypatch.setattr(dali.DaliDecoder, "_build", lambda self: types.SimpleNamespace(run=run))
    opened = open_backend(decoder="dali")
    yield opened, 2 if real_gpu else 0  # nvJPEG has its own IDCT and upsampling
    opened.close()


def assert_decoded(rows, files, windows, within):
    for pixels, file, (top, left, height, width) in zip(rows, files, windows, strict=True):
        expected = images.pillow_pixels(file)[top : top + height, left : left + width]
        assert pixels.shape == expected.shape and np.abs(pixels - expected.astype(int)).mean() <= within


def test_dali_takes_baseline_files_and_the_host_takes_the_rest(dali_backend, monkeypatch):
    monkeypatch.setattr(dali, "_MOST_ROWS", 2)
    backend, within = dali_backend
    files = [*mixed_files(), images.jpeg(images.picture(30, 30))]
    windows = [(row, 6 - row, 11, 9 + row) for row in range(7)]
    for _ in range(2):
        rows, paths = decoded_rows(backend, [*files[:-1], files[-1][:-2]], windows)  # one lacks its end marker
        assert_decoded(rows, files, windows, within)
        assert paths == {"dali": 3, "host": 4}


def test_a_cut_file_is_refused_as_by_the_host_decoder(dali_backend):
    def reasons(backend):
        with backend.workspace() as workspace, pytest.raises(BadRows) as error:
            encoded, windows = chunks.staged_files(workspace, mixed_files())
            encoded.shapes[[3, 5]] -= 150
            workspace.decode(encoded, windows)
        return error.value.reasons

    assert reasons(dali_backend[0]) == reasons(open_backend("cpu"))


@pytest.mark.parametrize("fault", ["error", "size"])
def test_what_dali_gets_wrong_is_decoded_on_the_host(dali_backend, monkeypatch, recwarn, fault):
    def run(encoded):
        if fault == "error":
            raise RuntimeError("the pipeline is invalid")
        return (types.SimpleNamespace(shape=lambda: [(1, 1, 3)] * len(encoded)),)

    (backend, _), files, windows = dali_backend, mixed_files(), [(0, 0, 18, 22)] * 6
    with monkeypatch.context() as patch:
        patch.setattr(dali.DaliDecoder, "_build", lambda self: types.SimpleNamespace(run=run))
        rows, paths = decoded_rows(backend, files, windows)
    assert_decoded(rows, files, windows, 0)
    assert paths == {"host": 6}
    if fault == "error":
        assert "decoded on the host instead" in str(recwarn.pop(UserWarning).message)
        assert decoded_rows(backend, files, windows)[1] == {"dali": 3, "host": 3}  # on a new pipeline


def test_without_dali_the_error_says_how_to_install_it(backend, monkeypatch):
    monkeypatch.setitem(sys.modules, "nvidia", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[dali\]"'):
        open_backend(decoder="dali")
