"""The real back end under the tools that look for bugs.

The first three tests launch every kernel on small inputs. They are what the sanitizers run, here and on a real GPU.
"""

import contextlib
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from gpuloader import vision
from gpuloader.backends import open_backend
from gpuloader.backends.cuda.source import kernel_source
from gpuloader.core.column import Column
from gpuloader.core.passes import Filter, Pass
from gpuloader.formats.image import read_headers
from tests import images
from tests.emulator import build, separate_allocations
from tests.emulator.nvrtc import MODULES
from tests.ops.harness import assert_same, run

cupy = pytest.importorskip("cupy")

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 23, 37, 3), np.uint8)
REFERENCES = {
    Filter.NEAREST: lambda image: cv2.resize(image, (45, 17), interpolation=cv2.INTER_NEAREST),
    Filter.LINEAR: lambda image: cv2.resize(image, (45, 17), interpolation=cv2.INTER_LINEAR),
    Filter.LINEAR_ANTIALIASED: lambda image: np.asarray(Image.fromarray(image).resize((45, 17), Image.BILINEAR)),
}
# Two channels take the kernels that handle anything.
PASSES = [(filter, channels) for filter in REFERENCES for channels in (1, 2, 3)]


def resize(filter, channels):
    """The two images resized, in reverse order, which takes the copy kernel."""
    source = Column.from_array(PIXELS[..., :channels])
    window, size = (0, 1, 37 * channels, channels, 23, 37), (17, 45)
    geometry = np.array([[*window, *size, 0, 0, 1, 1, 0, 0, *size, *size]] * 2)
    with contextlib.closing(open_backend("cuda")) as backend, backend.workspace() as workspace:
        out = workspace.empty(np.array([[*size, channels]] * 2), np.uint8)
        workspace.run_pass(Pass(geometry, channels, filter), source, out)
        return workspace.to_host(out.take(np.array([1, 0]))).rows()


def decode(files):
    encoded = images.column(files)
    encoded.headers = headers = read_headers(encoded)
    windows = np.array([[0, 0, header["height"], header["width"]] for header in headers], np.int64)
    with contextlib.closing(open_backend("cuda")) as backend, backend.workspace() as workspace:
        rows = workspace.to_host(workspace.decode(encoded, windows)).rows()
        assert workspace.decoded["kernels"] == len(files)
        return rows


def augment(device):
    """Every kind of edit but MIX, which has no addressing of its own, and every size of item."""
    rows, warp = [*PIXELS[:, :9, :7], PIXELS[0, :1, :1]] * 4, vision.RandomRotation(90, expand=True)
    ops = [
        vision.RandomColorAdjust(0.4, 0.4, 0.4, 0.1),
        vision.RandAugment(6, interpolation=vision.Inter.BICUBIC),
        vision.GaussianBlur(9),
        vision.CutOut(3),
        vision.RandomErasing(1.0, value="random", is_hwc=True),
        vision.RandomPerspective(1.0, 1.0, vision.Inter.BILINEAR),
    ]
    wider = [[row.astype(dtype) for row in rows] for dtype in (np.uint16, np.float32, np.int64)]
    return run(ops, rows, device=device) + [row for rows in wider for row in run([warp], rows, device=device)]


def jpegs():
    return [
        images.jpeg(images.picture(1, 1), "444"),
        images.jpeg(images.picture(37, 53), "422", restart=2),
        images.jpeg(images.picture(200, 301, "noisy"), "420", 98),
    ]


@pytest.mark.parametrize(("filter", "channels"), PASSES)
def test_small_passes_match_their_references(cuda, filter, channels):
    expected = [REFERENCES[filter](image)[..., :channels] for image in PIXELS[::-1]]
    # One level is what each resize mode promises.
    np.testing.assert_allclose(np.int16(resize(filter, channels)), expected, atol=1)


def test_small_jpegs_match_pillow(cuda):
    files = jpegs()
    for pixels, file in zip(decode(files), files, strict=True):
        np.testing.assert_array_equal(pixels, images.pillow_pixels(file))


def test_small_augmentations_match_the_cpu(cuda):
    assert_same(augment("cuda"), augment("cpu"))


def test_those_inputs_launch_every_kernel(emulator):
    augment("cuda")
    decode(jpegs())
    for filter, channels in PASSES:
        resize(filter, channels)

    assert set(emulator.launched) == {name for module in MODULES for name in build.kernels(kernel_source(module))}


def test_the_sanitizers_find_nothing_in_them(emulator):
    tests = ["pytest", "-qs", "-p", "no:cacheprovider", "--separate-allocations", __file__, "-k", "test_small"]
    command = [sys.executable, "-m", "tests.emulator", "--sanitize", "-m", *tests]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)

    assert result.returncode == 0, result.stdout + result.stderr
    assert f"{len(PASSES) + 2} passed" in result.stdout


def test_separate_allocations_expose_an_overrun_inside_an_arena(emulator):
    from gpuloader.backends.cuda.queue import Queue

    source = 'extern "C" __global__ void overrun(char* out) { out[120] = 1; }'

    def overrun():
        queue = Queue()
        with queue.stream.value:
            cupy.RawModule(code=source).get_function("overrun")((1,), (1,), (np.uint64(queue.temporary(100)),))
        queue.stream.value.synchronize()

    overrun()
    with separate_allocations(), pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="out of bounds"):
        overrun()


@pytest.mark.parametrize("place, value", [(7, 1 << 32), (0, -1), (6, b"12345678")])
def test_an_argument_that_its_parameter_would_misread_is_caught(emulator, place, value):
    from gpuloader.backends.cuda.queue import Queue

    arguments = [0] * 11
    Queue().launch("copy", "copy_rows", 1, 32, *arguments)
    arguments[place] = value
    with pytest.raises(TypeError, match=f"copy_rows: argument {place}"):
        Queue().launch("copy", "copy_rows", 1, 32, *arguments)


def slow_consumer_sees(batches, stream):
    """What a consumer that queues a copy of each batch, drops the batch, and looks only at the end finds."""
    with contextlib.closing(open_backend("cuda")) as backend, stream:
        copies = []
        for value in range(batches):
            with backend.workspace() as workspace:
                output = workspace.finish([Column.from_array(np.full(8, value, np.uint8))])
            output.claim(None)
            copies.append(output.array(output.columns[0].data).copy())
            del output
        return [int(copy[0]) for copy in copies]


@pytest.mark.parametrize("schedule", ["late", "early", "random"])
def test_the_hand_over_is_right_under_every_schedule(emulator, schedule):
    emulator.schedule = schedule
    assert slow_consumer_sees(8, cupy.cuda.Stream(non_blocking=True)) == list(range(8))


@pytest.mark.parametrize("waiter", ["consumer", "writer"])
def test_a_removed_stream_wait_gives_wrong_data(emulator, monkeypatch, waiter):
    """The consumer waits for the batch to be written, and the memory's next writer waits for the consumer."""
    real_wait = cupy.cuda.runtime.streamWaitEvent
    consumer, removed = cupy.cuda.Stream(non_blocking=True), []

    def wait(stream, event):
        if (stream == consumer.ptr) == (waiter == "consumer"):
            removed.append(stream)
        else:
            real_wait(stream, event)

    monkeypatch.setattr(cupy.cuda.runtime, "streamWaitEvent", wait)
    seen = slow_consumer_sees(24, consumer)

    assert removed
    assert seen != list(range(24))
