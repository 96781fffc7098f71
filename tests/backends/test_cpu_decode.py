"""Windows decoded on the host equal the same crops of Pillow's decode."""

import io
import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from gpuloader.backends.cpu import decode
from gpuloader.backends.cpu.codecs.chunk import decode_regular
from gpuloader.backends.cpu.decode import decode_whole, decode_windows
from gpuloader.core.column import Column
from gpuloader.core.errors import BadRows
from gpuloader.core.settings import settings
from gpuloader.formats.image import decode_file, read_headers
from gpuloader.formats.jpeg import DHT, DQT, SOS
from gpuloader.formats.picture import MODES
from gpuloader.native import libraries
from tests import images

FIXTURES = Path(__file__).parents[1] / "fixtures"
SIZES = [(1, 1), (1, 37), (37, 1), (2, 2), (5, 3), (9, 4), (4, 5), (8, 8), (16, 32), (17, 33), (50, 31), (34, 420)]
NOISE = images.picture(34, 66, "noisy")
EDGES = {
    **{sampling: images.jpeg(NOISE, sampling, restart=3) for sampling in images.SAMPLINGS},
    **{f"progressive {sampling}": images.jpeg(NOISE, sampling, progressive=True) for sampling in images.SAMPLINGS},
    "png": images.every_png(34, 66)[2, 8],
    "2-bit png": images.every_png(34, 66)[3, 2],
    "webp": images.encode(images.picture(34, 66), "WEBP", quality=30),
}
TURNS = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE"}
TURNS |= {6: "ROTATE_270", 7: "TRANSVERSE", 8: "ROTATE_90"}


def prepare(files, windows=None):
    encoded = images.column(files)
    encoded.headers = read_headers(encoded)
    if windows is None:
        windows = [(0, 0, header["height"], header["width"]) for header in encoded.headers]
    windows = np.array(windows, np.int64)
    shapes = np.column_stack([windows[:, 2:], np.full(len(files), 3)])
    return encoded, windows, Column.packed(np.full(shapes.prod(axis=1).sum(), 0xA5, np.uint8), shapes)


def random_window(rng, size):
    extent = rng.integers(1, np.add(size, 1))
    return (*rng.integers(0, size - extent + 1), *extent)


def check_fast_path(files, crops, reference=images.pillow_pixels):
    """Each file whole, and some random windows of it."""
    rng = np.random.default_rng(0)
    references = [reference(file) for file in files]
    for crop in range(1 + crops):
        encoded, windows, out = prepare(files, crop and [random_window(rng, r.shape[:2]) for r in references] or None)
        assert decode_regular(encoded, windows, out) == []
        for row, (top, left, height, width) in enumerate(windows):
            assert np.array_equal(out.row(row), references[row][top : top + height, left : left + width]), row


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("sampling", images.SAMPLINGS)
def test_generated_jpegs_equal_pillow(sampling, progressive):
    files = [
        images.jpeg(
            images.picture(*size, kind), sampling, quality, restart=restart, optimize=optimize, progressive=progressive
        )
        for size in SIZES
        for kind in images.KINDS
        for quality, restart, optimize in [(5, 0, False), (50, 1, True), (75, 5, False), (92, 0, True), (100, 0, False)]
    ]
    check_fast_path(files, crops=4)


def test_progressive_jpegs_may_order_their_scans_in_any_way():
    files = [path.read_bytes() for path in sorted((FIXTURES / "scan_scripts").glob("*.jpg"))]
    expected = images.pillow_pixels((FIXTURES / "rare_jpegs" / "huffman.jpg").read_bytes())
    assert len(files) == 3
    check_fast_path(files, crops=30, reference=lambda file: expected)


def test_every_kind_of_png_equals_opencv():
    files = [file for size in SIZES for file in images.every_png(*size).values()]
    check_fast_path(files, crops=4, reference=images.opencv_pixels)


def test_webp_equals_pillow():
    files = [
        images.encode(np.dstack([pixels, pixels[..., 0]])[..., :channels], "WEBP", **options)
        for pixels in [images.picture(*size, kind) for size in [*SIZES, (150, 130)] for kind in images.KINDS]
        for channels in (3, 4)
        for options in ({"quality": 10}, {"quality": 90, "exif": images.exif(1)}, {"lossless": True, "method": 1})
    ]
    check_fast_path(files, crops=4)


@pytest.mark.parametrize("name", EDGES)
def test_every_edge_of_a_window(name):
    file = EDGES[name]
    windows = [(top, 3, height, 40) for top in range(34) for height in range(1, 35 - top)]
    windows += [(7, left, 10, width) for left in range(66) for width in range(1, 67 - left)]
    encoded, windows, out = prepare([file] * len(windows), windows)
    assert decode_regular(encoded, windows, out) == []
    whole = images.pillow_pixels(file)
    assert_array_equal(out.host, np.concatenate([whole[y : y + h, x : x + w] for y, x, h, w in windows], axis=None))


def test_large_jpegs_equal_pillow():
    photo = np.tile(images.picture(600, 800), (5, 5, 1))
    files = [images.jpeg(photo, "420", restart=250), images.jpeg(images.picture(3000, 4000, "flat"), "444")]
    files += [images.jpeg(pixels, progressive=True) for pixels in (photo[:1000], images.picture(3000, 4000, "flat"))]
    check_fast_path([*files, images.jpeg(images.picture(9, 65500, "noisy"), "411", 100)], crops=1)


def test_extreme_contrast_stays_on_the_fast_path():
    pixels = (images.picture(64, 64, "noisy") > 127) * np.uint8(255)
    bars = np.repeat(pixels[:, ::8], 8, axis=1)
    check_fast_path([images.jpeg(p, "444", quality) for p in (pixels, bars) for quality in (1, 5, 100)], crops=1)


def test_imagenet_takes_the_fast_path_and_equals_pillow(shared):
    files = [path.read_bytes() for path in sorted((shared / "imagenet_sample").glob("*/*"))]
    assert len(files) == 120
    check_fast_path(files, crops=3)


def test_odd_images_come_out_right_in_one_chunk():
    paths = sorted((FIXTURES / "odd_images" / "ordinary").iterdir())
    expected = np.load(FIXTURES / "odd_images" / "expected.npz")
    encoded, windows, out = prepare([path.read_bytes() for path in paths])
    decode_windows(encoded, windows, out)

    assert len(paths) == 59
    for path, header, pixels in zip(paths, encoded.headers, out.rows(), strict=True):
        if header["orientation"] != 1:
            pixels = np.asarray(Image.fromarray(pixels).transpose(Image.Transpose[TURNS[header["orientation"]]]))
        assert pixels.shape == expected[path.name].shape
        assert np.abs(pixels.astype(int) - expected[path.name]).max() <= (2 if "cmyk" in path.name else 1), path.name


def test_broken_images_are_refused_even_for_their_first_pixel():
    paths = sorted((FIXTURES / "odd_images" / "broken").iterdir())
    assert len(paths) == 7
    for path in paths:
        with pytest.raises(BadRows) as caught:
            decode_windows(*prepare([path.read_bytes()], [(0, 0, 1, 1)]))
        assert caught.value.damaged


def test_rare_jpegs_go_to_libjpeg():
    files = [path.read_bytes() for path in sorted((FIXTURES / "rare_jpegs").glob("*.jpg")) if path.stem != "huffman"]
    files.append(images.without_segments(images.jpeg(images.picture(40, 56)), DHT))
    encoded, windows, out = prepare(files, [(3, 5, 30, 41)] * 6)
    assert not encoded.headers["baseline"].any()
    decode_windows(encoded, windows, out)
    for file, pixels in zip(files, out.rows(), strict=True):
        assert_array_equal(pixels, images.pillow_pixels(file)[3:33, 5:46])


@pytest.mark.parametrize("threads", [1, 2])
def test_damaged_rows_are_all_reported_and_leave_their_neighbours_alone(threads):
    settings.threads = threads
    file = images.jpeg(images.picture(120, 160, "noisy"))
    encoded, windows, out = prepare([file, file[:-900], file, file[:-900] + b"\xff\xd9", file[:-2], file[:-2000]])
    with pytest.raises(BadRows, match="cut short") as caught:
        decode_windows(encoded, windows, out)
    assert list(caught.value.reasons) == [1, 3, 5]
    for row in (0, 2, 4):
        assert_array_equal(out.row(row), images.pillow_pixels(file))


def test_irregular_scans_are_declined_and_decoded_as_pillow_does():
    file = images.jpeg(images.picture(48, 48, "noisy"), quality=100, restart=2)
    start = images.segments(file, SOS)[0][1]
    files = [
        images.patched(file, DQT, 1, *[255] * 64),  # beyond 16-bit sums
        file[:start] + b"\xff\x00" * 4 + file[start:],  # no such code
        file.replace(b"\xff\xd1", b"\xff\xff\xd1"),
        file.replace(b"\xff\xd1", b"\xff\xd5"),
        file[:-2] + b"\xff\xfe\0\2\xff\xd9",
    ]
    encoded, windows, out = prepare(files)
    assert encoded.headers["baseline"].all() and len(decode_regular(encoded, windows, out)) == len(files)
    decode_windows(encoded, windows, out)
    for file, pixels in zip(files, out.rows(), strict=True):
        assert_array_equal(pixels, np.asarray(Image.open(io.BytesIO(file))))


@pytest.mark.parametrize("name", ["420", "progressive 420", "png", "webp"])
def test_damage_below_the_window_is_refused(name):
    file = EDGES[name]
    kept = len(file) - 100
    damaged = [file[:kept]] if name == "webp" else [file[:kept], file[:kept].ljust(len(file), b"\0")]
    if name == "png":
        damaged.append(file[:kept] + bytes([file[kept] ^ 1]) + file[kept + 1 :])
    for bad in damaged:
        with pytest.raises(BadRows, match="cut short") as caught:
            decode_windows(*prepare([file, bad], [(0, 0, 1, 1)] * 2))
        assert list(caught.value.reasons) == [1]


def test_a_progressive_jpeg_that_lacks_its_last_scans_is_smoothed_as_in_pillow():
    file = EDGES["progressive 420"]
    coarse = file[: file.index(b"\xff\xc4", file.index(b"\xff\xda"))] + b"\xff\xd9"
    [pixels] = decode_whole(images.column([coarse]), "rgb")
    assert_array_equal(pixels, images.pillow_pixels(coarse))


@pytest.mark.parametrize("mode", MODES)
def test_whole_images_are_the_same_from_either_decoder(mode):
    paths = sorted((FIXTURES / "odd_images" / "ordinary").iterdir())
    files = [*images.every_png(9, 43).values(), *(path.read_bytes() for path in paths)]
    for background in [None] if mode in ("mask", "unchanged") else [None, (9, 99, 199)]:
        for row, pixels in enumerate(decode_whole(images.column(files), mode, background)):
            expected = decode_file(np.frombuffer(files[row], np.uint8), mode, background)
            assert_array_equal(pixels, expected, f"row {row}", strict=True)


def test_masks_and_grey_jpegs_are_decoded_a_chunk_at_a_time(monkeypatch):
    monkeypatch.delattr(decode, "decode_file")
    masks = [images.every_png(9, 43)[kind] for kind in [(0, 1), (0, 8), (0, 16), (2, 8), (3, 4), (3, 8)]]
    for file, mask in zip(masks, decode_whole(images.column(masks), "mask"), strict=True):
        assert_array_equal(mask, np.asarray(Image.open(io.BytesIO(file))))
    jpegs = [EDGES[name] for name in ("grey", "420", "progressive 422")]
    for file, grey in zip(jpegs, decode_whole(images.column(jpegs), "grey"), strict=True):
        assert_array_equal(grey[..., 0], cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_GRAYSCALE))


def test_whole_images_report_every_damaged_row():
    files = [EDGES["png"][:-99], EDGES["png"], b"", EDGES["420"][:-99]]
    with pytest.raises(BadRows) as caught:
        decode_whole(images.column(files), "mask")
    assert caught.value.damaged and list(caught.value.reasons) == [0, 2, 3]
    settings.max_image_pixels = 100
    with pytest.raises(BadRows, match="set_max_image_pixels"):
        decode_whole(images.column([EDGES["png"]]), "mask")


def test_a_build_of_imagecodecs_that_hides_its_libraries_costs_only_speed(monkeypatch):
    assert libraries.linked_by("deflate", "no_such_function") is libraries.linked_by("absent", "WebPDecode") is None
    monkeypatch.setattr(libraries, "linked_by", lambda codec, function: None)
    files = [EDGES["png"], EDGES["webp"]]
    for file, pixels in zip(files, decode_whole(images.column(files), "rgb"), strict=True):
        assert_array_equal(pixels, images.pillow_pixels(file))


@pytest.mark.parametrize("window", [(0, 0, 9, 8), (0, 1, 8, 8), (-1, 0, 4, 4)])
def test_a_window_outside_its_image_is_refused(window):
    with pytest.raises(ValueError, match="inside its image"):
        decode_windows(*prepare([images.jpeg(images.picture(8, 8))], [window]))


def test_mutated_files_under_bounds_checks_and_guard_pages(tmp_path):
    """GPULOADER_FUZZ_COUNT sets the number of inputs."""
    count = os.environ.get("GPULOADER_FUZZ_COUNT", "3000")
    command = [sys.executable, "-X", "faulthandler", "-m", "tests.backends.jpeg_fuzz", count]
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    result = subprocess.run(command, cwd=FIXTURES.parents[1], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert f"{count} inputs" in result.stdout
