"""Paths such as hf://datasets/owner/name@revision/data/*.parquet, fetched into the Hugging Face hub's own cache."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

_OPTIONS = ("token", "endpoint", "cache_dir")


def is_hub(path: Any) -> bool:
    return isinstance(path, str) and path.startswith("hf://") and not path.startswith("hf://buckets/")


def fetch(owner: str, url: str, options: Mapping[str, Any] | None = None, endings: Sequence[str] | None = None) -> str:
    """The local path or pattern that a URL stands for, once its files are in the cache.

    Of a folder, `endings` are what is wanted in it; without them, everything below it is.
    """
    try:
        from huggingface_hub import parse_hf_uri, snapshot_download
    except ImportError as error:
        raise ImportError(
            f'Reading hf:// paths needs a recent huggingface_hub: pip install ".[hub]" ({error})'
        ) from error
    if unknown := [name for name in options or () if name not in _OPTIONS]:
        raise ValueError(f"{owner}: for hf:// paths, storage_options takes {', '.join(_OPTIONS)}, not {unknown[0]!r}.")
    try:
        place = parse_hf_uri(url)
        path = place.path_in_repo
        if ".." in path.split("/"):
            raise ValueError("it has .. in it")
        # The hub's * also matches slashes, so what lies deeper than the pattern is ruled out.
        own, is_pattern = path.replace("**/", "*"), not set(path).isdisjoint("*?[")
        inside = [] if is_pattern else [os.path.join(own, f"*{ending}*") for ending in endings or [""]]
        depth = path.count("/") + bool(path and not is_pattern)
        deeper = "*/" * (depth + 1) + "*" if "**" not in path and (is_pattern or endings) else None
        snapshot = snapshot_download(
            place.id,
            repo_type=place.type,
            revision="refs/convert/parquet" if place.revision == "~parquet" else place.revision,
            allow_patterns=[*filter(None, [own]), *inside],
            ignore_patterns=deeper,
            **(options or {}),
        )
    except (OSError, ValueError) as error:
        raise ValueError(
            f"{owner}: {url} could not be fetched. Check that it is hf://datasets/OWNER/NAME/PATH, and for a private "
            f"or gated dataset run `hf auth login`. {type(error).__name__}: {error}"
        ) from error
    return os.path.join(str(snapshot), path)
