"""Small annotated datasets, written in each format."""

import json

import numpy as np

from tests import images


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def photo(height=30, width=40, seed=0, orientation=None):
    return images.jpeg(images.picture(height, width, seed=seed), orientation=orientation)


def rows(dataset):
    return list(dataset.create_dict_iterator(output_numpy=True, num_epochs=1))


def coco(count=4):
    """Image `i` has `i % 3` objects, which the file lists from the last image to the first."""
    objects = [
        {
            "id": 100 * row + number,
            "image_id": 10 + row,
            "category_id": (7, 3)[number],
            "bbox": [2 + number, 3, 10, 20.5],
            "area": 205,
            "iscrowd": number,
            "segmentation": [[2 + number, 3, 12 + number, 3, 12 + number, 23.5, 2 + number, 23.5]],
            "keypoints": [5, 6, 2, 3, 7, 2, 9, 8, 1],
            "num_keypoints": 3,
        }
        for row in reversed(range(count))
        for number in range(row % 3)
    ]
    points = ["nose", "left_eye", "right_eye"]
    return {
        "images": [{"id": 10 + row, "file_name": f"{row}.jpg", "height": 30, "width": 40} for row in range(count)],
        "annotations": objects,
        "categories": [{"id": 7, "name": "dog", "keypoints": points}, {"id": 3, "name": "cat", "keypoints": points}],
    }


def write_coco(root, data):
    """Returns the first two arguments of `CocoDataset`."""
    for row, image in enumerate(data["images"]):
        if not (path := root / "images" / image["file_name"]).exists():
            put(path, photo(image["height"], image["width"], row))
    return root / "images", put(root / "a.json", json.dumps(data))


def write_yolo(root, labels, settings="names: [cat, dog]\n"):
    """`labels` has each image's text, or None for no file."""
    for row, text in enumerate(labels):
        put(root / "images/train" / f"{row}.jpg", photo(seed=row))
        if text is not None:
            put(root / "labels/train" / f"{row}.txt", text)
    return put(root / "data.yaml", "train: images/train\n" + settings)


def voc_xml(objects, height=30, width=40):
    """`objects` are (name, xmin, ymin, xmax, ymax, difficult). Each has a part, which is no object."""
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    inner = "".join(
        f"<object><part><name>hand</name>{box.format(0, 0, 1, 1)}</part><name>{name}</name>{box.format(*corners)}"
        f"<difficult>{difficult}</difficult><truncated>{1 - difficult}</truncated></object>"
        for name, *corners, difficult in objects
    )
    return f"<annotation><size><width>{width}</width><height>{height}</height></size>{inner}</annotation>"


def class_ids(row, height=30, width=40):
    return (np.arange(height * width).reshape(height, width) // (7 + row) % 5).astype(np.uint8)


def write_voc(root, objects):
    """`objects` has each image's, by its name. All are in the train lists, in that order."""
    for row, (name, own) in enumerate(objects.items()):
        put(root / "JPEGImages" / f"{name}.jpg", photo(seed=row))
        put(root / "Annotations" / f"{name}.xml", voc_xml(own))
        put(root / "SegmentationClass" / f"{name}.png", images.png(class_ids(row), "P"))
    for task in ("Main", "Segmentation"):
        put(root / "ImageSets" / task / "train.txt", "\n".join(objects) + "\n")
    return root


def write_pairs(root, count):
    for row in range(count):
        put(root / "images" / f"{row}.jpg", photo(seed=row))
        put(root / "masks" / f"{row}.png", images.png(class_ids(row)))
    return root / "images", root / "masks"
