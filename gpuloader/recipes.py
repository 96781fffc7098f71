"""Well-known augmentations for detection, written in public ops: copy one to change it.

Each takes a source of encoded images with boxes, and gives an unbatched chain whose first column is still the image.
"""

from gpuloader import vision
from gpuloader.datasets.dataset import Dataset

_GREY = 114
_IMAGENET_MEAN, _IMAGENET_STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


def yolo(
    dataset: Dataset,
    size: int = 640,
    *,
    mosaic: float = 1.0,
    degrees: float = 0.0,
    translate: float = 0.1,
    scale: float = 0.5,
    shear: float = 0.0,
    hsv: tuple[float, float, float] = (0.015, 0.7, 0.4),
    flip: float = 0.5,
) -> Dataset:
    """Mosaic, affine, HSV and flip, with Ultralytics' defaults. Images are uint8 CHW; boxes keep their form."""
    affine = vision.RandomAffine(
        degrees,
        translate=(-translate, translate) * 2,
        scale=(1 - scale, 1 + scale),
        shear=(-shear, shear) * 2,
        resample=vision.Inter.BILINEAR,
        fill_value=_GREY,
        output_size=size,
        min_visible=0.1,
    )
    ops = [affine, vision.DropSmallBoxes(2, max_aspect=100), vision.RandomHorizontalFlip(flip)]
    canvases = dataset.map(vision.Decode()).mosaic(2 * size, mosaic, fill_value=_GREY)
    return canvases.map([*ops, vision.RandomHSV(*hsv), vision.HWC2CHW()])


def ssd(dataset: Dataset, size: int = 300) -> Dataset:
    """IoU crop, resize, colour, flip and normalise. Images are float32 CHW; boxes keep their form."""
    return dataset.map(
        [
            vision.Decode(),
            vision.RandomIoUCrop(),
            vision.Resize((size, size)),
            vision.RandomHorizontalFlip(),
            vision.RandomColorAdjust(brightness=0.125, contrast=0.5, saturation=0.5, hue=0.05),
            vision.Normalize(_IMAGENET_MEAN, _IMAGENET_STD),
            vision.HWC2CHW(),
        ]
    )
