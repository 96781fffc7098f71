"""MindSpore's shuffle levels, on every source whose files hold many rows."""

import gzip
import io
import itertools

import numpy as np
import pytest

import gpuloader as ds
from tests import records
from tests.pipeline.helpers import column, flat

FILES = [list(range(100 * file, 100 * file + size)) for file, size in enumerate([9, 14, 1, 20, 7, 11, 16])]
ROWS = flat(FILES)


def tar(rows):
    return records.tar_bytes([(f"{row}.cls", b"%d" % row) for row in rows])


def tfrecord(rows):
    return records.tfrecord_bytes([{"id": [row]} for row in rows])


def lines(rows):
    return b"".join(b"%d\n" % row for row in rows)


def recordio(rows):
    return b"".join(records.recordio_record(records.image_record(row, b"x")) for row in rows)


def parquet(rows):
    table, out = pytest.importorskip("pyarrow").table({"id": rows}), io.BytesIO()
    pytest.importorskip("pyarrow.parquet").write_table(table, out, row_group_size=3)
    return out.getvalue()


FORMATS = {
    "parquet": (parquet, ds.ParquetDataset),
    "text": (lines, ds.TextFileDataset),
    "csv": (lambda rows: b"id\n" + lines(rows), ds.CSVDataset),
    "tar": (tar, ds.WebDataset),
    "tfrecord": (tfrecord, ds.TFRecordDataset),
    "recordio": (recordio, lambda paths, **options: ds.ImageRecordDataset(paths, **options).project("label")),
    "gzipped tar": (lambda rows: gzip.compress(tar(rows)), ds.WebDataset),
    "gzipped tfrecord": (
        lambda rows: gzip.compress(tfrecord(rows)),
        lambda paths, **options: ds.TFRecordDataset(paths, compression_type="GZIP", **options),
    ),
}


def opener(root, name, files=FILES):
    encode, kind = FORMATS[name]
    paths = [root / f"{number}.data" for number in range(len(files))]
    for path, rows in zip(paths, files, strict=True):
        path.write_bytes(encode(rows))
    return lambda **options: kind(paths, **options)


def ids(rows):
    return [int(value) for each in column(rows) for value in np.ravel(each)]


def by_file(order):
    return [list(rows) for _, rows in itertools.groupby(order, lambda row: row // 100)]


@pytest.mark.parametrize("name", FORMATS)
def test_each_level_shuffles_what_it_names_anew_in_each_epoch(name, tmp_path):
    read = opener(tmp_path, name)
    files, inside, whole = (read(shuffle=ds.Shuffle[level]) for level in ("FILES", "INFILE", "GLOBAL"))
    first, second = by_file(ids(files)), by_file(ids(files))
    assert sorted(first) == sorted(second) == FILES and FILES != first != second
    first, second = by_file(ids(inside)), by_file(ids(inside))
    assert list(map(sorted, first)) == list(map(sorted, second)) == FILES
    assert all(a != b != c for a, b, c in zip(FILES, first, second, strict=True) if len(a) > 5)
    order = ids(whole)
    assert sorted(order) == ROWS and len(by_file(order)) > 40
    assert order == ids(read(shuffle=True)) == ids(read(shuffle=ds.Shuffle.ADAPTIVE))


@pytest.mark.parametrize("level", [ds.Shuffle.FILES, ds.Shuffle.INFILE])
@pytest.mark.parametrize("name", ["tfrecord", "gzipped tfrecord"])
def test_ranks_stride_through_a_level_and_resume_in_it(name, level, tmp_path):
    read = opener(tmp_path, name)
    order = ids(read(shuffle=level))
    assert ids(read(sampler=ds.DistributedSampler(3, 1, level))) == order[1::3]
    loader = ds.Loader(read(shuffle=level).batch(5))
    next(iter(loader))
    resumed = ds.Loader(read(shuffle=level).batch(5))
    resumed.load_state_dict(loader.state_dict())
    assert ids(resumed) == order[5:]
    with pytest.raises(ValueError, match="the state is from another"):
        ds.Loader(read(shuffle=True).batch(5)).load_state_dict(loader.state_dict())


def test_files_of_other_lengths_stay_paired_in_a_zip(tmp_path):
    (tmp_path / "other").mkdir()
    left = opener(tmp_path, "text")(shuffle=ds.Shuffle.FILES)
    right = opener(tmp_path / "other", "text", [ROWS[:30], ROWS[30:]])(shuffle=ds.Shuffle.FILES).rename("text", "copy")
    pairs = [(int(a), int(b)) for a, b in left.zip(right)]
    assert pairs != sorted(pairs) == [(row, row) for row in ROWS]


@pytest.mark.parametrize("level", [ds.Shuffle.FILES, True])
def test_streams_of_other_numbers_of_files_are_not_mispaired(tmp_path, level):
    (tmp_path / "other").mkdir()
    left = opener(tmp_path, "gzipped tfrecord")(shuffle=level)
    right = opener(tmp_path / "other", "gzipped tfrecord", [ROWS[:30], ROWS[30:]])(shuffle=level).rename("id", "copy")
    with pytest.raises(ValueError, match="would not stay paired"):
        list(left.zip(right))


def test_a_source_without_such_files_shuffles_all_rows_at_any_level():
    orders = [ids(ds.NumpySlicesDataset(ROWS, shuffle=level)) for level in (ds.Shuffle.FILES, ds.Shuffle.INFILE, True)]
    assert orders[0] == orders[1] == orders[2] != ROWS


def sorted_by_class(path, each):
    path.write_bytes(gzip.compress(b"".join(tfrecord([label]) * each for label in range(10))))
    return lambda **options: ds.TFRecordDataset(path, compression_type="GZIP", **options)


@pytest.mark.parametrize("level", [True, ds.Shuffle.GLOBAL, ds.Shuffle.INFILE])
def test_a_compressed_file_that_is_sorted_by_class_mixes_whole(level, tmp_path):
    labels = ids(sorted_by_class(tmp_path / "a.gz", 5000)(shuffle=level).batch(1000))
    assert np.bincount(labels).tolist() == [5000] * 10
    assert np.bincount(labels[:1000], minlength=10).min() > 60  # of about 100


def test_a_part_of_such_a_file_mixes_whole_too(tmp_path):
    train, _ = sorted_by_class(tmp_path / "a.gz", 3000)(shuffle=True).split([0.9, 0.1])
    assert np.bincount(ids(train.batch(1000))[:1000], minlength=10).min() > 60


def test_the_window_bounds_the_mixing_and_says_so(tmp_path):
    with pytest.warns(UserWarning, match="a.gz is compressed and larger than the shuffle's window"):
        narrow = sorted_by_class(tmp_path / "a.gz", 5000)(shuffle=True, shuffle_window_mb=0.001)
    assert set(ids(narrow.batch(500))[:500]) == {0}
