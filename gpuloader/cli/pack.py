"""Copy an image folder, shuffled and with its bytes unchanged, into WebDataset tar shards."""

import argparse
import io
import json
import os
import shutil
import tarfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gpuloader.core import checks
from gpuloader.core.errors import BadRows, DataError
from gpuloader.core.progress import progress
from gpuloader.order.permutation import shuffled
from gpuloader.sources.folder import FolderSource
from gpuloader.storage import paths
from gpuloader.storage.atomic import new_file
from gpuloader.storage.files import host_bytes
from gpuloader.storage.shards import UNFINISHED

FORMAT_VERSION = 1
_CONTENTS = "contents.json"
_JPEG_SPELLINGS = ("jpeg", "jpe", "jfif")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="a folder, zip or tar with a subfolder of images for each class")
    parser.add_argument("out", type=Path, help="a new or empty folder for the shards")
    parser.add_argument("--shard-mb", type=float, default=512, help="about how large a shard is (default: 512)")


def run(options: argparse.Namespace) -> int:
    shard_bytes = checks.within("pack", "--shard-mb", options.shard_mb, 0.001) * 2**20
    source, out = FolderSource(options.folder), options.out.expanduser()
    if out.resolve().is_relative_to(Path(source.root).resolve()):
        raise ValueError(f"{out} is inside {options.folder}, where it would become a class. Choose another place.")
    out.mkdir(parents=True, exist_ok=True)
    # Readers refuse the folder while this one is in it, so a run that is killed never looks like a smaller dataset.
    unfinished = out / UNFINISHED
    if unfinished.exists():
        _undo(out)
    if not all(map(paths.is_hidden_name, os.listdir(out))):
        raise ValueError(f"{out} is not empty: it holds {paths.contents(str(out))}. Choose a new folder.")
    unfinished.mkdir()
    try:
        count = _write(source, unfinished, shard_bytes)
        for finished in sorted(unfinished.iterdir()):
            finished.rename(out / finished.name)
        unfinished.rmdir()
    except BaseException:
        _undo(out)
        raise
    print(f"Packed {len(source):,} images into {count:,} shards. Read them with WebDataset({str(out)!r}).")
    return 0


def _undo(out: Path) -> None:
    """Remove what an unfinished run wrote, its mark last."""
    for written in [*out.glob(f"shard-{'[0-9]' * 6}.tar"), *out.glob(_CONTENTS)]:
        written.unlink()
    shutil.rmtree(out / UNFINISHED, ignore_errors=True)


def _write(source: FolderSource, folder: Path, shard_bytes: float) -> int:
    """Returns the number of shards."""
    order = shuffled(len(source), key=0)
    starts = source.files.sizes[order].cumsum() - source.files.sizes[order]
    shards = np.split(np.arange(len(order)), np.flatnonzero(np.diff(starts // shard_bytes)) + 1)
    with progress("Packing", len(order)) as bar:
        for number, keys in enumerate(shards):
            with new_file(folder / f"shard-{number:06}.tar") as file, tarfile.open(None, "w", file) as tar:
                for key in keys.tolist():
                    for name, data in _members(source, key, int(order[key])):
                        member = tarfile.TarInfo(name)
                        member.size = len(data)
                        tar.addfile(member, io.BytesIO(data))
                    bar.update(1)
    files = source.names(order)
    contents = {"version": FORMAT_VERSION, "classes": source.class_indexing, "files": files}
    (folder / _CONTENTS).write_text(json.dumps(contents, indent=0))
    return len(shards)


def _members(source: FolderSource, key: int, row: int) -> Iterator[tuple[str, bytes]]:
    rows = np.array([row])
    try:
        data = source.files.read(rows, host_bytes).row(0).tobytes() if source.files.sizes[row] else b""
    except BadRows as bad:
        raise DataError(f"{source.describe(row)}: {bad}") from None
    extension = Path(*source.names(rows)).suffix[1:].lower()
    yield f"{key:09}.{'jpg' if extension in _JPEG_SPELLINGS else extension}", data
    yield f"{key:09}.cls", b"%d" % source.labels[row]
