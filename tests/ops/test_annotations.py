"""Painted shapes go through random chains of every op that moves pixels, and their annotations must stay on them."""

import io
import json
import random

import numpy as np
import pytest
from PIL import Image, ImageOps

import gpuloader as ds
from gpuloader import transforms, vision
from gpuloader.vision import Inter
from tests.images import png

COLOURS = np.uint8([[0, 0, 0], [250, 0, 0], [0, 250, 0], [0, 0, 250]])
NAMES = ["image", "boxes", "labels", "outlines", "joints", "instances", "mask"]
NOTHING = 255
CORNERS = [[0, 0], [100, 0], [100, 80], [0, 80]]


def painted(seed, count=None):
    """Up to three rectangles, one in each third of the image. Joints lie left and right of each one's middle."""
    rng = np.random.default_rng(seed)
    height, width = rng.integers(70, 100), 3 * rng.integers(34, 44)
    labels = rng.permutation(3)[: seed % 4 if count is None else count] + 1
    mask, boxes = np.zeros((height, width), np.uint8), np.zeros((len(labels), 4), np.float32)
    for box, label in zip(boxes, labels, strict=True):
        left, top = (label - 1) * width // 3 + rng.integers(3, 8), rng.integers(3, height - 45)
        box[:] = left, top, left + rng.integers(18, 24), top + rng.integers(20, 40)
        mask[top : int(box[3]), left : int(box[2])] = label
    outlines = boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
    middles = np.hstack([outlines.mean(axis=1), np.full((len(boxes), 1), 2)])
    joints = middles[:, None] + [[0, -3, 0], [-3, 0, 0], [3, 0, 0]]
    return COLOURS[mask], boxes, labels, outlines, joints, mask == labels[:, None, None], mask


def declared(rows, format="xyxy", normalized=False):
    return ds.GeneratorDataset(rows, NAMES).declare(
        boxes=ds.Boxes(format, ["labels", "outlines", "joints", "instances"], normalized),
        outlines=ds.Outlines(),
        joints=ds.Points([0, 2, 1]),
        instances=ds.Mask(),
        mask=ds.Mask(NOTHING),
    )


def rows_of(dataset, **options):
    return list(ds.Loader(dataset, as_dict=True, output_numpy=True, **options))


def extent(pixels):
    ys, xs = np.nonzero(pixels)
    return np.array([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])


def check(row, tolerance=3.5, whole_shapes=True):
    """`tolerance` is in pixels: each resampling can move an edge by half of one, and later ones enlarge that."""
    image, mask = row["image"].astype(int), np.where(row["mask"] == NOTHING, 0, row["mask"])
    assert image.shape[:2] == mask.shape == row["instances"].shape[1:]
    assert len({len(row[name]) for name in NAMES[1:6]}) == 1
    assert (np.abs(image - COLOURS[mask]).max(axis=2) > 140).mean() < 0.03
    covered = np.zeros(mask.shape, bool)
    for box, label, joints, pixels in zip(
        *(row[name] for name in ("boxes", "labels", "joints", "instances")), strict=True
    ):
        assert (box[:2] >= 0).all() and (box[2:] <= np.array(mask.shape[::-1]) + 1e-3).all()
        assert (mask[pixels] == label).all()
        covered |= pixels
        if pixels.sum() > 60:
            found = extent(pixels)
            assert (box[:2] <= found[:2] + tolerance).all() and (box[2:] >= found[2:] - tolerance).all()
            if whole_shapes:
                np.testing.assert_allclose(box, found, atol=tolerance)
        for x, y, _ in joints[joints[:, 2] > 0]:
            assert pixels[max(int(y) - 1, 0) : int(y) + 2, max(int(x) - 1, 0) : int(x) + 2].any()
        (ax, ay), (bx, by) = joints[1:, :2] - joints[0, :2]
        assert ax * by - ay * bx < 0, "left and right have changed sides"
    return (mask > 0) & ~covered


def random_op(rng):
    """An op, and whether it leaves the extent of a shape known, which cutting a shape and then turning it does not."""
    blend = rng.choice([Inter.NEAREST, Inter.BILINEAR, Inter.BICUBIC])
    return rng.choice(
        [
            vision.Resize(rng.randint(80, 110), blend),
            vision.Resize((90, 120), Inter.BILINEAR, antialias=True),
            vision.CenterCrop((rng.randint(60, 120), 100)),
            vision.Crop((3, 5), (50, 60)),
            vision.Pad((3, 7, 0, 2)),
            vision.RandomCrop(80, 4, pad_if_needed=True),
            vision.RandomResizedCrop(90, (0.5, 1), interpolation=blend),
            vision.RandomResize((90, 110)),
            vision.HorizontalFlip(),
            vision.RandomHorizontalFlip(),
            vision.RandomVerticalFlip(),
            vision.Rotate(90, expand=True),
            vision.RandomRotation(40, blend, expand=rng.random() < 0.5),
            vision.RandomAffine(20, (-0.2, 0.2, -0.2, 0.2), (0.8, 1.2), 10, blend),
            vision.RandomAffine(10, None, (0.8, 1.2), resample=blend, output_size=(80, 100)),
            vision.RandomAffine(0, (-0.2, 0.2), (0.8, 1.2), resample=blend, output_size=90),
            vision.RandomPerspective(0.3),
            vision.LetterBox((110, 100), 0),
            vision.RandomShortestSize([80, 90], 130),
            vision.RandomZoomOut(side_range=(1, 1.3)),
            vision.ResizedCrop(3, 5, 50, 55, (70, 80), blend),
            vision.Affine(15, (0.1, -0.1), 0.9, (5, 3), blend),
            vision.Perspective(CORNERS, [[5, 3], [95, 0], [100, 85], [-2, 78]], blend),
            transforms.Compose([vision.CenterCrop(70), vision.PadToSize((90, 100), rng.choice([None, (3, 9)]))]),
            transforms.Compose([vision.ToPIL(), vision.Resize(90, blend), vision.CenterCrop(81)]),
            transforms.Compose([vision.ToPIL(), vision.RandomRotation(40, blend, expand=True)]),
        ]
    )


def random_chain(seed):
    rng, ops = random.Random(seed), []
    for _ in range(rng.randint(1, 3)):
        one, other = random_op(rng), random_op(rng)
        ops.append(rng.choice([one, one, transforms.RandomApply([one]), transforms.RandomChoice([one, other])]))
    return ops


@pytest.mark.parametrize("seed", range(56))
def test_annotations_stay_on_their_shapes(backend, seed):
    ops, data = random_chain(seed), declared([painted(8 * seed + row) for row in range(6)])
    form = random.Random(seed).choice(["xywh", "cxcywh"]), seed % 2 == 0
    data = data.map(vision.ConvertBoxes(*form)).cache().map(ops).map(vision.ConvertBoxes("xyxy"))
    for row in rows_of(data, seed=seed):
        unmarked = check(row, whole_shapes=len(ops) == 1)
        assert unmarked.sum() < 12


@pytest.mark.parametrize("policy", [vision.RandAugment(3, 12), vision.TrivialAugmentWide(), vision.AutoAugment()])
def test_annotations_follow_policies(backend, policy):
    rows = [painted(seed, 3) for seed in range(24)]
    found = rows_of(declared(rows).map(policy))
    for row in found:
        check(row | {"image": COLOURS[np.where(row["mask"] == NOTHING, 0, row["mask"])]}, whole_shapes=False)
    assert any(not np.array_equal(row["boxes"], given[1]) for row, given in zip(found, rows, strict=True))


def test_a_turned_box_is_the_extent_of_its_outline_or_else_of_its_corners():
    diamond, box = np.float32([[[50, 30], [70, 50], [50, 70], [30, 50]]]), np.float32([[30, 30, 70, 70]])
    rows = [(np.zeros((100, 100, 3), np.uint8), box, outline) for outline in (diamond, diamond * np.nan)]
    data = ds.GeneratorDataset(rows, ["image", "boxes", "outlines"])
    data = data.declare(boxes=ds.Boxes("xyxy", ["outlines"]), outlines=ds.Outlines()).map(vision.Rotate(45))
    for row, half in zip(rows_of(data), (20 / 2**0.5, 20 * 2**0.5), strict=True):
        np.testing.assert_allclose(row["boxes"], [[50 - half] * 2 + [50 + half] * 2], atol=1e-3)


def test_each_view_has_its_own_annotations(backend):
    views = transforms.Views([vision.RandomCrop(64)], [vision.HorizontalFlip(), vision.Resize(90)])
    data = declared([painted(seed) for seed in range(4)]).map(views, output_columns=["a", "b"])
    for row in rows_of(data.map(vision.VerticalFlip())):
        for view in "ab":
            check({"image": row[view]} | {name: row[f"{view}_{name}"] for name in NAMES[1:]})
    named = data.project(["a", "a_boxes", "a_labels"]).rename(["a", "a_boxes", "a_labels"], NAMES[:3])
    twice = named.map(transforms.Views([], [vision.HorizontalFlip()]), NAMES[:2], ["p", "p_xy", "q", "q_xy"])
    for row in rows_of(twice):
        np.testing.assert_allclose(row["q_xy"], [64, 0, 64, 0] + row["p_xy"][:, [2, 1, 0, 3]] * [-1, 1, -1, 1])
        assert row["p_labels"].tolist() == row["q_labels"].tolist()


@pytest.mark.parametrize(
    ("op", "count"), [(vision.FiveCrop(64), 5), (vision.TenCrop(64), 10), (transforms.Duplicate(), 2)]
)
def test_each_corner_crop_has_its_own_annotations(backend, op, count):
    views = list("abcdefghij"[:count])
    for row in rows_of(declared([painted(seed) for seed in range(4)]).map(op, output_columns=views)):
        for view in views:
            assert not check({"image": row[view]} | {name: row[f"{view}_{name}"] for name in NAMES[1:]}, 0).any()


def test_annotations_follow_ops_in_a_drawn_order_and_outlast_changes_of_channels(backend):
    moves = [vision.HorizontalFlip(), vision.Pad((9, 0, 0, 4)), vision.Rotate(90, expand=True)]
    swap, policy = vision.ConvertColor(vision.ConvertMode.COLOR_RGB2BGR), [[(op, 0.7) for op in moves], [(moves[0], 1)]]
    ops = [swap, transforms.RandomOrder(moves), vision.AdjustGamma(1), vision.UniformAugment(moves), swap]
    data = declared([painted(seed) for seed in range(12)]).map([*ops, vision.RandomSelectSubpolicy(policy)])
    for row in rows_of(data):
        assert not check(row, 1e-3).any()


def test_boxes_follow_each_patch_that_gets_a_column():
    data = declared([painted(3, 3)]).map(vision.SlicePatches(1, 3), output_columns=["a", "b", "c"])
    [row] = rows_of(data)
    for patch, label in zip("abc", (1, 2, 3), strict=True):
        check({"image": row[patch]} | {name: row[f"{patch}_{name}"] for name in NAMES[1:]}, 0)
        assert row[f"{patch}_labels"].tolist() == [label]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("upright", [False, True])
@pytest.mark.parametrize("apply", [False, True])
def test_boxes_and_masks_follow_the_exif_turn(orientation, upright, apply):
    image, boxes, labels, _, _, instances, mask = painted(1, 1)
    exif, file = Image.Exif(), io.BytesIO()
    exif[274] = orientation
    Image.fromarray(image).save(file, "PNG", exif=exif)
    if upright:
        instances = np.asarray(ImageOps.exif_transpose(Image.open(file))).any(axis=2)[None].astype(np.uint8)
        boxes = extent(instances[0])[None]
    data = ds.GeneratorDataset([(file.getvalue(), boxes, instances, mask)], ["image", "boxes", "instances", "mask"])
    roles = {"boxes": ds.Boxes("xyxy", ["instances"], upright=upright), "instances": ds.Mask(upright=upright)}
    data = data.declare(roles, mask=ds.Mask())
    [row] = rows_of(data.map(vision.Decode(apply_exif_orientation=apply)))
    np.testing.assert_allclose(row["boxes"], [extent(row["image"].any(axis=2))], atol=1e-4)
    np.testing.assert_array_equal(COLOURS[row["mask"]], row["image"])
    np.testing.assert_array_equal(row["instances"][0], row["mask"] > 0)


def test_an_iou_crop_keeps_the_boxes_whose_centres_it_holds(backend):
    rows = [painted(seed) for seed in range(48)]
    found = rows_of(declared(rows).map(vision.RandomIoUCrop(sampler_options=[0.1, 1])))
    cropped = 0
    for row, (image, boxes, *_) in zip(found, rows, strict=True):
        check(row, 0)
        height, width = row["image"].shape[:2]
        if (height, width) != image.shape[:2]:
            cropped += 1
            assert 0.5 <= width / height <= 2 and min(height / image.shape[0], width / image.shape[1]) > 0.28
            assert ((row["boxes"][:, 2:] - row["boxes"][:, :2]).prod(axis=1) / (height * width)).max() >= 0.1
            centres = row["outlines"].mean(axis=1)
            assert (centres > 0).all() and (centres < [width, height]).all() and len(boxes)
    assert 8 < cropped < 32


def test_boxes_that_are_mostly_hidden_or_tiny_can_be_dropped():
    boxes = [[0, 0, 20, 10], [42, 0, 62, 10], [49, 0, 69, 10], [5, 20, 6, 40], [10, 20, 13, 60]]
    data = ds.GeneratorDataset([(np.zeros((64, 100), np.uint8), boxes, range(5))], NAMES[:3])
    data = data.declare(boxes=ds.Boxes("xyxy", ["labels"]))
    shifted = data.map(vision.RandomAffine(0, (0.5, 0.5, 0, 0), min_visible=0.1))
    assert rows_of(shifted)[0]["labels"].tolist() == [0, 1, 3, 4]
    assert rows_of(data.map(vision.DropSmallBoxes(2, max_aspect=10)))[0]["labels"].tolist() == [0, 1, 2]


def test_images_with_no_objects_may_be_empty_lists(backend):
    image = np.zeros((8, 8, 3), np.uint8)
    rows = [(image, [], [], []), (image, [[1, 2, 3, 4]], [7], ["cat"]), (image, [], [], []), (image, [], [], [])]
    data = ds.GeneratorDataset(rows, [*NAMES[:3], "names"]).declare(boxes=ds.Boxes("xywh", ["labels", "names"]))
    first, second = rows_of(data.map(vision.HorizontalFlip()).batch(2))
    assert [each.tolist() for each in first["boxes"]] == [[], [[4, 2, 3, 4]]] and first["names"][1].tolist() == ["cat"]
    assert (second["boxes"].values.shape, second["boxes"].dtype, second["labels"].dtype) == ((0, 4), "f4", "i8")


@pytest.mark.parametrize("framework", [None, "torch"])
def test_batches_of_objects_are_ragged(backend, framework, request):
    if framework:
        pytest.importorskip(framework)
        if backend == "cuda" and not request.config.getoption("--real-gpu"):
            pytest.skip("torch has no streams without a GPU")
    rows = [painted(seed, count) for seed, count in enumerate([2, 0, 3])]
    data = declared(rows).map(vision.CenterCrop((100, 132)))
    [batch] = ds.Loader(data.batch(3), framework=framework, as_dict=True)
    labels, wanted = batch["labels"], [row[2].tolist() for row in rows]

    def plain(array):
        return (array if framework else array.asnumpy()).tolist()

    assert isinstance(labels, ds.Ragged) and len(labels) == 3 and type(labels.values) is type(batch["image"])
    assert [plain(each) for each in labels] == wanted and plain(labels[-1]) == wanted[2]
    assert plain(labels.values) == sum(wanted, []) and plain(labels.rows) == [0, 0, 2, 2, 2]
    assert plain(labels.padded(-1)) == [(each + [-1] * 3)[:3] for each in wanted]
    assert tuple(batch["instances"].values.shape) == (5, 100, 132) and tuple(batch["mask"].shape) == (3, 100, 132)
    [padded] = rows_of(data.padded_batch(3))
    assert padded["labels"].tolist() == [(each + [0] * 3)[:3] for each in wanted]


def test_jax_is_told_to_pad():
    pytest.importorskip("jax")
    with pytest.raises(ValueError, match="padded_batch"):
        list(ds.Loader(declared([painted(1)]).batch(1), framework="jax"))


def test_ops_after_batch_still_move_the_annotations():
    data = declared([painted(seed) for seed in range(4)])
    ops = [vision.Resize((80, 90)), vision.RandomHorizontalFlip()]
    [before], [after] = map(rows_of, [data.map(ops).batch(4), data.batch(4).map(ops)])
    np.testing.assert_array_equal(after["boxes"].values, before["boxes"].values)
    with pytest.raises(ValueError, match="away from its annotations"):
        rows_of(data.padded_batch(4).map(vision.HorizontalFlip()))


def test_annotations_last_through_shards_and_a_resume(backend):
    data = declared([painted(seed) for seed in range(12)]).cache().shuffle(12)
    data = data.map([vision.RandomResizedCrop(80, (0.5, 1)), vision.RandomHorizontalFlip()])
    whole = rows_of(data.shard(1, 0))
    first = ds.Loader(data.shard(2, 0).batch(2))
    first.set_epoch(0)
    next(iter(first))
    resumed = ds.Loader(data.shard(2, 1).batch(2), as_dict=True, output_numpy=True)
    resumed.load_state_dict(json.loads(json.dumps(first.state_dict())))
    found = [boxes.tolist() for batch in resumed for boxes in batch["boxes"]]
    assert found == [row["boxes"].tolist() for row in whole[5::2]]


def test_an_image_does_not_leave_its_annotations_behind_unless_told():
    row = painted(1, 2)
    data = declared([row])
    for moving in (vision.HorizontalFlip(), lambda image: image[1:]):
        with pytest.raises(ValueError, match="follow=False"):
            rows_of(data.map(moving, "image"))
        np.testing.assert_array_equal(rows_of(data.map(moving, "image", follow=False))[0]["boxes"], row[1])
    [found] = rows_of(data.map([vision.RandomColorAdjust(0.5), np.copy, vision.ToTensor()], "image"))
    np.testing.assert_array_equal(found["boxes"], row[1])
    check(rows_of(data.map([vision.Pad(2), np.copy, vision.HorizontalFlip()]))[0], 0)
    check(rows_of(data.map(vision.Crop((0, 0), (60, 40)), ["image", "boxes", "mask"]))[0], 0)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({1: [[5, 5, 4, 9]]}, r"row 0 .*box 0, \[5.0, 5.0, 4.0, 9.0\], is not finite or is inside out"),
        ({1: [[5, 5, np.nan, 9]]}, "not finite"),
        ({1: [5, 5, 6, 9]}, r"shape \(n, 4\)"),
        ({2: [1, 2]}, "2 entries for the 1 boxes"),
        ({4: np.zeros((1, 4, 3))}, "flip_order"),
        ({6: np.zeros((5, 6), np.uint8)}, "is 5x6, but its image is"),
    ],
)
def test_bad_annotations_are_named(change, words):
    row = tuple(change.get(place, value) for place, value in enumerate(painted(1, 1)))
    with pytest.raises(ds.DataError, match=words):
        rows_of(declared([row]).map(vision.HorizontalFlip()))


def test_mindspores_spellings_move_boxes_with_or_without_a_declaration():
    image, boxes = np.zeros((20, 40, 3), np.uint8), np.float32([[4, 2, 10, 6, 7]])
    data = ds.GeneratorDataset([(image, boxes)], ["image", "bbox"])
    ops = [vision.ResizeWithBBox((40, 20)), vision.RandomVerticalFlipWithBBox(1), vision.RandomResizeWithBBox((80, 40))]
    for each in (data, data.declare(bbox=ds.Boxes("xywh"))):
        assert rows_of(each.map(ops, ["image", "bbox"]))[0]["bbox"].tolist() == [[4, 48, 10, 24, 7]]
    with pytest.raises(ValueError, match="its label would stay behind"):
        for _ in range(50):
            vision.RandomCropWithBBox(4)(image, boxes[:, :4])


@pytest.mark.parametrize("place", ["before", "after", "in a choice", "in a later map"])
@pytest.mark.parametrize(
    "op", [vision.Invert(), vision.Rescale(0.5, 1), vision.Normalize([9], [2]), vision.ToTensor()], ids=repr
)
def test_boxes_that_only_mindspores_spellings_name_are_not_taken_for_pixels(op, place):
    image, flip, names = painted(1)[0], vision.RandomHorizontalFlipWithBBox(1), ["image", "bbox"]
    data = ds.GeneratorDataset([(image, np.float32([[4, 2, 10, 6]]))] * 2, names)
    maps = {
        "before": [[op, flip]],
        "after": [[flip, op]],
        "in a choice": [[op, transforms.RandomApply([flip], 1)]],
        "in a later map": [[flip], [op]],
    }
    for ops in maps[place]:
        data = data.map(ops, names)
    [batch] = rows_of(data.batch(2))
    assert batch["bbox"].tolist() == [[[image.shape[1] - 14, 2, 10, 6]]] * 2
    np.testing.assert_array_equal(batch["image"][0], op(image[:, ::-1]))


def test_boxes_that_only_mindspores_spellings_name_follow_plain_ops_and_views():
    views = transforms.Views([vision.ResizeWithBBox((40, 80))], [vision.VerticalFlip()])
    file, boxes = png(np.zeros((20, 40, 3), np.uint8)), np.float32([[4, 2, 10, 6]])
    large, scaled, _, flipped = transforms.Compose([vision.Decode(), views])(file, boxes)
    assert (large.shape, scaled.tolist(), flipped.tolist()) == ((40, 80, 3), [[8, 4, 20, 12]], [[4, 12, 10, 6]])


def test_a_function_in_a_choice_is_given_such_boxes():
    sometimes = transforms.RandomApply([lambda image, boxes: (image + 1, boxes + np.float32([1, 0, 0, 0]))])
    data = ds.GeneratorDataset([(np.zeros((20, 40, 3), np.uint8), np.float32([[4, 2, 10, 6]]))] * 40, ["image", "bbox"])
    rows = rows_of(data.map([sometimes, vision.RandomHorizontalFlipWithBBox(1)], ["image", "bbox"]))
    assert {(row["image"].max(), row["bbox"][0, 0]) for row in rows} == {(0, 26), (1, 25)}


def test_such_boxes_are_cast_beside_their_labels():
    row = np.zeros((20, 40, 3), np.uint8), np.float32([[4, 2, 10, 6]]), np.int64([[7]])
    data = ds.GeneratorDataset([row], ["image", "bbox", "label"]).map(vision.ResizeWithBBox(20), ["image", "bbox"])
    [cast] = rows_of(data.map(transforms.TypeCast("int32"), ["label", "bbox"]))
    assert cast["bbox"].dtype == cast["label"].dtype == np.int32


def test_padding_images_to_a_batch_leaves_them_on_the_device(emulator):
    rows = [painted(seed) for seed in range(3)]
    data = declared(rows).project(["image", "mask"]).map([vision.HorizontalFlip(), vision.HWC2CHW()])
    with emulator.counting() as counted:
        [(images, masks)] = ds.Loader(
            data.padded_batch(3, pad_info={"image": ((3, None, 140), 9), "mask": (None, None)})
        )
    assert not counted["downloads"]
    for image, mask, row in zip(images.asnumpy(), masks.asnumpy(), rows, strict=True):
        (height, width), (tall, wide) = row[6].shape, mask.shape
        wanted = np.pad(row[0][:, ::-1], [(0, tall - height), (0, 140 - width), (0, 0)], constant_values=9)
        np.testing.assert_array_equal(image.transpose(1, 2, 0), wanted)
        wanted = np.pad(row[6][:, ::-1], [(0, tall - height), (0, wide - width)], constant_values=NOTHING)
        np.testing.assert_array_equal(mask, wanted)


def test_annotations_do_not_follow_views_into_a_function():
    with pytest.raises(ValueError, match="several views into a function"):
        rows_of(declared([painted(1)]).map([vision.FiveCrop(64), lambda *crops: crops[0]]))


def test_ops_on_boxes_reach_every_view_and_column():
    image, boxes = np.zeros((20, 40, 3), np.uint8), np.float32([[2, 4, 12, 10], [1, 1, 2, 2]])
    data = ds.GeneratorDataset([(image, boxes)], ["image", "boxes"]).declare(boxes=ds.Boxes("xyxy"))
    ops = [transforms.Views([], [vision.HorizontalFlip()]), vision.DropSmallBoxes(3), vision.ConvertBoxes("xywh")]
    [row] = rows_of(data.map(ops, ["image", "boxes"], ["a", "a_boxes", "b", "b_boxes"]))
    assert (row["a_boxes"].tolist(), row["b_boxes"].tolist()) == ([[2, 4, 10, 6]], [[28, 4, 10, 6]])

    names = ["left", "right", "in_left", "in_right"]
    pairs = ds.GeneratorDataset([(image, image, boxes, boxes)] * 30, names)
    pairs = pairs.declare(in_left=ds.Boxes("xyxy", of="left"), in_right=ds.Boxes("xyxy", of="right"))
    for row in rows_of(pairs.map(vision.ConvertBoxes("xywh"), names[2:])):
        assert row["in_left"].tolist() == row["in_right"].tolist() == [[2, 4, 10, 6], [1, 1, 1, 1]]
    for row in rows_of(pairs.map(vision.RandomIoUCrop(), names)):
        assert row["in_left"].tolist() == row["in_right"].tolist()


@pytest.mark.parametrize(
    "step",
    [
        lambda data: data.map(vision.Pad(1)),
        lambda data: data.map(vision.Rotate(30)),
        lambda data: data.mosaic(64),
    ],
)
def test_a_masks_fill_never_wraps_round_to_another_class(step):
    rows = [(np.zeros((20, 40, 3), np.uint8), np.ones((20, 40), np.uint8))]
    data = ds.GeneratorDataset(rows, ["image", "mask"]).declare(mask=ds.Mask(fill=-100))
    with pytest.raises(ValueError, match="got uint8 .* cannot hold the mask's fill, -100"):
        rows_of(step(data))
    [row] = rows_of(step(data.map(transforms.TypeCast("int64"), "mask")))
    assert np.unique(row["mask"]).tolist() == [-100, 1]


@pytest.mark.parametrize("fields", [[], ["outlines"]])
def test_a_box_that_crosses_the_horizon_of_a_perspective_stays_on_its_shape(fields):
    image, boxes = np.zeros((100, 100, 3), np.uint8), np.float32([[47, 0, 53, 70], [40, 5, 60, 30]])
    image[:70, 47:53] = 255
    data = ds.GeneratorDataset([(image, boxes, boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]])], NAMES[:2] + ["outlines"])
    data = data.declare(boxes=ds.Boxes("xyxy", fields), **{name: ds.Outlines() for name in fields})
    from_above = vision.Perspective([[45, 50], [55, 50], [95, 95], [5, 95]], [[0, 0], [99, 0], [99, 99], [0, 99]])
    [row] = rows_of(data.map(from_above))
    (box,), found = row["boxes"], extent(row["image"][..., 0] > 127)
    assert box[0] <= found[0] and box[2] >= found[2]
    np.testing.assert_allclose(box[1::2], found[1::2], atol=1)


@pytest.mark.parametrize("counts", [(0, 0), (2, 0), (0, 1, 0)])
def test_an_empty_list_of_masks_fits_any_image(backend, counts):
    rows = [painted(seed, count) for seed, count in enumerate(counts)]
    listed = [row if len(row[1]) else (row[0], [], [], [], [], [], row[6]) for row in rows]
    ops = [vision.HorizontalFlip(), vision.Pad(2)]
    for found, row in zip(rows_of(declared(listed).map(ops)), rows, strict=True):
        np.testing.assert_array_equal(found["instances"], np.pad(row[5][..., ::-1], [(0, 0), (2, 2), (2, 2)]))


@pytest.mark.parametrize("as_files", [False, True])
def test_masks_of_8_and_16_bits_follow_their_images_together(backend, as_files):
    masks = [np.uint8([[1, 2, 3]]), np.uint16([[300, 400, 500]])] * 4
    rows = [(np.zeros((1, 3, 3), np.uint8), mask) for mask in masks]
    rows = [tuple(map(png, row)) for row in rows] if as_files else rows
    data = ds.GeneratorDataset(rows, ["image", "mask"], shuffle=False).declare(mask=ds.Mask())
    [batch] = rows_of(data.map([vision.Decode()] * as_files + [vision.HorizontalFlip()]).batch(8))
    assert batch["mask"].reshape(8, 3).tolist() == [[3, 2, 1], [500, 400, 300]] * 4


@pytest.mark.parametrize("counts", [(1, 1), (2, 2), (1, 0, 3)])
def test_one_hot_labels_keep_an_entry_for_each_box(counts):
    rows = [painted(seed, count) for seed, count in enumerate(counts)]
    data = declared(rows).map(transforms.OneHot(4), "labels").map(vision.Resize((32, 32)))
    [batch] = rows_of(data.batch(len(rows)))
    assert [each.tolist() for each in batch["labels"]] == [np.eye(4)[row[2]].tolist() for row in rows]


def test_annotations_of_a_second_image_are_not_taken_for_the_firsts():
    def file(pixels, orientation=1):
        exif = Image.Exif()
        exif[274] = orientation
        Image.fromarray(pixels).save(saved := io.BytesIO(), "PNG", exif=exif)
        return saved.getvalue()

    ids, names = np.uint8([[1, 2, 3]]), ["left", "right", "mask"]
    data = ds.GeneratorDataset([(file(ids), file(ids, 3), file(ids))], names).declare(mask=ds.Mask(of="right"))
    with pytest.raises(ValueError, match="EXIF turns differ"):
        rows_of(data.map(vision.Decode(), names))
    decoded = data.map(vision.Decode(), "left").map(vision.Decode(), names[1:])
    [row] = rows_of(decoded)
    assert row["mask"].ravel().tolist() == row["right"][0, :, 0].tolist() == [3, 2, 1]
    with pytest.raises(ValueError, match="cannot follow patches into one image"):
        rows_of(decoded.map(vision.MergePatches(1, 2), names[:2], ["whole"]))


SCENE = np.zeros((20, 40, 3), np.uint8), np.float32([[2.5, 4, 12, 10], [30, 1, 38, 5]]), np.int64([3, 4])
FLIPPED = [[28, 4, 37.5, 10], [2, 1, 10, 5]]


def scenes(count=2):
    return ds.GeneratorDataset([SCENE] * count, NAMES[:3]).declare(boxes=ds.Boxes("xyxy", ["labels"]))


@pytest.mark.parametrize("as_files", [False, True])
def test_a_mask_keeps_its_dtype_whatever_its_neighbours_have(backend, as_files):
    masks = [np.uint8([[1, 2, 3]]), np.uint16([[300, 400, 500]])] * 8
    rows = [(np.zeros((1, 3, 3), np.uint8), mask) for mask in masks]
    rows = [tuple(map(png, row)) for row in rows] if as_files else rows
    data = ds.GeneratorDataset(rows, ["image", "mask"], shuffle=False).declare(mask=ds.Mask(9))
    data = data.map([vision.Decode()] * as_files + [transforms.RandomChoice([vision.Pad((1, 0))] * 2)])
    for row, mask in zip(rows_of(data.map(vision.HorizontalFlip())), masks, strict=True):
        assert (row["mask"].dtype, row["mask"].ravel().tolist()) == (mask.dtype, [9, *mask[0, ::-1], 9])


def test_fields_keep_their_dtypes_whatever_their_neighbours_have(backend):
    ids, masks = [[2**53 + 1, 1], [0.5, 1.5]], [np.ones((2, 20, 40), kind) for kind in (bool, np.uint16)]
    rows = [(*SCENE[:2], ids[row % 2], masks[row % 2]) if row % 3 else (SCENE[0], [], [], []) for row in range(12)]
    data = ds.GeneratorDataset(rows, ["image", "boxes", "ids", "masks"], shuffle=False)
    data = data.declare(boxes=ds.Boxes("xyxy", ["ids", "masks"]), masks=ds.Mask()).map(vision.Crop((0, 0), 20))
    for number, row in enumerate(rows_of(data)):
        assert (row["ids"].tolist(), row["masks"].shape[1:]) == (rows[number][2][:1], (20, 20))
        assert not number % 3 or row["masks"].dtype == masks[number % 2].dtype


def test_a_mosaics_mask_has_the_widest_dtype_of_its_own_batch():
    masks = [np.full((8, 8), 300, np.uint16) if row % 8 == 0 else np.ones((8, 8), np.uint8) for row in range(64)]
    data = ds.GeneratorDataset(
        [(np.zeros((8, 8, 3), np.uint8), mask) for mask in masks], ["image", "mask"], shuffle=False
    )
    batches = [batch["mask"] for batch in rows_of(data.declare(mask=ds.Mask()).mosaic(16).batch(4))]
    assert [(batch.dtype, batch.max()) for batch in batches] == [(np.uint16, 300), (np.uint8, 1)] * 8


def test_a_cast_reaches_the_annotations_that_are_named_and_no_others(backend):
    cast, flip = transforms.TypeCast("int32"), vision.HorizontalFlip()
    row = rows_of(scenes().map([flip, cast], ["image", "boxes"]))[0]
    assert [each.dtype for each in row.values()] == [np.int32, np.int32, np.int64]
    assert row["boxes"].tolist() == np.int32(FLIPPED).tolist()
    row = rows_of(scenes().map(cast, ["boxes", "labels"]))[0]
    assert [each.dtype for each in row.values()] == [np.uint8, np.int32, np.int32]
    row = rows_of(scenes().map([cast, vision.Resize((5, 10), Inter.NEAREST)], NAMES[:3]))[0]
    assert (row["boxes"].tolist(), row["labels"].dtype) == ((np.int32(SCENE[1]) / 4).tolist(), np.int32)
    assert rows_of(scenes().map(cast))[0]["boxes"].tolist() == SCENE[1].tolist()
    assert transforms.Compose([vision.ResizeWithBBox(20), cast])(*SCENE[:2])[1].dtype == np.int32
    with pytest.raises(ValueError, match="Cast to it last"):
        rows_of(scenes().map([transforms.TypeCast("bfloat16"), flip], ["image", "boxes"]))


def test_a_function_in_a_choice_is_given_the_annotations_that_are_named(backend):
    def first_only(labels, image, boxes):
        return labels[:1], image[:, 1:] + 1, boxes[:1] - np.float32([1, 0, 1, 0])

    ops = [transforms.RandomApply([first_only]), vision.HorizontalFlip()]
    rows = rows_of(scenes(40).map(ops, ["labels", "image", "boxes"]))
    assert {row["image"].max() for row in rows} == {0, 1}
    for row in rows:
        count = 2 - row["image"].max()
        assert (row["boxes"].tolist(), row["labels"].tolist()) == (FLIPPED[:count], [3, 4][:count])
    with pytest.raises(ValueError, match="2 entries for the 1 boxes"):
        rows_of(scenes().map(transforms.RandomApply([lambda image, boxes: (image, boxes[:1])], 1), NAMES[:2]))


def narrower(image):
    return image[:, 5:]


@pytest.mark.parametrize(
    "arguments",
    [
        (transforms.RandomApply([narrower], 1),),
        (transforms.RandomApply([narrower], 1), "image"),
        (narrower, "image", "renamed"),
    ],
)
def test_no_function_resizes_an_image_away_from_its_annotations(arguments):
    with pytest.raises(ValueError, match="changed the size"):
        rows_of(scenes().map(*arguments))


def test_torchvision_does_not_flip_an_image_away_from_its_annotations():
    v2 = pytest.importorskip("torchvision.transforms.v2")
    colour, flip = v2.RandomPhotometricDistort(), v2.RandomHorizontalFlip(1)
    with pytest.raises(ValueError, match="only its library can run it"):
        rows_of(scenes().map(v2.Compose([colour, flip])))
    assert rows_of(scenes().map([colour, flip]))[0]["boxes"].tolist() == FLIPPED


@pytest.mark.parametrize(
    "arguments",
    [
        (lambda image: (image, image.shape), "image", ["x", "shape"]),
        (lambda image: (image, image[:5, :5]), "image", ["image", "thumbnail"]),
        (lambda boxes, image: (image, boxes), ["boxes", "image"], ["image", "moved"]),
        (transforms.Duplicate(), "image", ["image", "original"]),
        (transforms.Duplicate(), "boxes", ["moved", "original"]),
    ],
)
def test_annotations_stay_with_their_image_through_new_columns(arguments):
    data = scenes().map(*arguments)
    names = sorted(data.get_col_names(), key=lambda name: name not in ("image", "x"))
    row = rows_of(data.project(names).map(vision.HorizontalFlip()))[0]
    assert row.get("boxes", row.get("moved")).tolist() == FLIPPED


def test_annotations_belong_to_the_column_that_is_named_like_an_image():
    data = ds.GeneratorDataset([(7, *SCENE[:2])], ["id", "img", "boxes"]).declare(boxes=ds.Boxes("xyxy"))
    assert rows_of(data.map(vision.HorizontalFlip(), ["img", "boxes"]))[0]["boxes"].tolist() == FLIPPED


def test_boxes_that_nobody_declared_are_not_moved_as_pixels():
    plain = ds.GeneratorDataset([SCENE] * 300, NAMES[:3])
    with pytest.raises(ValueError, match="looks like boxes or points"):
        rows_of(plain.map(vision.HorizontalFlip(), NAMES[:2]))
    with pytest.raises(ValueError, match="nobody has said what they are"):
        rows_of((plain + scenes()).map(vision.HorizontalFlip()))
    joined = (plain + scenes()).declare(boxes=ds.Boxes("xyxy", ["labels"]))
    assert all(row["boxes"].tolist() == FLIPPED for row in rows_of(joined.map(vision.HorizontalFlip())))


@pytest.mark.parametrize("count", [1, 3, 50])
@pytest.mark.parametrize("join", [ds.Dataset.concat, lambda a, b: b + a, lambda a, b: ds.mix([a, b], [9, 1])])
@pytest.mark.parametrize("then", [lambda data: data, ds.Dataset.cache])
def test_boxes_that_only_some_joined_datasets_declare_are_alike_in_every_batch(count, join, then):
    plain = ds.GeneratorDataset([SCENE[:2]] * count, NAMES[:2], shuffle=False)
    joined = join(plain.declare(boxes=ds.Boxes("xyxy")), plain)
    assert not any(isinstance(boxes, ds.Ragged) for _, boxes in then(joined).batch(2))
    with pytest.raises(ValueError, match="nobody has said what they are"):
        next(iter(then(joined).map(vision.HorizontalFlip())))
    settled = then(joined.declare(boxes=ds.Boxes("xyxy")))
    assert all(isinstance(boxes, ds.Ragged) for _, boxes in settled.batch(2))
    assert all(row["boxes"].tolist() == FLIPPED for row in rows_of(settled.map(vision.HorizontalFlip())))


@pytest.mark.parametrize("named", [None, ["image", "mask"]])
def test_a_mask_file_that_only_some_joined_datasets_declare_is_not_decoded_as_a_photo(named):
    mask = np.ones((20, 40), np.uint8)
    plain = ds.GeneratorDataset([(png(SCENE[0]), png(mask))] * 6, ["image", "mask"])
    joined = plain.declare(mask=ds.Mask()) + plain
    with pytest.raises(ValueError, match=r"\['mask'\] should follow the image"):
        next(iter(joined.map(vision.Decode(), named)))
    for decoded in (
        joined.declare(mask=ds.Mask()).map(vision.Decode(), named),
        joined.map(vision.Decode(), ["image", "mask"], masks=["mask"]),
    ):
        assert [row["mask"].tolist() for row in rows_of(decoded)] == [mask.tolist()] * 12


def test_a_mask_that_a_function_stacks_on_its_image_moves_with_it():
    image, *_, mask = painted(3)
    data = ds.GeneratorDataset([(image, mask)], ["image", "mask"]).declare(mask=ds.Mask())
    stack, part = lambda *both: np.dstack(both), lambda both: (both[..., :3], both[..., 3])
    [row] = rows_of(data.map([stack, vision.HorizontalFlip(), part], ["image", "mask"]))
    assert np.array_equal(row["image"], image[:, ::-1]) and np.array_equal(row["mask"], mask[:, ::-1])
    with pytest.raises(ValueError, match="a map of its own"):
        rows_of(data.map([stack, vision.Resize(30), part], ["image", "mask"]))
    apart = data.map(stack, ["image", "mask"], "both").map([vision.Resize((9, 9)), part], "both", ["image", "mask"])
    assert rows_of(apart)[0]["mask"].shape == (9, 9)
    beside = ds.GeneratorDataset([(image, mask, SCENE[1])], ["image", "mask", "boxes"])
    beside = beside.declare(mask=ds.Mask(), boxes=ds.Boxes("xyxy"))
    with pytest.raises(ValueError, match=r"annotations \['boxes'\]"):
        rows_of(beside.map([stack, vision.HorizontalFlip(), part], ["image", "mask"]))


@pytest.mark.parametrize("declares", [False, True])
@pytest.mark.parametrize("names", [None, ["x", "y"]])
@pytest.mark.parametrize("in_one_map", [False, True])
def test_a_mask_that_is_stacked_and_parted_again_is_still_a_mask(declares, names, in_one_map):
    image, *_, mask = painted(3)
    data, both = ds.GeneratorDataset([(image, mask * 50)], ["image", "mask"]), ["image", "mask"]
    data, masks = (data.declare(mask=ds.Mask()), None) if declares else (data, ["mask"])
    ops = [lambda *pair: np.dstack(pair), vision.VerticalFlip(), lambda stack: (stack[..., :3], stack[..., 3])]
    if in_one_map:
        data = data.map([*ops, vision.Resize((37, 41))], both, names, masks=masks)
    else:
        data = data.map(ops, both, names, masks=masks).map(vision.Resize((37, 41)))
    wanted = Image.fromarray(mask[::-1] * 50).resize((41, 37), Image.Resampling.NEAREST)
    assert np.array_equal(rows_of(data)[0][(names or both)[1]], wanted)


def test_datasets_whose_masks_mean_different_things_do_not_join():
    def masks(role):
        return ds.GeneratorDataset([(png(SCENE[0]), np.ones((20, 40), np.uint8))], ["image", "mask"]).declare(mask=role)

    for other in (ds.Mask(255), ds.Mask(upright=True)):
        with pytest.raises(ValueError, match="another `fill` or `upright`"):
            rows_of(masks(ds.Mask()) + masks(other))
    assert len(rows_of(masks(ds.Mask()).map(vision.Decode()) + masks(other).map(vision.Decode()))) == 2


def test_ragged_batches_that_are_named_follow_their_images():
    rows = [(SCENE[0], SCENE[1][:count], SCENE[2][:count]) for count in (1, 2, 0, 2)]
    data = ds.GeneratorDataset(rows, NAMES[:3], shuffle=False).declare(boxes=ds.Boxes("xyxy", ["labels"]))
    batches = rows_of(data.padded_batch(2, pad_info={"image": (None, 0)}).map(vision.HorizontalFlip(), NAMES[:3]))
    assert [boxes.tolist() for batch in batches for boxes in batch["boxes"]] == [FLIPPED[:1], FLIPPED, [], FLIPPED]


def test_an_empty_list_of_masks_takes_no_size_from_its_neighbours():
    large = np.zeros((50, 60, 3), np.uint8), np.ones((1, 50, 60), bool)
    rows = [large, large, (SCENE[0], np.ones((1, 20, 40), bool)), (SCENE[0], [])] * 4
    data = ds.GeneratorDataset(rows, ["image", "masks"], shuffle=False).declare(masks=ds.Mask())
    assert [batch["masks"].shape for batch in rows_of(data.padded_batch(2))] == [(2, 1, 50, 60), (2, 1, 20, 40)] * 4


def test_a_rows_coordinates_do_not_depend_on_what_its_neighbours_need():
    points = np.random.default_rng(0).uniform(0, 20, (50, 2))

    def last(others, op):
        rows = [(others, points)] * 5 + [(SCENE[0], points)]
        data = ds.GeneratorDataset(rows, ["image", "points"], shuffle=False).declare(points=ds.Points())
        return rows_of(data.map(op).batch(6), seed=1)[0]["points"][-1].tolist()

    crop = vision.RandomCrop((18, 38), 4, pad_if_needed=True)
    assert last(SCENE[0], crop) == last(SCENE[0][:5], crop)


def test_a_torchvision_policy_clips_boxes_whatever_it_draws():
    policy = pytest.importorskip("torchvision.transforms.v2").TrivialAugmentWide()
    data = ds.GeneratorDataset([(SCENE[0], np.float32([[5, 5, 45, 15]]))], NAMES[:2]).declare(boxes=ds.Boxes("xyxy"))
    assert all((rows_of(data.map(policy), seed=seed)[0]["boxes"] <= 40).all() for seed in range(8))
