"""What a transform is given. torchvision's do different things to a PIL image, an array and a tensor."""

import enum
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image


class Kind(enum.Enum):
    PIL = "PIL image"
    ARRAY = "array"  # HW or HWC
    TENSOR = "tensor"  # CHW
    TV_IMAGE = "tv_tensors.Image"


@dataclass(frozen=True)
class Form:
    kind: Kind
    channels: int  # 1 or 3
    dtype: str = "uint8"

    def __str__(self) -> str:
        return f"a {self.dtype} {self.kind.value} of {self.channels} channel{'s' * (self.channels > 1)}"

    @property
    def is_tensor(self) -> bool:
        return self.kind in (Kind.TENSOR, Kind.TV_IMAGE)


RGB_IMAGE, GREY_IMAGE = Form(Kind.PIL, 3), Form(Kind.PIL, 1)


def form_of(value: Any) -> Form | None:
    """None for all that the ops do not take as the transforms would."""
    if isinstance(value, Image.Image):
        return {"RGB": RGB_IMAGE, "L": GREY_IMAGE}.get(value.mode) if min(value.size) else None
    if type(value) is np.ndarray:
        channels = {(): 1, (1,): 1, (3,): 3}.get(value.shape[2:])
        is_pixels = value.dtype == np.uint8 and value.ndim > 1 and value.size
        return Form(Kind.ARRAY, channels) if channels and is_pixels else None
    torch, tv_tensors = sys.modules.get("torch"), sys.modules.get("torchvision.tv_tensors")
    kinds = {getattr(torch, "Tensor", None): Kind.TENSOR, getattr(tv_tensors, "Image", None): Kind.TV_IMAGE}
    if type(value) not in kinds or not value.is_cpu or value.requires_grad or value.ndim != 3 or not value.numel():
        return None
    dtype = str(value.dtype).removeprefix("torch.")
    return (
        Form(kinds[type(value)], len(value), dtype) if len(value) in (1, 3) and dtype in ("uint8", "float32") else None
    )
