"""What the parsers of record files share. Each walks a window of a file and stops before the first partial record."""

import numpy as np

from gpuloader.core.errors import DataError
from gpuloader.core.settings import settings
from gpuloader.native import jit


class Malformed(DataError):
    """Bytes that break a format's rules, `at` bytes into the window. The caller knows the file's name."""

    def __init__(self, at: int, reason: str) -> None:
        super().__init__(at, reason)
        self.at, self.reason = at, reason


def over_limit() -> str:
    """What to say of a record that is larger than the limit."""
    return (
        f"the record takes more than the limit of {settings.max_record_bytes:,} bytes. "
        "If that is its real size, raise the limit with config.set_max_record_bytes()"
    )


@jit(nogil=True)
def uint32_at(data: np.ndarray, at: int) -> int:
    """The little-endian word that starts at any byte."""
    low, high = np.int64(data[at]) | np.int64(data[at + 1]) << 8, np.int64(data[at + 2]) | np.int64(data[at + 3]) << 8
    return int(low | high << 16)
