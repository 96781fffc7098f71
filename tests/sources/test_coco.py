"""`CocoDataset`, against pycocotools and against what MindSpore 2.10 gives."""

import gc
import io
import json
import sys

import numpy as np
import pytest
from PIL import Image, ImageOps

import gpuloader as ds
from gpuloader import vision
from tests import images
from tests.sources.annotated import coco, photo, put, rows, write_coco

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")  # in pycocotools
EVERYTHING = ["image", "image_id", "bbox", "category_id", "label", "iscrowd", "area", "segmentation", "outlines"]


def check_against_pycocotools(folder, file, columns):
    reference = pytest.importorskip("pycocotools.coco").COCO(file)
    found = rows(ds.CocoDataset(folder, file, columns_list=columns))
    assert [int(row["image_id"]) for row in found] == list(reference.imgs)
    for row in found:
        image, objects = reference.imgs[int(row["image_id"])], reference.imgToAnns[int(row["image_id"])]
        assert row["image"].tobytes() == (folder / image["file_name"]).read_bytes()
        for name in {"bbox", "category_id", "iscrowd", "area", "keypoints", "num_keypoints"}.intersection(columns):
            expected = np.array([each[name] for each in objects], np.float32).ravel()
            np.testing.assert_array_equal(row[name].ravel(), expected)
        assert row["label"].tolist() == [sorted(reference.cats).index(each["category_id"]) for each in objects]
        masks = np.reshape([reference.annToMask(each) for each in objects], (-1, image["height"], image["width"]))
        np.testing.assert_array_equal(row["segmentation"], masks)
    return found


@pytest.mark.parametrize(("name", "more"), [("instances", []), ("person_keypoints", ["keypoints", "num_keypoints"])])
def test_cocos_own_files_agree_with_pycocotools(shared, name, more):
    found = check_against_pycocotools(shared / "coco/images", shared / f"coco/{name}.json", EVERYTHING + more)
    boxes, outlines = (np.concatenate([row[name] for row in found]) for name in ("bbox", "outlines"))
    crowds = np.concatenate([row["iscrowd"] for row in found])[:, 0] == 1
    assert crowds.sum() == 2 and np.isnan(outlines[crowds]).all()
    # COCO's boxes are the extents of its outlines, rounded to hundredths.
    extents = np.hstack([outlines.min(axis=1), np.ptp(outlines, axis=1)])
    np.testing.assert_allclose(extents[~crowds], boxes[~crowds], atol=0.011)


def test_any_polygons_and_both_kinds_of_run_lengths_fill_pycocotools_pixels(tmp_path):
    encode = pytest.importorskip("pycocotools.mask").encode
    rng, data = np.random.default_rng(0), coco(3)
    data["images"][1].update(height=57, width=13)
    data["annotations"] = []
    for number in range(900):
        image = data["images"][number % 3]
        sides = [image["height"], image["width"]]
        if number % 10:  # in tenths, which lie where rounding tips; they cross themselves and the image's edges
            shapes = [(rng.integers(3, 9), 2) for _ in range(rng.integers(1, 4))]
            region = [
                (rng.uniform(-0.3, 1.3, shape) * sides[::-1]).round(number % 3).ravel().tolist() for shape in shapes
            ]
        elif number % 20:
            mask = np.asfortranarray(rng.random(sides) < rng.choice([0.01, 0.5, 0.99]), np.uint8)
            region = {"size": sides, "counts": encode(mask)["counts"].decode()}
        else:
            cuts = np.sort(rng.integers(0, np.prod(sides), 7))
            region = {"size": sides, "counts": np.diff([0, *cuts, np.prod(sides)]).tolist()}
        entry = {"id": number, "image_id": image["id"], "category_id": 3, "segmentation": region}
        data["annotations"].append(entry | {"bbox": [0, 0, 1, 1], "iscrowd": 0, "area": 1})
    check_against_pycocotools(*write_coco(tmp_path, data), EVERYTHING)


def test_outlines_keep_their_shape_in_64_corners(tmp_path):
    angles, data = np.linspace(0, 2 * np.pi, 500, endpoint=False), coco(2)
    circle = np.stack([20 + 10 * np.cos(angles), 15 + 10 * np.sin(angles)], 1).ravel().tolist()
    triangles = [[0, 0, 4, 0, 0, 4], [20, 20, 26, 20, 20, 26], [30, 0, 32, 0, 30, 2]]
    data["annotations"] = [data["annotations"][0] | {"segmentation": each} for each in ([circle], triangles, [])]
    outlines = rows(ds.CocoDataset(*write_coco(tmp_path, data), columns_list=["outlines"]))[1]["outlines"]
    x, y = outlines.transpose(2, 0, 1)
    areas = (x * np.roll(y, -1, 1) - y * np.roll(x, -1, 1)).sum(axis=1) / 2
    assert outlines.shape == (3, 64, 2)
    np.testing.assert_allclose(areas, [np.pi * 100, 8 + 18 + 2, np.nan], rtol=0.003)  # a regular 64-gon loses 0.16%


def kinds(row):
    return {name: (value.dtype.name, value.shape) for name, value in row.items() if name != "image"}


def test_each_task_has_mindspores_columns(tmp_path):
    data = coco()
    arguments, count = write_coco(tmp_path, data), ("uint32", (2, 1))
    detection = ds.CocoDataset(*arguments, extra_metadata=True)
    empty, _, two, _ = rows(detection.rename("_meta-filename", "name"))
    assert list(two) == ["image", "bbox", "category_id", "iscrowd", "name"] and two.pop("name") == "2"
    assert kinds(two) == {"bbox": ("float32", (2, 4)), "category_id": count, "iscrowd": count}
    assert two["bbox"].tolist() == [[2, 3, 10, 20.5], [3, 3, 10, 20.5]] and two["category_id"].tolist() == [[7], [3]]
    assert empty["bbox"].shape == (0, 4) and empty["iscrowd"].shape == (0, 1)
    assert detection.get_class_indexing() == {"cat": 3, "dog": 7}
    assert ds.CocoDataset(*arguments, columns_list=["label"]).get_class_indexing() == {"cat": 0, "dog": 1}
    points, stuff = (rows(ds.CocoDataset(*arguments, task))[2] for task in ("Keypoint", "Stuff"))
    assert kinds(points) == {"keypoints": ("float32", (2, 3, 3)), "num_keypoints": count}
    assert kinds(stuff) == {"segmentation": ("uint8", (2, 30, 40)), "iscrowd": count}

    panoptic = data | {
        "annotations": [{"image_id": 12, "file_name": "2.png", "segments_info": data["annotations"][:2]}]
    }
    found = rows(ds.CocoDataset(*write_coco(tmp_path, panoptic), "Panoptic"))[2]
    assert kinds(found) == kinds(two) | {"area": count} and found["area"].tolist() == [[205], [205]]
    captions = [{"image_id": 10 + row % 2, "id": row, "caption": f"café {row}"} for row in range(3)]
    arguments = write_coco(tmp_path, {"images": data["images"], "annotations": captions})
    found = [row["captions"].tolist() for row in rows(ds.CocoDataset(*arguments, "Captioning"))]
    assert found == [[["café 0"], ["café 2"]], [["café 1"]], [], []]


def test_everything_follows_a_flip_and_a_crop_into_ragged_batches(backend, tmp_path):
    columns = ["image", "bbox", "label", "keypoints", "segmentation", "outlines"]
    dataset = ds.CocoDataset(*write_coco(tmp_path, coco()), decode=True, columns_list=columns)
    [batch] = rows(dataset.map([vision.HorizontalFlip(), vision.Crop((0, 10), (30, 30))]).batch(4))
    assert batch["image"].shape == (4, 30, 30, 3) and batch["bbox"].counts == [0, 1, 2, 0]
    assert batch["bbox"][1].tolist() == [[18, 3, 10, 20.5]] and batch["label"].values.tolist() == [1, 1, 0]
    assert batch["keypoints"][1].tolist() == [[[25, 6, 2], [21, 8, 1], [27, 7, 2]]]  # the eyes changed places
    ys, xs = batch["segmentation"][1][0].nonzero()
    assert (xs.min(), xs.max() + 1, ys.min(), ys.max() + 1) == (18, 28, 3, 24)
    assert batch["outlines"][1][0].min(axis=0).tolist() == [18, 3]


@pytest.mark.parametrize("upright", [False, True])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_annotations_lie_on_their_object_in_a_turned_photo(tmp_path, orientation, upright):
    stored = np.zeros((32, 48, 3), np.uint8)
    stored[8:16, 8:24] = 255
    file = put(tmp_path / "images/1.jpg", images.jpeg(stored, orientation=orientation))
    shown = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file.read_bytes()))))[..., 0] > 128

    def extent(mask):
        ys, xs = mask.nonzero()
        return int(xs.min()), int(ys.min()), int(xs.max() + 1), int(ys.max() + 1)

    data, marked = coco(2), shown if upright else stored[..., 0]
    left, top, right, bottom = extent(marked)
    data["images"][1].update(height=marked.shape[0], width=marked.shape[1])
    outline = [left, top, right, top, right, bottom, left, bottom]
    data["annotations"][0].update(bbox=[left, top, right - left, bottom - top], segmentation=[outline])
    arguments, columns = write_coco(tmp_path, data), ["bbox", "image", "segmentation"]
    row = rows(ds.CocoDataset(*arguments, decode=True, columns_list=columns, upright=upright))[1]
    x, y, width, height = row["bbox"][0]
    assert (x, y, x + width, y + height) == extent(shown)
    np.testing.assert_array_equal(row["segmentation"][0], shown)
    if orientation > 4:
        with pytest.raises(ds.DamagedSampleError, match=f"1.jpg: .*pass upright={upright}"):
            rows(ds.CocoDataset(*arguments, upright=not upright))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bbox": [1, 2, -3, 4]}, r"\[1.0, 2.0, -3.0, 4.0\] is inside out"),
        ({"bbox": [1, float("nan"), 3, 4]}, "not finite"),
        ({"bbox": [1, 2, float("inf"), 4]}, "not finite"),
        ({"bbox": [1, 2, 1e300, 4]}, "not finite"),
        ({"bbox": [1, None, 3, 4]}, "must be 4 numbers"),
        ({"bbox": [1, 2, 3]}, "must be 4 numbers"),
        ({"bbox": [50, 2, 3, 4]}, "outside the image of 40 x 30"),
        ({"category_id": 4}, "category_id 4 is not among"),
        ({"category_id": -1}, "whole number from 0"),
        ({"segmentation": []}, "no segmentation"),
        ({"segmentation": [[1, 2, 3]]}, "pairs of x and y"),
        ({"segmentation": [[1, 2, 3, 4, 1e12, 5]]}, "near the image"),
        ({"segmentation": {"size": [40, 30], "counts": [1200]}}, r"size \[40, 30\], but its image \[30, 40\]"),
        ({"segmentation": {"size": [30, 40], "counts": [5, 1200]}}, "do not add up"),
        ({"segmentation": {"size": [30, 40], "counts": [1210, -10]}}, "do not add up"),
        ({"segmentation": {"size": [30, 40], "counts": [599.5, 600.5]}}, "do not add up"),
        ({"segmentation": {"size": [30, 40], "counts": "b'abc'"}}, "do not add up"),
        ({"keypoints": [1, 2, 2]}, "keypoints must be 9 numbers"),
    ],
)
def test_a_bad_object_is_announced_named_and_can_be_skipped(tmp_path, change, message):
    data = coco()
    data["annotations"][1].update(change)
    named = f"images/2.jpg: the annotation with the id 201 of .*a.json: .*{message}"
    for _ in range(2):  # the second time from the saved index
        with pytest.warns(UserWarning, match=f"1 of the 4 samples.*{named}"):
            dataset = ds.CocoDataset(*write_coco(tmp_path, data), columns_list=[*EVERYTHING, "keypoints"])
    with pytest.raises(ds.DamagedSampleError, match=named):
        rows(dataset)
    with ds.Loader(dataset, as_dict=True, on_error="skip") as loader:
        assert [int(row["image_id"]) for row in loader] == [10, 11, 13]


def test_missing_and_resized_images_are_named(tmp_path):
    folder, file = write_coco(tmp_path, coco())
    (folder / "1.jpg").unlink()
    with pytest.warns(UserWarning, match="1.jpg: the file is missing"):
        ds.CocoDataset(folder, file)
    put(folder / "1.jpg", photo(15, 20))
    with pytest.raises(ds.DamagedSampleError, match="1.jpg: .*20 wide and 15 high, but .*a.json says 40 and 30"):
        rows(ds.CocoDataset(folder, file))
    with pytest.raises(ds.DataError, match=f"4 of the 4 samples.*{tmp_path}/0.jpg: the file is missing"):
        ds.CocoDataset(tmp_path, file)


@pytest.mark.parametrize(
    ("text", "task", "message"),
    [
        (json.dumps(coco())[:-9], "Detection", "is not JSON"),
        ("", "Detection", "is not JSON"),
        (json.dumps(coco()["annotations"]), "Detection", "results"),
        (json.dumps(coco() | {"images": coco()["images"] * 2}), "Detection", "image 4 .*another image's too"),
        (json.dumps(coco() | {"categories": coco()["categories"] * 2}), "Detection", "same id"),
        (json.dumps(coco()).replace('"image_id": 1', '"image_id": 5'), "Detection", "all 3 annotations have an image"),
        (json.dumps(coco()).replace("keypoints", "points"), "Keypoint", "person_keypoints"),
        (json.dumps(coco()), "Captioning", "task='Detection'"),
        (json.dumps(coco()), "detection", "task must be one of"),
    ],
)
def test_a_wrong_file_is_refused(tmp_path, text, task, message):
    folder, file = write_coco(tmp_path, coco())
    with pytest.raises(ValueError, match=message):
        ds.CocoDataset(folder, put(file, text), task)


def test_files_as_other_tools_write_them(tmp_path):
    data = coco()
    folder, file = write_coco(tmp_path, data)
    expected = rows(ds.CocoDataset(folder, file, columns_list=[*EVERYTHING, "keypoints"]))
    for image in data["images"]:
        image.update(id=str(image["id"]), file_name="images\\" + image["file_name"], height=30.0)
    for each in data["annotations"]:
        each.update(bbox=list(map(str, each["bbox"])), iscrowd=bool(each["iscrowd"]))
        each.update(keypoints=list(map(str, each["keypoints"])))
        each.update(segmentation=each["segmentation"][0], category_id=str(each["category_id"]))
    data["annotations"].append(data["annotations"][0] | {"image_id": 99})
    data["categories"][0]["name"] = "cat"
    put(file, json.dumps(data).encode("utf-8-sig"))
    with pytest.warns(UserWarning, match=r"1 annotations have an image_id .*\(99\)"):
        dataset = ds.CocoDataset(tmp_path, file, columns_list=[*EVERYTHING, "keypoints"])
    np.testing.assert_equal(rows(dataset), expected)
    assert dataset.class_names == ["cat (3)", "cat (7)"]


def test_decrypt_reads_the_files(tmp_path):
    folder, file = write_coco(tmp_path, coco())
    expected = rows(ds.CocoDataset(folder, file))
    for path in folder.iterdir():
        path.write_bytes(path.read_bytes()[::-1])
    np.testing.assert_equal(
        rows(ds.CocoDataset(folder, file, decrypt=lambda path: (folder / path).read_bytes()[::-1])), expected
    )


def test_the_file_is_parsed_once_and_held_in_arrays(tmp_path, monkeypatch):
    data = coco(3)
    data["annotations"] *= 5000
    folder, file = write_coco(tmp_path, data)
    ds.CocoDataset(*write_coco(tmp_path / "warm", coco()), columns_list=EVERYTHING)
    gc.collect()
    before = sys.getallocatedblocks()
    first = ds.CocoDataset(folder, file, columns_list=EVERYTHING)
    gc.collect()
    assert sys.getallocatedblocks() - before < 1000 and len(first) == 3
    with monkeypatch.context() as patch:
        patch.delattr(json, "load")
        assert len(ds.CocoDataset(folder, file, columns_list=EVERYTHING)) == 3
    assert len(ds.CocoDataset(*write_coco(tmp_path, coco(2)), columns_list=EVERYTHING)) == 2


def test_a_polygon_may_be_a_list_of_corners(tmp_path):
    data = coco(2)
    data["annotations"][0]["segmentation"] = [[2, 3], [12, 3], [12, 23], [2, 23]]
    expected = np.zeros((1, 30, 40), np.uint8)
    expected[0, 3:23, 2:12] = 1
    found = rows(ds.CocoDataset(*write_coco(tmp_path, data), "Stuff"))
    np.testing.assert_array_equal(found[1]["segmentation"], expected)


def test_boxes_in_shares_are_refused(tmp_path):
    data = coco(2)
    data["annotations"][0]["bbox"] = [0, 0, 1, 1]
    assert rows(ds.CocoDataset(*write_coco(tmp_path, data)))[1]["bbox"].tolist() == [[0, 0, 1, 1]]
    data["annotations"][0]["bbox"] = [0.1, 0.2, 0.5, 0.75]
    with pytest.raises(ds.DataError, match="a.json.*shares of the image's sides"):
        ds.CocoDataset(*write_coco(tmp_path, data))
