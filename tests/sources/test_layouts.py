"""Folders and record files, laid out as people have them, give the right samples and labels or say why not."""

import gzip
import warnings

import numpy as np
import pytest

import gpuloader as ds
from gpuloader.core.settings import settings
from gpuloader.sources.records import tar_samples
from gpuloader.storage import scanning
from gpuloader.storage.spans import LocalFiles
from tests.records import tar_bytes, write_tar, write_tfrecord
from tests.sources.reading import write_tree

pytestmark = pytest.mark.filterwarnings("error")


def rows(dataset):
    return list(ds.Loader(dataset, as_dict=True, output_numpy=True))


def tree(root, folders, files=()):
    """Two images in each folder."""
    return write_tree(root, [*(f"{folder}/{n}.jpg" for folder in folders.split() for n in range(2)), *files])


# Folders


@pytest.mark.parametrize(
    ("folders", "files", "message"),
    [
        ("train/cat train/dog val/cat test1", [], "splits test1, train, val"),
        ("seg_train/cat seg_test/cat seg_pred", [], "splits seg_pred, seg_test, seg_train"),
        ("TrainSet/cat ValSet/cat extra", [], "splits TrainSet, ValSet. Pass one of them, such as .*TrainSet"),
        ("train/cat train/dog spare/cat spare/dog", [], "splits spare, train"),
        ("fold1/cat fold2/cat", [], "splits fold1, fold2"),
        ("train test", [], "splits test, train. ImageListDataset"),
        ("train_images test_images", ["train.csv"], "splits"),
        ("train", [], "splits train"),
        ("photos/cat photos/dog", [], "same label.*pass .*/photos\\."),
        ("a/b/cat a/b/dog", ["notes/a.txt"], "same label.*pass .*/a/b\\."),
        ("photos/cat photos/dog", ["photos/cover.jpg"], "same label"),
        ("images", ["val_annotations.txt"], "labels in val_annotations.txt.*ImageListDataset"),
        ("images", ["labels/0.txt"], "labels in labels/0.txt"),
        ("images_001 images_002", ["entries.csv"], "labels in entries.csv"),
        ("images masks", [], "annotations in masks"),
    ],
)
def test_folders_that_are_not_classes_are_refused_unless_named(tmp_path, folders, files, message):
    tree(tmp_path, folders, files)
    with pytest.raises(ds.DataError, match=f"{message}.*class_indexing"):
        ds.ImageFolderDataset(tmp_path)
    first = folders.split()[0].partition("/")[0]
    with pytest.warns(UserWarning, match="lacks: absent|left out"):
        chosen = ds.ImageFolderDataset(tmp_path, class_indexing={first: 7, "absent": 8})
    assert {int(row["label"]) for row in rows(chosen)} == {7}


@pytest.mark.parametrize(
    ("folders", "files"),
    [
        ("face", ["README.txt", "face/0.txt"]),
        ("test", []),
        ("bus train", ["classes.txt"]),
        ("bullet_train freight_train", []),
        ("bullet_train cat test_tube", []),
        ("n01/images n02/images", ["n01/boxes.txt"]),
        ("cat_images dog_images", ["classes.txt"]),
        ("class0 class1", ["labels.csv"]),
        ("mask no_mask", []),
        ("0 1 2", []),
        ("01 02 03", []),
        ("0000045 0000099", []),
    ],
)
def test_real_classes_keep_their_labels(tmp_path, folders, files):
    warnings.filterwarnings("ignore", ".*files were left out")
    found = rows(ds.ImageFolderDataset(tree(tmp_path, folders, files), shuffle=False))
    assert [row["label"] for row in found] == np.arange(len(folders.split())).repeat(2).tolist()


@pytest.mark.parametrize(("numbers", "example"), [(range(12), "'10' is label 2"), ([0, 1, 3], "'3' is label 2")])
def test_numbered_classes_that_get_other_numbers_are_reported(tmp_path, numbers, example):
    names = list(map(str, numbers))
    tree(tmp_path, " ".join(names))
    with pytest.warns(UserWarning, match=f"{example}.*class_indexing"):
        assert ds.ImageFolderDataset(tmp_path).class_names == sorted(names)
    numbered = ds.ImageFolderDataset(tmp_path, class_indexing={name: int(name) for name in names})
    assert all(row["image"].tobytes().startswith(b"%d/" % row["label"]) for row in rows(numbered))


# Dots in the names of tar members


@pytest.fixture(params=["a.tar", "a.tgz"])
def samples(request, tmp_path, monkeypatch):
    """Reads members that hold their own names, or as labels their names' lengths."""
    monkeypatch.setattr(LocalFiles, "window_bytes", 3000)
    monkeypatch.setattr(scanning, "_UNPACKED_WINDOW_BYTES", 3000)

    def samples(names, columns=None):
        data = tar_bytes([(name, (str(len(name)) if name.endswith("cls") else name).encode()) for name in names])
        (tmp_path / request.param).write_bytes(gzip.compress(data) if request.param == "a.tgz" else data)
        found = rows(ds.WebDataset(tmp_path / request.param, columns))
        return [{name: v.tobytes().decode() if np.ndim(v) else v for name, v in row.items()} for row in found]

    return samples


KEYS = {
    "few": [f"img{n}.V2" if n in (3, 27) else f"img{n}" for n in range(30)],
    "most": [f"img{n}.v2" if n % 3 else f"img{n}" for n in range(30)],
    "all": [f"d/img{n}_jpg.rf.{n * 7919:x}" for n in range(30)],
    "copies": [*map(str, range(8)), "a", "a.flip", "a.1.5"],
}


@pytest.mark.parametrize("keys", KEYS.values(), ids=KEYS)
@pytest.mark.parametrize("columns", [None, ["__key__", "jpg", "cls"]])
def test_dots_in_a_samples_name_lose_no_sample(samples, keys, columns):
    found = samples(sorted(f"{key}.{ending}" for key in keys for ending in ("cls", "jpg")), columns)
    expected = [{"__key__": key, "jpg": f"{key}.jpg", "cls": len(key) + 4} for key in keys]
    expected = [{name: row[name] for name in columns or ("jpg", "cls")} for row in expected]
    assert sorted(found, key=str) == sorted(expected, key=str)


def test_dotted_names_and_extensions_of_two_parts_go_together(samples):
    found = samples([f"{n}.{n}5.{ending}" for n in range(5) for ending in ("jpg", "seg.png")])
    assert found == [{"jpg": f"{n}.{n}5.jpg", "seg.png": f"{n}.{n}5.seg.png"} for n in range(5)]


def test_numbers_after_a_dot_are_samples_or_columns_as_columns_list_says(samples):
    names = [f"{animal}.{n}.jpg" for animal in ("cat", "dog") for n in range(5)]
    with pytest.raises(ds.DataError, match=r"several dots.*columns_list=\['jpg'\]"):
        samples(names)
    assert [row["jpg"] for row in samples(names, ["jpg"])] == names
    assert [row["1.jpg"] for row in samples(names, ["0.jpg", "1.jpg"])] == ["cat.1.jpg", "dog.1.jpg"]
    frames = [f"{clip}.{ending}" for clip in "ab" for ending in ("0.jpg", "1.jpg", "2.jpg", "json")]
    assert [list(row.values()) for row in samples(frames)] == [frames[:4], frames[4:]]


@pytest.mark.parametrize("limit", ["members", "bytes"])
def test_a_run_of_numbered_names_may_be_larger_than_any_record(samples, monkeypatch, limit):
    if limit == "members":
        monkeypatch.setattr(tar_samples, "_MOST_MEMBERS", 20)
    else:
        settings.max_record_bytes = 40_000
    keys = [f"cat.{n}" for n in range(300)]
    found = samples([f"{key}.{ending}" for key in keys for ending in ("jpg", "cls")], ["jpg", "cls"])
    assert found == [{"jpg": f"{key}.jpg", "cls": len(key) + 4} for key in keys]


@pytest.mark.parametrize("columns", [None, ["png", "json"]])
@pytest.mark.parametrize("odd", ["3.mask.png", "info.v1.json"])
def test_a_dotted_member_that_is_no_whole_sample_is_reported(samples, columns, odd):
    with pytest.warns(UserWarning, match=f"left out: \\*.{odd.partition('.')[2]}.*dots"):
        found = samples(sorted([odd, *(f"{n}.{ending}" for n in range(5) for ending in ("png", "json"))]), columns)
    assert found == [{"png": f"{n}.png", "json": f"{n}.json"} for n in range(5)]


# Folders of record files


def shards(folder, names):
    for label, name in enumerate(names):
        write_tfrecord(folder / name, [{"label": [label]}])
    for name in ("dataset_info.json", "features.json", "label.labels.txt", "LICENSE"):
        (folder / name).write_text("{}")


@pytest.mark.parametrize("stem", ["pets-train.tfrecord", "train"])
@pytest.mark.parametrize("pattern", ["", "*"])
def test_tensorflows_shards_are_found_among_their_side_files(tmp_path, stem, pattern):
    shards(tmp_path, [f"{stem}-0000{n}-of-00002" for n in range(2)])
    assert [row["label"].item() for row in rows(ds.TFRecordDataset(tmp_path / pattern))] == [0, 1]


def test_the_files_of_several_splits_are_mixed_only_when_listed(tmp_path):
    shards(tmp_path, [f"pets-{split}.tfrecord-00000-of-00001" for split in ("test", "train")])
    for place in (tmp_path, tmp_path / "*"):
        with pytest.raises(ValueError, match="several splits, such as pets-test.*pets-train"):
            ds.TFRecordDataset(place)
    assert len(ds.TFRecordDataset(tmp_path / "*train*")) == 1
    assert len(ds.TFRecordDataset([tmp_path / "*train*", tmp_path / "*test*"])) == 2


@pytest.mark.parametrize("pattern", ["*/*.tfrecord", "**/*.tfrecord"])
def test_a_glob_does_not_mix_the_folders_of_several_splits(tmp_path, pattern):
    for split in ("test", "train"):
        (tmp_path / split).mkdir()
        shards(tmp_path / split, ["0000.tfrecord", "0001.tfrecord"])
    with pytest.raises(ValueError, match="several splits, such as test/0000.tfrecord.*train/0000.tfrecord"):
        ds.TFRecordDataset(tmp_path / pattern)
    assert len(ds.TFRecordDataset(tmp_path / "train/*.tfrecord")) == 2
    assert len(ds.TFRecordDataset(tmp_path / "{train,test}/*.tfrecord")) == 4


def test_a_shard_for_each_class_is_no_mixture_of_splits(tmp_path):
    for name in ("bullet_train", "test_tube", "cat", "dog"):
        write_tar(tmp_path / f"{name}.tar", [("0.jpg", b"A")])
    assert len(ds.WebDataset(tmp_path)) == 4


# Detection records

OBJECTS = [[b"cat"], [b"dog", b"horse", b"cat"], [], [b"fox", b"owl"]]


@pytest.mark.parametrize("omit", [False, True])
def test_none_one_or_many_objects_pad_into_a_batch(tmp_path, omit):
    examples = [{"image": [b"jpeg"], "text": names, "x": [0.5] * len(names)} for names in OBJECTS]
    examples = [{name: values for name, values in each.items() if values or not omit} for each in examples]
    [batch] = rows(ds.TFRecordDataset(write_tfrecord(tmp_path / "a.tfrecord", examples)).padded_batch(4))
    assert batch["x"].tolist() == [[0.5, 0, 0], [0.5, 0.5, 0.5], [0, 0, 0], [0.5, 0.5, 0]]
    assert [list(filter(None, row)) for row in batch["text"].tolist()] == OBJECTS


def test_features_of_objects_are_lists_even_if_the_first_records_have_one(tmp_path):
    name = "image/object/class/text"
    examples = [{name: [b"cat"], "id": [0]}] * 70 + [{name: [b"a", b"b"], "id": [0]}, {"id": [0]}]
    found = rows(ds.TFRecordDataset(write_tfrecord(tmp_path / "a.tfrecord", examples)))
    assert [row[name].tolist() for row in found[-3:]] == [[b"cat"], [b"a", b"b"], []]


def test_only_a_stated_shape_of_any_length_lets_a_lone_value_be_absent(tmp_path):
    path = write_tfrecord(tmp_path / "a.tfrecord", [{"image": [b"A"]}] * 70 + [{"image": [b"B"], "x": [1]}] * 9 + [{}])

    def read(*column):
        schema = ds.Schema()
        schema.add_column(*column)
        return [row[column[0]].tolist() for row in rows(ds.TFRecordDataset(path, schema))]

    assert read("x", "int64", [-1]) == [[]] * 70 + [[1]] * 9 + [[]]
    for column in [("x", "int64"), ("x", "int64", []), ("image", "uint8", [-1])]:
        with pytest.raises(ds.DamagedSampleError, match=f"no feature '{column[0]}'"):
            read(*column)


# Labels for torch


def test_whole_numbers_of_tables_suit_cross_entropy(tmp_path):
    torch, pa = pytest.importorskip("torch"), pytest.importorskip("pyarrow")
    (tmp_path / "a.csv").write_text("length,species\n0.5,0\n1.5,2\n")
    table = pa.table({"length": pa.array([0.5, 1.5], "float32"), "label": pa.array([0, 2], "int32")})
    pytest.importorskip("pyarrow.parquet").write_table(table, tmp_path / "a.parquet")
    for dataset in ds.CSVDataset(tmp_path / "a.csv", column_defaults=[0.0, 0]), ds.ParquetDataset(tmp_path):
        [(lengths, labels)] = ds.Loader(dataset.batch(2), framework="torch")
        assert (lengths.dtype, labels.dtype, labels.tolist()) == (torch.float32, torch.int64, [0, 2])


def test_a_glob_passes_over_what_sparks_tasks_left_behind(tmp_path):
    (tmp_path / "_temporary/0").mkdir(parents=True)
    for folder in (tmp_path, tmp_path / "_temporary/0"):
        shards(folder, ["part-0.tfrecord"])
    once = len(ds.TFRecordDataset(tmp_path / "part-0.tfrecord"))
    assert len(ds.TFRecordDataset(tmp_path / "**/*.tfrecord")) == once
    assert len(ds.TFRecordDataset(tmp_path / "_temporary/*/*.tfrecord")) == once


@pytest.mark.parametrize("name", ["train-0000{0}-of-00010-ab{0}f.tfrecord", "train-{1}-of-10.tfrecord"])
def test_a_whole_set_may_have_hashes_or_unpadded_numbers(tmp_path, name):
    shards(tmp_path, names := [name.format(number, number + 1) for number in range(10)])
    assert len(ds.TFRecordDataset(tmp_path)) == 10
    (tmp_path / names[3]).unlink()
    with pytest.raises(ValueError, match="only 9 of the shards"):
        ds.TFRecordDataset(tmp_path)


def test_a_numbered_set_that_lacks_shards_is_not_taken_for_the_whole(tmp_path):
    shards(tmp_path, [f"pets.tfrecord-0000{n}-of-00003" for n in (0, 2)])
    for pattern in ("", "pets*", "*-of-00003", "pets.tfrecord-?????-*"):
        with pytest.raises(ValueError, match=r"only 2 of the shards pets.tfrecord-\?{5}-of-00003.*list of the files"):
            ds.TFRecordDataset(tmp_path / pattern)
    with pytest.raises(ValueError, match="only 2 of the shards"):
        ds.TFRecordDataset(f"{tmp_path.as_uri()}/pets*")
    for chosen in ("pets.tfrecord-0000[02]*", "pets.tfrecord-0000{0,2}-of-00003", "pets.tfrecord-0000?-*"):
        assert len(ds.TFRecordDataset(tmp_path / chosen)) == 2
    assert len(ds.TFRecordDataset(sorted(tmp_path.glob("pets*")))) == 2


def test_a_numbered_set_may_be_spread_over_folders(tmp_path):
    for number, disk in enumerate("ab"):
        (tmp_path / disk).mkdir()
        shards(tmp_path / disk, [f"pets.tfrecord-0000{number}-of-00002"])
    for place in ([tmp_path / "a", tmp_path / "b"], tmp_path / "{a,b}/pets*", tmp_path / "*/pets*"):
        assert len(ds.TFRecordDataset(place)) == 2
