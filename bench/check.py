"""Is a contestant doing the work? Its pipeline runs unchanged on data whose labels say which sample each row is.

The references are Pillow and NumPy. A random crop is read back from a chart whose red rises with x and green with y.
"""

import io
import itertools
from collections.abc import Sequence

import numpy as np
from PIL import Image

from bench import inputs
from bench.workloads import CIFAR_PADDING, DEIT_CLASSES, MEAN, SIDE, STD, VAL_SIDE

SAMPLES, BATCH_SIZE = 8, 32
_CHART_HEIGHT, _CHART_WIDTH = 600, 800
_ROUNDING = 0.01  # levels, where nothing is decoded or interpolated
_FIT_LEVELS = 0.5  # the error of reading a crop back from a JPEG
_SHAPES = {"cifar": (3, 32, 32), "mnist": (28, 28, 1), "patches": (4, SIDE // 2, SIDE // 2, 3), "python": (32,)}
_SHAPES |= {"faces": (3, 112, 112), "png32": (3, 32, 32)}


class WrongOutput(Exception):
    pass


def chart(number: int) -> np.ndarray:
    """Blue is a level that tells the charts apart, under grain that an antialiased resize smooths."""
    y, x = np.mgrid[:_CHART_HEIGHT, :_CHART_WIDTH] + 0.5
    blue = 40 + 24 * number + np.random.default_rng(number).uniform(-20, 20, x.shape)
    return np.dstack([x * 255 / _CHART_WIDTH, y * 255 / _CHART_HEIGHT, blue]).round().astype(np.uint8)


def verify(recipe: str, images: Sequence[np.ndarray], labels: np.ndarray, folder: str, tolerance: float) -> float:
    """The worst image's mean error in levels, or WrongOutput. For image files, `folder` has them in class folders."""
    require(len(images) == len(labels) == BATCH_SIZE, f"{len(images)} images and {len(labels)} labels in a batch")
    dtype = "uint8" if recipe == "decode" else "float32"
    require(images[0].dtype == dtype, f"the type is {images[0].dtype}, not {dtype}")
    if recipe != "decode":
        shape = _SHAPES.get(recipe, (3, SIDE, SIDE))
        require(images[0].shape == shape, f"the shape is {images[0].shape}, not {shape}")
    if recipe == "deit":
        return _verify_deit(np.asarray(images), labels)
    numbers = labels.reshape(-1).astype(int).tolist()
    require(set(numbers) <= set(range(SAMPLES)) and len(set(numbers)) > 1, f"the labels are {sorted(set(numbers))}")
    require(numbers not in (sorted(numbers), list(range(SAMPLES)) * (BATCH_SIZE // SAMPLES)), "rows are not shuffled")
    samples = _samples(recipe, folder)
    pairs = [(image, samples[number]) for image, number in zip(images, numbers, strict=True)]

    if recipe in ("train", "antialiased"):
        error, tolerance = _crop_error(pairs, recipe == "antialiased"), tolerance + _FIT_LEVELS
    elif recipe in ("cifar", "faces", "png32"):
        error = _shift_error(pairs, 0 if recipe == "faces" else CIFAR_PADDING)
    else:
        error = max(_error(*_COMPARED[recipe](image, sample)) for image, sample in pairs)
    tolerance = _ROUNDING if recipe in ("cifar", "png32", "mnist", "patches", "python") else tolerance
    require(error <= tolerance, f"an image is {error:.2f} levels from the reference, and {tolerance} is allowed")
    return error


def require(holds: bool | np.bool_, fault: str) -> None:
    if not holds:
        raise WrongOutput(fault)


def _samples(recipe: str, folder: str) -> Sequence[np.ndarray]:
    if recipe in ("cifar", "mnist", "patches"):
        return list(inputs.arrays(recipe, folder)[0][:SAMPLES])
    if recipe == "python":
        return [inputs.Vectors(folder)[number][0] for number in range(SAMPLES)]
    files: Sequence[str | io.BytesIO]
    if recipe == "faces":
        files = [io.BytesIO(inputs.Records(folder)[number][0].tobytes()) for number in range(SAMPLES)]
    else:
        paths, labels = inputs.listing(folder)
        files = [paths[labels.index(number)] for number in range(SAMPLES)]
    return [np.asarray(Image.open(file).convert("RGB")) for file in files]


def _error(got: np.ndarray, expected: np.ndarray) -> float:
    require(got.shape == expected.shape, f"the shape is {got.shape}, not {expected.shape}")
    require(np.isfinite(got).all(), "a value is not finite")
    return float(np.abs(got.astype(np.float32) - expected).mean())


def in_levels(image: np.ndarray) -> np.ndarray:
    """Undo normalisation and CHW."""
    return np.moveaxis(image, -3, -1) * np.array(STD, np.float32) + np.array(MEAN, np.float32)


def _val(pixels: np.ndarray) -> np.ndarray:
    """A bilinear resize with no antialiasing, then the centre."""
    scale, result = min(pixels.shape[:2]) / VAL_SIDE, pixels.astype(np.float32)
    for _ in range(2):
        first = (round(len(result) / scale) - SIDE) // 2
        places = (np.arange(first, first + SIDE) + 0.5) * scale - 0.5
        below, share = places.astype(int), (places % 1)[:, None, None]
        result = (result[below] * (1 - share) + result[below + 1] * share).swapaxes(0, 1)
    return result


def _quarters(pixels: np.ndarray) -> np.ndarray:
    return np.stack([quarter for half in np.vsplit(pixels, 2) for quarter in np.hsplit(half, 2)])


_COMPARED = {
    "val": lambda image, sample: (in_levels(image), _val(sample)),
    "decode": lambda image, sample: (np.moveaxis(image, 0, -1) if len(image) == 3 else image, sample),
    "mnist": lambda image, sample: (image * 255, sample),
    "patches": lambda image, sample: (image * 255, _quarters(sample)),
    "python": lambda image, sample: (image, sample),
}


def _shift_error(pairs: list[tuple[np.ndarray, np.ndarray]], padding: int) -> float:
    """Each image against the nearest of all its sample's crops and flips."""
    found = []
    for image, sample in pairs:
        padded, got, side = np.pad(sample, [(padding, padding)] * 2 + [(0, 0)]), in_levels(image), len(sample)
        draws = itertools.product(range(2 * padding + 1), range(2 * padding + 1), (1, -1))
        found.append(min((_error(got[:, ::way], padded[y : y + side, x : x + side]), y, x, way) for y, x, way in draws))
    errors, tops, lefts, ways = zip(*found, strict=True)
    require(len(set(ways)) == 2, "images are not flipped at random")
    require(min(len(set(tops)), len(set(lefts))) > padding, "images are not cropped at random")
    return max(errors)


def _extent(ramp: np.ndarray, size: int) -> tuple[float, float]:
    """The pixels at which a stretch of a chart's ramp starts and ends."""
    require(np.isfinite(ramp).all(), "a value is not finite")
    slope, start = np.polyfit((np.arange(SIDE) + 0.5) / SIDE, ramp * size / 255, 1)
    return float(np.clip(start, 0, size)), float(np.clip(start + slope, 0, size))


def _crop_error(pairs: list[tuple[np.ndarray, np.ndarray]], antialiased: bool) -> float:
    found = []
    for image, sample in pairs:
        got = in_levels(image)
        left, right = _extent(got[..., 0].mean(axis=0), _CHART_WIDTH)
        top, bottom = _extent(got[..., 1].mean(axis=1), _CHART_HEIGHT)
        if flipped := left > right:
            got, left, right = got[:, ::-1], right, left
        area = (right - left) * (bottom - top) / (_CHART_HEIGHT * _CHART_WIDTH)
        require(area > 0.07 and 0.7 < (right - left) / (bottom - top) < 1.4, "a crop has the wrong size or shape")
        resized = Image.fromarray(sample).resize((SIDE, SIDE), Image.Resampling.BILINEAR, (left, top, right, bottom))
        expected = np.asarray(resized, np.float32)
        # The box is known to about a pixel, so the grain is compared by its strength and the rest in blocks.
        blocks = [each.reshape(14, 16, 14, 16, 3).mean(axis=(1, 3)) for each in (got, expected)]
        found.append((_error(*blocks), area, flipped, got[..., 2].std() / expected[..., 2].std()))
    errors, areas, flips, grains = map(np.array, zip(*found, strict=True))
    require(0.2 < areas.mean() < 0.7 and areas.std() > 0.1, "crops do not cover 8% to 100% of the image at random")
    require(flips.any() and not flips.all(), "images are not flipped at random")
    require(not antialiased or grains.mean() < 1.25, "the resize is not antialiased")
    return float(errors.max())


def _verify_deit(images: np.ndarray, labels: np.ndarray) -> float:
    """The draws cannot be read back, so this checks what holds for all of them."""
    require(labels.shape == (BATCH_SIZE, DEIT_CLASSES), f"the labels' shape is {labels.shape}")
    require(np.allclose(labels[:, :SAMPLES].sum(axis=1), 1, atol=1e-3), "a row's labels do not sum to 1")
    levels = in_levels(images)
    require(levels.min() > -1 and levels.max() < 256, "values are outside the normalised range")
    require(levels.std(axis=0).mean() > 10, "the images are alike")
    require((levels[..., 2].std(axis=(1, 2)) > 15).any(), "no image is augmented")  # a chart's blue is nearly flat
    return 0.0
