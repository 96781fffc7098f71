"""Between PIL images, which only users' code sees, and the arrays that stand for them everywhere else."""

import sys
from typing import Any

import numpy as np

from gpuloader.core.spec import MOST_COLOUR_CHANNELS

# The others, such as palettes and CMYK, would come back from an array as another mode.
_ARRAY_MODES = frozenset({"1", "L", "LA", "RGB", "RGBA", "I", "I;16", "F"})
_GREY_DTYPES = frozenset(map(np.dtype, ["?", "i1", "i2", "i4", "u1", "u2", "u4", "f4", "f8"]))


def is_image(value: Any) -> bool:
    """Whether it is a PIL image that its array can stand for."""
    kind: Any = getattr(sys.modules.get("PIL.Image"), "Image", ())  # whoever holds such an image has imported it
    return isinstance(value, kind) and value.mode in _ARRAY_MODES


def holds(dtype: np.dtype, channels: Any) -> Any:
    """Whether Pillow has a mode for such pixels. `channels` is a number, or one for each row."""
    return (channels == 1) & (dtype in _GREY_DTYPES) | (channels <= MOST_COLOUR_CHANNELS) & (dtype == np.uint8)


def as_image(value: Any) -> Any:
    """Pixels as a PIL image. What cannot be one stays as it is."""
    from PIL import Image  # slow to import, and most programs never need it

    if getattr(value, "ndim", 0) not in (2, 3) or not holds(value.dtype, value.shape[2] if value.ndim == 3 else 1):
        return value
    pixels = value if isinstance(value, np.ndarray) else value.get()
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
