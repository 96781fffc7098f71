"""Generated JPEGs that cost as much to decode as ImageNet's: about 110 kB and 0.2 megapixels, mostly 4:4:4."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from gpuloader.core import threads
from gpuloader.core.progress import progress

SHAPES = ("circles", "squares", "triangles", "lines")
_SIZES = ((375, 500), (333, 500), (500, 375), (500, 333), (240, 320), (768, 1024))
_SIZE_SHARES = (0.42, 0.24, 0.12, 0.08, 0.09, 0.05)
_SAMPLINGS = ("4:4:4", "4:2:0", "4:2:2", "grey")
_SAMPLING_SHARES = (0.76, 0.21, 0.01, 0.02)


def photo(height: int, width: int, shape: str, rng: np.random.Generator) -> Image.Image:
    """Coloured clouds with hard-edged shapes on them, and grain that varies over the picture as focus does."""

    def noise(cell: int, mode: str) -> np.ndarray:
        coarse = rng.integers(0, 256, (height // cell + 2, width // cell + 2, len(mode)), np.uint8).squeeze()
        smooth = np.asarray(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC), np.float32)
        return smooth.reshape(height, width, -1) / 255

    side = min(height, width)
    picture = Image.fromarray((noise(side // 2 + 1, "RGB") * 200 + noise(side // 12 + 1, "RGB") * 55).astype(np.uint8))
    pen = ImageDraw.Draw(picture)
    for _ in range(12):
        x, y, radius = rng.uniform(0, width), rng.uniform(0, height), 1 + side * rng.uniform(0.03, 0.15)
        colour = tuple(rng.integers(0, 256, 3).tolist())
        if shape == "lines":
            pen.line([x, y, rng.uniform(0, width), rng.uniform(0, height)], colour, int(radius / 5) + 1)
        else:
            corners = {"circles": 48, "squares": 4, "triangles": 3}[shape]
            pen.regular_polygon((x, y, radius), corners, rng.uniform(0, 360), colour)
    grain = (noise(2, "L") - 0.5) + 0.4 * (noise(1, "L") - 0.5) + 0.3 * (noise(3, "RGB") - 0.5)
    sharpness = rng.uniform(35, 185) * noise(side // 3 + 1, "L") ** 2
    return Image.fromarray((np.asarray(picture) + grain * sharpness).clip(0, 255).astype(np.uint8))


def jpeg(number: int, size: tuple[int, int] | None = None) -> bytes:
    """The same file for the same number. Its class is `SHAPES[number % 4]`."""
    rng = np.random.default_rng(number)
    height, width = size or _SIZES[rng.choice(len(_SIZES), p=_SIZE_SHARES)]
    picture, file = photo(height, width, SHAPES[number % len(SHAPES)], rng), io.BytesIO()
    sampling = _SAMPLINGS[rng.choice(len(_SAMPLINGS), p=_SAMPLING_SHARES)]
    if sampling == "grey":
        picture, sampling = picture.convert("L"), "4:4:4"
    picture.save(file, "JPEG", quality=96 if sampling == "4:4:4" else 88, subsampling=sampling, optimize=True)
    return file.getvalue()


def write_folder(root: Path, count: int, size: tuple[int, int] | None = None) -> None:
    """An image folder with a class for each shape."""
    for shape in SHAPES[:count]:
        (root / shape).mkdir(parents=True, exist_ok=True)
    with progress("Generating JPEGs", count) as bar:

        def write(number: int) -> None:
            (root / SHAPES[number % len(SHAPES)] / f"{number:06}.jpg").write_bytes(jpeg(number, size))
            bar.update(1)

        threads.each(write, count)
