"""`YoloDataset`."""

import numpy as np
import pytest

import gpuloader as ds
from gpuloader import vision
from tests.sources.annotated import photo, put, rows, write_yolo

BOX = "1 0.25 0.5 0.25 0.5\n"


def test_boxes_labels_and_images_without_objects(backend, tmp_path):
    dataset = ds.YoloDataset(write_yolo(tmp_path, [BOX + "0 0.5 0.5 1 1", "", None]), decode=True)
    assert dataset.get_col_names() == ["image", "boxes", "labels"] and dataset.class_names == ["cat", "dog"]
    [batch] = rows(dataset.map(vision.HorizontalFlip()).batch(3))
    assert batch["boxes"].counts == [2, 0, 0] and batch["labels"].values.tolist() == [1, 0]
    assert batch["boxes"].values.tolist() == [[0.75, 0.5, 0.25, 0.5], [0.5, 0.5, 1, 1]]


def test_labels_are_for_the_upright_image(tmp_path):
    file = write_yolo(tmp_path, ["1 0.1 0.2 0.5 0.2 0.5 0.4 0.1 0.4"])
    put(tmp_path / "images/train/0.jpg", photo(30, 40, orientation=6))
    [row] = rows(ds.YoloDataset(file, decode=True, columns_list=["image", "boxes", "masks", "outlines"]))
    expected = np.zeros((1, 40, 30))
    expected[:, 8:16, 3:15] = 1
    np.testing.assert_array_equal(row["masks"], expected)
    np.testing.assert_allclose(row["boxes"], [[0.3, 0.3, 0.4, 0.2]], 1e-6)
    np.testing.assert_allclose(row["outlines"][0, :4].ravel(), [0.1, 0.2, 0.5, 0.2, 0.5, 0.4, 0.1, 0.4], 1e-6)


@pytest.mark.parametrize("visibility", [[], [2]])
def test_key_points_swap_sides_in_a_flip(tmp_path, visibility):
    points = np.array([[0.25, 0.5, *visibility], [0.375, 0.75, *visibility]])
    settings = f"names: {{0: cat, 1: dog}}\nkpt_shape: [2, {2 + len(visibility)}]\nflip_idx: [1, 0]\n"
    file = write_yolo(tmp_path, [f"{BOX.strip()} {' '.join(map(str, points.ravel()))}", None], settings)
    dataset = ds.YoloDataset(file, decode=True, columns_list=["image", "boxes", "keypoints"])
    one, none = rows(dataset.map(vision.HorizontalFlip()))
    assert one["keypoints"].tolist() == [[[0.625, 0.75, *visibility], [0.75, 0.5, *visibility]]]
    assert none["keypoints"].shape == (0, *points.shape)


@pytest.mark.parametrize(
    ("place", "settings"),
    [
        ("data.yaml", "path: .\nval: images/train"),
        ("data.yaml", "path: /home/someone/else\nval: images\\train"),
        ("data.yaml", "val: ../images/train\ntest:"),
        ("data.yaml", "valid: [images/train, images/train/]"),
        ("data.yaml", "val: list.txt"),
        ("settings/data.yaml", "path: ..\nval: images/train\ndownload: exit 1"),
        ("settings/data.yaml", "val: ../images/train"),
    ],
)
def test_the_ways_to_name_a_splits_images(tmp_path, place, settings):
    write_yolo(tmp_path, [BOX, "\ufeff0.0  0.5\t0.5 1 1\r\n\r\n"])
    put(tmp_path / "list.txt", "./images/train/0.jpg\r\n\r\nimages\\train\\1.jpg")
    dataset = ds.YoloDataset(put(tmp_path / place, settings + "\nnames: [no, 007]\nnc: 2"), "val")
    assert [row["labels"].tolist() for row in rows(dataset)] == [[1], [0]] and dataset.class_names == ["no", "007"]


def test_edited_added_and_removed_files_are_noticed(tmp_path):
    file = write_yolo(tmp_path, [BOX, None])

    def labels():
        return [row["labels"].tolist() for row in rows(ds.YoloDataset(file))]

    assert labels() == [[1], []]
    put(tmp_path / "labels/train/0.txt", "0" + BOX[1:])
    assert labels() == [[0], []]
    put(tmp_path / "labels/train/1.txt", BOX)
    assert labels() == [[0], [1]]
    (tmp_path / "images/train/0.jpg").unlink()
    with pytest.warns(UserWarning, match="1 label files have no image: .*0.txt"):
        assert labels() == [[1]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("2 0.5 0.5 0.1 0.1", "class 2 is out of range"),
        ("-1 0.5 0.5 0.1 0.1", "whole number from 0"),
        ("cat 0.5 0.5 0.1 0.1", "whole number from 0"),
        ("0 0.5 0.5 -0.1 0.1", "inside out"),
        ("0 0.5 nan 0.1 0.1", "not finite"),
        ("0 20 15 10 10", "shares of the image's sides"),
        ("0 1.3 0.5 0.1 0.1", "outside the image"),
        ("0 0,5 0,5 0,1 0,1", "must be a list of numbers"),
        ("0 0.5 0.5 0.1 0.1 0.93", "5 numbers after the class"),
        ("0", "0 numbers after the class"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    named = f"1.jpg: line 2 of .*labels/train/1.txt: .*{message}"
    with pytest.warns(UserWarning, match=named):
        dataset = ds.YoloDataset(write_yolo(tmp_path, [BOX, BOX + line, BOX]))
    with pytest.raises(ds.DamagedSampleError, match=named):
        rows(dataset)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("train: images/train", "no `names`"),
        ("train: [", "not YAML"),
        ("val: images/train\nnames: [a, b]", "split is 'train', but .* has val"),
        ("train: pictures\nnames: [a, b]", "pictures does not exist"),
        ("train: labels\nnames: [a, b]", "no image in"),
        ("train: images/train\nnames: [a, b]\nnc: 3", "`nc` is 3"),
        ("train: images/train\nnames: {1: a, 2: b}", "each number from 0"),
        ("train: images/train\nnames: [a]", "1 of the 1 samples.*out of range"),
        ("train: images/train\nnc: 2\nkpt_shape: [2, 3]\nflip_idx: [0, 0]", "flip_idx"),
    ],
)
def test_wrong_settings_are_refused(tmp_path, settings, message):
    with pytest.raises(ValueError, match=message):
        ds.YoloDataset(put(write_yolo(tmp_path, [BOX]), settings))


def test_only_a_test_split_may_have_no_labels(tmp_path):
    file = write_yolo(tmp_path, [None, None], "test: images/train\nnc: 2")
    assert len(ds.YoloDataset(file, "test")) == 2
    with pytest.raises(ds.DataError, match="none of the 2 images.*labels/train/0.txt"):
        ds.YoloDataset(file)


def test_labels_with_an_extension_in_capitals_are_not_lost_in_silence(tmp_path):
    file = write_yolo(tmp_path, [BOX, None])
    put(tmp_path / "labels/train/1.TXT", BOX)
    with pytest.warns(UserWarning, match="1.TXT.*lower case"):
        ds.YoloDataset(file)
