"""A server's request to be left alone."""

import time
from typing import Any

LONGEST_WAIT_SECONDS = 300  # a longer one would look like a hang, so it is an error


def asked_wait(answer: Any) -> float:
    """The seconds in the `Retry-After` header of a failed HTTP response, or of the error for it; else 0."""
    from email.utils import mktime_tz, parsedate_tz

    if (getattr(answer, "status", None) or 0) < 400:
        return 0
    text = (getattr(answer, "headers", None) or {}).get("Retry-After", "").strip()
    if text.isdecimal():
        return float(text)
    date = parsedate_tz(text)
    return max(0, mktime_tz(date) - time.time()) if date else 0
