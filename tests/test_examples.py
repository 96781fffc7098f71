"""The tutorial programs in examples/ run as scripts, and give the right values on both back ends."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import gpuloader as ds

EXAMPLES = Path(__file__).parents[1] / "examples"


def example(name):
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"{name}.py")))


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("mnist_steps", "float32 (32, 28, 28, 1)"),
        ("generator_sources", "generator: [([0.0, 1.0], 0), "),
        ("csv_reviews", "350 reviews to train on and 150 to validate"),
        ("gluon_datasets", "['狗', '猫']"),
        ("slice_patches", "stacked vertically: (800, 12)"),
        ("cifar_sampler", "Number 10 is"),
    ],
)
def test_runs_without_arguments(name, printed, tmp_path, monkeypatch, capsys):
    if name == "mnist_steps":
        pytest.importorskip("matplotlib")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert printed in capsys.readouterr().out


def test_mnist_steps(backend, tmp_path):
    pytest.importorskip("matplotlib")
    program = example("mnist_steps")
    figure, images, labels = program.run(program.write_sample(tmp_path))
    stored = np.fromfile(tmp_path / "train-images-idx3-ubyte", np.uint8, offset=16).reshape(-1, 28, 28)

    assert [axes.get_title() for axes in figure.axes] == list("012345678")
    assert_same(np.array([axes.images[0].get_array() for axes in figure.axes]), stored[:9])
    assert labels.tolist() != [n % 10 for n in range(32)]
    assert_same(images, stored[labels, ..., None] * np.float32(1 / 255))


def test_generator_sources(backend):
    datasets = example("generator_sources").run()
    assert len(datasets) == 3
    for dataset in datasets.values():
        rows = [(point.asnumpy().tolist(), int(label)) for point, label in dataset]
        assert rows == [([2 * n, 2 * n + 1], n) for n in range(5)]


def test_csv_reviews(backend, tmp_path):
    program = example("csv_reviews")
    train, validation = program.run(program.write_sample(tmp_path))
    assert (len(train), len(validation)) == (2, 1)
    films = set()
    for tokens, labels in [*train, *validation]:
        for words, label in zip(tokens, labels.asnumpy().tolist(), strict=True):
            films.add(n := int(words[1]))
            assert words.tolist() == ["film", str(n), "is,", "well,", *["very"] * (n % 4), ["dull", "fun"][n % 2]]
            assert label == [1 - n % 2, n % 2]
    assert len(films) == 3 * 128


def test_gluon_datasets(backend, tmp_path):
    program = example("gluon_datasets")
    items, batches = program.run(program.write_folder(tmp_path / "pets"), program.write_records(tmp_path / "train.rec"))

    assert items[0][0].asnumpy().tolist() == [15, 16, 17] and [label for _, label in items] == [5, 1, 1]
    assert_same(batches[0][0].asnumpy(), np.arange(15, dtype=np.float32).reshape(5, 3))
    reds = np.zeros((5, 3, 24, 32), np.float32)
    reds[:, 0] = np.arange(0, 100, 20, np.float32)[:, None, None] / 255
    for (image, _), (images, labels), dtype in zip(items[1:], batches[1:], [np.int64, np.float64], strict=True):
        assert_same(image.asnumpy(), np.full((30, 45, 3), [100, 0, 0], np.uint8))
        assert_same(images.asnumpy(), reds)
        assert_same(labels.asnumpy(), np.zeros(5, dtype))


def test_slice_patches(backend):
    image = np.random.default_rng(1).integers(0, 256, (100, 96), np.uint8)
    tower, patches = example("slice_patches").run(image[None])
    assert tower.shape == (800, 12)
    assert_same(tower, np.vstack(np.hsplit(image, 8)))
    assert_same(patches, np.stack(np.hsplit(image, 8)))


def test_cifar_sampler(backend, tmp_path):
    program = example("cifar_sampler")
    rows = program.run(program.write_sample(tmp_path))
    stored = [record.tobytes() for record in np.fromfile(tmp_path / "data_batch_1.bin", np.uint8).reshape(50, -1)]
    records = [bytes([int(row["label"])]) + row["image"].asnumpy().transpose(2, 0, 1).tobytes() for row in rows]
    drawn = list(map(stored.index, records))
    assert len(drawn) == len(set(drawn)) == 10 and drawn != sorted(drawn)


def test_the_detector_trains_on_boxes_that_hold_their_shapes(tmp_path, capsys):
    pytest.importorskip("torchvision")
    program = example("coco_detector")
    data = program.load(*program.write_sample(tmp_path, 8), size=64, batch_size=4)
    for images, boxes, labels, _ in data.create_tuple_iterator(num_epochs=1, output_numpy=True):
        for image, (box,), (label,) in zip(images, boxes, labels, strict=True):
            x, y = ((box[:2] + box[2:]) / 2).astype(int)
            assert image[:, y, x].argmax() == 2 * label
    _, *objects = next(iter(ds.Loader(data, framework="torch")))
    assert [str(each.dtype) for each in objects] == ["torch.float32", "torch.int64", "torch.int64"]
    program.train(data, size=64, epochs=1)
    assert float(capsys.readouterr().out.split()[-1]) > 0
