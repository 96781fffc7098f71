"""Seeded test pictures, their encodings, and damaged copies of files."""

import io
import struct
import zlib

import cv2
import numpy as np
import tifffile
from PIL import Image

from gpuloader.core.column import Column

SAMPLINGS = ("444", "422", "420", "440", "411", "grey")
KINDS = ("photo", "noisy", "flat")


def picture(height, width, kind="photo", seed=0):
    """uint8 (height, width, 3). A "photo" has detail at every scale, and hard edges."""
    rng = np.random.default_rng([seed, height, width])
    if kind == "noisy":
        return rng.integers(0, 256, (height, width, 3), np.uint8)
    if kind == "flat":
        return np.tile(rng.integers(0, 256, 3, np.uint8), (height, width, 1))
    pixels = np.full((1, 1, 3), 128, np.float32)
    for cell, strength in ((64, 50), (16, 25), (4, 12), (2, 6)):
        size = (height // cell + 2, width // cell + 2)
        detail = rng.standard_normal((*size, 1), np.float32) + 0.5 * rng.standard_normal((*size, 3), np.float32)
        pixels = cv2.resize(pixels, size[::-1]) + strength * detail
    pixels = cv2.resize(pixels.clip(0, 255).astype(np.uint8), (width, height), interpolation=cv2.INTER_CUBIC)
    for _ in range(4):
        top, left = rng.integers(0, (height, width))
        pixels[top : top + height // 5, left : left + width // 5] = rng.integers(0, 256, 3)
    return pixels


def jpeg(pixels, sampling="420", quality=90, *, restart=0, progressive=False, optimize=False, orientation=None):
    """The bytes of a JPEG. `restart` is in MCUs; `optimize` gives the file Huffman tables of its own."""
    options = [
        *(cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_RST_INTERVAL, restart),
        *(cv2.IMWRITE_JPEG_PROGRESSIVE, int(progressive), cv2.IMWRITE_JPEG_OPTIMIZE, int(optimize)),
    ]
    if sampling != "grey":
        options += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{sampling}")]
    converted = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY if sampling == "grey" else cv2.COLOR_RGB2BGR)
    file = cv2.imencode(".jpg", converted, options)[1].tobytes()
    return file if orientation is None else with_segment(file, 0xE1, exif(orientation))


def with_segment(file, marker, body):
    """A JPEG with one more segment at its start."""
    return file[:2] + bytes([0xFF, marker]) + (len(body) + 2).to_bytes(2) + body + file[2:]


def exif(orientation, little_endian=False):
    tags = Image.Exif()
    tags.endian = "<" if little_endian else ">"
    tags[0x0112] = orientation
    return tags.tobytes()


def encode(pixels, format, mode=None, **options):
    """The bytes of a file in any of Pillow's formats, after conversion to Pillow's `mode`."""
    image, file = Image.fromarray(pixels), io.BytesIO()
    (image.convert(mode) if mode else image).save(file, format, **options)
    return file.getvalue()


def png(pixels, mode=None, **options):
    return encode(pixels, "PNG", mode, **options)


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png_chunks(file):
    """The kind and body of each chunk."""
    at = 8
    while at + 12 <= len(file):
        end = at + 8 + int.from_bytes(file[at : at + 4])
        yield file[at + 4 : at + 8], file[at + 8 : end]
        at = end + 4


def png_of_lines(lines, width, bits, colour_type, extra=b""):
    """A PNG whose filtered lines, each led by its filter's number, are the rows of a uint8 array."""
    header = chunk(b"IHDR", struct.pack(">IIBB3x", width, len(lines), bits, colour_type))
    stream = zlib.compress(lines.tobytes())
    data = b"".join(chunk(b"IDAT", stream[at : at + 500]) for at in range(0, len(stream), 500))
    return b"\x89PNG\r\n\x1a\n" + header + extra + data + chunk(b"IEND", b"")


def every_png(height, width):
    """One of each colour type and depth, by (type, bits), with random filters and flat stretches among noise."""
    rng, files = np.random.default_rng([height, width]), {}
    types = {0: (1, (1, 2, 4, 8, 16)), 2: (3, (8, 16)), 3: (1, (1, 2, 4, 8)), 4: (2, (8, 16)), 6: (4, (8, 16))}
    for colour_type, (channels, depths) in types.items():
        for bits in depths:
            lines = rng.integers(0, 256, (height, 1 + (width * channels * bits + 7) // 8), np.uint8)
            lines *= rng.random(lines.shape) < rng.choice([0, 0.01, 1], (height, 1))
            lines[:, 0] = rng.integers(0, 5, height)
            palette = chunk(b"PLTE", rng.bytes(3 << bits)) if colour_type == 3 else b""
            files[colour_type, bits] = png_of_lines(lines, width, bits, colour_type, palette)
    return files


def opencv_pixels(file):
    """The reference where Pillow clips 16-bit grey."""
    return cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)[..., ::-1]


def tiff(samples, planar=False, **options):
    """`samples` is (height, width, bands) whichever way it is stored."""
    file = io.BytesIO()
    if samples.shape[2] > 1:
        options["planarconfig"] = "separate" if planar else "contig"
    tifffile.imwrite(file, (samples.transpose(2, 0, 1) if planar else samples).squeeze(), **options)
    return file.getvalue()


def cmyk_jpeg(pixels, quality=90):
    return encode(pixels, "JPEG", "CMYK", quality=quality)


def pillow_pixels(file):
    """The reference: RGB pixels as Pillow decodes them, with no EXIF turn."""
    return np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))


def column(files):
    """A host column with the bytes of one file in each row."""
    return Column.from_rows([np.frombuffer(file, np.uint8) for file in files])


def mutate(file, rng):
    """A copy with one to three random faults. `rng` is a NumPy Generator."""
    data = bytearray(file)
    scan = file.find(b"\xff\xda") + 14
    start, stop = [(0, len(file)), (0, scan), (scan, len(file))][rng.integers(3)]
    for _ in range(rng.integers(1, 4)):
        at = min(int(rng.integers(start, max(stop, start + 1))), len(data) - 1)
        if at < 0:
            break
        span = int(rng.integers(1, 17))
        match rng.integers(10):
            case 0 | 1 | 2:
                data[at] ^= 1 << int(rng.integers(8))
            case 3:
                data[at] = int(rng.choice([0, 1, 2, 4, 15, 16, 0x11, 0x22, 0x7F, 0x80, 0xFF]))
            case 4:
                data[at : at + span] = rng.bytes(span)
            case 5:
                data[at:at] = rng.bytes(span)
            case 6:
                del data[at : at + span]
            case 7:
                data[at : at + 2] = [0xFF, int(rng.choice([0, 0xC0, 0xC4, 0xD0, 0xD1, 0xD8, 0xD9, 0xDA, 0xDD, 0xFF]))]
            case 8:
                data[at : at + span] = [b"\0", b"\xff\0"][rng.integers(2)] * span
            case 9:
                data[at:] = [b"", b"\xff\xd9"][rng.integers(2)]
    return bytes(data)


def segments(file, marker):
    """(start, end) of each segment with this marker in a JPEG's header; its body starts 4 bytes in."""
    found, at = [], 2
    while True:
        end = at + 2 + int.from_bytes(file[at + 2 : at + 4])
        if file[at + 1] == marker:
            found.append((at, end))
        if file[at + 1] == 0xDA:
            return found
        at = end


def without_segments(file, marker):
    for start, end in reversed(segments(file, marker)):
        file = file[:start] + file[end:]
    return file


def patched(file, marker, place, *values):
    """A JPEG with other bytes at this place in the body of its first segment with this marker."""
    at = segments(file, marker)[0][0] + 4 + place
    return file[:at] + bytes(values) + file[at + len(values) :]
