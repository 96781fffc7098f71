import numpy as np
import pytest

import gpuloader as ds
from gpuloader import vision
from tests import images
from tests.pipeline.helpers import column, flat, image_folder, plain

DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-200]),
    "text": lambda path: path.write_bytes(b"<html>404</html>"),
    "deleted": lambda path: path.unlink(),
}


def damaged_folder(root, bad, how="cut", count=12):
    """A class for each file, so a label is a file's number. The crop is far above where a cut file ends."""
    paths = image_folder(root, count, classes=count, size=(64, 48))
    indexing = {path.parent.name: number for number, path in enumerate(paths)}
    dataset = ds.ImageFolderDataset(root, shuffle=False, class_indexing=indexing)
    expected = [images.pillow_pixels(path.read_bytes())[:4, :4] for path in paths]
    for number in bad:
        DAMAGE[how](paths[number])
    return dataset.map([vision.Decode(), vision.Crop((0, 0), 4)]), paths, np.array(expected)


@pytest.mark.parametrize("how", DAMAGE)
def test_a_damaged_file_is_named_and_the_loop_goes_on(backend, tmp_path, how):
    dataset, paths, _ = damaged_folder(tmp_path, [5, 6], how)
    batches = iter(dataset.batch(4))
    assert plain(next(batches)[1]) == [0, 1, 2, 3]
    with pytest.raises(ds.DamagedSampleError) as caught:
        next(batches)
    assert str(paths[5]) in str(caught.value) and str(paths[6]) in str(caught.value)
    assert column(batches, 1) == [[8, 9, 10, 11]]


@pytest.mark.parametrize("how", DAMAGE)
@pytest.mark.parametrize(
    ("drop_remainder", "expected"), [(False, [[0, 2, 3], [8, 9, 10, 11]]), (True, [[0, 0, 2, 3], [8, 9, 10, 11]])]
)
def test_skipping_loses_only_the_damaged_samples(backend, tmp_path, how, drop_remainder, expected):
    dataset, paths, pixels = damaged_folder(tmp_path, [1, 4, 5, 6, 7], how)
    loader = ds.Loader(dataset.batch(4, drop_remainder), on_error="skip")
    for _ in range(2):
        batches = list(loader)
        assert column(batches, 1) == expected
        for crops, labels in batches:
            np.testing.assert_array_equal(crops.asnumpy(), pixels[labels.asnumpy()])
    assert [str(paths[n]) in entry for n, entry in zip([1, 4, 5, 6, 7], sorted(loader.skipped), strict=True)] == [
        True
    ] * 5


@pytest.mark.parametrize(
    "chain",
    [
        lambda d: d,
        lambda d: d.filter(lambda image: image.ndim == 3, "image"),
        lambda d: d.map(lambda image: image),
        lambda d: d.map(lambda image: image, batched=True),
        lambda d: d.take(4) + d.skip(4),
        lambda d: ds.NumpySlicesDataset(np.arange(12), ["n"]).zip(d).project(["image", "label"]),
    ],
)
def test_skipping_works_through_every_kind_of_step(tmp_path, chain):
    dataset, paths, _ = damaged_folder(tmp_path, [0, 3, 11])
    good = [1, 2, 4, 5, 6, 7, 8, 9, 10]
    rows, batches = ds.Loader(chain(dataset), on_error="skip"), ds.Loader(chain(dataset).batch(5), on_error="skip")
    assert column(rows, 1) == flat(column(batches, 1)) == good
    assert len(rows.skipped) == 3 and str(paths[0]) in batches.skipped[0]


def test_ranks_stay_in_step(tmp_path):
    dataset, _, _ = damaged_folder(tmp_path, [0, 2])
    ranks = [column(ds.Loader(dataset.shard(2, rank).batch(3), on_error="skip"), 1) for rank in range(2)]
    assert ranks == [[[4], [6, 8, 10]], [[1, 3, 5], [7, 9, 11]]]


@pytest.mark.parametrize("through", [lambda data: data, lambda data: data.filter(lambda image, label: True)])
@pytest.mark.parametrize(
    ("bad", "in_training", "in_evaluation"),
    [
        ([0, 2], [[4, 6], [4, 6], [8, 10]], [[4, 6], [8, 10]]),
        ([4, 6], [[0, 2], [0, 2], [8, 10]], [[0, 2], [8, 10]]),
        ([8, 10], [[0, 2], [4, 6], [4, 6]], [[0, 2], [4, 6]]),
    ],
)
def test_a_batch_with_no_good_row_is_made_up_for_only_in_training(
    backend, tmp_path, through, bad, in_training, in_evaluation
):
    rank = through(damaged_folder(tmp_path, bad)[0]).shard(2, 0)
    assert column(ds.Loader(rank.batch(2, drop_remainder=True), on_error="skip"), 1) == in_training
    assert column(ds.Loader(rank.batch(2), on_error="skip"), 1) == in_evaluation


def test_a_rank_with_no_good_row_at_all_says_so(tmp_path):
    dataset, _, _ = damaged_folder(tmp_path, [0, 6])
    with pytest.raises(ds.DamagedSampleError, match="keep step"):
        list(ds.Loader(dataset.shard(6, 0).batch(1, drop_remainder=True), on_error="skip"))


@pytest.mark.parametrize(("bad", "rows"), [(range(7), 12), (range(3), 4)])
def test_skipping_most_of_a_dataset_is_an_error(tmp_path, bad, rows):
    dataset, _, _ = damaged_folder(tmp_path, bad)
    with pytest.raises(ds.DataError, match="too many to skip"):
        list(ds.Loader(dataset.take(rows).batch(2), on_error="skip"))


def test_only_damage_is_skipped(tmp_path):
    dataset, paths, _ = damaged_folder(tmp_path, [])
    with pytest.raises(ds.DataError, match=f"{paths[0]}: RandomCrop"):
        list(ds.Loader(dataset.map(vision.RandomCrop(9)).batch(2), on_error="skip"))
    with pytest.raises(ZeroDivisionError):
        list(ds.Loader(dataset.map(lambda image: 1 // 0).batch(2), on_error="skip"))


def test_resume_counts_the_batches_that_were_passed_over(tmp_path):
    dataset, _, _ = damaged_folder(tmp_path, [0, 1])
    first, second = (ds.Loader(dataset.batch(2), on_error="skip") for _ in range(2))
    assert plain(next(iter(first))[1]) == [2, 3]
    second.load_state_dict(first.state_dict())
    assert flat(column(second, 1)) == list(range(4, 12))
