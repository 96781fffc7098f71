"""torchvision's and timm's transforms as ops. Neither library is imported: their objects are only looked at."""

from gpuloader.foreign import from_timm, from_torchvision  # noqa: F401 (they register their rules)
