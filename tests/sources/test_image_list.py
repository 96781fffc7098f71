"""`ImageListDataset`. Each file holds its own name."""

import json

import numpy as np
import pytest

import gpuloader as ds
from tests.sources.annotated import put, rows
from tests.sources.reading import write_tree

pytestmark = pytest.mark.filterwarnings("error:ImageListDataset")
IDS = ["007", "010", "003"]
FILES = [f"train/{id}.jpg" for id in IDS]


def found(dataset):
    """Each column's values, with the files' names for the images."""
    read = rows(dataset)
    columns = {name: [row[name].tolist() for row in read] for name in dataset.get_col_names()}
    return columns | {"image": [bytes(data).decode() for data in columns["image"]]}


@pytest.fixture
def root(tmp_path):
    return write_tree(tmp_path / "data", FILES + [f"test/{id}.jpg" for id in IDS])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("train.csv", "id,breed\n007,pug\n010,akita\n003,pug\n"),
        ("trainLabels.csv", "\ufeffLabel, Image ID\r\npug, 7\r\n\r\nakita, 10\r\npug, 3"),
        ("train.csv", ",id,class\n0,007,pug\n1,010,akita\n2,003,pug\n"),
        ("a.csv", "train/007.jpg,pug\ntrain/010.jpg,akita\ntrain/003.jpg,pug\n"),
        ("a.csv", "file,y\ntrain\\007.JPG,pug\n./train/010.jpg , akita\n{root}/train/003,pug\n"),
        ("train.tsv", "file_name\tcategory\n007.jpg\tpug\n010.jpg\takita\n003.jpg\tpug\n"),
        ("a.txt", "train/007.jpg pug\ntrain/010.jpg\takita\n\ntrain/003.jpg   pug\n"),
        ("train.txt", "007 pug\n010 akita\n003 pug\n"),
        ("train/a.csv", "007,pug\n010,akita\n003,pug\n"),
        (
            "train.jsonl",
            "".join(f'{{"id": {id}, "label": "{name}"}}\n' for id, name in [(7, "pug"), (10, "akita"), (3, "pug")]),
        ),
    ],
)
def test_a_table_as_people_save_it(root, name, text):
    dataset = ds.ImageListDataset(put(root / name, text.replace("{root}", str(root))))
    assert found(dataset.project(["image", "label"])) == {"image": FILES, "label": [1, 0, 1]}
    assert dataset.class_names == ["akita", "pug"] and dataset.output_types()[1] == np.int32


def test_lists_and_data_frames(root):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"id": [1, 7, 10, 3], "label": pd.Categorical(["ant", "pug", "akita", "pug"])}).iloc[1:]
    paths, names, expected = [root / file for file in FILES], list(frame["label"]), {"image": FILES, "label": [1, 0, 1]}
    assert found(ds.ImageListDataset(frame, root / "train")) == expected
    assert found(ds.ImageListDataset(zip(paths, names, strict=True))) == expected
    assert found(ds.ImageListDataset({"x": FILES, "y": np.array([1, 0, 1])}, root)) == expected
    assert found(ds.ImageListDataset(pd.DataFrame(zip(FILES, names, strict=True)), root)) == expected
    assert found(ds.ImageListDataset(frame.to_dict("records"), root / "train")) == expected
    for source in (paths, pd.Series(paths), np.array(list(map(str, paths)))):
        assert found(ds.ImageListDataset(source)) == {"image": FILES}
    with pytest.raises(ds.DataError, match="1 of the labels .* are missing: row 1"):
        ds.ImageListDataset(pd.DataFrame({"id": IDS, "label": ["a", None, "b"]}), root / "train")


def test_folders_and_patterns_have_no_labels(root):
    assert found(ds.ImageListDataset(root / "train")) == {"image": sorted(FILES)}
    assert found(ds.ImageListDataset(f"{root}/*/00*.jpg"))["image"] == [
        "test/003.jpg",
        "test/007.jpg",
        *sorted(FILES)[:2],
    ]
    write_tree(root, ["train/._003.jpg", "train/004.heic"])
    for source in (root / "train", root / "train/*"):
        with pytest.warns(UserWarning, match="1 files that are no images were left out: .*004.heic"):
            assert len(ds.ImageListDataset(source)) == 3


def test_other_columns_keep_their_values(root):
    text = "image,label,age,score,zip,note,mask\n" + "".join(
        f"{id}.jpg,{row + 5},{row},{score},0{row},n{row},m/{id}.png\n"
        for row, (id, score) in enumerate(zip(IDS, ["0.1", "n/a", "2"], strict=True))
    )
    dataset = ds.ImageListDataset(put(root / "train.csv", text))
    columns = found(dataset)
    assert list(columns) == ["image", "label", "age", "score", "zip", "note", "mask"] and columns["image"] == FILES
    assert (columns["label"], columns["age"], columns["zip"]) == ([5, 6, 7], [0, 1, 2], ["00", "01", "02"])
    np.testing.assert_equal(columns["score"], [0.1, np.nan, 2])
    assert dataset.class_names == []
    chosen = found(ds.ImageListDataset(root / "train.csv", label_column="age"))
    assert (chosen["label"], chosen["label_column"]) == ([0, 1, 2], [5, 6, 7])


@pytest.mark.parametrize(
    ("labels", "expected", "dtype"),
    [
        (["1.0", "-1", "02"], [1, -1, 2], np.int32),
        (["0.5", "2", "1e1"], [0.5, 2, 10], np.float32),
        (["1 0", "0 1", "1 1"], [[1, 0], [0, 1], [1, 1]], np.int32),
        (["great dane", "7", "akita"], [2, 0, 1], np.int32),
    ],
)
def test_kinds_of_labels(root, labels, expected, dtype):
    dataset = ds.ImageListDataset(put(root / "a.txt", "\n".join(map(" ".join, zip(FILES, labels, strict=True)))))
    assert found(dataset)["label"] == expected and dataset.output_types()[1] == dtype


def test_several_names_in_a_row_and_class_indexing(root):
    lines = [{"file": file, "labels": names} for file, names in zip(FILES, [["b", "a"], [], ["c"]], strict=True)]
    file = put(root / "a.jsonl", "\n".join(map(json.dumps, lines)))
    assert found(ds.ImageListDataset(file))["label"] == [[1, 0], [], [2]]
    assert found(ds.ImageListDataset(file, class_indexing={"a": 9})) == {"image": FILES[:2], "label": [[9], []]}


def test_the_tables_name_tells_the_folder_or_it_is_asked_for(root):
    text = "id,label\n007,0\n010,0\n003,0\n"
    assert found(ds.ImageListDataset(put(root / "sample_submission.csv", text)))["image"][0] == "test/007.jpg"
    with pytest.raises(ds.DataError, match="several folders .*test, train. Pass the right one as root"):
        ds.ImageListDataset(put(root / "labels.csv", text))
    (root / "train/010.jpg").unlink()
    with pytest.raises(ds.DataError, match=r"1 of the 3 images .*'010' \(line 3\)"):
        ds.ImageListDataset(put(root / "train.csv", text))


def test_images_in_class_folders_are_found_by_their_names(tmp_path):
    files = ["imgs/c0/a b.jpg", "imgs/c0/c.jpg", "imgs/c0/d.jpg", "imgs/c1/e.jpg"]
    table = put(write_tree(tmp_path, files) / "list.txt", "a b.jpg 0\nc.jpg 0\nd.jpg 0\ne.jpg 1")
    assert found(ds.ImageListDataset(table)) == {"image": files, "label": [0, 0, 0, 1]}


def test_numbered_files_do_not_make_a_column_of_numbers_the_paths(tmp_path):
    write_tree(tmp_path, [f"{row}.png" for row in range(4)])
    table = put(tmp_path / "a.csv", "Unnamed: 0,digit,id\n0,1,3\n1,0,2\n2,1,0\n3,0,1\n")
    columns = found(ds.ImageListDataset(table))
    assert (columns["image"], columns["label"]) == (["3.png", "2.png", "0.png", "1.png"], [1, 0, 1, 0])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (
            "id,label\n007,a\n8,a\n010,b\n9,b\n,b\n003,a\n003,a",
            {},
            r"3 of the 7 .*'8' \(line 3\), '9' \(line 5\), '' \(line 6",
        ),
        ("id,age,sex\n007,3,f", {}, r"which of the columns \['age', 'sex'\].*label_column"),
        ("left,right\n007.jpg,010.jpg", {}, r"which of the columns \['left', 'right'\].*path_column"),
        ("id,caption\n" + "".join(f"007,text {row}\n" for row in range(30)), {}, "label_column=False"),
        ("id,label\n007,1\n010,\n003,NA", {}, "2 of the labels .* missing: line 3, line 4"),
        ('id,label\n007,"1,5"\n010,"2,5"', {}, "line 2 has '1,5'"),
        ("id,label\n007,1\n010,2\n003,?", {}, "line 4 has '?'"),
        ("id,label\n007,999\n010,1.000", {}, "'1.000' on line 3 .*thousands"),
        ("id,label\n007,999\n010,1 000", {}, "'1 000' on line 3 .*thousands"),
        ("id,label\n007,Cat\n010,cat", {}, "'Cat' and 'cat'"),
        ("id;label\n007;1", {}, "field_delim=';'"),
        ("007,cat\n010,dog", {}, "no header, as '007' is an image"),
        ("id,label\n", {}, "lists no image"),
        ("id,label\n007,1", {"path_column": "file"}, "the columns of .* are"),
        ("id\n007", {"class_indexing": {"a": 1}}, "needs labels"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_what_is_wrong_or_not_plain_is_said(root, text, options, message):
    with pytest.raises(ValueError, match=message):
        ds.ImageListDataset(put(root / "train.csv", text), **options)


def test_an_id_that_fits_two_files_is_refused(root):
    write_tree(root, ["train/007.png"])
    with pytest.raises(ds.DataError, match="'007' .*007.jpg, 007.png"):
        ds.ImageListDataset(IDS, root / "train")


def test_a_state_resumes_when_a_column_named_label_is_kept_as_text(root):
    table = put(root / "a.csv", "file,label\ntrain/007.jpg,pug\ntrain/010.jpg,akita\n")
    first, second = (ds.Loader(ds.ImageListDataset(table, label_column=False)) for _ in range(2))
    next(batches := iter(first))
    second.load_state_dict(first.state_dict())
    assert [str(label) for _, label in second] == [str(label) for _, label in batches] == ["akita"]


def test_a_renamed_column_takes_no_others_place(root):
    table = {"file": FILES[:1], "image": ["a"], "image_column": ["b"], "label": [1]}
    columns = found(ds.ImageListDataset(table, root, path_column="file"))
    assert (columns["image_column"], columns["image_column_column"]) == (["a"], ["b"])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([[1, None], [2, 3]], "1 of .* are missing: row 0"),
        ([{"bbox": [[1, 2, 3, 4]]}, {"bbox": []}], "no names or numbers"),
        ([[[1, 2]], [[3, 4]]], "no names or numbers"),
        (["[1, 2]", "[]"], "no names or numbers"),
        (["['cat', 'dog']", "['cat']"], "no names or numbers"),
        (["[0. 1.]", "[1. 0.]"], "no names or numbers"),
    ],
)
def test_labels_that_are_structures_are_not_numbered_as_names(root, labels, message):
    with pytest.raises(ds.DataError, match=message):
        ds.ImageListDataset({"file": FILES[:2], "label": labels}, root)


@pytest.mark.parametrize(("name", "head", "separator"), [("a.txt", "", " "), ("a.csv", "image,label\n", ",")])
def test_the_paths_of_masks_are_not_numbered_as_classes(root, name, head, separator):
    (root / name).write_text(head + "".join(f"train/{id}.jpg{separator}masks/{id}.png\n" for id in IDS))
    with pytest.raises(ds.DataError, match="are images, such as 'masks/003.png'. SegmentationDataset"):
        ds.ImageListDataset(root / name)
    kept = found(ds.ImageListDataset(root / name, label_column=False))
    assert kept == {"image": FILES, "label": [f"masks/{id}.png" for id in IDS]}


def test_names_in_brackets_are_names(root):
    dataset = ds.ImageListDataset({"file": FILES[:2], "label": ["[unknown]", "(none)"]}, root)
    assert dataset.class_names == ["(none)", "[unknown]"]


def test_long_ids_beside_gaps_are_not_rounded(root):
    pd = pytest.importorskip("pandas")
    ids, paths = [2**53 + 1, None, 5], [str(root / file) for file in FILES]
    frame = pd.DataFrame({"path": paths, "label": 0, "post": pd.array(ids, "Int64"), "few": pd.array([1, None, 5])})
    for table in (frame, {"path": paths, "label": [0] * 3, "post": ids, "few": [1, None, 5]}):
        columns = found(ds.ImageListDataset(table, shuffle=False))
        assert columns["post"] == ["9007199254740993", "", "5"]
        np.testing.assert_array_equal(columns["few"], [1, np.nan, 5])
