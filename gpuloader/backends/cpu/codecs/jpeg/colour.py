"""From rows of samples to RGB pixels: libjpeg's triangle upsampling and colour conversion, 32 pixels at a time.

Rows of samples are read, and upsampled rows written, up to a vector past their ends. Pixels are written exactly.
"""

from gpuloader.native import simd
from gpuloader.native.simd import VECTOR_BYTES, Lanes, load_u8, store_u8


def _blend(near: Lanes, far: Lanes) -> Lanes:
    return near.load(8, 16).unsigned(16) * 3 + far.load(8, 16).unsigned(16)


def _words(value: Lanes) -> Lanes:
    return value.truncated(16).repeated(16)


@simd.macro
def _double_across(out: Lanes, near: Lanes, far: Lanes, left_bias: Lanes, right_bias: Lanes) -> None:
    centre = _blend(near, far) * 3
    left = (centre + _blend(near - 1, far - 1) + _words(left_bias)).unsigned_shift(4)
    right = (centre + _blend(near + 1, far + 1) + _words(right_bias)).unsigned_shift(4)
    out.store(left | right << 8)


@simd.macro
def _blend_down(out: Lanes, near: Lanes, far: Lanes, bias: Lanes) -> None:
    first, second = ((_blend(near + x, far + x) + _words(bias)).unsigned_shift(2) for x in (0, 16))
    out.store(first.pick(range(32), second).truncated(8))


@simd.internal
def upsample(out: int, near: int, far: int, width: int, across: int, down: int, smooth: bool, y: int) -> None:
    """Make `width` samples of pixel row `y` from its own chroma row and the next nearest, which may be the same."""
    if not smooth:
        for x in range(width):
            store_u8(out + x, load_u8(near + (x >> (across >> 1))))
    elif across == 2:
        left_bias, right_bias = (8, 7) if down == 2 else (4, 8)
        for x in range(0, width, VECTOR_BYTES):
            _double_across(out + x, near + (x >> 1), far + (x >> 1), left_bias, right_bias)
    else:
        for x in range(0, width, VECTOR_BYTES):
            _blend_down(out + x, near + x, far + x, 1 + (y & 1))


def _rounded_product(chroma: Lanes, factor: int) -> Lanes:
    return ((chroma + chroma).multiply_high(factor) + 1) >> 1


def _rgb(luma: Lanes, blue: Lanes, red: Lanes) -> list[Lanes]:
    """libjpeg's 16-bit fixed-point factors, each split into a whole number and a part that fits a signed lane."""
    low, high = ((pairs.multiply_pairs(-22554, 65536 - 46802) + 32768) >> 16 for pairs in blue.unpack(red))
    return [
        luma + red + _rounded_product(red, 91881 - 65536),
        luma - red + low.pack(high, -32768, 32767),
        luma + blue + blue + _rounded_product(blue, 116130 - 2 * 65536),
    ]


@simd.macro
def _colour_pixels(out: Lanes, luma: Lanes, blue: Lanes, red: Lanes) -> None:
    planes = [row.load(8, VECTOR_BYTES) for row in (luma, blue, red)]
    widened = [[half.view(16) for half in plane.unpack(plane & 0)] for plane in planes]
    low, high = (_rgb(y, cb - 128, cr - 128) for y, cb, cr in zip(*widened, strict=True))
    out.store(simd.interleave([a.pack(b, 0, 255) for a, b in zip(low, high, strict=True)]))


@simd.macro
def _grey_pixels(out: Lanes, luma: Lanes) -> None:
    out.store(simd.interleave([luma.load(8, VECTOR_BYTES)] * 3))


@simd.internal
def write_pixels(out: int, luma: int, blue: int, red: int, width: int, spare: int) -> None:
    """Write one row of RGB. `blue` is 0 for a grey image; `spare` has room for a vector of pixels."""
    target = out if width >= VECTOR_BYTES else spare
    last = max(width - VECTOR_BYTES, 0)
    for start in range(0, width, VECTOR_BYTES):
        x = min(start, last)  # the last vector overlaps the one before it
        if blue:
            _colour_pixels(target + 3 * x, luma + x, blue + x, red + x)
        else:
            _grey_pixels(target + 3 * x, luma + x)
    if width < VECTOR_BYTES:
        for index in range(3 * width):
            store_u8(out + index, load_u8(spare + index))
