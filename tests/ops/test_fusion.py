"""Fusion changes how many passes run and how much is decoded, never the bytes."""

import cv2
import numpy as np
import pytest

from gpuloader import transforms, vision
from gpuloader.core.column import BFLOAT16
from gpuloader.core.errors import BadRows
from gpuloader.core.random import Draws
from gpuloader.ops.delivery import ForDelivery
from gpuloader.vision import Border, Inter
from tests import images
from tests.ops.harness import assert_same, draws_for, explain_ops, noise, record, run, run_columns

NORMALIZE = vision.Normalize([123.675, 116.28, 103.53], [58.395, 57.12, 57.375])
FINISH = [NORMALIZE, vision.HWC2CHW()]
TRAIN = [vision.Decode(), vision.RandomResizedCrop(24), vision.RandomHorizontalFlip(), *FINISH]
VAL = [vision.Decode(), vision.Resize(32), vision.CenterCrop(24), *FINISH]
FILES = [
    images.jpeg(images.picture(40 + 9 * index, 110 - 7 * index), sampling, orientation=index + 1)
    for index, sampling in enumerate(["444", "420", "422", "420"] * 2)
] + [images.png(images.picture(33, 47)), images.jpeg(images.picture(50, 41), progressive=True)]
CV_FILTERS = {Inter.NEAREST: cv2.INTER_NEAREST, Inter.LINEAR: cv2.INTER_LINEAR, Inter.CUBIC: cv2.INTER_CUBIC}


def keep_channels(result, image):
    return result.reshape(result.shape[:2] + image.shape[2:])


def centre_crop(image, height, width):
    padded = np.pad(image, [(height, height), (width, width)] + [(0, 0)] * (image.ndim - 2))
    top, left = height + (image.shape[0] - height) // 2, width + (image.shape[1] - width) // 2
    return padded[top : top + height, left : left + width]


def modelled_step(rng, shape, blend):
    """An op that suits images of at least `shape`, and the same thing in NumPy or OpenCV."""
    height, width = (int(side) for side in rng.integers(3, 12, 2))
    match rng.integers(9):
        case 0:
            top, left = rng.integers(shape).tolist()
            down, across = rng.integers(1, [shape[0] - top + 1, shape[1] - left + 1]).tolist()
            return vision.Crop((top, left), (down, across)), lambda x: x[top : top + down, left : left + across]
        case 1:
            height, width = min(height, 3 * shape[0]), min(width, 3 * shape[1])
            return vision.CenterCrop((height, width)), lambda x: centre_crop(x, height, width)
        case 2 | 3:
            left, top, right, bottom = rng.integers(0, 6, 4).tolist()
            border, fill = Border(rng.choice([0, 0, 0, 1, 2, 3])), int(rng.choice([0, 0, 77]))
            options = {"constant_values": fill} if border == Border.CONSTANT else {}
            sides = [(top, bottom), (left, right), (0, 0)]
            op = vision.Pad((left, top, right, bottom), fill, border)
            return op, lambda x: np.pad(x, sides[: x.ndim], border.name.lower(), **options)
        case 4:
            return (vision.HorizontalFlip(), np.fliplr) if rng.integers(2) else (vision.VerticalFlip(), np.flipud)
        case 5:
            mode = Inter(rng.choice([Inter.LINEAR, Inter.CUBIC])) if blend else Inter.NEAREST
            op = vision.Resize((height, width), mode)
            return op, lambda x: keep_channels(cv2.resize(x, (width, height), interpolation=CV_FILTERS[mode]), x)
        case 6:
            shift = int(rng.choice([0, 3]))
            return vision.Rescale(0.3, shift), lambda x: np.float32(x) * np.float32(0.3) + np.float32(shift)
        case 7:
            return vision.Normalize([-2.5], [1.7]), lambda x: (np.float32(x) + np.float32(2.5)) / np.float32(1.7)
    dtype = rng.choice(["uint8", "uint16", "float32", "float64"])
    return transforms.TypeCast(dtype), lambda x: x.astype(dtype)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_random_chains_equal_a_plain_model(backend, dtype):
    for seed in range(100):
        rng = np.random.default_rng(seed)
        tails = [[()] * 3, [(3,)] * 3, [(1,), (3,), (4,)]][seed % 3]
        rows = [noise(*rng.integers(2, 14, 2), *tail, dtype=dtype, seed=seed) for tail in tails]
        ops, expected = [], rows
        for _ in range(rng.integers(1, 8)):
            op, model = modelled_step(rng, np.min([row.shape[:2] for row in expected], axis=0).tolist(), blend=False)
            ops, expected = [*ops, op], [model(row) for row in expected]
        assert_same(run(ops, rows), expected, note=f"{seed}: {ops}")


def test_moves_around_one_blend_stay_within_a_level_of_opencv(backend):
    for seed in range(60):
        rng = np.random.default_rng(seed)
        rows = [noise(*rng.integers(8, 30, 2), 3, seed=seed) for _ in range(2)]
        ops, expected = [], rows
        while len(ops) < 5:
            op, model = modelled_step(rng, np.min([row.shape[:2] for row in expected], axis=0).tolist(), blend=True)
            if isinstance(op, vision.Resize) == (len(ops) == 2) and not op.skips_masks and op.name != "TypeCast":
                ops, expected = [*ops, op], [model(row) for row in expected]
        assert_same(run(ops, rows), expected, 1, f"{seed}: {ops}")


def random_op(rng):
    size, mode = rng.integers(4, 20, 2).tolist(), Inter(rng.choice(list(Inter)))
    antialias = mode in (Inter.LINEAR, Inter.CUBIC) and bool(rng.integers(2))
    border = Border(rng.choice([0, 0, 1, 2, 3]))
    choices = [
        vision.Resize(size[0] * 2, mode, antialias=antialias),
        vision.RandomResizedCrop(size, interpolation=mode, antialias=antialias),
        vision.RandomCrop(size, int(rng.integers(6)), True, (9, 0, 200), border),
        vision.RandomCrop(size, pad_if_needed=True),
        vision.CenterCrop([side // 2 + 2 for side in size]),
        vision.Pad(rng.integers(0, 9, 4).tolist(), 0, border),
        vision.RandomHorizontalFlip(),
        vision.RandomVerticalFlip(),
        vision.Rescale(1 / 254, 0),
        NORMALIZE,
    ]
    return choices[rng.integers(len(choices))]


def test_random_chains_give_the_same_bytes_fused_and_unfused(backend):
    endings = [[], [vision.ToTensor("float16")], [transforms.TypeCast("bfloat16"), vision.HWC2CHW()]]
    endings += [[vision.SlicePatches(2, 3), NORMALIZE, vision.HWC2CHW()], [vision.SlicePatches(2, 2), TRAIN[2]]]
    pixels = [noise(21, 34, 3), noise(30, 17, 3), noise(12, 12, 3)]
    for seed in range(80):
        rng = np.random.default_rng(seed)
        start, rows = ([vision.Decode()], FILES[seed % 3 :: 3]) if seed % 2 else ([], pixels)
        ops = start + [random_op(rng) for _ in range(rng.integers(1, 6))] + endings[seed % 5]
        assert_same(run(ops, rows, seed=seed), run(ops, rows, seed=seed, fused=False), note=f"{seed}: {ops}")


@pytest.mark.parametrize("mode", [*Inter, "antialias"], ids=str)
def test_decoding_a_window_loses_no_filter_tap(backend, mode):
    options = {"antialias": True} if mode == "antialias" else {"interpolation": mode}
    files = [images.png(noise(61, 83, 3), exif=images.exif(orientation)) for orientation in (1, 3, 6)]
    for size in [(13, 17), (30, 41), (60, 85), (150, 20), (200, 300)]:
        ops = [vision.Decode(), vision.Resize(size, **options), vision.RandomCrop(4)]
        assert_same(run(ops, files), run(ops, files, fused=False), note=str(size))


@pytest.mark.parametrize(
    ("ops", "rows", "passes"),
    [
        ([*TRAIN, transforms.TypeCast("float16")], FILES, 1),
        ([*TRAIN, ForDelivery("bfloat16", channels_last=True)], FILES, 1),
        (VAL, FILES, 1),
        ([vision.Pad(4), vision.RandomCrop(32), TRAIN[2], *FINISH], noise(5, 32, 32, 3), 1),
        ([vision.RandomCrop(32, padding=4), TRAIN[2], *FINISH], noise(5, 32, 32, 3), 1),
        ([vision.Rescale(1 / 255, 0), vision.SlicePatches(2, 2)], noise(2, 8, 6, 3), 1),
        ([vision.Rescale(1 / 255, 0), vision.SlicePatches(2, 2)], noise(2, 7, 5, 3), 1),
        ([vision.Resize(3, Inter.PILCUBIC), NORMALIZE], noise(2, 7, 5, 3), 2),
        ([NORMALIZE, vision.Pad(1)], noise(2, 7, 5, 3), 2),
        ([vision.Resize(9), vision.Resize(4), NORMALIZE, vision.Resize(5)], noise(2, 7, 5, 3), 3),
    ],
)
def test_chains_take_the_passes_that_explain_names(backend, ops, rows, passes):
    calls = []
    run(ops, rows, watch=record("run_pass", calls))
    assert len(calls) == len(explain_ops(ops, rows)) == passes


def test_explain_names_the_ops_of_each_pass():
    assert explain_ops([vision.Decode(), NORMALIZE, vision.Pad(1), vision.ToTensor()], FILES) == [
        "Decode + Normalize",
        "Pad + ToTensor",
    ]


@pytest.mark.parametrize("ops", [[], [vision.Crop((5, 7), (9, 11))], [vision.Invert()]], ids=["whole", "crop", "edit"])
def test_pixels_that_need_no_pass_are_decoded_into_their_place(backend, ops):
    pixels, calls = images.picture(40, 56), []
    found = run([vision.Decode(), *ops], [images.png(pixels), images.jpeg(pixels)], watch=record("run_pass", calls))
    expected = [pixels, cv2.imdecode(np.frombuffer(images.jpeg(pixels), np.uint8), cv2.IMREAD_COLOR)[..., ::-1]]
    assert not calls
    assert_same(found, [np.asarray(ops[0](each)) if ops else each for each in expected])


def test_only_the_window_is_decoded(backend):
    file, calls = images.jpeg(images.picture(120, 240)), []
    run([vision.Decode(), vision.Crop((5, 7), (9, 11))], [file], watch=record("decode", calls))
    run([vision.Decode(), vision.Resize(60), vision.CenterCrop(40)], [file], watch=record("decode", calls))
    assert [windows.tolist() for _, windows, _ in calls] == [[[5, 7, 9, 11]], [[18, 78, 84, 84]]]


def small_scratch(calls):
    def watch(workspace):
        workspace.decode_cost = lambda encoded, windows: np.full(len(windows), workspace.scratch_limit_bytes // 3)
        record("decode", calls)(workspace)

    return watch


def test_a_chunk_over_the_scratch_limit_is_decoded_in_parts(backend):
    calls = []
    assert_same(run(TRAIN, FILES, watch=small_scratch(calls)), run(TRAIN, FILES))
    assert [len(windows) for _, windows, _ in calls] == [3, 3, 3, 1]


def test_damage_in_any_part_is_reported_by_its_row_of_the_chunk(backend):
    files = [file[:-150] if row in (1, 7) else file for row, file in enumerate(FILES)]
    with pytest.raises(BadRows) as caught:
        run(TRAIN, files, watch=small_scratch([]))
    assert caught.value.damaged and list(caught.value.reasons) == [1, 7]


def test_a_row_does_not_depend_on_its_chunk(backend):
    ops = [vision.Decode(), vision.RandomCrop(64, 2, True, padding_mode=Border.REFLECT), *TRAIN[1:]]
    keys = draws_for(len(FILES)).keys
    alone = [run(ops, [file], draws=Draws(keys[row : row + 1]))[0] for row, file in enumerate(FILES)]
    assert_same(alone, run(ops, FILES))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_a_row_of_the_right_size_is_unchanged_beside_rows_that_are_resized(backend, dtype):
    rows = [noise(9, 11, 3, dtype=dtype), noise(20, 7, 3, dtype=dtype)]
    for mode in Inter:
        assert_same(run([vision.Resize((9, 11), mode)], rows)[:1], rows[:1], note=repr(mode))


@pytest.mark.parametrize("ops", [TRAIN, VAL], ids=["train", "val"])
def test_the_gpu_agrees_with_the_cpu(cuda, ops):
    one_level = 1.001 / min(NORMALIZE.std)
    assert_same(run(ops, FILES), run(ops, FILES, device="cpu"), one_level)


def test_delivery_casts_floats_and_moves_channels_last(backend):
    chw, vectors, labels = noise(2, 3, 4, 5, dtype="float32"), noise(2, 7, dtype="float32"), np.arange(2)
    delivery = ForDelivery("float16", channels_last=True, presumed_rank=3)
    results = run_columns([delivery], [chw, chw.astype("uint8"), vectors, labels, np.array(["a", "b"])])
    moved = chw.transpose(0, 2, 3, 1)
    for result, expected in zip(
        results[:4], [moved.astype("float16"), moved.astype("uint8"), vectors, labels], strict=True
    ):
        assert_same(result, [np.asarray(row) for row in expected])
    assert results[4] == ["a", "b"]


def test_delivery_undoes_a_planar_store(backend):
    assert_same(run([*TRAIN, ForDelivery(channels_last=True)], FILES), run(TRAIN[:-1], FILES))


@pytest.mark.parametrize("shape", [(6,), (2, 3)])
def test_bfloat16_rounds_to_the_nearest_even(backend, shape):
    values = np.float32([1, 1 + 2**-8, 1 + 3 * 2**-8, -2.5, np.inf, 1 + 2**-8 + 2**-20]).reshape(1, *shape)
    [result] = run([transforms.TypeCast("bfloat16")], values)
    assert result.dtype == BFLOAT16
    assert result.view(np.uint16).ravel().tolist() == [0x3F80, 0x3F80, 0x3F82, 0xC020, 0x7F80, 0x3F81]
