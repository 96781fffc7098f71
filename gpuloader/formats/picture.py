"""An image's samples as its file stores them, and what each decoding mode makes of them."""

from typing import NamedTuple

import numpy as np

from gpuloader.core.errors import DamagedSampleError
from gpuloader.core.settings import settings

MODES = ("rgb", "grey", "mask", "uint16", "unchanged")
Colour = tuple[int, int, int]

# The channels that each colour space takes. Those in capitals are Pillow's modes, which it converts.
_CHANNELS = {"grey": 1, "white is zero": 1, "palette": 1, "rgb": 3, "CMYK": 4, "LAB": 3}
_WAY_OUT = 'Decode(mode="unchanged") gives them as they are.'


class Picture(NamedTuple):
    samples: np.ndarray  # (height, width, channels)
    space: str  # a key of _CHANNELS, or words for samples that are no colours
    peak: int  # the value of a full sample
    alpha: bool = False  # whether the channel after the colours is opacity
    premultiplied: bool = False
    palette: np.ndarray | None = None  # uint8 RGB or RGBA for every possible index
    clear: tuple[int, ...] | None = None  # the samples of the one colour that is transparent

    @classmethod
    def plain(cls, samples: np.ndarray, peak: int = 255, clear: tuple[int, ...] | None = None) -> "Picture":
        """Grey or RGB, with or without alpha, as the number of channels says."""
        samples = np.atleast_3d(samples)
        channels = samples.shape[2]
        space = f"{channels} bands" if channels > 4 else "rgb" if channels > 2 else "grey"
        return cls(samples, space, peak, alpha=channels in (2, 4), clear=clear)

    @classmethod
    def indexed(cls, indices: np.ndarray, colours: np.ndarray, opacities: bytes = b"") -> "Picture":
        """Indices past the last of the (n, 3) colours are black, and those past the last opacity are opaque."""
        palette = np.zeros((max(256**indices.itemsize, len(colours), len(opacities)), 4), np.uint8)
        palette[: len(colours), :3], palette[:, 3] = colours, 255
        palette[: len(opacities), 3] = np.frombuffer(opacities, np.uint8)
        return cls(np.atleast_3d(indices), "palette", 255, palette=palette if opacities else palette[:, :3])


def check_pixels(height: int, width: int, bands: int = 1) -> None:
    """Call it before anything is allocated for an image. Every four bands count as an image."""
    if height * width * max(bands, 4) > 4 * settings.max_image_pixels:
        size = f"{height} x {width} pixels" + (f" of {bands} bands" if bands > 4 else "")
        raise DamagedSampleError(
            f"the header claims {size}, more than the limit of {settings.max_image_pixels:,}. "
            "If the image is real, raise the limit with gpuloader.config.set_max_image_pixels."
        )


def pixels(picture: Picture, mode: str, background: Colour | None) -> np.ndarray:
    """The picture in one of MODES, which `image.decode_file` describes. The result may be a view."""
    if picture.palette is not None and mode != "mask":
        picture = Picture.plain(picture.palette.take(picture.samples[..., 0], axis=0))
    if mode == "unchanged":
        return picture.samples
    colours = _colours(picture, mode)
    if mode == "mask" and picture.space in ("grey", "white is zero", "palette", "rgb"):
        # Encoders pack 8-bit grey into 2 or 4 bits where they can, and every reader stretches it back.
        colours = _rescaled(colours, picture.peak, 255) if picture.peak in (3, 15) else colours
        return colours[..., 0] if colours.shape[2] == 1 else colours
    if picture.space.isupper():
        colours = _converted(_rescaled(colours, picture.peak, 255), picture.space, "RGB")
    peak = 65535 if mode == "uint16" else 255
    colours = _rescaled(colours, 255 if picture.space.isupper() else picture.peak, peak)
    if background is not None and (opacity := _opacity(picture)) is not None:
        behind = np.array(background, np.float32) * (peak // 255)
        colours = np.rint(behind + (colours - behind) * opacity).astype(colours.dtype)
    if mode == "grey":
        return colours if colours.shape[2] == 1 else _converted(colours, "RGB", "L")[..., None]
    return colours if colours.shape[2] == 3 else np.repeat(colours, 3, axis=2)


def _colours(picture: Picture, mode: str) -> np.ndarray:
    """The colour channels, unsigned, with 0 as black and not dimmed by alpha."""
    if picture.space not in _CHANNELS:
        raise DamagedSampleError(f"the image has {picture.space}, which are not RGB or grey. {_WAY_OUT}")
    colours = picture.samples[..., : _CHANNELS[picture.space]]
    if colours.dtype not in (np.uint8, np.uint16):
        has_range = colours.itemsize <= 2 or mode in ("mask", "uint16")
        if not (colours.dtype.kind in "iu" and has_range and colours.min() >= 0 and colours.max() <= picture.peak):
            raise DamagedSampleError(f"the image has {colours.dtype.name} samples with no known white. {_WAY_OUT}")
        colours = colours.astype(np.uint8 if picture.peak < 256 else np.uint16)
    if picture.premultiplied:
        opacity = picture.samples[..., colours.shape[2], None].astype(np.int64)
        undimmed = np.minimum(colours.astype(np.int64) * picture.peak // np.maximum(opacity, 1), picture.peak)
        colours = undimmed.astype(colours.dtype)
    return picture.peak - colours if picture.space == "white is zero" else colours


def _opacity(picture: Picture) -> np.ndarray | None:
    """(height, width, 1), from 0 to 1."""
    if picture.alpha:
        return picture.samples[..., _CHANNELS[picture.space], None] / np.float32(picture.peak)
    return None if picture.clear is None else (picture.samples != picture.clear).any(axis=2, keepdims=True)


def _rescaled(samples: np.ndarray, peak: int, new_peak: int) -> np.ndarray:
    dtype = np.uint8 if new_peak == 255 else np.uint16
    if peak == new_peak:
        return samples
    if peak == 65535:
        return (samples >> 8).astype(dtype)
    return np.rint(np.arange(peak + 1) / peak * new_peak).astype(dtype).take(samples, mode="clip")


def _converted(samples: np.ndarray, mode: str, new_mode: str) -> np.ndarray:
    from PIL import Image  # slow to import, and most files never need it

    return np.asarray(Image.frombytes(mode, samples.shape[1::-1], samples.tobytes()).convert(new_mode))
