"""A TIFF's first page, by tifffile."""

import io
import math
from typing import Any

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile

from gpuloader.core.errors import DamagedSampleError
from gpuloader.formats.orientation import orientation_in
from gpuloader.formats.picture import Picture, check_pixels

_SPACES = {
    PHOTOMETRIC.MINISWHITE: ("white is zero", 1),
    PHOTOMETRIC.MINISBLACK: ("grey", 1),
    PHOTOMETRIC.RGB: ("rgb", 3),
    PHOTOMETRIC.YCBCR: ("rgb", 3),  # as decoded
    PHOTOMETRIC.SEPARATED: ("CMYK", 4),
    PHOTOMETRIC.CIELAB: ("LAB", 3),
}
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)


def header(file: bytes) -> tuple[int, int, int]:
    with _open(file) as tiff:
        page = tiff.pages.first
        check_pixels(page.imagelength, page.imagewidth, page.samplesperpixel * page.imagedepth)
        check_pixels(page.tilelength, page.tilewidth, page.samplesperpixel * page.tiledepth)
        return page.imagelength, page.imagewidth, _orientation(page)


def picture(file: bytes, mode: str) -> Picture:
    with _open(file) as tiff:
        page = tiff.pages.first
        is_array = page.is_shaped or page.is_imagej  # tifffile and ImageJ spread one array over their pages
        if page.imagedepth > 1 or (mode == "unchanged" or is_array) and _has_more_pages(tiff):
            raise DamagedSampleError(
                "the TIFF is a stack of images, which could be channels, slices or frames. Save it with its channels "
                'in one page, as tifffile.imwrite does with planarconfig="contig", or decode it with your own function.'
            )
        samples = _samples(file, page)
        if page.photometric == PHOTOMETRIC.PALETTE:
            colours = page.colormap.T
            return Picture.indexed(samples, colours >> 8 if colours.max() > 255 else colours)  # as libtiff decides
        found = _interpreted(samples, page)
        # White is zero in all of tifffile's booleans and under ImageJ's inverting LUT, yet both give the stored values.
        as_stored = is_array and mode == "mask" and found.space == "white is zero"
        return found._replace(space="grey") if as_stored else found


def _open(file: bytes) -> Any:
    return TiffFile(io.BytesIO(file))


def _orientation(page: Any) -> int:
    if (stated := page.tags.valueof("Orientation")) is not None:
        return int(stated) if stated in range(1, 9) else 1
    xmp = page.tags.valueof("XMP", b"")
    return orientation_in(b"", xmp.encode() if isinstance(xmp, str) else bytes(xmp))


def _has_more_pages(tiff: Any) -> bool:
    """Smaller copies and masks of valid pixels do not count."""
    return tiff.pages.is_multipage and tiff.pages[1].shape == tiff.pages.first.shape and not tiff.pages[1].is_mask


def _samples(file: bytes, page: Any) -> np.ndarray:
    ends = [offset + size for offset, size in zip(page.dataoffsets, page.databytecounts, strict=True)]
    if max(ends) > len(file) or not page.is_contiguous and len(ends) < math.prod(page.chunked):
        raise ValueError("its data ends before its last pixel")
    if page.photometric == PHOTOMETRIC.YCBCR and page.compression != COMPRESSION.JPEG:
        # Only libtiff converts these, and it undoes the flips of their orientation.
        flips = (page.tags.valueof("Orientation", 1) - 1) % 4
        return imagecodecs.tiff_decode(file, 0)[:: -1 if flips > 1 else 1, :: -1 if flips in (1, 2) else 1]
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    samples = np.moveaxis(planes, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
    return samples.astype(np.uint8) if samples.dtype == bool else samples


def _interpreted(samples: np.ndarray, page: Any) -> Picture:
    bands, extras = samples.shape[2], tuple(page.extrasamples)
    space, colours = _SPACES.get(page.photometric, ("", bands + 1))
    if colours == 1 and (unnamed := bands - sum(extra in _ALPHAS for extra in extras)) > 1:
        # GDAL calls every image grey unless it has three 8-bit bands.
        space, colours = ("rgb", 3) if space == "grey" and unnamed == 3 else ("", bands + 1)
    if colours > bands:
        return Picture(samples, f"{bands} bands", 0)
    after = extras[colours - bands] if 0 < bands - colours <= len(extras) else None
    has_alpha = after in _ALPHAS or bands == colours + 1 and not extras
    bits = page.bitspersample if isinstance(page.bitspersample, int) else 8 * samples.itemsize
    return Picture(samples, space, (1 << min(bits, 16)) - 1, has_alpha, after == EXTRASAMPLE.ASSOCALPHA)
