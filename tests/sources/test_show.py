"""`show()` draws annotations where they are. A cell is 320 pixels, so eight for each of these images' 40."""

import numpy as np
import pytest

import gpuloader as ds
from gpuloader import vision
from tests import images
from tests.sources.annotated import coco, put, write_coco, write_yolo

GREY = np.full((40, 40, 3), 128, np.uint8)


def marked(dataset):
    """The (left, top, right, bottom) of what is coloured in the first cell, in the image's pixels."""
    cell = np.asarray(dataset.show(count=1))[4:324, 4:324].astype(int)
    ys, xs = (np.ptp(cell, axis=2) > 60).nonzero()
    return np.rint(np.array([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]) / 8).tolist()


def mask(rank):
    ids = np.zeros((40, 40), np.uint8)
    ids[10:30, 4:12] = 3
    return [ids, ids[..., None], np.stack([0 * ids, ids])][rank]


@pytest.mark.parametrize(
    ("role", "value"),
    [
        (ds.Boxes("xyxy"), [[4, 10, 12, 30]]),
        (ds.Boxes("cxcywh", normalized=True), [[0.2, 0.5, 0.2, 0.5]]),
        (ds.Points(), [[4, 10, 2], [12, 30, 1], [38, 38, 0]]),
        (ds.Points(), [[[4, 10]], [[12, 30]]]),
        *((ds.Mask(), mask(rank)) for rank in range(3)),
    ],
)
def test_each_kind_is_drawn_in_its_place_after_any_steps(backend, role, value):
    dataset = ds.GeneratorDataset([(GREY, np.array(value))] * 2, ["image", "marks"]).declare(marks=role)
    assert marked(dataset) == [4, 10, 12, 30]
    flipped = dataset.map([vision.HorizontalFlip(), vision.HWC2CHW()])
    assert marked(flipped) == marked(flipped.batch(2)) == marked(flipped.padded_batch(2)) == [28, 10, 36, 30]


def test_files_are_decoded_with_their_annotations_and_classes_are_named(tmp_path):
    data = coco(2)
    data["images"] = [data["images"][1] | {"height": 40}]
    data["annotations"][0].update(bbox=[4, 10, 8, 20], segmentation=[[4, 10, 12, 10, 12, 30, 4, 30]])
    put(tmp_path / "images/1.jpg", images.jpeg(GREY, orientation=3))
    arguments = write_coco(tmp_path, data)
    for columns in (["bbox", "category_id"], ["segmentation"], ["outlines"]):
        assert marked(ds.CocoDataset(*arguments, columns_list=["image", *columns])) == [28, 10, 36, 30]
    by_id, by_label, unnamed = (
        np.asarray(ds.CocoDataset(*arguments, columns_list=["image", "bbox", *more]).show())
        for more in (["label", "category_id"], ["label"], [])
    )
    assert (by_id == by_label).all() and (by_id != unnamed).any()


def test_images_without_objects_are_shown_plain(tmp_path):
    file = write_yolo(tmp_path, [""])
    put(tmp_path / "images/train/0.jpg", images.jpeg(GREY))
    assert (np.asarray(ds.YoloDataset(file).map(vision.Decode()).batch(1).show())[4:324, 4:324] == 128).all()
