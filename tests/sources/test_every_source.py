"""Shards, resuming, damage and pickles, for the sources of images that are neither class folders nor plain records."""

import pickle
import zlib

import pytest

import gpuloader as ds
from gpuloader import vision
from tests.sources import annotated
from tests.sources.annotated import photo, put
from tests.sources.test_archives import pack
from tests.sources.test_mindrecord import unpacked

ROWS = 50
KINDS = ["coco", "yolo", "voc", "pairs", "list", "stored.zip", "deflated.zip", "a.tar", "hugging face", "mindrecord"]


def written(root, kind, damaged=False):
    """A function from a source's arguments to a dataset whose first column is a different image in each row."""
    if kind == "mindrecord":
        path = unpacked(root) / "images.mindrecord0"
        put(path, path.read_bytes().replace(b"\xff\xd8\xff", b"bad", damaged))
        return lambda **options: ds.MindDataset(path, **options)
    folder = {"yolo": "images/train", "voc": "JPEGImages"}.get(kind, "images" if kind in ("coco", "pairs") else "a/cat")
    if kind == "coco":
        arguments = ds.CocoDataset, *annotated.write_coco(root, annotated.coco(ROWS))
    elif kind == "yolo":
        arguments = (
            ds.YoloDataset,
            annotated.write_yolo(root, ["0 0.5 0.5 0.5 0.5\n" * (row % 3) for row in range(ROWS)]),
        )
    elif kind == "voc":
        objects = {str(row): [("cat", 1, 2, 9, 9, 0)] * (row % 3) for row in range(ROWS)}
        arguments = ds.VOCDataset, annotated.write_voc(root, objects), "Detection"
    elif kind == "pairs":
        arguments = ds.SegmentationDataset, *annotated.write_pairs(root, ROWS)
    files = [
        put(root / folder / f"{row}.jpg", b"bad" if damaged and not row else photo(seed=row)) for row in range(ROWS)
    ]
    if kind == "list":
        arguments = (
            ds.ImageListDataset,
            put(root / "a.csv", "id,y\n" + "".join(f"{row},c{row % 3}\n" for row in range(ROWS))),
        )
    elif kind == "hugging face":
        table = {"image": [{"bytes": file.read_bytes(), "path": file.name} for file in files]}
        arguments = ds.HuggingFaceDataset, pytest.importorskip("datasets").Dataset.from_dict(table)
    elif "." in kind:
        arguments = ds.ImageFolderDataset, pack(root / "a", root / kind)
    return lambda **options: arguments[0](*arguments[1:], **options)


def batches_of(dataset, size):
    return dataset.map([vision.Decode(), vision.Resize((8, 8))]).batch(size)


def marks(batches):
    return [zlib.crc32(image.tobytes()) for batch in batches for image in batch[0].asnumpy()]


@pytest.mark.parametrize("kind", KINDS)
def test_four_ranks_take_equal_steps_and_each_sample_once(tmp_path, kind):
    dataset = written(tmp_path, kind)
    ranks = [list(batches_of(dataset(shuffle=True, num_shards=4, shard_id=rank), 4)) for rank in range(4)]
    whole = marks(batches_of(pickle.loads(pickle.dumps(dataset(shuffle=False))), 8))
    assert [len(batches) for batches in ranks] == [4] * 4 and len(set(whole)) == ROWS
    assert (
        sorted(mark for batches in ranks for mark in marks(batches)) == sorted(whole) and marks(ranks[0]) != whole[::4]
    )


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_resumes_on_a_copy_of_the_data_and_on_no_other_data(tmp_path, kind):
    here, there = written(tmp_path / "here", kind), written(tmp_path / "there", kind)
    with ds.Loader(batches_of(here(shuffle=True), 8)) as first, ds.Loader(batches_of(there(shuffle=True), 8)) as second:
        batches = iter(first)
        head, state = [next(batches), next(batches)], first.state_dict()
        second.load_state_dict(state)
        tail = marks(second)
        assert tail == marks(batches) and len({*marks(head), *tail}) == ROWS
    other = written(tmp_path / "other", "yolo" if kind == "coco" else "coco")
    with ds.Loader(batches_of(other(shuffle=True), 8)) as loader, pytest.raises(ValueError):
        loader.load_state_dict(state)


@pytest.mark.parametrize("kind", KINDS)
def test_a_damaged_image_is_named_and_skipped(backend, tmp_path, kind):
    whole = marks(batches_of(written(tmp_path / "whole", kind)(shuffle=False), 8))
    dataset = batches_of(written(tmp_path / "damaged", kind, damaged=True)(shuffle=False), 8)
    with pytest.raises(ds.DamagedSampleError, match="record 0 of .*mindrecord0" if kind == "mindrecord" else "0.jpg"):
        list(dataset)
    with ds.Loader(dataset, on_error="skip") as loader:
        assert marks(loader) == whole[1:] and len(loader.skipped) == 1
