"""The JPEG kernels against Pillow: what they take is exact, and what is irregular is declined."""

from dataclasses import replace

import numpy as np
import pytest

from gpuloader.backends import open_backend
from gpuloader.backends.cuda import jpeg
from gpuloader.core.column import Column, DeviceData
from gpuloader.formats.image import read_headers
from tests import images

pytestmark = pytest.mark.usefixtures("cuda")

UNWRITTEN = 0xA5
TILE_BYTES = jpeg.TILE_CHUNKS * jpeg.CHUNK_BYTES


def parsed(files):
    encoded = images.column(files)
    encoded.headers = read_headers(encoded)
    return encoded


def whole(encoded):
    headers = encoded.headers
    return np.array([(0, 0, *size) for size in zip(headers["height"], headers["width"], strict=True)], np.int64)


def random_windows(encoded, rng):
    sizes = whole(encoded)[:, 2:]
    extents = rng.integers(1, sizes + 1)
    return np.hstack([rng.integers(0, sizes - extents + 1), extents])


def run_kernels(encoded, windows):
    """Each row's pixels, or None where it is declined. Also checks that no other byte of the output is written."""
    from gpuloader.backends.cuda.queue import Queue

    assert encoded.headers["baseline"].all()
    shapes = np.column_stack([windows[:, 2:], np.full(len(windows), 3)])
    spans = shapes.prod(axis=1) + 13
    blank = np.full(spans.sum() + 13, UNWRITTEN, np.uint8)
    out = Column(blank, spans.cumsum() - spans + 13, shapes)
    queue = Queue()
    files, pixels = (DeviceData(queue.upload(data), data.size, data.dtype) for data in (encoded.data, blank))
    declined = jpeg.decode(queue, replace(encoded, data=files), windows, replace(out, data=pixels))
    out.data = queue.download(pixels.address, blank.size)
    queue.reset(free=True)

    rows = [None if refused else row.copy() for row, refused in zip(out.rows(), declined, strict=True)]
    for row in np.flatnonzero(~declined):
        out.row(row)[...] = UNWRITTEN
    assert (out.data == UNWRITTEN).all()
    return rows


def crop(pixels, window):
    top, left, height, width = window
    return pixels[top : top + height, left : left + width]


def assert_exact(files, crops=0):
    encoded, rng = parsed(files), np.random.default_rng(0)
    expected = [images.pillow_pixels(file) for file in files]
    for windows in [whole(encoded), *(random_windows(encoded, rng) for _ in range(crops))]:
        for row, pixels in enumerate(run_kernels(encoded, windows)):
            assert pixels is not None, f"row {row} was declined"
            assert np.array_equal(pixels, crop(expected[row], windows[row])), f"row {row}, window {windows[row]}"


def assert_declined(files):
    """Even for their first pixel, and with no harm to the sound files on either side."""
    sound = images.jpeg(images.picture(20, 30), restart=1)
    encoded = parsed([part for file in files for part in (sound, file)] + [sound])
    windows = whole(encoded)
    windows[1::2, 2:] = 1
    rows = run_kernels(encoded, windows)
    assert [row is None for row in rows[1::2]] == [True] * len(files)
    assert all(np.array_equal(row, images.pillow_pixels(sound)) for row in rows[::2])


END, SIXTEEN_ZEROS = (0, 0), (15, 0)


class Table:
    """A Huffman table whose codes have these lengths, in ascending order, for these symbols."""

    def __init__(self, lengths, symbols):
        self.stored = bytes([*np.bincount(lengths, minlength=17)[1:].tolist(), *symbols])
        self.codes, code = {}, 0
        for length, symbol in zip(lengths, symbols, strict=True):
            self.codes[symbol] = f"{code:016b}"[:length]
            code += 1 << 16 - length

    def bits(self, run, value):
        size = abs(value).bit_length()
        return self.codes[run << 4 | size] + f"{value - (value < 0) & 0xFFFF:016b}"[16 - size :]


DC = Table([4] * 14, range(14))
AC = Table([9] * 255, range(255))


def written_jpeg(blocks, tables=((DC, AC),), step=1, across=None, padding="1"):
    """A 4:4:4 or grey JPEG. A block is its DC difference and then (run, value) pairs, or else a string of bits."""

    def segment(marker, *body):
        return bytes([0xFF, marker, *(len(body) + 2).to_bytes(2), *body])

    bits = []
    for index, block in enumerate(blocks):
        dc, ac = tables[index % len(tables)]
        bits += [block] if isinstance(block, str) else [dc.bits(0, block[0]), *(ac.bits(*pair) for pair in block[1:])]
    bits = "".join(bits)
    bits += padding * (-len(bits) % 8)
    scan = int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\0")

    mcus, slots = len(blocks) // len(tables), list(dict.fromkeys(tables))
    size = *(mcus // (across or mcus) * 8).to_bytes(2), *((across or mcus) * 8).to_bytes(2)
    frame = [byte for component in range(len(tables)) for byte in (component + 1, 0x11, 0)]
    choices = [byte for component, pair in enumerate(tables) for byte in (component + 1, slots.index(pair) * 0x11)]
    header = [b"\xff\xd8", segment(0xDB, 0, *[step] * 64), segment(0xC1, 8, *size, len(tables), *frame)]
    header += [segment(0xC4, slot, *dc.stored, 16 + slot, *ac.stored) for slot, (dc, ac) in enumerate(slots)]
    return b"".join([*header, segment(0xDA, len(tables), *choices, 0, 63, 0), scan, b"\xff\xd9"])


def random_blocks(count, rng):
    def block():
        pairs = zip(rng.integers(0, 4, rng.integers(15)).tolist(), rng.integers(1, 30, 15).tolist(), strict=False)
        return [int(rng.integers(-3, 4)), *((run, value * (-1) ** value) for run, value in pairs), END]

    return [block() for _ in range(count)]


@pytest.mark.parametrize("sampling", images.SAMPLINGS)
def test_generated_jpegs_and_their_crops_equal_pillow(sampling):
    rng = np.random.default_rng(1)
    narrow = [(height, width) for height in (1, 2, 3, 9) for width in range(1, 7)]
    sizes = [*narrow, (8, 8), (16, 16), (17, 33), (31, 15), (300, 2), (3, 1100), (120, 161)]
    files = [
        images.jpeg(images.picture(*size, "noisy"), sampling, 90, restart=int(rng.integers(2))) for size in sizes
    ] + [
        images.jpeg(images.picture(75, 131, kind), sampling, quality, restart=restart, optimize=rng.integers(2))
        for kind in images.KINDS
        for quality in (5, 50, 100)
        for restart in (0, 1, 7)
    ]
    assert_exact(files, crops=1)


@pytest.mark.parametrize("sampling", images.SAMPLINGS)
def test_windows_that_start_or_end_at_each_row_and_column(sampling):
    file = images.jpeg(images.picture(35, 35, "noisy"), sampling)
    windows = np.array([window for at in range(35) for window in ((at, at, 35 - at, 35 - at), (0, 0, at + 1, at + 1))])
    rows = run_kernels(parsed([file] * len(windows)), windows)
    for window, pixels in zip(windows, rows, strict=True):
        assert np.array_equal(pixels, crop(images.pillow_pixels(file), window)), window


def test_imagenet_is_all_taken_by_the_kernels_and_equals_pillow(shared):
    files = [path.read_bytes() for path in sorted((shared / "imagenet_sample").glob("*/*"))]
    encoded, backend = parsed(files), open_backend("cuda")
    with backend.workspace() as workspace:
        pixels = workspace.to_host(workspace.decode(encoded, whole(encoded)))
        assert workspace.decoded["kernels"] == 120
    backend.close()
    for row, file in enumerate(files):
        assert np.array_equal(pixels.row(row), images.pillow_pixels(file)), row


@pytest.mark.parametrize(
    ("kind", "sampling", "quality", "restart"),
    [("photo", "420", 90, 0), ("flat", "444", 75, 0), ("flat", "420", 75, 0), ("noisy", "411", 95, 250)],
)
def test_twelve_megapixels(kind, sampling, quality, restart):
    file = images.jpeg(images.picture(3000, 4000, kind), sampling, quality, restart=restart)
    assert kind != "noisy" or len(file) > jpeg.TILE_CHUNKS * TILE_BYTES  # more tiles than one round of sums takes
    assert_exact([file])


def test_scans_that_synchronise_late_or_never():
    banded = images.picture(1400, 1500)
    banded[200:1200] = 255
    assert_exact(
        [
            *(images.jpeg(banded, sampling, optimize=own) for sampling in ("444", "422") for own in (False, True)),
            images.jpeg(images.picture(1400, 1500, "flat"), "440", restart=5000),
            images.jpeg(images.picture(250, 300, "noisy"), "420", 100),  # no block ends early
        ],
        crops=1,
    )


def on_canvas(pixels, height, width, level=255):
    canvas = np.full((height, width, 3), level, np.uint8)
    top, left = (height - len(pixels)) // 2, (width - pixels.shape[1]) // 2
    canvas[top : top + len(pixels), left : left + pixels.shape[1]] = pixels
    return canvas


def stripes(height, width, period):
    return np.tile(np.uint8(np.arange(width) % period * 2 // period * 255)[:, None], (height, 1, 3))


@pytest.mark.parametrize("sampling", images.SAMPLINGS)
def test_flat_and_repeating_areas(sampling):
    pictures = [on_canvas(images.picture(100, 40), 1100, 4000), stripes(200, 1500, 8), stripes(600, 1500, 32)]
    assert_exact([images.jpeg(pixels, sampling, optimize=own) for pixels in pictures for own in (False, True)])


def test_a_long_search_and_a_leap_in_small_files():
    """Small enough for compute-sanitizer, under which tests/gpu_check.py runs it."""
    noise, framed = images.picture(130, 130, "noisy"), on_canvas(images.picture(30, 30), 400, 3200)
    assert_exact([images.jpeg(noise, "420", 100), images.jpeg(framed, "444")])


def test_a_flat_area_of_more_tiles_than_are_looked_back_over():
    blocks = [[3, (0, 5), END], *[DC.bits(0, 0) + AC.bits(*END)] * 359_998, [-9, (2, 7), END]]
    file = written_jpeg(blocks, across=600)
    assert len(file) > 17 * TILE_BYTES
    assert_exact([file])


def test_scans_that_end_around_the_end_of_a_span():
    blocks = random_blocks(4500, np.random.default_rng(5))
    sizes = np.cumsum([len(DC.bits(0, dc) + "".join(AC.bits(*pair) for pair in ac)) for dc, *ac in blocks]) / 8
    ends = [jpeg.OVERLAP_CHUNKS, jpeg.SPAN_CHUNKS, jpeg.TILE_CHUNKS, 2 * jpeg.SPAN_CHUNKS - jpeg.OVERLAP_CHUNKS]
    counts = np.searchsorted(sizes, [(end + more) * jpeg.CHUNK_BYTES for end in ends for more in (-1, 0, 0.3, 1)])
    assert counts.max() < len(blocks)
    assert_exact([written_jpeg(blocks[:count]) for count in counts])


def test_stuffing_and_markers_at_every_alignment_across_tiles():
    file = images.jpeg(images.picture(150, 150, "noisy"), "grey", 100, restart=1)
    scan = images.segments(file, 0xDA)[0][1]
    marker = file.rindex(b"\xff\xd0", 0, scan + TILE_BYTES - 40)
    # Fill bytes before a marker move it, and then the data after it, over the tile's end.
    fills = range(scan + TILE_BYTES - marker - 40, scan + TILE_BYTES - marker + 4)
    assert_exact([file[:marker] + b"\xff" * count + file[marker:] for count in [*fills, 2 * TILE_BYTES]])


def test_what_follows_the_last_block_may_be_missing_or_anything():
    file = images.jpeg(images.picture(40, 50), restart=2)
    endings = [
        b"",
        b"\xff",
        b"\xff\xff\xff\xd9",
        b"\xff\xd9\0",
        b"\xff\xd9" + file,
        b"\xff\xd9" + bytes(3 * TILE_BYTES),
    ]
    encoded = parsed([file[:-2] + ending for ending in endings])
    for pixels in run_kernels(encoded, whole(encoded)):
        assert np.array_equal(pixels, images.pillow_pixels(file))


def test_unusual_huffman_tables():
    rng = np.random.default_rng(2)
    blocks = random_blocks(2400, rng)
    used = [0, *(run << 4 | size for run in range(4) for size in range(1, 6))]
    # Long codes low in the code space, which no part of the look-up table tells apart.
    long = [Table(np.sort(rng.integers(6, 17, len(used))).tolist(), rng.permutation(used).tolist()) for _ in range(3)]
    steep = Table([*range(1, 13), *[16] * 9], used)
    own_dc = [Table([2, 10, 16], rng.permutation(3).tolist()) for _ in range(3)]
    choices = [((DC, AC),) * 3, tuple(zip(own_dc, long, strict=True)), ((DC, AC), (DC, steep), (DC, AC))]
    assert_exact([written_jpeg(blocks, tables, across=20) for tables in choices], crops=2)


def test_blocks_that_are_filled_to_their_last_coefficient():
    blocks = [
        [5, *[(0, 3)] * 63],
        [-9, *[SIXTEEN_ZEROS] * 3, (14, 1023)],
        [2047, (14, -1023), *[SIXTEEN_ZEROS] * 3],
        [-2047, *[(0, 1)] * 62, END],
    ]
    assert_exact([written_jpeg(blocks), written_jpeg(blocks, step=0)])


def test_extreme_contrast_is_not_declined():
    pixels = np.random.default_rng(3).integers(0, 2, (96, 96, 1), np.uint8).repeat(3, axis=2) * 255
    stripes = pixels[:1].repeat(96, axis=0)
    assert_exact([images.jpeg(part, "444", quality) for part in (pixels, stripes) for quality in (1, 5, 100)])


def test_irregular_symbols_are_declined_outside_the_window_too():
    plain = [[1, (0, 5), END]] * 300
    odd_blocks = [
        [0, *[SIXTEEN_ZEROS] * 3, (15, 1)],  # one past the last coefficient
        [0, *[(0, 1)] * 62, (15, 1)],
        [0, *[SIXTEEN_ZEROS] * 4],
        [0, (3, 0)],
        [0, (0, 1024), END],
        [2048, END],
        "1111" + "0" * 21,  # no such code
        DC.bits(0, 0) + "1" + "0" * 24,
    ]
    assert_exact([written_jpeg(plain * 2)])
    assert_declined([written_jpeg([*plain, block, *plain]) for block in odd_blocks])


def test_a_scan_with_too_few_blocks_is_declined():
    block = [1, (0, 5), END]
    short = written_jpeg([block, block, ""]), written_jpeg([block, block[:-1]])
    file = images.jpeg(images.picture(300, 400, "noisy"))
    scan = images.segments(file, 0xDA)[0][1]
    cuts = [file[:end] + ending for end in (scan, scan + 1, scan + TILE_BYTES, -3) for ending in (b"", b"\xff\xd9")]
    assert_declined([*short, *cuts])


def test_spare_bits_before_the_end_marker_are_skipped():
    block = [1, (0, 5), END]
    files = [images.jpeg(images.picture(40, 50), restart=restart) for restart in (0, 2)]
    spares = [b"\0", b"\xff\0" * 9, bytes(range(255)), bytes(2 * TILE_BYTES)]
    assert_exact(
        [
            written_jpeg([block], padding="0"),
            written_jpeg([block, (DC.bits(0, 7) + AC.bits(*END)) * 2]),
            *(file[:-2] + spare + b"\xff\xd9" for file in files for spare in spares),
        ],
        crops=1,
    )


def test_wrong_markers_are_declined():
    file = images.jpeg(images.picture(64, 64, "noisy"), restart=2)
    scan = images.segments(file, 0xDA)[0][1]
    first, marker, stuffed = (file.index(pair, scan) for pair in (b"\xff\xd0", b"\xff\xd3", b"\xff\0"))
    before, after = file[:marker], file[marker + 2 :]
    assert_declined(
        [
            *(before + other + after for other in (b"", b"\xff\xd4", b"\xff\xd9", b"\xff\xc4", b"\xff\xd3" * 2)),
            before[:-1] + b"\xff\xd3" + before[-1:] + after,
            before + b"\x55\xff\xd3" + after,
            file[:scan] + file[first:],
            file[:stuffed] + b"\xff" + file[stuffed:],
            file[:-2] + b"\xff\xd7\xff\xd9",
            file[:-2] + b"\xff\xda",
            images.without_segments(file, 0xDD),
        ]
    )


def test_large_coefficients_are_exact_or_declined():
    rng = np.random.default_rng(4)
    blocks = [
        [int(rng.integers(-99, 100)), *((int(rng.integers(6)), int(rng.integers(1, 200))) for _ in range(count)), END]
        for count in rng.integers(0, 10, 150)
    ]
    files = [written_jpeg([block], step=int(2 ** rng.uniform(1, 8))) for block in blocks]
    encoded = parsed(files)
    rows = run_kernels(encoded, whole(encoded))
    taken = [(file, pixels) for file, pixels in zip(files, rows, strict=True) if pixels is not None]
    assert 30 < len(taken) < 120
    assert all(np.array_equal(pixels, images.pillow_pixels(file)) for file, pixels in taken)


def test_dc_values_wrap_outside_the_window_as_in_libjpeg():
    file = written_jpeg([[2047, END]] * 32 + [[40, END]])
    [pixels] = run_kernels(parsed([file]), np.array([[0, 256, 8, 8]]))
    assert np.array_equal(pixels, images.pillow_pixels(file)[:, 256:])


def test_scratch_memory_follows_the_window():
    file = images.jpeg(images.picture(1000, 1000), "444")
    encoded = parsed([file, file, images.png(images.picture(4, 4))])
    full, small, other = jpeg.scratch_bytes(encoded, np.array([[0, 0, 1000, 1000], [500, 500, 8, 8], [0, 0, 4, 4]]))
    assert 3_000_000 < full < 3_500_000 + 1.2 * len(file)
    assert small < 25_000 + 1.2 * len(file)
    assert other == 0


def test_a_batch_is_seven_launches_and_one_download(emulator):
    encoded, backend = parsed([images.jpeg(images.picture(30, 40))] * 20), open_backend("cuda")
    with backend.workspace() as workspace, emulator.counting() as counts:
        workspace.decode(encoded, whole(encoded))
    backend.close()
    assert counts["uploads"] <= 2  # the files, unless they travel with the descriptors
    assert (counts["launches"], counts["memsets"], counts["downloads"]) == (7, 0, 1)
