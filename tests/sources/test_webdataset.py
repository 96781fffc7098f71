import gzip
import io
import os
import subprocess
import tarfile

import numpy as np
import pytest

import gpuloader as ds
from gpuloader.core.errors import BadRows, DamagedSampleError, DataError
from gpuloader.core.settings import settings
from gpuloader.sources.records.webdataset import WebDatasetSource, WebDatasetStream, is_compressed
from gpuloader.storage import scanning
from gpuloader.storage.spans import LocalFiles
from tests.records import as_bytes, labelled_members, read, read_stream, tar_bytes, write_tar


def indexed(*paths, columns=None):
    return WebDatasetSource(LocalFiles(list(map(str, paths))), columns)


def stream(*paths, columns=None, shuffle=False):
    return WebDatasetStream(LocalFiles(list(map(str, paths))), columns, shuffle)


def gzipped(path, members):
    path.write_bytes(gzip.compress(tar_bytes(members)))
    return path


def special(name, kind, target=""):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = kind, target
    return info


@pytest.fixture(params=["indexed", "stream"])
def rows_of(request, tmp_path):
    def rows_of(members, format=tarfile.GNU_FORMAT, columns=None):
        path = write_tar(tmp_path / "a.tar", members, format)
        if request.param == "indexed":
            return read(indexed(path, columns=columns))
        path.write_bytes(gzip.compress(path.read_bytes()))
        return read_stream(stream(path, columns=columns))

    return rows_of


def test_each_extension_is_a_column_with_pictures_first_and_cls_as_an_integer(rows_of):
    members = [("a.cls", b"7\n"), ("a.JPG", b"A"), ("a.seg.png", b"mask"), ("a.txt", b"")]
    members += [("v1.2/b.txt", b"text"), ("v1.2/b.seg.png", b"M"), ("v1.2/b.jpg", b"B" * 513), ("v1.2/b.cls", b"-1")]
    rows = rows_of(members)
    assert list(rows) == ["jpg", "seg.png", "cls", "txt"]
    assert [label.item() for label in rows["cls"]] == [7, -1] and rows["cls"][0].dtype == np.int64
    assert as_bytes(rows["jpg"]) == [b"A", b"B" * 513]
    assert as_bytes(rows["seg.png"]) == [b"mask", b"M"] and as_bytes(rows["txt"]) == [b"", b"text"]


def test_pictures_that_differ_only_in_extension_share_the_column_image(rows_of):
    rows = rows_of([("a.jpg", b"A"), ("b.PNG", b"B"), ("c.jpeg", b"C")])
    assert list(rows) == ["image"] and as_bytes(rows["image"]) == [b"A", b"B", b"C"]


def test_two_pictures_in_a_sample_keep_their_extensions(rows_of):
    assert list(rows_of([("a.jpg", b"A"), ("a.png", b"M"), ("b.jpg", b"B"), ("b.png", b"N")])) == ["jpg", "png"]


def test_columns_list_orders_the_columns_and_offers_image_and_the_key(rows_of):
    members = [("猫/a.cls", b"1"), ("猫/a.jpg", b"A"), ("猫/a.txt", b"unused")]
    rows = rows_of(members, columns=["cls", "__key__", "image"])
    assert list(rows) == ["cls", "__key__", "image"]
    assert rows["__key__"] == ["猫/a"] and as_bytes(rows["image"]) == [b"A"]
    assert rows_of(members, columns=["cls"])["cls"] == [1]
    with pytest.raises(ValueError, match="names 'json', but the extensions in .*a.tar are cls, jpg, txt"):
        rows_of(members, columns=["json"])


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_names_are_read_in_every_format(rows_of, format):
    keys = ["d" * 120 + "/" + "n" * 90 + end for end in "ab"] + ["x" * 96, "é"]
    keys += ["k" * 700 + end for end in "ab"] * (format != tarfile.USTAR_FORMAT)
    rows = rows_of([(f"{key}.jpg", key.encode()) for key in keys], format, ["__key__", "jpg"])
    assert rows["__key__"] == keys and as_bytes(rows["jpg"]) == [key.encode() for key in keys]


@pytest.mark.parametrize("format", ["v7", "oldgnu", "gnu", "ustar", "posix"])
def test_what_the_tar_program_writes_is_read(tmp_path, format):
    (tmp_path / "in").mkdir()
    for name, data in labelled_members([b"A", b"B"], [3, 4]):
        (tmp_path / "in" / name).write_bytes(data)
    subprocess.run(
        ["tar", f"--format={format}", "--sort=name", "-cf", "a.tar", "-C", "in", "."], cwd=tmp_path, check=True
    )
    rows = read(indexed(tmp_path / "a.tar"))
    assert as_bytes(rows["jpg"]) == [b"A", b"B"] and rows["cls"] == [3, 4]


def test_a_volume_label_is_no_member(tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"A")
    subprocess.run(["tar", "--label=disk.jpg", "-cf", "a.tar", "a.jpg"], cwd=tmp_path, check=True)
    assert as_bytes(read(indexed(tmp_path / "a.tar"))["jpg"]) == [b"A"]


def test_sizes_in_pax_headers_and_in_base_256_are_read(tmp_path):
    pax, gnu = tarfile.TarInfo("a.jpg"), tarfile.TarInfo("b.jpg")
    pax.pax_headers = {"size": "3"}
    header = bytearray(gnu.tobuf(tarfile.GNU_FORMAT))
    header[124:136], header[148:156] = b"\x80" + (2).to_bytes(11), b" " * 8
    header[148:155] = b"%06o\0" % sum(header)
    first = tarfile.TarInfo.create_pax_global_header({"comment": "x"}) + pax.tobuf(tarfile.PAX_FORMAT)
    (tmp_path / "a.tar").write_bytes(first + b"AAA".ljust(512, b"\0") + header + b"BB".ljust(1536, b"\0"))
    assert as_bytes(read(indexed(tmp_path / "a.tar"))["jpg"]) == [b"AAA", b"BB"]


@pytest.mark.filterwarnings("error")
def test_hidden_files_and_folders_are_no_samples(rows_of):
    members = [
        special("./cat", tarfile.DIRTYPE),
        ("./cat/._a.cls", b"x"),
        ("./cat/a.cls", b"1"),
        ("./cat/._a.jpg", b"x"),
    ]
    members += [
        ("./cat/a.jpg", b"A"),
        (".DS_Store", b"x"),
        ("__MACOSX/cat/b.jpg", b"x"),
        (".ipynb_checkpoints/c.jpg", b"x"),
    ]
    rows = rows_of(members)
    assert as_bytes(rows["jpg"]) == [b"A"] and rows["cls"] == [1]


def test_stray_files_are_left_out_and_reported_once(rows_of):
    members = [("README.md", b"x"), *labelled_members([b"A", b"B", b"C"], [0, 1, 2]), ("LICENSE", b"x")]
    with pytest.warns(UserWarning, match=r"left out: \*.md, files with no extension") as caught:
        rows = rows_of(members)
    assert len(caught) == 1 and as_bytes(rows["jpg"]) == [b"A", b"B", b"C"]


def test_a_tar_whose_samples_are_scattered_says_how_to_pack_it(rows_of):
    members = labelled_members([b"A"] * 4, range(4))
    with pytest.raises(DataError, match="a.tar.*--sort=name"):
        rows_of(members[::2] + members[1::2])


@pytest.mark.parametrize("members", [[], [("README", b"x")], [(".hidden.jpg", b"x")]])
def test_a_tar_without_samples_is_refused(rows_of, members):
    with pytest.raises(DataError, match="no sample in .*a.tar"):
        rows_of(members)


BAD_SAMPLES = {
    "no member for the column 'cls'": [("bad.jpg", b"x")],
    "no member for the column 'jpg'": [("bad.cls", b"1")],
    "not a whole number": [("bad.cls", b"cat"), ("bad.jpg", b"x")],
    "several members for the column 'jpg'": [("bad.cls", b"1"), ("bad.jpg", b"x"), ("bad.jpg", b"y")],
    "is a link": [("bad.cls", b"1"), special("bad.jpg", tarfile.LNKTYPE, "0.jpg")],
}


@pytest.mark.parametrize("reason", BAD_SAMPLES)
def test_a_bad_sample_is_named_and_costs_no_other(tmp_path, reason):
    members = [*labelled_members([b"A", b"B"], [0, 1]), *BAD_SAMPLES[reason], *labelled_members([b"C"], [2], 2)]
    source = indexed(write_tar(tmp_path / "a.tar", members))
    with pytest.raises(BadRows, match=reason) as caught:
        read(source)
    assert caught.value.damaged and list(caught.value.reasons) == [2]
    assert source.describe(2) == f"bad (record 2 of {tmp_path}/a.tar)"

    chunks = stream(gzipped(tmp_path / "a.tgz", members)).chunks(0)
    assert as_bytes(next(chunks)["jpg"].rows()) == [b"A", b"B"]
    with pytest.raises(DamagedSampleError, match=rf"bad \(record 2 of .*a.tgz\): .*{reason}"):
        next(chunks)
    assert [chunk["cls"].rows() for chunk in chunks] == [[2]]


@pytest.mark.parametrize("size", [0, 100, 512, 600, 1024, 2048, 4096, 4200])
def test_a_cut_shard_is_named_even_when_cut_between_members(tmp_path, size):
    whole = write_tar(tmp_path / "a.tar", labelled_members([b"A", b"B"], [0, 1]))
    (tmp_path / "b.tar").write_bytes(whole.read_bytes()[:size])
    with pytest.raises(DataError, match="b.tar, at byte .* cut short"):
        indexed(whole, tmp_path / "b.tar")


@pytest.mark.parametrize("damage", [lambda data: data[:-40], lambda data: data[:-1], lambda data: data[:-8] + bytes(8)])
def test_a_damaged_gzipped_shard_is_named_and_is_no_sample_to_skip(tmp_path, damage):
    whole = gzipped(tmp_path / "a.tgz", labelled_members([b"A"] * 20, range(20)))
    (tmp_path / "b.tgz").write_bytes(damage(whole.read_bytes()))
    with pytest.raises(DataError, match="b.tgz cannot be unpacked") as caught:
        read_stream(stream(whole, tmp_path / "b.tgz"))
    assert not isinstance(caught.value, DamagedSampleError)


def test_joined_archives_lose_nothing(tmp_path):
    parts = [tar_bytes([("a.jpg", b"A")]), tar_bytes([("b.jpg", b"B")])]
    (tmp_path / "a.tar").write_bytes(b"".join(parts))
    (tmp_path / "a.tgz").write_bytes(b"".join(map(gzip.compress, parts)) + bytes(100))
    assert as_bytes(read(indexed(tmp_path / "a.tar"))["jpg"]) == [b"A", b"B"]
    assert as_bytes(read_stream(stream(tmp_path / "a.tgz"))["jpg"]) == [b"A", b"B"]


@pytest.mark.parametrize("window", [300, 1536, 5000])
def test_samples_cross_the_windows_of_a_scan(rows_of, monkeypatch, window):
    monkeypatch.setattr(LocalFiles, "window_bytes", window)
    monkeypatch.setattr(scanning, "_UNPACKED_WINDOW_BYTES", window)
    rng = np.random.default_rng(window)
    payloads = [rng.bytes(size) for size in rng.integers(0, 3000, 40)]
    rows = rows_of(labelled_members(payloads, range(40)), tarfile.PAX_FORMAT)
    assert as_bytes(rows["jpg"]) == payloads and rows["cls"] == list(range(40))


def test_a_shard_rewritten_with_its_old_size_and_time_is_not_misread(tmp_path):
    path = write_tar(tmp_path / "a.tar", [("a.jpg", b"A" * 600), ("b.jpg", b"B")])
    source, before = indexed(path), path.stat()
    write_tar(path, [("a.jpg", b"C"), ("b.jpg", b"D" * 600)])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(BadRows, match="changed or cut") as caught:
        read(source)
    assert list(caught.value.reasons) == [0, 1]
    assert as_bytes(read(indexed(path))["jpg"]) == [b"C", b"D" * 600]


def test_a_member_over_the_limit_is_refused_from_its_header(tmp_path):
    info = tarfile.TarInfo("a.jpg")
    info.size = settings.max_record_bytes + 1
    (tmp_path / "a.tgz").write_bytes(gzip.compress(info.tobuf()))
    with pytest.raises(DataError, match="a.tgz, at byte 0: .*limit"):
        stream(tmp_path / "a.tgz")


def test_a_gzipped_shard_that_is_gone_is_no_sample_to_skip(tmp_path):
    shards = [gzipped(tmp_path / f"{name}.tar.gz", labelled_members([b"x"] * 20, range(20))) for name in "abc"]
    dataset = ds.WebDataset(shards)
    shards[1].unlink()
    with pytest.raises(DataError, match="b.tar.gz: the file is missing"):
        list(ds.Loader(dataset, on_error="skip"))


def test_compression_is_told_by_the_bytes_and_plain_shards_may_join_a_stream(tmp_path):
    plain, packed = write_tar(tmp_path / "a.tgz", [("a.jpg", b"A")]), gzipped(tmp_path / "b.tgz", [("b.png", b"B")])
    assert not is_compressed(LocalFiles([str(plain)])) and is_compressed(LocalFiles([str(plain), str(packed)]))
    assert as_bytes(read_stream(stream(plain, packed))["image"]) == [b"A", b"B"]


def test_a_stream_shuffles_its_shards_by_the_key(tmp_path):
    shards = [gzipped(tmp_path / f"{at}.tgz", labelled_members([b"A"], [at])) for at in range(8)]
    assert read_stream(stream(*shards), 1)["cls"] == list(range(8))
    first, again, other = (read_stream(stream(*shards, shuffle=True), key)["cls"] for key in (1, 1, 2))
    assert first == again != other and sorted(first) == list(range(8))


def test_the_public_shard_reads_as_the_webdataset_package_reads_it(shared, tmp_path):
    iterators = pytest.importorskip("webdataset.tariterators")
    data = (shared / "webdataset" / "sample.tgz").read_bytes()
    expected = list(iterators.group_by_keys(iterators.tar_file_expander([{"url": "", "stream": io.BytesIO(data)}])))
    (tmp_path / "a.tar").write_bytes(gzip.decompress(data))
    for rows in read_stream(stream(shared / "webdataset" / "sample.tgz")), read(indexed(tmp_path / "a.tar")):
        assert len(expected) == 90 and as_bytes(rows["png"]) == [sample["png"] for sample in expected]
        assert rows["cls"] == [int(sample["cls"]) for sample in expected]
