"""The limit on an image's size, checked before anything is allocated for it."""

from gpuloader.core.errors import DamagedSampleError
from gpuloader.core.settings import settings


def check_pixels(height: int, width: int, bands: int = 1) -> None:
    """Every four bands count as an image."""
    if height * width * max(bands, 4) > 4 * settings.max_image_pixels:
        size = f"{height} x {width} pixels" + (f" of {bands} bands" if bands > 4 else "")
        raise DamagedSampleError(
            f"the header claims {size}, more than the limit of {settings.max_image_pixels:,}. "
            "If the image is real, raise the limit with gpuloader.config.set_max_image_pixels."
        )
