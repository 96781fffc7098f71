"""`ImageFolderDataset` on zip and tar archives, against the same folders unpacked."""

import os
import stat
import tarfile
import zipfile

import numpy as np
import pytest

import gpuloader as ds
from gpuloader.sources.folder import FolderSource
from tests.sources.annotated import put
from tests.sources.reading import images, read, write_tree

NAMES = ["dog/2.jpg", "dog/10.PNG", "cat/in/1.jpg", "cat/é 图.jpg", "Zebra/" + "z" * 120 + ".jpg"]
KINDS = ["stored.zip", "deflated.zip", "a.tar"]


def pack(folder, path, prefix=""):
    inside = sorted(folder.rglob("*"), reverse=True)
    if path.suffix == ".tar":
        with tarfile.open(path, "w") as archive:
            for each in inside:
                archive.add(each, prefix + str(each.relative_to(folder)), recursive=False)
        return path
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED * ("deflated" in path.name)) as archive:
        for number, each in enumerate(inside):
            method = None if number % 3 else zipfile.ZIP_STORED  # tools store what does not shrink
            archive.write(each, prefix + str(each.relative_to(folder)), method)
    return path


@pytest.mark.parametrize("prefix", ["", "./", "pets/", "archive/train/"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.filterwarnings("error")
def test_an_archive_is_the_dataset_that_its_folders_are(tmp_path, kind, prefix):
    folder = write_tree(tmp_path / "pets", [*NAMES, "__MACOSX/cat/._1.jpg", "cat/.DS_Store"])
    (folder / "ant").mkdir()  # an empty class takes a label
    put(folder / "dog/big.jpg", np.random.default_rng(0).integers(0, 9, 600_000, np.uint8).tobytes())
    unpacked, path, rows = FolderSource(folder), pack(folder, tmp_path / kind, prefix), [5, 0, 3, 3, 1, 4, 2]
    for source in (FolderSource(path), FolderSource(path)):  # the second from the saved index
        assert read(source, rows) == read(unpacked, rows) and source.class_indexing == unpacked.class_indexing
        assert source.names(np.array(rows)) == unpacked.names(np.array(rows))
        assert source.fingerprint() == unpacked.fingerprint()
    assert source.describe(3) == f"{path}/{prefix.lstrip('./')}dog/10.PNG"


@pytest.mark.parametrize("kind", KINDS)
def test_splits_and_tables_in_an_archive_are_told(tmp_path, kind):
    folder = write_tree(tmp_path / "a", [f"data/{split}/{name}" for split in ("train", "val") for name in NAMES])
    path = pack(folder, tmp_path / kind)
    with pytest.raises(ds.DataError, match=f"splits train, val. Pass one of them, such as {path}/data/train"):
        ds.ImageFolderDataset(path)
    assert images(FolderSource(path / "data/val", class_indexing={"cat": 0}))[1] == b"data/val/cat/in/1.jpg"
    with pytest.raises(ValueError, match="no folder 'val'. It holds data, data/train, data/val"):
        ds.ImageFolderDataset(path / "val")
    pack(write_tree(tmp_path / "b", ["images/1.jpg", "images/2.jpg", "labels.csv"]), path)
    with pytest.raises(ds.DataError, match="labels in labels.csv would be lost"):
        ds.ImageFolderDataset(path)
    pack(write_tree(tmp_path / "c", ["pets/cat/1.jpg", "pets/dog/1.jpg", "README.md", "cover.jpg"]), path)
    with pytest.warns(UserWarning, match="1 outside the class folders; 1 without one of the extensions"):
        assert ds.ImageFolderDataset(path).class_names == ["cat", "dog"]


def test_names_as_windows_and_macos_write_them(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("cat\\1.jpg", "1")
        archive.writestr("cafXX/2.jpg", "2")
    put(path, path.read_bytes().replace(b"XX", "é".encode()))  # UTF-8, with no flag to say so
    assert ds.ImageFolderDataset(path).class_names == ["café", "cat"]


def test_links_in_a_tar_lead_to_their_files(tmp_path):
    folder = write_tree(tmp_path / "a", ["cat/1.jpg", "dog/1.jpg"])
    os.link(folder / "cat/1.jpg", folder / "cat/2.jpg")
    os.symlink("../cat/1.jpg", folder / "dog/2.jpg")
    os.symlink("../../elsewhere.jpg", folder / "dog/3.jpg")
    source = FolderSource(pack(folder, tmp_path / "a.tar"))
    assert images(source, range(4)) == [b"cat/1.jpg", b"cat/1.jpg", b"dog/1.jpg", b"cat/1.jpg"]
    with pytest.raises(ds.DataError, match="it is a link"):
        images(source, [4])


@pytest.mark.parametrize("target", ["cat", "../elsewhere"])
@pytest.mark.parametrize("kind", ["a.tar", "a.zip"])
def test_a_class_that_was_packed_as_a_link_is_not_left_out(tmp_path, kind, target):
    folder = write_tree(tmp_path / "a", ["cat/1.jpg", "dog/1.jpg"])
    if kind == "a.tar":
        os.symlink(target, folder / "ant")
    path = pack(folder, tmp_path / kind, "pets/")
    if kind == "a.zip":  # as `zip -y` writes it
        with zipfile.ZipFile(path, "a") as archive:
            (link := zipfile.ZipInfo("pets/ant")).external_attr = (stat.S_IFLNK | 0o777) << 16
            archive.writestr(link, target)
    with pytest.raises(ds.DataError, match=r"links ant cannot be followed.*tar -h"):
        ds.ImageFolderDataset(path)


@pytest.mark.parametrize("kind", KINDS[:2])
def test_a_damaged_member_of_a_zip_is_named_and_can_be_skipped(tmp_path, kind):
    path = pack(write_tree(tmp_path / "a", NAMES), tmp_path / kind)
    with zipfile.ZipFile(path) as archive:
        start = archive.getinfo("dog/10.PNG").header_offset + 30 + len("dog/10.PNG")
    data = bytearray(path.read_bytes())
    data[start + 4] ^= 1
    with ds.Loader(ds.ImageFolderDataset(put(path, data)), on_error="skip") as loader:
        assert len(list(loader)) == 4
        assert f"{path}/dog/10.PNG" in str(loader.skipped) and "checksum" in str(loader.skipped)


@pytest.mark.parametrize("kind", KINDS)
def test_a_cut_or_changed_archive_is_never_a_smaller_dataset(tmp_path, kind):
    path = pack(write_tree(tmp_path / "a", NAMES), tmp_path / kind)
    whole, dataset = path.read_bytes(), ds.ImageFolderDataset(path)
    end = len(whole.rstrip(b"\0"))
    for size in {0, 3, end - 2, *range(128, end, 128)}:
        with pytest.raises(ds.DataError, match=f"{kind} is cut short"):
            ds.ImageFolderDataset(put(path, whole[:size]))
    with pytest.raises(ds.DamagedSampleError, match="changed or cut"):
        list(dataset)


def test_archives_that_cannot_be_read_in_place_say_so(tmp_path):
    with tarfile.open(tmp_path / "a.tgz", "w:gz") as archive:
        archive.add(write_tree(tmp_path / "a", NAMES), "a")
    with pytest.raises(ds.DataError, match="compressed as a whole"):
        ds.ImageFolderDataset(tmp_path / "a.tgz")
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("cat/1.jpg", "1")
    with pytest.raises(ds.DataError, match="another method than deflate"):
        ds.ImageFolderDataset(tmp_path / "a.zip")


def test_a_member_that_would_unpack_past_the_limit_takes_no_memory(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("cat/1.jpg", bytes(1 << 20))
    ds.config.set_max_record_bytes(1 << 16)
    with pytest.raises(ds.DataError, match="more than the limit"):
        FolderSource(path).read(np.array([0]), None)
