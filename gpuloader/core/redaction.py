"""Keeping the passwords, tokens and signatures of URLs out of what is shown or logged."""

import re

_PUNCTUATION = "'\")].,:;"


def public(url: str) -> str:
    """A URL without its user and query. A path that holds no URL stays as it is.

    >>> public("https://me:password@example.com/a.tar?X-Amz-Signature=0123")
    'https://example.com/a.tar'
    """
    scheme, mark, rest = url.partition("://")
    host = re.split("[/?]", rest, maxsplit=1)[0]
    # A colon that no port follows starts a password, which people paste with its / and ? unquoted.
    if "@" not in host and re.fullmatch(r"[^:\[]*:\d*\D.*", host):
        rest = rest[rest.find("@") + 1 :]
    user, _, _ = re.split("[/?]", rest, maxsplit=1)[0].rpartition("@")
    rest = rest.removeprefix(user + "@")
    place, _, query = rest.partition("?")
    is_query = "=" in query or scheme.lower().endswith(("http", "https"))  # elsewhere, ? is also a wildcard
    return scheme + mark + (place if is_query else rest)


def redacted(text: str) -> str:
    """A message with each of its URLs made `public`.

    >>> redacted("Cannot read https://example.com/my photo.jpg?token=0123: it is gone.")
    'Cannot read https://example.com/my photo.jpg: it is gone.'
    """

    def shown(match: re.Match[str]) -> str:
        word = match[0].rstrip(_PUNCTUATION)
        # The query of a URL with a space in it comes in a later word.
        return (public(word) if "://" in word else re.sub(r"\?[\w.%-]+=.*", "", word)) + match[0][len(word) :]

    return re.sub(r"\S+", shown, text) if "://" in text else text
