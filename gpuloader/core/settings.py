"""The process-wide defaults that `gpuloader.config` reads and writes."""

from dataclasses import dataclass


@dataclass
class Settings:
    seed: int = 0
    device: str | None = None
    threads: int | None = None  # None: this rank's share of the cores
    prefetch: int = 2  # chunks made ahead of the consumer
    max_image_pixels: int = 1 << 28
    max_record_bytes: int = 1 << 30
    mindspore_tensors: bool = False


settings = Settings()
