"""Both back ends run a pass as `core.passes` describes it, judged by NumPy, OpenCV and Pillow."""

from dataclasses import dataclass

import cv2
import numpy as np
import pytest
from PIL import Image

from gpuloader.backends import open_backend
from gpuloader.core.column import BFLOAT16, Column
from gpuloader.core.passes import Arithmetic, Border, Filter, Pass

OPENCV = {
    Filter.NEAREST: cv2.INTER_NEAREST,
    Filter.LINEAR: cv2.INTER_LINEAR,
    Filter.CUBIC: cv2.INTER_CUBIC,
    Filter.AREA: cv2.INTER_AREA,
    Filter.LANCZOS: cv2.INTER_LANCZOS4,
}
PILLOW = {Filter.LINEAR_ANTIALIASED: Image.Resampling.BILINEAR, Filter.CUBIC_ANTIALIASED: Image.Resampling.BICUBIC}
FILTERS = [*OPENCV, *PILLOW]
STEPS = {Arithmetic.ADD: np.add, Arithmetic.MULTIPLY: np.multiply, Arithmetic.DIVIDE: np.divide}
LEVELS = np.arange(256, dtype=np.float32)
# fmt: off
RESIZES = [
    ((37, 53), (16, 20)), ((5, 7), (41, 23)), ((29, 17), (11, 45)), ((24, 36), (12, 18)), ((24, 36), (8, 9)),
    ((1, 1), (3, 5)), ((9, 1), (4, 3)), ((1, 40), (1, 33)), ((31, 90), (1, 1)), ((13, 19), (13, 19)),
    ((12, 30), (12, 7)), ((2, 2), (7, 70)), ((70, 150), (9, 11)), ((20, 14), (10, 28)),
]
# fmt: on


def names(value):
    return getattr(value, "name", None) or getattr(value, "__name__", None)


@pytest.fixture(autouse=True)
def opencv_without_ipp():
    """Intel's optional library rounds differently from OpenCV's own code, which is what MindSpore runs."""
    used = cv2.ipp.useIPP()
    cv2.ipp.setUseIPP(False)
    yield
    cv2.ipp.setUseIPP(used)


@dataclass
class Row:
    stored: np.ndarray
    window: np.ndarray | None = None  # an HWC view of `stored`
    resized: tuple | None = None
    kept: tuple | None = None  # ((low, high), (low, high)) of the resized window
    padding: tuple = ((0, 0), (0, 0))  # negative amounts crop
    steps: tuple = (1, 1)

    def __post_init__(self):
        self.window = self.stored if self.window is None else self.window
        self.resized = self.resized or self.window.shape[:2]
        self.kept = self.kept or tuple((0, size) for size in self.resized)
        spans = zip(self.kept, self.padding, strict=True)
        self.spans = [(low - before, high + after) for (low, high), (before, after) in spans]
        self.size = [end - start for start, end in self.spans]

    def geometry(self):
        item = self.stored.itemsize
        offset = (self.window.ctypes.data - self.stored.ctypes.data) // item
        stride_y, stride_x, stride_c = (stride // item for stride in self.window.strides)
        origin = [start if step > 0 else end - 1 for (start, end), step in zip(self.spans, self.steps, strict=True)]
        low, high = zip(*self.kept, strict=True)
        sizes = (*self.window.shape[:2], *self.resized)
        return [offset, stride_c, stride_y, stride_x, *sizes, *origin, *self.steps, *low, *high, *self.size]


def noise(shape, dtype=np.uint8, seed=0):
    values = np.random.default_rng([seed, *shape]).random(shape)
    if dtype == np.bool_:
        return values < 0.5
    return (values * (65536 if dtype == np.uint16 else 128 if dtype == np.int8 else 256)).astype(dtype)


def resize(image, size, kind):
    if kind == Filter.NONE:
        return image
    if kind in OPENCV:
        return cv2.resize(image.copy(), size[::-1], interpolation=OPENCV[kind]).reshape(*size, -1)
    # One axis at a time, in Pillow 13's order, because older versions go across first.
    lost_h, lost_w = np.subtract(image.shape[:2], size)
    halfway = (size[0], image.shape[1]) if lost_h > max(2 * lost_w, 0) else (image.shape[0], size[1])
    return resize_by_pillow(resize_by_pillow(image, halfway, kind), size, kind)


def resize_by_pillow(image, size, kind):
    if image.dtype == np.uint16:  # Pillow 11.0 clips only the high byte of these
        return resize_by_pillow(image.astype(np.int32), size, kind).clip(0, 65535).astype(np.uint16)
    planes = np.moveaxis(image, 2, 0).astype(np.float32 if image.dtype == np.float64 else image.dtype, order="C")
    return np.dstack([Image.fromarray(plane).resize(size[::-1], PILLOW[kind]) for plane in planes]).astype(image.dtype)


def expect(row, plan, dtype):
    image = resize(row.window, row.resized, plan.filter)[slice(*row.kept[0]), slice(*row.kept[1])]
    widths = np.maximum([*row.padding, (0, 0)], 0)
    padded = np.pad(image, widths, plan.border.name.lower())
    if plan.border == Border.CONSTANT and plan.fill is not None:
        padded = np.where(np.pad(np.ones(image.shape, bool), widths), padded, plan.fill)
    top, left = (max(-before, 0) for before, _ in row.padding)
    image = padded[top : top + row.size[0], left : left + row.size[1]][:: row.steps[0], :: row.steps[1]]
    if plan.table is not None:
        image = plan.table[np.arange(plan.channels), image]
    for kind, operand in plan.arithmetic:
        image = STEPS[kind](image.astype(np.float32), operand)
    patches = [patch for band in np.vsplit(image, plan.grid[0]) for patch in np.hsplit(band, plan.grid[1])]
    return np.stack([patch.transpose(2, 0, 1) if plan.planar else patch for patch in patches]).astype(dtype).ravel()


def run(rows, dtype=None, **options):
    """The plan and each row's flat output. Rows are stored out of order, and written between guard rows."""
    plan = Pass(np.array([row.geometry() for row in rows]), rows[0].window.shape[2], **options)
    source = Column.from_rows([row.stored.ravel() for row in reversed(rows)]).take(np.arange(len(rows))[::-1])
    dtype = np.dtype(dtype or (source.dtype if plan.table is None else plan.table.dtype))
    shapes = np.full((2 * len(rows) + 1, 1), 5)
    shapes[1::2, 0] = [row.size[0] * row.size[1] * plan.channels for row in rows]
    guards = Column.from_array(np.full((len(rows) + 1, 5), 1).astype(dtype))
    backend = open_backend()
    with backend.workspace() as workspace:
        out = workspace.empty(shapes, dtype)
        workspace.copy(guards, out.take(slice(0, None, 2)))
        workspace.run_pass(plan, source, out.take(slice(1, None, 2)))
        written = workspace.to_host(out).rows()
    backend.close()
    np.testing.assert_array_equal(written[::2], guards.rows())
    return plan, written[1::2]


def check(rows, dtype=None, within=0, **options):
    plan, results = run(rows, dtype, **options)
    for row, result in zip(rows, results, strict=True):
        expected, label = expect(row, plan, result.dtype), f"geometry {row.geometry()}"
        if within:
            np.testing.assert_allclose(result.astype(float), expected.astype(float), 0, within, err_msg=label)
        else:
            np.testing.assert_array_equal(result, expected, err_msg=label)


def byte_tolerance(kind):
    """OpenCV sums these two down in float32 where it has vectors, and in integers at the ends of rows."""
    return int(kind in (Filter.CUBIC, Filter.LANCZOS))


def normalising(channels, dtype=np.float32):
    mean, std = (
        np.float32(values)[:channels, None] for values in ([123.7, 116.3, 103.5, 9, 1], [58.4, 57.1, 57.4, 3, 2])
    )
    return ((LEVELS - mean) / std).astype(dtype)


def views(channels, dtype=np.uint8, size=(21, 37)):
    """(stored, window) for crops, flips, quarter turns, swapped channels and CHW."""
    image, planes = noise((*size, channels), dtype), noise((channels, *size), dtype)
    turned, chw = image.transpose(1, 0, 2), planes.transpose(1, 2, 0)
    windows = [image, image[2:-3, 1:-2], image[:, ::-1], image[::-1, -3:3:-1], turned[::-1], image[:, ::2, ::-1]]
    return [(image, window) for window in windows] + [(planes, chw), (planes, chw[1:, :1:-1])]


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("kind", FILTERS, ids=names)
def test_bytes_are_resized_as_by_the_reference(backend, kind, channels):
    rows = [Row(noise((*size, channels)), resized=resized) for size, resized in RESIZES]
    check(rows, filter=kind, within=byte_tolerance(kind))


@pytest.mark.parametrize("kind", PILLOW, ids=names)
def test_the_reference_takes_the_axes_in_pillows_order(kind):
    pytest.importorskip("PIL", "13")
    for size, resized in [*RESIZES, *np.random.default_rng(0).integers(1, 40, (200, 2, 2)).tolist()]:
        image = noise((*size, 1))
        np.testing.assert_array_equal(resize(image, resized, kind), resize_by_pillow(image, resized, kind))


@pytest.mark.parametrize("kind", FILTERS, ids=names)
def test_ringing_at_hard_edges_is_clipped(backend, kind):
    image = np.where(noise((23, 31, 3)) < 128, 0, 255).astype(np.uint8)
    check([Row(image, resized=size) for size in [(50, 47), (17, 19)]], filter=kind, within=byte_tolerance(kind))


# Sums in another order move a float32 near 255 by a few steps of 1.5e-5, and a rounded uint16 by one level.
@pytest.mark.parametrize(("dtype", "within"), [(np.float32, 3e-4), (np.float64, 3e-4), (np.uint16, 1)], ids=names)
@pytest.mark.parametrize("kind", FILTERS, ids=names)
def test_wider_types_are_resized_as_by_the_reference(backend, kind, dtype, within):
    for channels in (3, 2):
        rows = [Row(noise((*size, channels), dtype), resized=resized) for size, resized in RESIZES]
        check(rows, filter=kind, within=within)


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.int64, np.bool_], ids=names)
def test_any_strides_can_be_read(backend, dtype, planar):
    for channels in (1, 2, 3, 4):
        rows = [Row(*view, steps=steps) for view in views(channels, dtype) for steps in [(1, 1), (-1, -1)]]
        check(rows, planar=planar)


@pytest.mark.parametrize("kind", FILTERS, ids=names)
def test_any_strides_can_be_resized(backend, kind):
    for channels in (1, 3):
        rows = [Row(*view, resized=(13, 25)) for view in views(channels)]
        check(rows, filter=kind, planar=True, within=byte_tolerance(kind))


@pytest.mark.parametrize("border", Border, ids=names)
@pytest.mark.parametrize("kind", [Filter.NONE, Filter.NEAREST, Filter.LINEAR, Filter.AREA, *PILLOW], ids=names)
def test_crops_flips_and_padding_of_the_resized_image(backend, kind, border):
    random = np.random.default_rng([kind, border])
    for channels, planar in [(3, True), (3, False), (1, False)]:
        rows = []
        for stored, window in views(channels) * 2:
            resized = window.shape[:2] if kind == Filter.NONE else tuple(random.integers(1, 40, 2).tolist())
            kept = tuple(sorted(random.choice(size + 1, 2, replace=False).tolist()) for size in resized)
            # Padding may be wider than the image, and the output may show nothing else.
            before = [int(random.integers(low - high - 3, 20)) for low, high in kept]
            after = [
                max(int(random.integers(-5, 20)), 1 - b - (hi - lo)) for b, (lo, hi) in zip(before, kept, strict=True)
            ]
            steps = tuple(random.choice([1, -1], 2).tolist())
            rows.append(Row(stored, window, resized, kept, tuple(zip(before, after, strict=True)), steps))
        fill = np.uint8([7, 200, 91][:channels])
        check(rows, filter=kind, border=border, fill=fill, table=normalising(channels), planar=planar)


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64, np.bool_], ids=names)
def test_each_channel_goes_through_its_own_table(backend, dtype, planar):
    for channels in (1, 3, 5):
        rows = [Row(noise((*size, channels))) for size in [(1, 1), (3, 5), (28, 28), (9, 67)]]
        rows += [Row(*view, padding=((1, 0), (0, 2))) for view in views(channels)]
        check(rows, table=noise((channels, 256), dtype), planar=planar)


def test_tables_that_are_lines_or_nearly_are_matched_exactly(backend):
    rows = [Row(np.arange(768).astype(np.uint8).reshape(16, 16, 3))]
    nudged = LEVELS / 255
    nudged[77] = np.nextafter(nudged[77], np.float32(1))
    scaled = LEVELS * np.float32(1 / 255)
    for line in [LEVELS, LEVELS / 255, scaled, scaled * 2 - 1, normalising(1)[0], nudged, LEVELS + np.inf, LEVELS * 0]:
        check(rows, table=np.tile(line, (3, 1)))
    check(rows, table=np.tile(np.arange(256, dtype=np.uint8), (3, 1)), planar=True)


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize(
    ("source", "dtype"), [("f4", "f4"), ("f4", "f2"), ("f2", "f4"), ("u2", "f8"), ("f8", "u1"), ("i4", "i8")]
)
def test_arithmetic_rounds_after_each_step(backend, source, dtype, planar):
    steps = (
        (Arithmetic.MULTIPLY, np.float32([0.3, 0.7, 0.11])),
        (Arithmetic.ADD, np.float32([1.1, 0.2, 30.3])),
        (Arithmetic.DIVIDE, np.float32([1.7, 3, 0.9])),
    )
    rows = [Row(*view, padding=((0, 2), (3, 0))) for view in views(3, np.dtype(source))]
    check(rows, dtype, arithmetic=steps, fill=np.array([1, 2, 3], source), planar=planar)


@pytest.mark.parametrize(
    ("source", "dtype"),
    [("i8", "f8"), ("i8", "i2"), ("i1", "u4"), ("u1", "f4"), ("f4", "i1"), ("f4", "u1"), ("f8", "u4"), ("f4", "?"),
     ("?", "f2"), ("i4", "?"), ("f2", "i4"), ("f8", "f4"), ("u8", "f4")],
)  # fmt: skip
def test_a_cast_alone_is_numpys(backend, source, dtype):
    values = [0, 1, 0.5, 2.9, 100.5, 127]
    if np.dtype(source).kind == "i":
        values += [-1, -128, np.iinfo(source).max - 2, np.iinfo(source).min + 1]
    elif dtype in ("i1", "i4", "?", "f4") and source[0] == "f":
        values += [-0.9, -77.7]
    check([Row(np.array(values * 9, object).astype(source).reshape(3, -1, 1))], dtype)


def test_half_precision_is_rounded_once_to_even(backend):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16)[::7]
    ties = (halves.astype(float) + np.nextafter(halves, np.float16(np.inf)).astype(float).clip(max=65536)) / 2
    values = np.concatenate([ties, ties * (1 + 1e-12), -ties * (1 - 1e-12), [65519.9, 65520, 1e30, -np.inf, np.nan]])
    with np.errstate(over="ignore"):
        check([Row(values.reshape(1, -1, 1))], np.float16)
        check([Row(values.astype(np.float32).reshape(1, -1, 1))], np.float16)
    check([Row(np.concatenate([halves, -halves, np.float16([np.inf, np.nan])]).reshape(1, -1, 1))], np.float32)


def test_bfloat16_is_rounded_as_by_torch(backend):
    torch = pytest.importorskip("torch")
    values = np.float32([*(noise((200,), np.float32) - 99), 1 + 2**-8, 1 + 3 * 2**-8, 3.4e38, -np.inf, np.nan])
    _, [result] = run([Row(values.reshape(1, -1, 1))], BFLOAT16)
    widened = (result.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    np.testing.assert_array_equal(widened, torch.from_numpy(values).bfloat16().float().numpy())


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("grid", [(2, 2), (1, 3), (4, 1), (12, 18)], ids=str)
def test_patches_follow_one_another(backend, grid, planar):
    rows = [Row(*view) for view in views(3, size=(12, 36)) if view[1].shape[:2] == (12, 36)]
    rows += [Row(noise((24, 216, 3))), Row(noise((11, 15, 3)), padding=((0, 1), (0, 3)))]
    check(rows, grid=grid, planar=planar)
    check(rows, grid=grid, planar=planar, table=normalising(3), fill=np.uint8([1, 2, 3]))
    check([Row(noise((17, 23, 3)), resized=(36, 54))], grid=grid, planar=planar, filter=Filter.LINEAR)


@pytest.mark.parametrize("kind", [Filter.LINEAR, Filter.LINEAR_ANTIALIASED], ids=names)
def test_training_and_validation_passes_at_full_size(backend, kind):
    image = noise((375, 500, 3))
    rows = [
        Row(image, image[30:301, 77:420], (224, 224), steps=(1, -1)),
        Row(image, resized=(256, 341), kept=((16, 240), (58, 282))),
    ]
    check(rows, filter=kind, table=normalising(3), planar=True)


def test_many_small_images(backend):
    corners = np.random.default_rng(0).integers(0, 9, (200, 2)).tolist()
    rows = [
        Row(noise((32, 32, 3), seed=index), padding=((4 - y, y - 4), (4 - x, x - 4)), steps=(1, (-1) ** index))
        for index, (y, x) in enumerate(corners)
    ]
    check(rows, table=normalising(3), planar=True)
    check([Row(noise((28, 28, 1), seed=index)) for index in range(200)], table=LEVELS[None] / 255)


@pytest.mark.parametrize("kind", [Filter.NONE, Filter.LINEAR, Filter.AREA, Filter.CUBIC_ANTIALIASED], ids=names)
def test_one_large_image_split_among_threads(monkeypatch, kind):
    monkeypatch.setattr("gpuloader.core.settings.settings.threads", 5)
    resized = None if kind == Filter.NONE else (301, 2203)
    row = Row(noise((411, 2500, 3)), resized=resized, padding=((90, 3), (1, 2)), steps=(-1, 1))
    check([row], filter=kind, table=normalising(3), planar=True, border=Border.REFLECT)
    check([row], filter=kind, fill=np.uint8([1, 2, 3]))


@pytest.mark.parametrize("planar", [False, True])
def test_outputs_written_past_the_cache_at_any_alignment(monkeypatch, planar):
    monkeypatch.setattr("gpuloader.backends.cpu.passes.launch._STREAMED_BYTES", 0)
    rows = [Row(noise((2 * side, 6 * side, 3), seed=side)) for side in (1, 7, 23, 50)]
    check(rows, table=normalising(3), planar=planar)
    check(rows, table=normalising(3).astype(np.float16), planar=planar, grid=(2, 2))


def test_a_filter_taller_than_the_ring_of_rows():
    check([Row(noise((400, 3000, 3)), resized=(3, 2999))], filter=Filter.CUBIC_ANTIALIASED)


def test_rows_with_no_pixels(backend):
    image = noise((4, 5, 3))
    rows = [
        Row(image, padding=((0, -4), (0, 0))),
        Row(image),
        Row(image, kept=((2, 2), (0, 5)), padding=((1, 1), (0, 0))),
    ]
    check(rows, fill=np.uint8([4, 5, 6]), planar=True)
