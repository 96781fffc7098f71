"""Feeds mutated RecordIO, tar and TFRecord files to their sources: `python -m tests.formats.fuzz_records COUNT`.

Each must give a clean error or rows, and rows must agree with an independent parser. Run it with
NUMBA_BOUNDSCHECK=1 and a NUMBA_CACHE_DIR of its own, since Numba's cache does not tell the two builds apart.
"""

import collections
import contextlib
import gzip
import io
import json
import os
import struct
import sys
import tarfile
import tempfile
import warnings
from pathlib import Path
from random import Random
from unittest import mock

import numpy as np

from gpuloader.core.errors import BadRows, DataError
from gpuloader.sources.records.features import Field
from gpuloader.sources.records.recordio import ImageRecordSource, RecordFileSource
from gpuloader.sources.records.tfrecord import TFRecordSource, TFRecordStream
from gpuloader.sources.records.webdataset import WebDatasetSource, WebDatasetStream
from gpuloader.storage import index_cache, scanning
from gpuloader.storage.spans import LocalFiles
from tests import records
from tests.records import RECORDIO_MAGIC, as_bytes, image_record

WORDS = [b"\xff" * 10, b"\0" * 4, b"\x80", b"\x7f", b"\xff\xff\xff\x1f", RECORDIO_MAGIC, b"7" * 11, b"9" * 20]
WORDS += [b"L", b"x", b"g", b"/", b".", b" ", b"\n", b"12 size=513\n", b"\x0a", b"\x12", b"\x1a"]

IMAGE_RECORDS = [image_record([3, 4], b""), image_record(1, RECORDIO_MAGIC * 2 + b"abcde", 1)]
IMAGE_RECORDS += [image_record([1, 2, 3], b"picture", 0xCED7230A), image_record([1, 3], b"", 3), b"", RECORDIO_MAGIC]
MEMBERS = records.labelled_members([b"A" * 520, b""], [3, -1]) + [
    ("d" * 110 + "/é.cls", b"12"),
    ("d" * 110 + "/é.png", b"B"),
]
TARS = [records.tar_bytes(MEMBERS, kind)[:10240].rstrip(b"\0") for kind in range(3)]
TARS = [data + bytes(-len(data) % 512 + 1024) for data in TARS]
FEATURES = {"bytes": [b"picture"], "floats": [0.5, 2.0], "ints": [1, -1, 300], "none": [], "texts": [b"a", b"bc"]}
EXAMPLES = [records.example(FEATURES, packed) for packed in (True, False)]
SCHEMA = [Field("ints", "int16", (-1, 3)), Field("texts", "string", (-1,)), Field("bytes", "int8", (-1,))]


def mutate(data, rng, places=None):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.choice(places) if places and rng.random() < 0.8 else rng.randrange(len(data) + 1)
        word, action = rng.choice([*WORDS, *[rng.randbytes(1)] * 8]), rng.random()
        if action < 0.6:
            data[at : at + len(word)] = word
        elif action < 0.85 and at < len(data):
            data[at] = (data[at] + rng.choice([1, -1, 4, 32, 128])) % 256
        elif action < 0.95:
            data[at : at + rng.choice([0, 1, 4, 512])] = data[rng.randrange(len(data) + 1) :][: rng.choice([0, 4, 512])]
        else:
            del data[at:]
    return bytes(data)


def files_of(path, data, rng):
    path.write_bytes(data)
    files = LocalFiles([str(path)])
    files.stamp = None  # saving thousands of indexes would test nothing more
    files.window_bytes = scanning._UNPACKED_WINDOW_BYTES = rng.choice([40, 700, 1 << 16])
    return files


def good_rows(source):
    """The numbers of the rows that the source does not refuse, and their columns."""
    rows = np.arange(len(source))
    while len(rows):
        try:
            return rows, records.read(source, rows)
        except BadRows as bad:
            assert all(source.describe(rows[row]) for row in bad.reasons) and bad.reasons
            rows = np.delete(rows, list(bad.reasons))
    return rows, collections.defaultdict(list)


def read_after_a_change_in_place(source, path, rng):
    """The file keeps its size and time, so the parsers see damage that the scan did not."""
    state, data = path.stat(), path.read_bytes()
    path.write_bytes(mutate(data, rng).ljust(len(data), b"\0")[: len(data)])
    os.utime(path, ns=(state.st_atime_ns, state.st_mtime_ns))
    good_rows(source)


def recordio_reference(data):
    found, at = [], 0
    while at < len(data):
        kind, size = divmod(struct.unpack_from("<I", data, at + 4)[0], 1 << 29)
        part, at = data[at + 8 : at + 8 + size], at + 8 + size + -size % 4
        found.append(part if kind < 2 else found.pop() + RECORDIO_MAGIC + part)
    return found


def fuzz_recordio(path, rng):
    data = mutate(b"".join(map(records.recordio_record, IMAGE_RECORDS)), rng)
    files = files_of(path, data, rng)
    assert as_bytes(records.read(RecordFileSource(files))["data"]) == recordio_reference(data)
    source = ImageRecordSource(files)
    assert all(
        any(map(bytes.endswith, recordio_reference(data), [image] * 99))
        for image in as_bytes(good_rows(source)[1]["image"])
    )
    read_after_a_change_in_place(source, path, rng)


def fuzz_tar(path, rng):
    seed = rng.choice(TARS)
    headers = [at for at in range(0, len(seed), 512) if seed[at + 257 : at + 262] == b"ustar"]
    fields = (0, 2, 99, 124, 133, 134, 156, 257, 345, 512, 513, 514, 516, 520)
    data = bytearray(mutate(seed, rng, [at + offset for at in headers for offset in fields]))
    for at in headers if rng.random() < 0.9 else ():  # a wrong checksum would hide all that lies behind it
        if at + 512 <= len(data):
            data[at + 148 : at + 156] = b"%06o\0 " % (sum(data[at : at + 148]) + 256 + sum(data[at + 156 : at + 512]))
    if rng.random() < 0.2:
        records.read_stream(WebDatasetStream(files_of(path, gzip.compress(data, 1), rng)))
        return
    source = WebDatasetSource(files_of(path, data, rng))
    columns, expected = good_rows(source)[1], None
    with (
        contextlib.suppress(tarfile.TarError, ValueError),
        tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive,
    ):
        members = archive.getmembers()
        if len(members) == len(MEMBERS):  # tarfile ends quietly at a header that it dislikes
            expected = {archive.extractfile(member).read() for member in members if member.isreg()}
    if expected is not None:
        assert all(set(as_bytes(rows)) <= expected for name, rows in columns.items() if name != "cls")
    read_after_a_change_in_place(source, path, rng)


def fuzz_tfrecord(path, rng):
    examples, schema = [rng.choice(EXAMPLES) for _ in range(3)], rng.choice([None, None, SCHEMA])
    victim = rng.choice([None, 0, 1, 2])
    if victim is not None:  # under a good checksum
        examples[victim] = mutate(examples[victim], rng)
    data = b"".join(map(records.tfrecord_record, examples))
    data = mutate(data, rng) if victim is None else data
    if rng.random() < 0.1:
        packed = gzip.compress(data, 1)
        records.read_stream(TFRecordStream(files_of(path, rng.choice([packed, mutate(packed, rng)]), rng), schema))
        return
    source = TFRecordSource(files_of(path, data, rng), schema)
    rows, columns = good_rows(source)
    assert victim is None or set(rows) | {victim} == {0, 1, 2}
    for row, ints, picture in zip(rows, columns["ints"], columns["bytes"], strict=True):
        assert row == victim or (ints.ravel().tolist(), picture.tobytes()) == (FEATURES["ints"], b"picture")
    read_after_a_change_in_place(source, path, rng)


def main(count):
    outcomes = collections.Counter()
    warnings.simplefilter("ignore", UserWarning)
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(index_cache, "wait_for_next_tick", len):
        for seed in range(count):
            fuzz = (fuzz_recordio, fuzz_tar, fuzz_tfrecord)[seed % 3]
            try:
                fuzz(Path(folder, "input"), Random(seed))
                outcomes[f"{fuzz.__name__} read"] += 1
            except Exception as error:
                if not (isinstance(error, DataError) and folder in str(error)):
                    error.add_note(f"{fuzz.__name__}, seed {seed}")
                    raise
                outcomes[f"{fuzz.__name__} refused"] += 1
    print(json.dumps(outcomes, sort_keys=True))


if __name__ == "__main__":
    main(int(sys.argv[1]))
