"""Decoding by NVIDIA DALI: on a GPU's hardware engines and multiprocessors, or without one in DALI's CPU mode.

Images are decoded whole and cropped by us, because DALI's decoding of regions is reported to crash on GPUs.
DALI gets only complete baseline JPEGs. All else goes to the host decoder, which also judges what DALI refuses.
"""

import warnings
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuloader.backends.cpu.decode import decode_windows
from gpuloader.core import threads
from gpuloader.core.column import Column
from gpuloader.core.errors import BadRows

_MOST_ROWS = 256  # in one run of a pipeline


def decode_rows_on_host(encoded: Column, windows: np.ndarray, out: Column, rows: np.ndarray) -> None:
    """`decode_windows` on rows taken from a chunk. Errors give their places there, which `rows` lists."""
    try:
        decode_windows(encoded, windows, out)
    except BadRows as bad:
        raise bad.among(rows) from None


class DaliDecoder:
    """Any number of threads may decode at once, each on a pipeline of its own. No `device_index` means CPU mode."""

    def __init__(self, device_index: int | None) -> None:
        try:
            from nvidia import dali
        except ImportError as error:
            raise ImportError(
                'decoder="dali" needs NVIDIA DALI. In gpuloader\'s source folder, run `pip install ".[dali]"` '
                '(or ".[dali-cuda12]" for a CUDA 12 driver), or use decoder="auto".'
            ) from error
        self._dali, self._device_index = dali, device_index
        self._idle: deque[Any] = deque()

    @staticmethod
    def scratch_bytes(encoded: Column) -> np.ndarray:
        assert encoded.headers is not None
        return encoded.headers["height"].astype(np.int64) * encoded.headers["width"] * 3

    def decode(self, encoded: Column) -> Iterator[tuple[np.ndarray, Any]]:
        """Some rows of a host column at a time, and their finished RGB images, which last while they are referenced."""
        taken = np.flatnonzero(_is_complete_baseline(encoded))
        for start in range(0, len(taken), _MOST_ROWS):
            rows = taken[start : start + _MOST_ROWS]
            if (images := self._run(encoded.take(rows))) is not None:
                yield rows, images

    def decode_windows(self, encoded: Column, windows: np.ndarray, out: Column) -> int:
        """In CPU mode, what `cpu.decode.decode_windows` does. Gives the number of rows that DALI decoded."""
        left = np.ones(len(encoded), bool)
        for rows, images in self.decode(encoded):
            for index, (row, (top, start, height, width)) in enumerate(zip(rows, windows[rows].tolist(), strict=True)):
                out.row(row)[...] = np.asarray(images[index])[top : top + height, start : start + width]
            left[rows] = False
        if len(rows := np.flatnonzero(left)):
            decode_rows_on_host(encoded.take(rows), windows[rows], out.take(rows), rows)
        return len(encoded) - len(rows)

    def close(self) -> None:
        self._idle.clear()

    def _run(self, encoded: Column) -> Any:
        """None if DALI failed: one bad file fails a whole run, and may leave its pipeline unusable."""
        assert encoded.headers is not None
        try:
            pipeline = self._idle.pop()
        except IndexError:
            pipeline = self._build()
        starts = encoded.offsets.tolist()
        files = [encoded.host[start : start + size] for start, size in zip(starts, encoded.sizes.tolist(), strict=True)]
        try:
            (images,) = pipeline.run(encoded=files)
        except RuntimeError:
            warnings.warn(
                "DALI failed on a batch, which is decoded on the host instead. If no damaged file is reported, try "
                'decoder="auto". stats()["decoded"] counts the images that took each path.',
                stacklevel=1,
            )
            return None
        self._idle.append(pipeline)
        # The crop trusts the headers, so an image of another size would be read out of bounds.
        sizes = zip(encoded.headers["height"].tolist(), encoded.headers["width"].tolist(), strict=True)
        return images if [tuple(shape) for shape in images.shape()] == [(*size, 3) for size in sizes] else None

    def _build(self) -> Any:
        dali = self._dali
        pipeline = dali.Pipeline(
            batch_size=_MOST_ROWS, num_threads=threads.available(), device_id=self._device_index, prefetch_queue_depth=1
        )
        with pipeline:
            files = dali.fn.external_source(name="encoded", dtype=dali.types.UINT8, ndim=1, no_copy=True)
            images = dali.fn.decoders.image(
                files,
                device="cpu" if self._device_index is None else "mixed",
                adjust_orientation=False,
                jpeg_fancy_upsampling=True,  # as libjpeg-turbo
                affine=False,  # other pipelines and the user's threads share the cores
            )
            pipeline.set_outputs(images)
        pipeline.build()
        return pipeline


def _is_complete_baseline(encoded: Column) -> np.ndarray:
    """On a GPU, DALI may fill in a file that was cut short, so it gets only those that end with the end marker."""
    assert encoded.headers is not None
    ends = encoded.offsets + encoded.sizes
    return (encoded.headers["baseline"] != 0) & (encoded.host[ends - 2] == 0xFF) & (encoded.host[ends - 1] == 0xD9)
