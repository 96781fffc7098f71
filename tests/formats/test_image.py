"""Every accepted format decodes right, and every damaged file is refused with a reason."""

import io
import struct
import warnings
import zlib
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image, ImageFile, ImageOps

from gpuloader.core.errors import BadRows, DamagedSampleError
from gpuloader.core.settings import settings
from gpuloader.formats.image import decode_file, read_headers
from gpuloader.formats.jpeg import APP1, APP14, DHT, SOS
from gpuloader.formats.picture import MODES
from tests import images

RARE = Path(__file__).parents[1] / "fixtures" / "rare_jpegs"
PIXELS = images.picture(40, 56, seed=7)
DEEP = np.random.default_rng(0).integers(0, 1 << 16, (9, 13, 3), np.uint16)
XMP_FORMS = [(b'tiff:Orientation="', b'"'), (b"><tiff:Orientation>", b"</tiff:Orientation")]
JPEGS = {
    "baseline": images.jpeg(PIXELS),
    "restarts": images.jpeg(PIXELS, restart=1),
    "progressive": images.jpeg(PIXELS, progressive=True),
    "cmyk": images.cmyk_jpeg(PIXELS),
    "scan per component": (RARE / "scan_per_component.jpg").read_bytes(),
}
FILES = {
    **JPEGS,
    **{format: images.encode(PIXELS, format) for format in ("PNG", "WEBP", "GIF", "BMP", "PPM", "TIFF")},
    **{format: images.encode(PIXELS, format) for format in ("AVIF", "JPEG2000")},
    "codestream": images.encode(PIXELS, "JPEG2000", no_jp2=True),
    "LZW": images.encode(PIXELS, "TIFF", compression="tiff_lzw"),
    "disposed GIF": images.encode(PIXELS, "GIF", disposal=2),
}


def decode(file, mode="rgb", background=None):
    return decode_file(np.frombuffer(file, np.uint8), mode, background)


def opencv(file, flags):
    return cv2.imdecode(np.frombuffer(file, np.uint8), flags)


def distance(first, second):
    assert first.shape == second.shape
    return np.abs(first.astype(int) - second).max()


@pytest.mark.parametrize("name", FILES)
def test_formats_decode_as_in_pillow(name):
    assert_array_equal(decode(FILES[name]), images.pillow_pixels(FILES[name]), strict=True)
    assert read_headers(images.column([FILES[name]]))[["height", "width", "orientation"]].item() == (40, 56, 1)


@pytest.mark.parametrize("name", ["arithmetic", "arithmetic_progressive", "scan_per_component"])
def test_other_codings_of_the_same_coefficients_give_the_same_pixels(name):
    expected = images.pillow_pixels((RARE / "huffman.jpg").read_bytes())
    assert_array_equal(decode((RARE / f"{name}.jpg").read_bytes()), expected)


def test_a_long_arithmetic_jpeg_decodes_though_its_decoder_cannot_pause():
    file = (RARE / "arithmetic.jpg").read_bytes()
    padding = (1 << 16) - len(file) + 500  # Pillow's usual read would end inside the scan
    assert_array_equal(decode(images.with_segment(file, 0xFE, bytes(padding))), images.pillow_pixels(file))


def test_motion_jpeg_uses_the_standard_tables():
    file = JPEGS["baseline"]
    assert_array_equal(decode(images.without_segments(file, DHT)), images.pillow_pixels(file))


def test_ycck_gives_the_picture_back():
    inks = np.asarray(Image.fromarray(255 - PIXELS).convert("YCbCr"))
    image, file = Image.fromarray(np.dstack([255 - inks, np.zeros((40, 56), np.uint8)])), io.BytesIO()
    Image.frombytes("CMYK", image.size, image.tobytes()).save(file, "JPEG", quality=100)
    # Two colour conversions and the DCT each round.
    assert distance(decode(images.patched(file.getvalue(), APP14, 11, 2)), PIXELS) <= 5


@pytest.mark.parametrize("format", ["AVIF", "GIF", "PNG", "WEBP"])
def test_an_animation_gives_its_first_frame(format):
    file = images.encode(PIXELS, format, save_all=True, append_images=[Image.fromarray(~PIXELS)])
    assert Image.open(io.BytesIO(file)).n_frames == 2
    assert_array_equal(decode(file), images.pillow_pixels(file))


def test_mpo_gives_its_first_picture():
    file = images.encode(PIXELS, "MPO", save_all=True, append_images=[Image.fromarray(255 - PIXELS)])
    assert_array_equal(decode(file), images.pillow_pixels(images.encode(PIXELS, "JPEG")))


@pytest.mark.parametrize("name", JPEGS)
def test_a_jpeg_may_lack_its_end_marker_but_nothing_more(name):
    file = JPEGS[name]
    for whole in (file[:-2], file[:-1], file + b"trailing \xff\xd8 bytes"):
        assert_array_equal(decode(whole), images.pillow_pixels(file))
    for cut in [*range(0, len(file) - 4, 23), len(file) - 4]:
        with pytest.raises(DamagedSampleError):
            decode(file[:cut])


@pytest.mark.parametrize("name", JPEGS)
def test_a_cut_scan_is_refused_even_with_an_end_marker(name):
    file = JPEGS[name]
    start = images.segments(file, SOS)[0][1]
    cuts = [start, start + 9]
    if name == "progressive":
        cuts += [file.rindex(b"\xff\xc4") - 9, len(file) - 20]
    else:
        cuts += [len(file) // 2, len(file) - 6]
    if name == "restarts":
        markers = [file.rindex(bytes([0xFF, 0xD0 + number])) for number in range(8)]
        cuts += markers + [at + 2 for at in markers]
    for cut in cuts:
        with pytest.raises(DamagedSampleError, match="cut short"):
            decode(file[:cut] + b"\xff\xd9")


def test_a_progressive_jpeg_may_end_after_any_scan():
    file = JPEGS["progressive"]
    coarse = file[: file.rindex(b"\xff\xc4")]
    assert_array_equal(decode(coarse + b"\xff\xd9"), images.pillow_pixels(coarse + b"\xff\xd9"))
    with pytest.raises(DamagedSampleError, match="cut short"):
        decode(coarse)


@pytest.mark.parametrize("tolerant", [False, True])
@pytest.mark.parametrize("name", FILES)
def test_cut_files_are_refused_whatever_pillow_is_told(name, tolerant, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", tolerant)
    for share in (0.01, 0.5, 0.9):
        with warnings.catch_warnings(action="ignore"), pytest.raises(DamagedSampleError, match="remove it"):
            decode(FILES[name][: int(len(FILES[name]) * share)])
    assert ImageFile.LOAD_TRUNCATED_IMAGES is tolerant


def test_a_corrupt_png_is_refused_though_pillow_is_told_to_go_on(monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    at = FILES["PNG"].index(b"IDAT") + 6
    with pytest.raises(DamagedSampleError):
        decode(FILES["PNG"][:at] + b"\xff" * 8 + FILES["PNG"][at + 8 :])


def test_a_png_that_fails_either_checksum_is_refused():
    head, lines = FILES["PNG"][:33], b"".join(b"\0" + row.tobytes() for row in PIXELS)
    stream = zlib.compress(lines, 0)
    changed = stream[:500] + bytes([stream[500] ^ 0x80]) + stream[501:]
    whole = head + images.chunk(b"IDAT", stream[:-4]) + images.chunk(b"IDAT", stream[-4:])
    assert_array_equal(decode(whole), PIXELS)
    for file in (whole.replace(stream[:-4], changed[:-4]), head + images.chunk(b"IDAT", changed)):
        with pytest.raises(DamagedSampleError, match="check"):
            decode(file)


@pytest.mark.parametrize(
    "extra",
    [
        images.chunk(b"iCCP", b"printer\0\0" + zlib.compress(bytes(2 << 20))),
        images.chunk(b"iCCP", b"screen\0\0" + zlib.compress(bytes(500)))[:-4] + bytes(4),
        images.chunk(b"zTXt", b"XML:com.adobe.xmp\0\0" + zlib.compress(b"step; " * 400_000)),
        images.chunk(b"zTXt", b"Raw profile type exif\0\0not deflated"),
        images.chunk(b"tEXt", b"Raw profile type exif\0not hexadecimal"),
    ],
    ids=range(5),
)
def test_large_or_broken_png_metadata_is_passed_over(extra):
    file = FILES["PNG"][:33] + extra + FILES["PNG"][33:]
    assert read_headers(images.column([file]))["orientation"] == 1
    assert_array_equal(decode(file), PIXELS)


@pytest.mark.parametrize("name", [*JPEGS, "PNG", "JPEG2000", "codestream"])
def test_a_download_that_stops_in_zeros_is_refused(name):
    file = FILES[name]
    assert_array_equal(decode(file + bytes(4096)), images.pillow_pixels(file))
    for share in (0.3, 0.6, 0.97):
        with pytest.raises(DamagedSampleError, match="remove it"):
            decode(file[: int(len(file) * share)].ljust(len(file) + 4096, b"\0"))


@pytest.mark.parametrize(
    ("name", "start"),
    [("HEIC", b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"), ("JPEG XL", b"\xff\x0a"), ("DICOM", bytes(128) + b"DICM")],
)
def test_formats_that_are_not_decoded_are_named(name, start):
    with pytest.raises(DamagedSampleError, match=f"is {name}.*Convert"):
        decode(start + bytes(100))


def test_every_bad_row_is_reported():
    files = [
        b"",
        FILES["PNG"],
        b"<html>",
        FILES["baseline"],
        images.encode(PIXELS, "EPS"),
        images.encode(PIXELS, "PCX"),
    ]
    with pytest.raises(BadRows) as caught:
        read_headers(images.column(files))
    assert caught.value.damaged and list(caught.value.reasons) == [0, 2, 4, 5]
    assert "empty" in caught.value.reasons[0] and "<html>" in caught.value.reasons[2]


@pytest.mark.parametrize("name", FILES)
def test_our_pixel_limit_is_the_only_one(name, monkeypatch):
    expected = images.pillow_pixels(FILES[name])
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    settings.max_image_pixels = 40 * 56
    assert_array_equal(decode(FILES[name]), expected)

    settings.max_image_pixels -= 1
    with pytest.raises(BadRows, match="40 x 56.*set_max_image_pixels"):
        read_headers(images.column([FILES[name]]))
    with pytest.raises(DamagedSampleError, match="set_max_image_pixels"):
        decode(FILES[name])
    with pytest.raises(Image.DecompressionBombError):
        Image.open(io.BytesIO(FILES[name]))


@pytest.mark.parametrize(
    ("format", "options"),
    [("PNG", {}), ("WEBP", {"lossless": True}), ("TIFF", {}), ("TIFF", {"compression": "tiff_lzw"})],
)
def test_orientation_is_reported_and_not_applied(format, options):
    for orientation in range(1, 9):
        file = images.encode(PIXELS, format, exif=images.exif(orientation), **options)
        assert read_headers(images.column([file]))[["height", "width", "orientation"]].item() == (40, 56, orientation)
        assert_array_equal(decode(file), PIXELS)


def turned_files(orientation):
    exif, hexadecimal = images.exif(orientation), f"\nexif\n 99\n{images.exif(orientation).hex()}\n".encode()
    attribute, element = (b"<x %s%d%s/>" % (a, orientation, b) for a, b in XMP_FORMS)
    no_turn = Image.Exif()
    no_turn[0x010F] = "a camera"
    texts = {
        b"tEXt": b"Raw profile type exif\0" + hexadecimal,
        b"zTXt": b"Raw profile type exif\0\0" + zlib.compress(hexadecimal),
        b"iTXt": b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(attribute),
    }
    yield from (FILES["PNG"][:33] + images.chunk(*text) + FILES["PNG"][33:] for text in texts.items())
    yield images.with_segment(FILES["baseline"], APP1, b"Exif\0\0" + exif)
    yield images.encode(PIXELS, "JPEG", xmp=element, exif=no_turn)
    yield images.encode(PIXELS, "JPEG", xmp=attribute.replace(b"%d" % orientation, b"5"), exif=exif)
    untidy = images.encode(PIXELS, "JPEG", xmp=attribute)
    yield untidy.replace(b"\xff\xdb", b"stray\xff\xdb", 1)
    yield images.encode(PIXELS, "WEBP", xmp=attribute)
    yield images.encode(PIXELS, "AVIF", exif=exif)
    yield images.encode(PIXELS, "TIFF", tiffinfo={700: attribute})


@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
def test_orientation_is_found_wherever_pillow_finds_it(orientation):
    files = list(turned_files(orientation))
    assert read_headers(images.column(files))["orientation"].tolist() == [orientation] * len(files)
    for file in files:
        stored = Image.fromarray(decode(file))
        stored.getexif()[0x0112] = orientation
        assert_array_equal(ImageOps.exif_transpose(stored), ImageOps.exif_transpose(Image.open(io.BytesIO(file))))


def test_a_png_may_keep_its_exif_after_its_pixels():
    file = images.png(PIXELS, exif=images.exif(6))
    start, end = file.index(b"eXIf") - 4, file.index(b"IDAT") - 4
    moved = file[:start] + file[end:-12] + file[start:end] + file[-12:]
    assert read_headers(images.column([moved]))["orientation"] == 6


@pytest.mark.parametrize("name", ["baseline", "progressive", "cmyk", "PNG", "BMP", "WEBP"])
def test_grey_is_opencvs(name):
    expected = opencv(FILES[name], cv2.IMREAD_GRAYSCALE)[..., None]
    # A JPEG's luma is taken as it is; the libraries round a weighted sum of colours differently.
    assert distance(decode(FILES[name], "grey"), expected) <= {"baseline": 0, "progressive": 0, "cmyk": 2}.get(name, 1)


def test_masks_keep_their_values():
    classes = PIXELS[..., 0] % 21
    image, file = Image.fromarray(classes), io.BytesIO()
    image.putpalette(np.random.default_rng(0).bytes(768))
    image.save(file, "PNG", transparency=bytes(range(21)))
    assert_array_equal(decode(file.getvalue(), "mask"), classes, strict=True)
    for values in (classes, PIXELS, DEEP[..., 0]):
        assert_array_equal(decode(images.png(values), "mask"), values, strict=True)
    assert_array_equal(decode(images.png(classes, "LA"), "mask"), classes, strict=True)
    assert_array_equal(decode(images.png(classes > 9), "mask"), np.uint8(classes > 9), strict=True)


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
def test_16_bit_samples(suffix):
    colour, grey = (cv2.imencode(suffix, samples)[1].tobytes() for samples in (DEEP[..., ::-1], DEEP[..., 0]))
    for file, expected in ((colour, DEEP), (grey, DEEP[..., [0, 0, 0]])):
        assert_array_equal(decode(file, "uint16"), expected, strict=True)
        assert_array_equal(decode(file), np.uint8(expected >> 8), strict=True)
    assert_array_equal(decode(colour, "mask"), DEEP, strict=True)
    assert_array_equal(decode(grey, "grey"), np.uint8(DEEP[..., :1] >> 8), strict=True)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_16_bit_tiff_is_not_turned(orientation):
    tags = {256: 13, 257: 9, 258: 16, 259: 1, 262: 2, 273: 134, 274: orientation, 277: 3, 278: 9, 279: DEEP.nbytes}
    entries = np.array([(tag, 3, 1, 0, value, 0) for tag, value in tags.items()], "<u2")
    file = b"II*\0\x08\0\0\0\x0a\0" + entries.tobytes() + bytes(4) + DEEP.tobytes()
    assert_array_equal(decode(file, "uint16"), DEEP)


def test_8_bit_samples_fill_the_16_bit_range():
    assert_array_equal(decode(images.png(np.uint8([[0, 1, 255]])), "uint16")[0, :, 0], [0, 257, 65535])


def test_samples_with_no_known_range_are_refused():
    with pytest.raises(DamagedSampleError, match="float32"):
        decode(images.encode(np.float32([[0.5]]), "TIFF"))


KINDS = {
    "PNG": ["1", "L", "LA", "P", "RGBA"],
    "GIF": ["1", "L", "P"],
    "BMP": ["1", "L", "P", "RGBA"],
    "PPM": ["1", "L"],
    "TIFF": ["1", "L", "LA", "P", "RGBA", "CMYK", "LAB"],
    "WEBP": ["RGBA"],
    "AVIF": ["L", "RGBA"],
    "JPEG2000": ["L", "LA", "RGBA", "CMYK"],
}


@pytest.mark.parametrize(("format", "mode"), [(format, mode) for format, modes in KINDS.items() for mode in modes])
def test_every_colour_mode_decodes_as_in_pillow(format, mode):
    file = images.encode(np.dstack([PIXELS, PIXELS[::-1, :, 0]]) if mode[-1] == "A" else PIXELS, format, mode)
    image = Image.open(io.BytesIO(file))
    assert_array_equal(decode(file), image.convert("RGB"))
    if image.mode in ("1", "L", "P"):
        assert_array_equal(decode(file, "mask"), np.asarray(image).astype(np.uint8), strict=True)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("1", "group3"), ("1", "group4"), ("P", "packbits"), ("RGB", "jpeg"), ("YCbCr", "jpeg"), ("YCbCr", "tiff_lzw")],
)
def test_compressed_tiffs_decode_as_in_pillow(mode, compression):
    expected = images.pillow_pixels(images.encode(PIXELS, "TIFF", mode, compression=compression))
    for orientation in range(1, 9):
        file = images.encode(PIXELS, "TIFF", mode, compression=compression, exif=images.exif(orientation))
        assert_array_equal(decode(file), expected)


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"tile": (16, 16)}, {"byteorder": ">"}], ids=str)
@pytest.mark.parametrize("planar", [False, True])
def test_tiff_samples_are_the_same_however_they_are_laid_out(planar, options):
    for photometric in ("rgb", "minisblack"):  # GDAL writes the second
        file = images.tiff(DEEP, planar, photometric=photometric, **options)
        assert_array_equal(decode(file, "uint16"), DEEP, strict=True)
        assert_array_equal(decode(file), np.uint8(DEEP >> 8), strict=True)
    for dtype, count in ((np.uint16, 13), (np.uint8, 4), (np.int16, 2), (np.float32, 5)):
        bands = np.tile(DEEP, 5)[..., :count].astype(dtype)
        file = images.tiff(bands, planar, photometric="minisblack", **options)
        assert_array_equal(decode(file, "unchanged"), bands, strict=True)
        with pytest.raises(DamagedSampleError, match=f'{count} bands.*mode="unchanged"'):
            decode(file)
        with pytest.raises(DamagedSampleError, match="cut short"):
            decode(file[:-20], "unchanged")


def test_white_is_zero_is_no_negative():
    file = images.tiff(DEEP[..., :1], photometric="miniswhite")
    twin = images.tiff(np.uint8(DEEP[..., :1] >> 8), photometric="miniswhite")
    assert_array_equal(decode(file), images.pillow_pixels(twin))
    assert_array_equal(decode(file, "unchanged"), DEEP[..., :1], strict=True)
    fax = images.encode(PIXELS[..., 0] > 128, "TIFF", compression="group4", tiffinfo={262: 0})
    assert_array_equal(decode(fax, "grey")[..., 0], (PIXELS[..., 0] > 128) * 255)


def test_a_mask_that_tifffile_or_imagej_wrote_keeps_its_values_under_white_is_zero():
    marked = PIXELS[..., :1] > 128
    assert_array_equal(decode(images.tiff(marked), "mask"), marked[..., 0])
    inverting_lut = images.tiff(marked * np.uint8(255), imagej=True).replace(
        struct.pack("<HHIH", 262, 3, 1, 1), struct.pack("<HHIH", 262, 3, 1, 0)
    )
    assert_array_equal(decode(inverting_lut, "mask"), marked[..., 0] * 255)
    assert_array_equal(decode(inverting_lut, "grey"), ~marked * 255)
    fax = images.encode(marked[..., 0], "TIFF", compression="group4", tiffinfo={262: 0})
    assert_array_equal(decode(fax, "mask"), marked[..., 0])


def test_a_stack_of_pages_is_not_taken_for_all_channels():
    file = images.encode(PIXELS, "TIFF", save_all=True, append_images=[Image.fromarray(255 - PIXELS)])
    assert_array_equal(decode(file), PIXELS)
    with pytest.raises(DamagedSampleError, match="stack of images"):
        decode(file, "unchanged")
    one_hot = io.BytesIO()
    tifffile.imwrite(one_hot, np.eye(5, dtype=np.uint8)[:, PIXELS[..., 0] % 5])
    for mode in ("mask", "rgb", "grey"):
        with pytest.raises(DamagedSampleError, match="stack of images"):
            decode(one_hot.getvalue(), mode)
    with_overview = images.encode(PIXELS, "TIFF", save_all=True, append_images=[Image.fromarray(PIXELS[::2, ::2])])
    assert_array_equal(decode(with_overview, "unchanged"), PIXELS)


def test_bands_count_towards_the_pixel_limit():
    settings.max_image_pixels = 2 * 9 * 13
    with pytest.raises(BadRows, match="9 x 13 pixels of 9 bands"):
        read_headers(images.column([images.tiff(np.tile(DEEP, 3), photometric="minisblack")]))


def test_unchanged_keeps_every_channel_and_the_type():
    four = np.dstack([PIXELS, PIXELS[::-1, :, 0]])
    deep_four = np.dstack([DEEP, DEEP[::-1, :, 0]])
    floats = np.random.default_rng(0).normal(0, 500, (9, 13, 1)).astype(np.float32)
    for file, expected in [
        (images.png(four), four),
        (images.png(four[..., :2].copy()), four[..., :2]),
        (images.png(PIXELS, "P"), images.pillow_pixels(images.png(PIXELS, "P"))),
        (cv2.imencode(".png", deep_four[..., [2, 1, 0, 3]])[1].tobytes(), deep_four),
        (images.encode(four, "WEBP", lossless=True, exact=True), four),
        (images.encode(floats[..., 0], "TIFF"), floats),
        (imagecodecs.jpeg2k_encode(np.tile(DEEP, 2), planar=False), np.tile(DEEP, 2)),
    ]:
        assert_array_equal(decode(file, "unchanged"), expected, strict=True)


def test_12_bit_samples_are_kept_or_stretched_to_the_modes_range():
    samples = DEEP[..., :1] >> 4
    for file in [
        images.tiff(samples, bitspersample=12),
        imagecodecs.jpeg2k_encode(samples[..., 0], bitspersample=12),
        imagecodecs.jpeg8_encode(samples[..., 0], lossless=True, bitspersample=12),
        imagecodecs.avif_encode(samples[..., 0], level=100, bitspersample=12, speed=10),
        b"P5 13 9 4095\n" + samples.astype(">u2").tobytes(),
        b"P2\n# a comment\n13 9\n4095\n" + " ".join(map(str, samples.flat)).encode(),
    ]:
        assert_array_equal(decode(file, "unchanged"), samples, strict=True)
        assert_array_equal(decode(file, "mask"), samples[..., 0], strict=True)
        assert_array_equal(decode(file, "grey"), np.uint8(np.rint(samples / 4095 * 255)), strict=True)
        assert_array_equal(decode(file, "uint16")[..., :1], np.rint(samples / 4095 * 65535))


def transparent_files():
    four = np.dstack([PIXELS, images.picture(40, 56, "noisy")[..., 0]])
    four[:8, :, 3], four[:, :8, 3] = 0, 0  # so that an animation's first frame is smaller than its canvas
    yield from (images.encode(four, format) for format in ("PNG", "WEBP", "TIFF", "AVIF", "JPEG2000", "GIF"))
    yield images.png(four, "LA")
    yield images.png(four, "P")
    yield images.png(PIXELS // 64, transparency=tuple((PIXELS[0, 0] // 64).tolist()))
    yield images.png(PIXELS[..., 0] // 64, transparency=2)
    yield images.encode(four, "WEBP", save_all=True, append_images=[Image.fromarray(255 - four)])
    yield images.tiff(np.asarray(Image.fromarray(four).convert("RGBa")), photometric="rgb", extrasamples=["assocalpha"])
    yield FILES["PNG"]


def test_a_background_shows_through_whatever_is_transparent():
    for number, file in enumerate(transparent_files()):
        image = Image.open(io.BytesIO(file)).convert("RGBA")
        expected = Image.alpha_composite(Image.new("RGBA", image.size, (250, 20, 130)), image).convert("RGB")
        # Pillow blends in fixed point.
        assert distance(decode(file, "rgb", (250, 20, 130)), np.asarray(expected)) <= 1, number
        assert distance(decode(file, "grey", (250, 20, 130))[..., 0], np.asarray(expected.convert("L"))) <= 1, number
        assert distance(np.rint(decode(file, "uint16", (250, 20, 130)) / 257), np.asarray(expected)) <= 1, number
    with pytest.raises(ValueError, match="no background"):
        decode(FILES["PNG"], "unchanged", (0, 0, 0))


def test_a_run_length_bmp_decodes_unless_it_is_cut(monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    head = b"BM" + struct.pack("<4I2i2H6I", 0, 0, 62, 40, 3, 2, 1, 8, 1, 0, 0, 0, 2, 0) + b"\1\2\3\0\4\5\6\0"
    file = head + b"\3\1\0\0" + b"\2\0\1\1\0\1"  # runs of indices, from the bottom row up
    assert decode(file, "mask").tolist() == [[0, 0, 1], [1, 1, 1]]
    assert decode(file)[0].tolist() == [[3, 2, 1], [3, 2, 1], [6, 5, 4]]
    with pytest.raises(DamagedSampleError, match="cut short"):
        decode(file[:-4])


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("levels", [[0], [0, 255], [0, 1, 2], list(range(16))], ids=len)
def test_a_bmp_with_a_short_palette_of_greys_equals_opencv(bits, levels):
    indices = np.random.default_rng(0).integers(0, len(levels), (3, 8), np.uint8)
    rows = (indices if bits == 8 else indices[:, ::2] << 4 | indices[:, 1::2])[::-1].tobytes()
    palette = b"".join(bytes([level] * 3 + [0]) for level in levels)
    head = struct.pack("<4I2i2H6I", 0, 0, 54 + len(palette), 40, 8, 3, 1, bits, 0, 0, 0, 0, len(levels), 0)
    file = b"BM" + head + palette + rows
    assert_array_equal(decode(file), opencv(file, cv2.IMREAD_COLOR))
    assert_array_equal(decode(file, "mask"), indices)


def test_a_gifs_first_frame_may_be_smaller_than_its_screen():
    file = bytearray(FILES["GIF"])
    at = file.index(b",\0\0\0\0\x38\0\x28\0")
    file[6:10], file[at + 1 : at + 5] = b"\x40\0\x30\0", b"\3\0\5\0"
    assert_array_equal(decode(bytes(file)), images.pillow_pixels(file))


def test_an_unknown_mode_is_not_blamed_on_the_file():
    with pytest.raises(ValueError, match="mode must be"):
        decode(FILES["PNG"], "gray")


def test_pngsuite_agrees_with_opencv(shared):
    paths = sorted((shared / "pngsuite").rglob("*.png"))
    assert len(paths) == 161
    for path in paths:
        file = path.read_bytes()
        expected = opencv(file, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION)[..., ::-1]
        deep = expected if expected.dtype == np.uint16 else expected * np.uint16(257)
        assert_array_equal(decode(file, "uint16"), deep, path.name, strict=True)
        assert_array_equal(decode(file), np.uint8(deep >> 8), path.name, strict=True)
        assert decode(file, "grey").shape == (*deep.shape[:2], 1)


@pytest.mark.filterwarnings("ignore")
def test_mutated_files_give_pixels_of_the_stated_size_or_a_clean_error():
    settings.max_image_pixels = 1 << 18
    rng, decoded = np.random.default_rng(0), 0
    for index, original in enumerate(list(FILES.values()) * 60):
        file = images.mutate(original, rng)
        try:
            size = read_headers(images.column([file]))[["height", "width"]].item()
            assert decode(file, MODES[index % len(MODES)]).shape[:2] == size
            decoded += 1
        except (BadRows, DamagedSampleError):
            pass
    assert 100 < decoded < 800


@pytest.mark.parametrize("largest", [3, 4, 15, 20])
def test_a_pgm_mask_keeps_its_classes_whatever_its_largest_sample(largest):
    file = b"P5 3 1 %d\n" % largest + bytes([0, 1, largest])
    assert decode_file(np.frombuffer(file, np.uint8), "mask").tolist() == [[0, 1, largest]]
