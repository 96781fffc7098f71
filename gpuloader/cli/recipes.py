"""The two standard ImageNet chains."""

from gpuloader import vision
from gpuloader.ops.base import Op

MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


def train_ops() -> list[Op]:
    crop, flip = vision.RandomResizedCrop(224), vision.RandomHorizontalFlip()
    return [vision.Decode(), crop, flip, vision.Normalize(MEAN, STD), vision.HWC2CHW()]


def val_ops() -> list[Op]:
    return [vision.Decode(), vision.Resize(256), vision.CenterCrop(224), vision.Normalize(MEAN, STD), vision.HWC2CHW()]
