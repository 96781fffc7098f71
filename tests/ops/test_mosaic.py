"""Mosaics, the ops that came with them, and the recipes."""

import colorsys
from collections import Counter

import numpy as np
import pytest

import gpuloader as ds
from gpuloader import recipes, vision
from tests import images
from tests.ops.harness import noise
from tests.ops.test_annotations import COLOURS, NAMES, NOTHING, check, declared, painted, rows_of


def unbatched(batches):
    return [{name: batch[name][row] for name in batch} for batch in batches for row in range(len(batch["image"]))]


@pytest.mark.parametrize("prob", [1.0, 0.5])
@pytest.mark.parametrize("batch_size", [None, 2, 6])
def test_annotations_stay_on_their_shapes_in_a_mosaic(backend, prob, batch_size):
    data = declared([painted(seed) for seed in range(14)]).mosaic((200, 240), prob, fill_value=0)
    found = rows_of(data) if batch_size is None else unbatched(rows_of(data.batch(batch_size)))
    assert len(found) == len(data) == 14 and max(len(row["boxes"]) for row in found) > 3
    for row in found:
        assert row["image"].shape == (200, 240, 3) and check(row, 1).sum() < 12


def flat_colours(count, kind="indexed"):
    """Each file has one grey level, which its label says."""
    rows = [(images.png(np.full((30, 40, 3), 4 * n, np.uint8)), [[0, 0, 40, 30]], [4 * n]) for n in range(count)]
    data = ds.GeneratorDataset(rows if kind == "indexed" else lambda: iter(rows), NAMES[:3])
    return data.declare(boxes=ds.Boxes("xyxy", ["labels"]))


@pytest.mark.parametrize(
    "chain",
    [
        lambda data, world, rank: data.mosaic(80).shard(world, rank).batch(6),
        lambda data, world, rank: data.shard(world, rank).mosaic(80).batch(2),
        lambda data, world, rank: data.mosaic(80).shard(world, rank).batch(3),
    ],
)
@pytest.mark.parametrize("world", [1, 2])
def test_each_file_is_decoded_once_and_shown_in_four_mosaics(chain, world):
    shown, decoded = Counter(), 0
    for rank in range(world):
        loader = ds.Loader(chain(flat_colours(48).map(vision.Decode()), world, rank), as_dict=True, output_numpy=True)
        for row in unbatched(list(iter(loader))):
            assert len(set(row["labels"].tolist())) == 4
            for (left, top, right, bottom), label in zip(row["boxes"].astype(int), row["labels"], strict=True):
                assert (row["image"][top:bottom, left:right] == label).all()
                row["image"][top:bottom, left:right] = 114
            assert (row["image"] == 114).all()
            shown.update(row["labels"].tolist())
        decoded += loader.stats()["decoded"]["host"]
    assert decoded == 48 and shown == dict.fromkeys(range(0, 192, 4), 4)


def test_a_stream_and_a_single_row_have_mosaics_too():
    assert [len(row["labels"]) for row in rows_of(flat_colours(24, "stream").map(vision.Decode()).mosaic(80))] == [
        4
    ] * 24
    assert len(flat_colours(24).map(vision.Decode()).mosaic(80)[13][2]) == 4


def test_a_canvas_that_is_made_only_where_it_is_read_gives_the_same_bytes(backend):
    data = ds.NumpySlicesDataset({"image": noise(8, 30, 40, 3)}).mosaic(80)
    affine = vision.RandomAffine(0, (-0.3, 0.3, -0.3, 0.3), (0.5, 2), resample=vision.Inter.BICUBIC, output_size=30)
    ops = [vision.RandomVerticalFlip(), affine]
    [fused], [apart] = (rows_of(each.batch(8)) for each in (data.map([vision.Pad(0), *ops]), data.map([np.copy, *ops])))
    np.testing.assert_array_equal(fused["image"], apart["image"])


@pytest.mark.parametrize("options", [{}, {"degrees": 20, "shear": 5, "mosaic": 0.5}])
def test_the_yolo_recipe(backend, options):
    rows = [(images.png(image), *rest) for image, *rest in map(painted, range(8))]
    data = recipes.yolo(declared(rows), 128, hsv=(0, 0, 0), **options)
    found = unbatched(rows_of(data.batch(4)))
    for row in found:
        assert (row["image"].shape, row["image"].dtype) == ((3, 128, 128), np.uint8)
        image = np.where(row["mask"] == NOTHING, 0, row["image"]).transpose(1, 2, 0)
        check(row | {"image": image}, whole_shapes=False)
        assert (row["boxes"][:, 2:] - row["boxes"][:, :2] >= 2).all()
    assert sum(len(row["boxes"]) for row in found) > 4


def test_the_ssd_recipe(backend):
    rows = [(images.png(image), *rest) for image, *rest in map(painted, range(8))]
    for row in unbatched(rows_of(recipes.ssd(declared(rows), 90).batch(4))):
        assert (row["image"].shape, row["image"].dtype) == ((3, 90, 90), np.float32)
        levels = row["image"].transpose(1, 2, 0) * [58.395, 57.12, 57.375] + [123.675, 116.28, 103.53]
        shapes = np.where(np.ptp(levels, axis=2) > np.ptp(levels, axis=2).max() / 2 + 1, levels.argmax(axis=2) + 1, 0)
        check(row | {"image": COLOURS[shapes]})


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_hsv_gains_equal_pythons_colorsys(backend, dtype):
    pixels = noise(9, 9, 3, dtype=dtype)
    pixels[0, :3] = [[100, 75, 50], [0, 0, 0], [90, 90, 90]]  # the first shows what was drawn, and is never clipped
    data = ds.NumpySlicesDataset({"image": np.stack([pixels] * 12)}).map(vision.RandomHSV(0.3, 0.9, 0.5))
    floats = ds.NumpySlicesDataset({"image": np.stack([pixels.astype("f4")] * 12)}).map(vision.RandomHSV(0.3, 0.9, 0.5))
    before, gains = np.apply_along_axis(lambda p: colorsys.rgb_to_hsv(*p), 2, pixels.astype(float)), []
    for row, exact in zip(rows_of(data), rows_of(floats), strict=True):
        hue, saturation, value = colorsys.rgb_to_hsv(*exact["image"][0, 0].astype(float))
        gains.append([(hue - before[0, 0, 0] + 0.5) % 1 - 0.5, saturation / 0.5 - 1, value / 100 - 1])
        changed = before * [1, saturation / 0.5, value / 100] + [gains[-1][0], 0, 0]
        changed = np.minimum(changed % [1, np.inf, np.inf], [1, 1, 255 if dtype == np.uint8 else np.inf])
        wanted = np.apply_along_axis(lambda p: colorsys.hsv_to_rgb(*p), 2, changed)
        np.testing.assert_allclose(row["image"], wanted, atol=0.55 if dtype == np.uint8 else 0.05)  # rounding
    assert (np.abs(gains) <= [0.3, 0.9, 0.5]).all() and (np.ptp(gains, axis=0) > [0.3, 0.9, 0.5]).all()


def test_letterbox_fits_and_centres(backend):
    cv2 = pytest.importorskip("cv2")
    image = noise(30, 50, 3)
    wanted = np.pad(cv2.resize(image, (64, 38)), [(13, 13), (0, 0), (0, 0)], constant_values=114)
    data = ds.NumpySlicesDataset({"image": image[None]})
    np.testing.assert_allclose(rows_of(data.map(vision.LetterBox(64)))[0]["image"], wanted, atol=1)
    [row] = rows_of(data.map(vision.LetterBox(64, enlarge=False)))
    np.testing.assert_array_equal(row["image"][17:47, 7:57], image)


def test_a_mosaic_refuses_clips_and_unequal_sets_of_points():
    with pytest.raises(ValueError, match="one image in each row"):
        rows_of(ds.NumpySlicesDataset(np.ones((4, 2, 20, 30, 3), np.uint8), ["image"]).mosaic(16))

    def crowds(*shape):
        rows = [(np.ones((20, 30, 3), np.uint8), np.ones((count, *shape))) for count in range(1, 5)]
        return ds.GeneratorDataset(rows, ["image", "heads"]).declare(heads=ds.Points()).mosaic(16).batch(4)

    with pytest.raises(ValueError, match=r"single points as \(n, 1, 2\)"):
        rows_of(crowds(2))
    assert rows_of(crowds(1, 2))[0]["heads"].counts == [10] * 4


def test_an_outline_with_no_corners_stays_none_in_a_mosaic():
    rows = [(np.ones((20, 30, 3), np.uint8), [[0, 0, 30, 20]], np.ones((1, corners, 2))) for corners in (0, 3, 4, 0)]
    data = ds.GeneratorDataset(rows, ["image", "boxes", "outlines"])
    data = data.declare(boxes=ds.Boxes("xyxy", ["outlines"]), outlines=ds.Outlines())
    for row in rows_of(data.mosaic(64)):
        assert sorted(np.isnan(row["outlines"]).sum(axis=(1, 2)).tolist()) == [0, 0, 8, 8]
