"""The parser describes plainly regular JPEGs truly, and calls nothing else baseline."""

import io

import numpy as np
import pytest
from PIL import Image

from gpuloader.formats.jpeg import APP0, APP1, APP14, COM, DHT, DQT, SOF0, SOS
from gpuloader.formats.parsing import parse_headers
from tests import images
from tests.images import patched, with_segment, without_segments

PIXELS = images.picture(21, 34)
FILE = images.jpeg(PIXELS)
BARE = without_segments(FILE, APP0)


def header(file):
    return parse_headers(images.column([b"\xff" * 7, file]))[0][1]


def adobe(file, transform):
    return with_segment(file, APP14, b"Adobe\0\x64\0\0\0\0" + bytes([transform]))


def named(file, names):
    for index, name in enumerate(names):
        file = patched(patched(file, SOF0, 6 + 3 * index, name), SOS, 1 + 2 * index, name)
    return file


@pytest.mark.parametrize(
    ("sampling", "expected"),
    {
        "444": (3, 1, 1),
        "422": (3, 2, 1),
        "420": (3, 2, 2),
        "440": (3, 1, 2),
        "411": (3, 4, 1),
        "grey": (1, 1, 1),
    }.items(),
)
def test_fields_describe_the_file(sampling, expected):
    file = images.jpeg(PIXELS, sampling, restart=3)
    found = header(file)

    assert found[["height", "width", "orientation", "baseline", "restart_interval"]].item() == (21, 34, 1, 1, 3)
    assert found[["components", "sampling_x", "sampling_y"]].item() == expected
    assert found["scan_start"] == images.segments(file, SOS)[0][1]
    quant, huffman = ([start + 5 for start, _ in images.segments(file, marker)] for marker in (DQT, DHT))
    for component, slot in enumerate([0, 1, 1][: expected[0]]):
        offsets = [found[name][component] for name in ("quant_offset", "dc_offset", "ac_offset")]
        assert offsets == [quant[slot], huffman[2 * slot], huffman[2 * slot + 1]]


def test_a_later_table_replaces_an_earlier_one():
    file = with_segment(FILE, DQT, bytes(65))
    assert header(file)["quant_offset"][0] == images.segments(file, DQT)[1][0] + 5


@pytest.mark.parametrize("little_endian", [False, True])
def test_orientation_is_read_in_both_byte_orders(little_endian):
    for stored in range(11):
        file = with_segment(FILE, APP1, images.exif(stored, little_endian))
        assert (b"Exif\0\0II" in file) == little_endian
        assert header(file)["orientation"] == (stored if 1 <= stored <= 8 else 1)


def test_broken_exif_costs_only_the_orientation():
    exif = images.exif(6)
    for body in [exif[:size] for size in range(26)] + [exif[:10] + b"\xff" * 4 + exif[14:]]:
        assert header(with_segment(FILE, APP1, body))[["baseline", "orientation"]].item() == (1, 1)


@pytest.mark.parametrize(
    "file",
    [BARE, named(BARE, b"RGB"), named(FILE, b"RGB"), named(BARE, b"\0\1\2"), adobe(FILE, 0), adobe(BARE, 0)]
    + [adobe(BARE, 1), adobe(BARE, 2), adobe(named(BARE, b"RGB"), 1)],
    ids=range(9),
)
def test_colour_space_is_guessed_as_libjpeg_does(file):
    is_ycbcr = np.array_equal(images.pillow_pixels(file), images.pillow_pixels(FILE))
    assert header(file)["baseline"] == is_ycbcr


REFUSED_BY_PILLOW = {
    "12 bits": patched(FILE, SOF0, 0, 12),
    "no height": patched(FILE, SOF0, 1, 0, 0),
    "too wide": patched(FILE, SOF0, 3, 0xFF, 0xFF),
    "no sampling": patched(FILE, SOF0, 7, 0x02),
    "missing quantisers": patched(FILE, SOF0, 8, 3),
    "quantiser slot": patched(FILE, SOF0, 8, 4),
    "two frames": with_segment(FILE, SOF0, FILE[slice(*images.segments(FILE, SOF0)[0])][4:]),
    "no frame": without_segments(FILE, SOF0),
    "overfull code": patched(FILE, DHT, 1, 1, 0),
    "all-ones code": patched(FILE, DHT, 8, 2, 0),
    "large DC symbol": patched(FILE, DHT, 17, 16),
    "symbols past the segment": patched(FILE, DHT, 16, 9),
    "missing code": patched(FILE, SOS, 2, 0x30),
    "code slot": patched(FILE, SOS, 2, 0x04),
    "unknown component": patched(FILE, SOS, 1, 9),
    "reserved marker": with_segment(FILE, 0xF0, b""),
}


@pytest.mark.parametrize("name", REFUSED_BY_PILLOW)
def test_what_pillow_refuses_is_not_baseline(name):
    with pytest.raises(OSError):
        Image.open(io.BytesIO(REFUSED_BY_PILLOW[name])).load()
    assert not header(REFUSED_BY_PILLOW[name])["baseline"]


@pytest.mark.parametrize(
    "segment", [(APP0, b"JFIF\0"), (APP14, b"Adobe"), (0xE2, b"ICC_PROFILE\0"), (0xED, b"Photoshop 3.0\x008BIM\4\4")]
)
def test_broken_metadata_is_passed_over(segment):
    assert header(with_segment(FILE, *segment))["baseline"]


def test_a_scan_that_stops_in_zeros_is_not_baseline():
    assert header(FILE + bytes(100))["baseline"]
    for kept in (len(FILE) - 3, len(FILE) - 100):
        assert not header(FILE[:kept].ljust(len(FILE), b"\0"))["baseline"]


def test_other_kinds_have_a_size_but_are_not_baseline():
    others = [images.jpeg(PIXELS, progressive=True), images.cmyk_jpeg(PIXELS), without_segments(FILE, DHT)]
    for file in [*others, patched(FILE, SOF0, 10, 0x21), patched(FILE, SOS, 8, 5)]:
        assert header(file)[["height", "width", "baseline"]].item() == (21, 34, 0)


def test_fill_bytes_comments_and_thumbnails_are_passed_over():
    file = with_segment(with_segment(FILE, COM, b""), APP1, images.jpeg(PIXELS[:8, :8]))
    assert header(file[:2] + b"\xff\xff" + file[2:])[["height", "width", "baseline"]].item() == (21, 34, 1)


def test_a_cut_header_is_not_completed_from_the_next_row():
    scan_start = header(FILE)["scan_start"]
    rows = images.column([part for cut in range(scan_start) for part in (FILE[:cut], FILE[cut:])])
    headers = parse_headers(rows)[0][::2]
    assert not headers["baseline"].any() and not headers["height"].any()
