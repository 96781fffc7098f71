"""What a compiled decoder is asked to do."""

from typing import NamedTuple

from gpuloader.formats.fields import integers

TASK = integers(
    "row",  # in the chunk
    *("file", "size"),  # an address, and bytes
    *("top", "left", "height", "width"),  # the window
    "out",  # an address
    # Three channels of one byte are RGB. Anything else is the first samples of each pixel, as stored.
    *("channels", "sample_bytes"),
    "done",
)


class Extremes(NamedTuple):
    """The largest of each among the tasks, for sizing a thread's memory."""

    file_bytes: int
    window_width: int
    window_area: int  # in pixels, with room for a margin
    image_area: int  # the same
    row_bytes: int  # of an image's samples
    image_bytes: int


MARGIN_PIXELS = 96  # added to both sides of an area: three of the largest MCUs
