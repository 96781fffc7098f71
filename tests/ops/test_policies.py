"""RandAugment, TrivialAugmentWide and AutoAugment: each result must be one that the reference can give."""

import collections

import cv2
import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from gpuloader import vision
from gpuloader.ops import policy
from tests.ops.harness import noise, run, run_columns

IMAGE = noise(21, 26, 3) // 2 + np.uint8([30, 60, 120])
FILL = (1, 2, 3)


def candidates(shear, shift, degrees, enhancement, bits, threshold):
    """What Pillow makes of each change, in both directions. Equalising is OpenCV's."""
    image, made = Image.fromarray(IMAGE), collections.defaultdict(list)
    for sign in (1, -1):
        for name, matrix in {
            "shear x": (1, sign * shear, 0, 0, 1, 0),
            "shear y": (1, 0, 0, sign * shear, 1, 0),
            "shift x": (1, 0, sign * shift[0], 0, 1, 0),
            "shift y": (1, 0, 0, 0, 1, sign * shift[1]),
        }.items():
            made[name].append(image.transform(image.size, Image.AFFINE, matrix, fillcolor=FILL))
        made["rotate"].append(image.rotate(sign * degrees, fillcolor=FILL))
        for name in ("Brightness", "Color", "Contrast", "Sharpness"):
            made[name].append(getattr(ImageEnhance, name)(image).enhance(1 + sign * enhancement))
    made["identity"], made["posterize"] = [image], [ImageOps.posterize(image, bits)]
    made["solarize"], made["autocontrast"] = [ImageOps.solarize(image, threshold)], [ImageOps.autocontrast(image)]
    made["equalize"] = [np.dstack([cv2.equalizeHist(plane) for plane in cv2.split(IMAGE)])]
    return {(name, side): np.int16(result) for name, results in made.items() for side, result in enumerate(results)}


def closest(row, made):
    """Within one level, but for the few pixels that a warp takes from the very line between two."""
    name = min(made, key=lambda name: abs(made[name] - row).mean())
    assert (abs(made[name] - row) > 1).mean() < 0.03, name
    return name


def test_rand_augment_draws_each_change_equally(backend):
    made = candidates(0.3 * 0.7, (int(26 * 0.7 * 150 / 331), int(21 * 0.7 * 150 / 331)), 21, 0.63, 5, 76.5)
    names = [closest(row, made) for row in run([vision.RandAugment(1, 21, fill_value=FILL)], [IMAGE] * 420)]
    assert set(names) == set(made)
    assert all(14 < count < 48 for count in collections.Counter(name for name, _ in names).values())


def test_trivial_augment_reaches_its_wide_limits(backend):
    made = candidates(0.99, (32, 32), 135, 0.99, 2, 0)
    names = [closest(row, made) for row in run([vision.TrivialAugmentWide(2, fill_value=FILL)], [IMAGE] * 420)]
    # A shift of 32 leaves only fill, whatever its direction; half of all draws have the magnitude 0.
    assert {name for name, _ in names} == {name for name, _ in made} - {"shift y"}
    assert 0.42 < names.count(("identity", 0)) / len(names) < 0.62


def test_two_changes_follow_one_another():
    made = run([vision.RandAugment(1, 30)], [IMAGE] * 300)
    firsts = list({row.tobytes(): row for row in made}.values())
    seconds = {row.tobytes() for row in run([vision.RandAugment(1, 30)], firsts * 400)}
    both = {row.tobytes() for row in run([vision.RandAugment(2, 30)], [IMAGE] * 300)}
    assert len(both) > 150
    assert both <= seconds


@pytest.mark.parametrize("name", vision.AutoAugmentPolicy)
def test_auto_augment_follows_torchvision(name):
    peer = pytest.importorskip("torchvision.transforms.autoaugment")
    reference = peer.AutoAugment(peer.AutoAugmentPolicy(name.value))
    space = reference._augmentation_space(10, IMAGE.shape[:2])

    def outcomes(image, step):
        change, chance, level = step
        yield image, 1 - chance
        for sign in (1, -1):
            magnitude = 0.0 if level is None else float(space[change][0][level]) * (sign if space[change][1] else 1)
            if change == "Equalize":
                changed = Image.fromarray(np.dstack([cv2.equalizeHist(x) for x in cv2.split(np.asarray(image))]))
            else:
                changed = peer._apply_op(image, change, magnitude, peer.InterpolationMode.NEAREST, None)
            yield changed, chance / 2

    results, chances = zip(
        *(
            (np.int16(second), first_chance * second_chance / 25)
            for steps in reference.policies
            for first, first_chance in outcomes(Image.fromarray(IMAGE), steps[0])
            for second, second_chance in outcomes(first, steps[1])
        ),
        strict=True,
    )
    results, rows = np.array(results), np.array(run([vision.AutoAugment(name)], [IMAGE] * 3000))
    # Means, because a second change can magnify the one level that the first is off by, and a shear of 0.2 puts
    # every fifth line exactly between two pixels. Another change would be some 30 levels away.
    for row in {row.tobytes(): row for row in rows}.values():
        assert abs(results - row).mean(axis=(1, 2, 3)).min() < 8
    assert abs(rows.mean(axis=0) - np.tensordot(chances, results, 1)).mean() < 1.5


@pytest.mark.parametrize("name", vision.AutoAugmentPolicy)
def test_auto_augment_leaves_images_alone_as_often_as_its_policy_says(backend, name):
    _, chances, _ = policy._steps(name)
    untouched = np.mean([np.array_equal(row, IMAGE) for row in run([vision.AutoAugment(name)], [IMAGE] * 400)])
    assert untouched == pytest.approx((1 - chances).prod(axis=1).mean(), abs=0.06)


def test_a_mask_follows_the_warps_and_nothing_else(backend):
    mask = np.uint8([5, 130, 254])[noise(21, 26) % 3]
    op = vision.RandAugment(1, 21, fill_value=FILL)
    images, masks = run_columns([op], [[IMAGE] * 60, [mask] * 60], masks=[False, True])
    for image, moved in zip(images, masks, strict=True):
        np.testing.assert_array_equal(moved == 0, (image == FILL).all(axis=2))
        assert set(moved.ravel()) <= {0, 5, 130, 254}
        assert not moved.all() or np.array_equal(moved, mask)
