"""The limit on an image's size, checked before anything is allocated for it."""

from gpuloader.core.errors import DamagedSampleError
from gpuloader.core.settings import settings


def check_pixels(height: int, width: int) -> None:
    if height * width > settings.max_image_pixels:
        raise DamagedSampleError(
            f"the header claims {height} x {width} pixels, more than the limit of {settings.max_image_pixels:,}. "
            "If the image is real, raise the limit with gpuloader.config.set_max_image_pixels."
        )
