"""`VOCDataset` and `SegmentationDataset`."""

import numpy as np
import pytest

import gpuloader as ds
from gpuloader import vision
from tests import images
from tests.sources.annotated import class_ids, photo, put, rows, voc_xml, write_pairs, write_voc

OBJECTS = {"b": [("dog", 1, 2, 30, 20, 0), ("cat", 3, 4, 10.5, 12, 1)], "a": [("bird", 1, 1, 5, 5, 0)], "c": []}


def listed(dataset):
    return [{name: value.tolist() for name, value in row.items() if name != "image"} for row in rows(dataset)]


def test_detection_gives_mindspores_values(tmp_path):
    dataset = ds.VOCDataset(write_voc(tmp_path, OBJECTS), "Detection")
    assert listed(dataset) == [
        {
            "bbox": [[1, 2, 29, 18], [3, 4, 7.5, 8]],
            "label": [[2], [1]],
            "difficult": [[0], [1]],
            "truncate": [[1], [0]],
        },
        {"bbox": [[1, 1, 4, 4]], "label": [[0]], "difficult": [[0]], "truncate": [[1]]},
        {"bbox": [], "label": [], "difficult": [], "truncate": []},
    ]
    assert dataset.output_types() == [np.uint8, np.float32, np.uint32, np.uint32, np.uint32]
    assert dataset.get_class_indexing() == {"bird": 0, "cat": 1, "dog": 2}
    chosen = ds.VOCDataset(tmp_path, "Detection", class_indexing={"cat": 7}, extra_metadata=True)
    assert [(row["_meta-filename"], row["label"]) for row in listed(chosen)] == [("b", [[7]]), ("c", [])]


def test_every_usage_has_the_same_labels_and_edits_are_noticed(tmp_path):
    put(write_voc(tmp_path, OBJECTS) / "ImageSets/Main/dog_val.txt", "b  1\r\nc -1\r\n")
    assert listed(ds.VOCDataset(tmp_path, "Detection", "dog_val"))[0]["label"] == [[2], [1]]
    put(tmp_path / "Annotations/b.xml", voc_xml([("dog", 1, 2, 3, 4, 0)], 0, 0))  # as labelImg writes an unknown size
    assert listed(ds.VOCDataset(tmp_path, "Detection", "dog_val"))[0]["bbox"] == [[1, 2, 2, 2]]


@pytest.mark.parametrize("kind", ["voc", "pairs"])
def test_masks_are_class_ids_that_follow_their_image(backend, tmp_path, kind):
    if kind == "voc":
        dataset = ds.VOCDataset(write_voc(tmp_path, OBJECTS), decode=True)
    else:
        dataset = ds.SegmentationDataset(*write_pairs(tmp_path, 3), fill=255, decode=True)
    assert dataset.get_col_names() == ["image", "target" if kind == "voc" else "mask"]
    [(pixels, masks)] = dataset.map([vision.HorizontalFlip(), vision.Pad(1)]).batch(3)
    expected = [np.pad(class_ids(row)[:, ::-1], 1, constant_values=255) for row in range(3)]
    assert pixels.shape == (3, 32, 42, 3)
    np.testing.assert_array_equal(masks.asnumpy().reshape(3, 32, 42), expected)


@pytest.mark.parametrize(
    ("file", "data", "message"),
    [
        ("Annotations/a.xml", voc_xml([("cat", 9, 1, 5, 5, 0)]), r"object 0 \(cat\) of .*a.xml: .*inside out"),
        ("Annotations/a.xml", voc_xml([("cat", "nan", 1, 5, 5, 0)]), "not finite"),
        ("Annotations/a.xml", voc_xml([("cat", "", 1, 5, 5, 0)]), "must be 4 numbers"),
        ("Annotations/a.xml", voc_xml([("", 1, 1, 5, 5, 0)]), "no <name>"),
        ("Annotations/a.xml", voc_xml([], 60, 80), "40 wide and 30 high, but .*a.xml says 80 and 60"),
        ("Annotations/a.xml", voc_xml([])[:-3], "a.xml: it is not XML"),
        ("Annotations/a.xml", None, "a.xml: it is missing"),
        ("JPEGImages/a.jpg", None, "the file is missing"),
        ("SegmentationClass/a.png", None, r"its mask .*SegmentationClass/a.\*: there is no such file"),
        ("SegmentationClass/a.bmp", b"x", "several, a.bmp, a.png"),
        ("SegmentationClass/a.png", b"", "its mask .*a.png: the file is empty"),
        ("SegmentationClass/a.png", images.png(class_ids(0, 40, 30)), "a.png: it is 30 wide and 40 high, but the"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
@pytest.mark.filterwarnings("ignore:VOCDataset. 1 of the 3 samples")
def test_a_bad_sample_is_named_and_can_be_skipped(tmp_path, file, data, message):
    path = write_voc(tmp_path, OBJECTS) / file
    path.unlink() if data is None else put(path, data)
    dataset = ds.VOCDataset(tmp_path, "Segmentation" if "Class" in file else "Detection")
    with pytest.raises(ds.DamagedSampleError, match=f"JPEGImages/a.jpg: .*{message}"):
        rows(dataset)
    with ds.Loader(dataset, on_error="skip") as loader:
        assert len(list(loader)) == 2


def test_wrong_arguments_and_layouts_of_voc(tmp_path):
    write_voc(tmp_path / "VOC2012", OBJECTS | {"d": [("Cat", 1, 1, 5, 5, 0)]})
    for folder, options, message in [
        ("", {}, "JPEGImages does not exist.*holds VOC2012/"),
        ("VOC2012", {"usage": "val"}, "val.txt does not exist.*holds train.txt"),
        ("VOC2012", {"class_indexing": {"cat": 0}}, "for task='Detection'"),
        ("VOC2012", {"task": "Detection"}, "'Cat' and 'cat'"),
    ]:
        with pytest.raises(ValueError, match=message):
            ds.VOCDataset(tmp_path / folder, **options)


@pytest.mark.parametrize(
    ("image", "mask", "arguments"),
    [
        ("i/{}.JPG", "m/{}.png", ("i", "m", "", "")),
        ("i/x{0}/1.v2_left.jpg", "m/x{0}/1.v2_ids.png", ("i", "m", "_left", "_ids")),
        ("i/{}.jpg", "i/{}_mask.png", ("i", "i", "", "_mask")),
        ("i/{}.jpg", "i/masks/{}.png", ("i", "i/masks", "", "")),
    ],
)
@pytest.mark.filterwarnings("error")
def test_files_pair_by_their_stems(tmp_path, image, mask, arguments):
    for row in range(3):
        put(tmp_path / image.format(row), photo(seed=row))
        put(tmp_path / mask.format(row), images.png(class_ids(row)))
    put(tmp_path / mask.format("._0"), b"junk") if mask.count("/") == 1 else None
    folders = [tmp_path / folder for folder in arguments[:2]]
    found = rows(ds.SegmentationDataset(*folders, image_suffix=arguments[2], mask_suffix=arguments[3]))
    expected = [(photo(seed=row), images.png(class_ids(row))) for row in range(3)]
    assert [(row["image"].tobytes(), row["mask"].tobytes()) for row in found] == expected


def test_files_without_a_partner_are_reported(tmp_path):
    folders = write_pairs(tmp_path, 3)
    assert len(ds.SegmentationDataset(*folders)) == 3
    (folders[1] / "1.png").rename(folders[1] / "9.png")
    with pytest.warns(UserWarning) as caught:
        ds.SegmentationDataset(*folders)
    assert "masks/1.*: there is no such file" in str(caught[0].message) and "no image: 9.png" in str(caught[1].message)
    for path in list(folders[1].iterdir()):
        path.rename(path.with_stem(path.stem + "_gt"))
    with pytest.raises(ds.DataError, match="image_suffix='', mask_suffix='_gt'"):
        ds.SegmentationDataset(*folders)
    with pytest.raises(ValueError, match="one folder"):
        ds.SegmentationDataset(folders[0], folders[0])


@pytest.mark.filterwarnings("error:SegmentationDataset")
def test_a_class_out_of_range_is_a_bad_sample(tmp_path):
    folders = write_pairs(tmp_path, 3)
    assert ds.SegmentationDataset(*folders, num_classes=5).num_classes() == 5
    put(folders[1] / "1.png", images.png(np.where(class_ids(1) == 4, 255, class_ids(1)).astype(np.uint8)))
    with pytest.warns(UserWarning, match=r"1 of the 3 .*masks/1.png holds 255, but num_classes is 5"):
        dataset = ds.SegmentationDataset(*folders, num_classes=5)
    with pytest.raises(ds.DamagedSampleError, match="1.png holds 255"):
        rows(dataset)
    assert len(rows(ds.SegmentationDataset(*folders, num_classes=5, fill=255))) == 3
    assert len(rows(ds.SegmentationDataset(*folders))) == 3
    with pytest.raises(ds.DataError, match="3 of the 3 .*0.png holds 3, 4, but"):
        ds.SegmentationDataset(*folders, num_classes=3)


def test_checking_classes_leaves_other_faults_as_they_are(tmp_path):
    folders = write_pairs(tmp_path, 5)
    put(folders[1] / "1.png", images.png(class_ids(1))[:60])
    (folders[1] / "3.png").unlink()
    with pytest.warns(UserWarning, match="1 of the 5 .*no such file"):
        dataset = ds.SegmentationDataset(*folders, num_classes=5, decode=True)
    assert len(list(ds.Loader(dataset, on_error="skip"))) == 3


def test_boxes_in_shares_are_refused(tmp_path):
    with pytest.raises(ds.DataError, match="shares of the image's sides"):
        ds.VOCDataset(write_voc(tmp_path, {"a": [("cat", 0.1, 0.2, 0.5, 1, 0)]}), "Detection")


def test_objects_inside_a_wrapping_element_are_found(tmp_path):
    file = write_voc(tmp_path, {"a": OBJECTS["a"]}) / "Annotations/a.xml"
    put(file, file.read_text().replace("<object>", "<objects><object>").replace("</object>", "</object></objects>"))
    assert listed(ds.VOCDataset(tmp_path, "Detection"))[0]["bbox"] == [[1, 1, 4, 4]]
