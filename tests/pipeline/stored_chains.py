"""A chain for every kind of source, sampler, step and op, and the script that saves a release's states of them.

`python -m tests.pipeline.stored_chains OUT.json` saves the states of whichever gpuloader it imports. The files that
the chains read are the same bytes under any version of any library.
"""

import gzip
import json
import os
import struct
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np

import gpuloader as ds
from gpuloader import transforms, vision
from gpuloader.gluon import data as gluon
from gpuloader.gluon.data.vision import transforms as gluon_ops
from tests import records
from tests.sources import test_every_source as every_source

STORED = Path(__file__).parents[1] / "fixtures" / "states"
ROWS = 24
PIXELS = (np.arange(ROWS * 12 * 12 * 3) * 2654435761 >> 7).astype(np.uint8).reshape(ROWS, 12, 12, 3)
FILES = [b"P6 12 12 255\n" + image.tobytes() for image in PIXELS]


def written(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def numbers(name="x", **options):
    return ds.NumpySlicesDataset({name: np.arange(ROWS)}, **options)


def folder(root):
    for row, file in enumerate(FILES):
        written(root / f"class{row % 3}" / f"{row:02}.ppm", file)
    return root


def manifest(root):
    lines = [
        {
            "source": str(path.relative_to(root)),
            "usage": "train",
            "annotation": [{"type": "modelarts/image_classification", "name": path.parent.name}],
        }
        for path in sorted(folder(root).rglob("*.ppm"))
    ]
    return written(root / "a.manifest", "\n".join(map(json.dumps, lines)).encode())


def mnist(root):
    images = np.resize(PIXELS, (ROWS, 28, 28))
    written(root / "train-images-idx3-ubyte", struct.pack(">4I", 2051, ROWS, 28, 28) + images.tobytes())
    written(root / "train-labels-idx1-ubyte", struct.pack(">2I", 2049, ROWS) + bytes(n % 10 for n in range(ROWS)))
    return root


def cifar(root, name, labels):
    written(root / name, b"".join(bytes([n % 10] * labels) + np.resize(PIXELS[n], 3072).tobytes() for n in range(ROWS)))
    return root


def npy(root):
    np.save(root / "pixels.npy", PIXELS)
    return root / "pixels.npy"


def rec(root):
    records.write_recordio(root / "a.rec", [records.image_record(row, file, row) for row, file in enumerate(FILES)])
    return root / "a.rec"


TAR = records.tar_bytes([(f"{row}.cls", b"%d" % row) for row in range(ROWS)])
TFRECORD = records.tfrecord_bytes([{"label": [row]} for row in range(ROWS)])


def stored_gzip(data):
    return gzip.compress(data, 0, mtime=0)


def shards(root, pack=bytes, **options):
    for part in range(3):
        rows = [{"label": [row], "id": [100 + row]} for row in range(part, ROWS, 3)]
        written(root / f"{part}.tfrecord", pack(records.tfrecord_bytes(rows)))
    return ds.TFRecordDataset(root, compression_type=None if pack is bytes else "GZIP", **options)


def compressed(root, level):
    return shards(root, stored_gzip, shuffle=level)


def long_compressed(root):
    path = written(root / "a.tfrecord", stored_gzip(TFRECORD * 400))
    return ds.TFRecordDataset(path, shuffle=True, compression_type="GZIP")


def unsorted_schema():
    schema = ds.Schema()
    schema.parse_columns({"label": {"type": "int32"}, "id": {"type": "int64"}})
    return schema


class Backwards(ds.Sampler):
    def __iter__(self):
        yield from reversed(range(self.dataset_size))


def with_child(sampler, child):
    sampler.add_child(child)
    return sampler


def double(x):
    return x * 2


def growing(info):
    return 1 + info.get_batch_num()


def negated(rows, info):
    return [-row for row in rows]


SOURCES = {
    "folder": lambda root: ds.ImageFolderDataset(folder(root), decode=True),
    "manifest": lambda root: ds.ManifestDataset(manifest(root)),
    "mnist": lambda root: ds.MnistDataset(mnist(root), "train", shuffle=True),
    "fashion": lambda root: ds.FashionMnistDataset(mnist(root), "train"),
    "cifar10": lambda root: ds.Cifar10Dataset(cifar(root, "test_batch.bin", 1), "test", shuffle=True),
    "cifar100": lambda root: ds.Cifar100Dataset(cifar(root, "train.bin", 2), "train", shuffle=True),
    "csv": lambda root: ds.CSVDataset(
        written(root / "a.csv", b"x,y\n" + b"".join(b"%d,w%d\n" % (n, n) for n in range(ROWS))), shuffle=True
    ),
    "text": lambda root: ds.TextFileDataset(written(root / "a.txt", b"\n".join(b"%d" % n for n in range(ROWS)))),
    "npy": lambda root: ds.NpyDataset(npy(root), shuffle=True),
    "indexed generator": lambda root: ds.GeneratorDataset(list(range(ROWS)), ["x"], shuffle=True),
    "stream": lambda root: ds.GeneratorDataset(lambda: iter(range(ROWS)), ["x"]).shuffle(5),
    "records": lambda root: ds.RecordFileDataset(rec(root), shuffle=True),
    "image records": lambda root: ds.ImageRecordDataset(rec(root), shuffle=True),
    "tar": lambda root: ds.WebDataset(written(root / "a.tar", TAR), shuffle=True),
    "gzipped tar": lambda root: ds.WebDataset(written(root / "a.tgz", stored_gzip(TAR)), shuffle=True),
    "tfrecord": lambda root: ds.TFRecordDataset(written(root / "a.tfrecord", TFRECORD), shuffle=True),
    "gzipped tfrecord": lambda root: ds.TFRecordDataset(
        written(root / "a.tfrecord", stored_gzip(TFRECORD)), compression_type="GZIP"
    ),
    "files": lambda root: shards(root, shuffle=ds.Shuffle.FILES),
    "in files": lambda root: shards(root, sampler=ds.DistributedSampler(2, 1, ds.Shuffle.INFILE)),
    "gzipped files": lambda root: compressed(root, ds.Shuffle.FILES),
    "in gzipped files": lambda root: compressed(root, ds.Shuffle.INFILE),
    "long gzipped file": lambda root: long_compressed(root).take(ROWS),
    "long gzipped split": lambda root: long_compressed(root).split([0.5, 0.5])[0].take(ROWS),
    "schema": lambda root: shards(root, schema=unsorted_schema(), shuffle=True).project(["id", "label"]),
    "parquet": lambda root: ds.ParquetDataset(STORED / "numbers.parquet", shuffle=True, shuffle_window_mb=0.0002),
    "parquet split": lambda root: ds.ParquetDataset(STORED / "numbers.parquet", shuffle=True).split([0.5, 0.5])[1],
}

SAMPLERS = {
    "sequential": lambda: ds.SequentialSampler(2, 20),
    "random": lambda: ds.RandomSampler(True, 20),
    "distributed": lambda: ds.DistributedSampler(2, 1),
    "subset": lambda: ds.SubsetSampler(range(3, 20)),
    "subset random": lambda: ds.SubsetRandomSampler(range(3, 20)),
    "weighted": lambda: ds.WeightedRandomSampler(np.arange(ROWS)),
    "weighted once": lambda: ds.WeightedRandomSampler(np.arange(ROWS), 18, False),
    "pk": lambda: ds.PKSampler(2, 8, True, "x"),
    "own": Backwards,
}

STEPS = {
    "shuffle": lambda data: data.shuffle(6).batch(3),
    "shard": lambda data: data.shard(3, 2).batch(2, drop_remainder=True),
    "skip": lambda data: data.skip(4).batch(3),
    "take": lambda data: data.take(17).batch(3),
    "repeat": lambda data: data.repeat(2).batch(5),
    "endless": lambda data: data.repeat().batch(5).take(9),
    "split": lambda data: data.split([0.75, 0.25])[0].batch(3),
    "project": lambda data: data.rename("x", "y").project("y").batch(3),
    "function": lambda data: data.map(double, "x", "y").batch(3),
    "batched function": lambda data: data.batch(3).map(double, batched=True),
    "filter": lambda data: data.filter(lambda x: x % 4).batch(3),
    "cache": lambda data: data.cache().batch(3),
    "zip": lambda data: data.zip(numbers("y", shuffle=True)).batch(3),
    "concat": lambda data: (data + numbers()).batch(5),
    "batch sizes": lambda data: data.batch(growing),
    "per batch": lambda data: data.batch(3, per_batch_map=negated),
    "padded": lambda data: data.padded_batch(3),
    "unbatched": lambda data: data,
    "one hot": lambda data: data.map(transforms.OneHot(ROWS, 0.5)).batch(3),
}

# What version 1 could not express.
NEWER = {
    "names": lambda data: data.with_names().batch(3),
    "mix": lambda data: ds.mix([data, data.take(5)], [3, 1]).batch(3),
    "endless mix": lambda data: ds.mix([data.repeat(), numbers().repeat()], [3, 1]).take(90).batch(3),
    "mix of streams": lambda data: ds.mix([data.filter(double), numbers()], [1, 2]).batch(3),
    "flat map": lambda data: data.flat_map(lambda x: ds.NumpySlicesDataset([x, -x])).batch(5),
    "buckets": lambda data: data.bucket_batch_by_length(["x"], [5, 20], [2, 4, 3], int),
    "child": lambda _: numbers(sampler=with_child(ds.RandomSampler(), ds.SequentialSampler(3))).batch(3),
    "batch sampler": lambda _: ds.GeneratorDataset(range(ROWS), "x", batch_sampler=[[n, n + 2] for n in range(9)]),
}


def named(root, kind):
    """Only the rows' names are compared, since an encoder's bytes may change."""
    rows = every_source.written(root, kind)(shuffle=True).with_names()
    return rows.map(os.path.basename, "name").project("name").batch(3)


def scenes():
    rows = {"image": FILES, "boxes": np.float32([[[1, 2, 9, 10]]] * ROWS), "id": np.arange(ROWS)}
    return ds.NumpySlicesDataset(rows, shuffle=True).declare(boxes=ds.Boxes("xyxy"))


NEWER |= {
    recipe: lambda _, recipe=recipe: getattr(ds.recipes, recipe)(scenes(), 8).batch(4).project("id")
    for recipe in ("yolo", "ssd")
}
NEWER_SOURCES = ["coco", "yolo", "voc", "pairs", "list", "stored.zip", "a.tar", "mindrecord"]

Inter = vision.Inter
OPS = [
    vision.AutoAugment(vision.AutoAugmentPolicy.SVHN, fill_value=3),
    vision.AutoContrast(1, [0]),
    vision.CenterCrop(5),
    vision.Crop((1, 2), (3, 4)),
    vision.CutOut(3, 2),
    vision.Equalize(),
    vision.GaussianBlur(3),
    vision.GaussianBlur(3, sigma_range=(0.1, 2)),
    vision.HWC2CHW(),
    vision.HorizontalFlip(),
    vision.Invert(),
    vision.Normalize([1, 2, 3], [4]),
    vision.Pad((1, 2), 7, vision.Border.REFLECT),
    vision.RandAugment(3, interpolation=Inter.BILINEAR),
    vision.RandomAffine(10, (-0.1, 0.2), (0.8, 1.2), 5, Inter.BICUBIC),
    vision.RandomColorAdjust(0.4, 0.3, 0.2, 0.1),
    vision.RandomCrop(8, 2),
    vision.RandomErasing(0.9, value="random", is_hwc=True),
    vision.RandomGrayscale(0.5),
    vision.RandomHorizontalFlip(),
    vision.RandomLighting(0.5),
    vision.RandomPerspective(prob=0.8),
    vision.RandomPosterize((2, 6)),
    vision.RandomResizedCrop(6, antialias=True),
    vision.RandomRotation(30, fill_value=(1, 2, 3)),
    vision.RandomSharpness(),
    vision.RandomSolarize((20, 200)),
    vision.RandomVerticalFlip(0.3),
    vision.Rescale(0.5, 1),
    vision.Resize(7, Inter.AREA),
    vision.Rotate(90, expand=True),
    vision.ToTensor(),
    vision.TrivialAugmentWide(),
    vision.VerticalFlip(),
    transforms.Compose([vision.SlicePatches(2, 3), vision.MergePatches(2, 3)]),
    transforms.RandomApply([vision.Invert(), double], 0.4),
    transforms.RandomChoice([vision.Invert(), transforms.Compose([vision.Resize(6), vision.Pad(3)])]),
    transforms.TypeCast("float16"),
    transforms.Views([vision.RandomCrop(4)]),
]
MIXING = [vision.MixUpBatch(0.4), vision.CutMixBatch(vision.ImageBatchFormat.NHWC)]
GLUON_OPS = [
    gluon_ops.Resize(10, keep_ratio=True),
    gluon_ops.CenterCrop(9),
    gluon_ops.CropResize(1, 1, 8, 8, 10),
    gluon_ops.RandomResizedCrop(8),
    gluon_ops.RandomFlipLeftRight(),
    gluon_ops.RandomFlipTopBottom(),
    gluon_ops.RandomBrightness(0.1),
    gluon_ops.RandomContrast(0.1),
    gluon_ops.RandomSaturation(0.1),
    gluon_ops.RandomHue(0.1),
    gluon_ops.RandomColorJitter(0.1, 0.2),
    gluon_ops.RandomLighting(0.1),
    gluon_ops.RandomApply(gluon_ops.RandomBrightness(0.5)),
    gluon_ops.ToTensor(),
    gluon_ops.Rotate(90),
    gluon_ops.RandomRotation((-20, 20)),
    gluon_ops.Normalize(0.5, 0.25),
    gluon_ops.Cast("float16"),
]


def photos(**columns):
    return ds.NumpySlicesDataset({"image": PIXELS, **columns}, shuffle=True)


def in_gluon(dataset, **options):
    return gluon.DataLoader(dataset, **options).loader


def pairs():
    return gluon.ArrayDataset(PIXELS, np.arange(ROWS))


def loaders():
    """By name, a function from an empty folder to a loader."""

    def of(chain, *arguments):
        return lambda root: ds.Loader(chain(root, *arguments), seed=5)

    found = {f"source {name}": of(lambda root, f: f(root).batch(3), f) for name, f in SOURCES.items()}
    found |= {f"sampler {name}": of(lambda _, f: numbers(sampler=f()).batch(3), f) for name, f in SAMPLERS.items()}
    found |= {f"step {name}": of(lambda _, f: f(numbers(shuffle=True)), f) for name, f in STEPS.items()}
    found |= {name: of(lambda _, f: f(numbers(shuffle=True)), f) for name, f in NEWER.items()}
    found |= {f"newer source {kind}": of(named, kind) for kind in NEWER_SOURCES}
    found |= {f"op {at} {op.name}": of(lambda _, op: photos().map(op).batch(3), op) for at, op in enumerate(OPS)}
    for op in MIXING:
        found[f"op {op.name}"] = of(lambda _, op: photos(label=np.eye(ROWS)).batch(3).map(op, ["image", "label"]), op)
    for op in (vision.Decode(mode="grey"), vision.RandomCropDecodeResize(5)):
        found[f"op {op.name}"] = of(lambda root, op: ds.ImageFolderDataset(folder(root)).map(op).batch(3), op)
    return found | {
        "masks": of(lambda _: photos(m=PIXELS).map(vision.RandomCrop(4), ["image", "m"], masks=["m"]).batch(3)),
        "gluon ops": lambda _: in_gluon(
            pairs().transform_first(gluon_ops.Compose(GLUON_OPS)), batch_size=3, shuffle=True
        ),
        "gluon subset": lambda _: in_gluon(pairs().shard(2, 1), batch_size=2, shuffle=True, last_batch="discard"),
        "gluon sampler": lambda _: in_gluon(pairs(), batch_size=3, sampler=gluon.SequentialSampler(20, 2)),
        "gluon batch sampler": lambda _: in_gluon(pairs(), batch_sampler=[[n, n + 1] for n in range(9)]),
        "gluon function": lambda _: in_gluon(pairs().transform_first(double), batch_size=3, shuffle=True),
        "gluon records": lambda root: in_gluon(gluon.vision.ImageRecordDataset(rec(root)), batch_size=3, shuffle=True),
        "gluon function on files": lambda root: in_gluon(
            gluon.vision.ImageRecordDataset(rec(root)).transform_first(double), batch_size=3
        ),
    }


def checksums(batches):
    return [zlib.crc32(repr([np.asarray(array.asnumpy()).tolist() for array in batch]).encode()) for batch in batches]


def saved(make):
    """The state two batches into the second epoch, and the batches that are then left."""
    with tempfile.TemporaryDirectory() as root, make(Path(root)) as loader:
        loader.set_epoch(1)
        batches = iter(loader)
        next(batches), next(batches)
        return {"state": loader.state_dict(), "rest": checksums(batches)}


if __name__ == "__main__":
    ds.config.set_device("cpu")
    lines = [f"{json.dumps(name)}: {json.dumps(saved(make))}" for name, make in loaders().items()]
    Path(sys.argv[1]).write_text("{\n" + ",\n".join(lines) + "\n}\n")
