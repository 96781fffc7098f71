"""The files that contestants read. Each set is made on first use and kept in the cache folder.

Every timed set has a small twin for the output check, in which a row's label says which sample it is.
"""

import hashlib
import io
import os
import shutil
import struct
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from bench import check, inputs, scenes
from bench.workloads import CODECS, DEIT_CLASSES, FORMATS, SIDE
from gpuloader.cli import photos
from gpuloader.core import threads
from gpuloader.storage.index_cache import cache_folder, exclusive, file_stamp
from tests import records

_VERSION = 1  # raise it when what is written changes
_CIFAR_FILE_ROWS = 10_000  # MindSpore reads no other size
_LARGE_SIZE, _FACE_SIZE = (3000, 4000), (112, 112)
_CHECK_PHOTO_SIZE = (400, 600)  # resizes to 256x384, so that no library's rounding moves the centre crop
_SAVED_AS: dict[str, dict[str, Any]] = {
    "png": {"format": "PNG"},
    "png32": {"format": "PNG"},
    "progressive": {"format": "JPEG", "progressive": True, "quality": 90},
    "webp": {"format": "WEBP", "quality": 90},
}
_ROW_GROUP_ROWS = 100  # as Hugging Face writes images

Samples = list[tuple[bytes, int]]


class Data:
    """`images` distinct photos, generated or spread evenly over `folder`, seen `repeats` times in an epoch.

    The other sets grow with `images` too, and have their usual sizes at 1,024.
    """

    def __init__(self, folder: Path | None, images: int, repeats: int, coco: Path | None = None) -> None:
        self.root = cache_folder() / f"bench-{_VERSION}"
        self.images, self.repeats, self._coco = images, repeats, coco
        self._files: list[str] = []
        self._photos = f"generated{images}"
        if folder is not None:
            files, labels = inputs.listing(folder, inputs.JPEGS)
            if not files:
                raise FileNotFoundError(f"{folder} has no JPEGs in class folders, such as {folder / 'cat/1.jpg'}.")
            chosen = np.linspace(0, len(files) - 1, images).astype(int)
            self._files, self._labels = [files[row] for row in chosen], [labels[row] % DEIT_CLASSES for row in chosen]
            self._photos = hashlib.sha256(f"{file_stamp(self._files)}{self._labels}".encode()).hexdigest()[:16]

    def describe(self) -> str:
        files, _ = inputs.listing(self.timed("once"))
        kind = f"{len(set(self._files)):,} given" if self._files else f"{len(files):,} generated"
        size = f"{np.mean([os.path.getsize(path) for path in files]) / 1000:.0f} kB on average"
        return f"{kind} JPEGs of {size}; {'given' if self._coco else 'generated'} scenes"

    def timed(self, kind: str) -> str:
        rng, count = np.random.default_rng(0), self.images
        if kind == "once":
            return self._kept(f"{self._photos}-once", self._write_photos)
        if kind == "folder":
            once = self.timed("once")
            return self._kept(f"{self._photos}-x{self.repeats}", lambda out: _link(out, once, self.repeats))
        if kind in FORMATS:
            once = self.timed("once")
            return self._kept(f"{self._photos}-{kind}", lambda out: _write_samples(out, kind, _read_samples(once)))
        if kind in _SAVED_AS:
            source, name = self.timed("once"), f"{self._photos}-{kind}"
            once = self._kept(f"{name}-once", lambda out: _write_saved_again(out, kind, _read_samples(source)))
            repeats = self.repeats * (4 if kind == "png32" else 1)
            return self._kept(f"{name}-x{repeats}", lambda out: _link(out, once, repeats))
        if kind == "large":
            few = max(count // 128, 1)
            once = self._kept(f"large{few}-once", lambda out: photos.write_folder(out, few, _LARGE_SIZE))
            return self._kept(f"large{few}", lambda out: _link(out, once, 512))
        if kind == "faces":
            return self._kept(f"faces{count}", lambda out: _write_samples(out, "rec", _jpegs(count, _FACE_SIZE) * 16))
        if kind == "scenes":
            return self._scenes(count * max(self.repeats // 2, 1))
        if kind == "million":
            return self._kept(f"million{count}", lambda out: _write_huge_folder(out, count))
        rows = {
            "cifar": _CIFAR_FILE_ROWS * min(max(count // 200, 1), 5),
            "mnist": min(count * 128, 60_000),
            "arrays": count,
            "vectors": count * 128,
        }[kind]
        return self._kept(
            f"{kind}{rows}", lambda out: _write_arrays(out, kind, _noise(kind, rows, rng), rng.integers(0, 10, rows))
        )

    def checked(self, kind: str, recipe: str) -> str:
        copies = 2 * check.BATCH_SIZE // check.SAMPLES
        if kind in _SHAPES:
            labels = np.arange(_CIFAR_FILE_ROWS if kind == "cifar" else copies * check.SAMPLES) % check.SAMPLES
            rows = _noise(kind, check.SAMPLES, np.random.default_rng(0))
            return self._kept(f"check-{kind}", lambda out: _write_arrays(out, kind, rows[labels], labels))
        if kind == "scenes":
            painted = [scenes.painted(number) for number in range(check.SAMPLES)]
            return self._kept("check-scenes", lambda out: scenes.write(out, painted, 2 * check.BATCH_SIZE))
        if kind == "faces":
            return self._kept("check-faces", lambda out: _write_samples(out, "rec", _numbered(_FACE_SIZE) * copies))
        if kind in _SAVED_AS:
            samples = _charts() if kind in CODECS else _numbered(_FACE_SIZE)
            return self._kept(f"check-{kind}", lambda out: _write_saved_again(out, kind, samples * copies))
        layout = kind if kind in FORMATS else "folder"
        if recipe in ("val", "decode"):
            return self._kept(
                "check-photos", lambda out: _write_samples(out, layout, _numbered(_CHECK_PHOTO_SIZE) * copies)
            )
        return self._kept(f"check-charts-{layout}", lambda out: _write_samples(out, layout, _charts() * copies))

    def _scenes(self, files: int) -> str:
        if coco := self._coco:
            name = hashlib.sha256(str(file_stamp([str(coco / "instances.json")])).encode()).hexdigest()[:16]
            found = partial(scenes.from_coco, coco, self.images)
        else:
            name, found = "generated", partial(scenes.generated, max(self.images // 4, 1))
        return self._kept(f"scenes-{name}-{self.images}-{files}", lambda out: scenes.write(out, found(), files))

    def _kept(self, name: str, write: Callable[[Path], None]) -> str:
        place, unfinished = self.root / name, self.root / f".{name}.partial"
        with exclusive(self.root / f".{name}.lock"):
            if not place.exists():
                shutil.rmtree(unfinished, ignore_errors=True)
                unfinished.mkdir(parents=True)
                write(unfinished)
                unfinished.rename(place)
        return str(place)

    def _write_photos(self, out: Path) -> None:
        if self._files:
            pairs = zip(self._files, self._labels, strict=True)
            _write_samples(out, "folder", [(Path(path).read_bytes(), label) for path, label in pairs])
        else:
            photos.write_folder(out, self.images)


def read_once(folder: str) -> None:
    """Bring a set into the page cache, so that the first contestant does not pay for the others."""
    for path in {path.stat().st_ino: path for path in Path(folder).rglob("*.*")}.values():
        path.read_bytes()


_SHAPES = {"cifar": (3, 32, 32), "mnist": (28, 28), "arrays": (SIDE, SIDE, 3), "vectors": (32,)}


def _noise(kind: str, rows: int, rng: np.random.Generator) -> np.ndarray:
    values = rng.integers(0, 256, (rows, *_SHAPES[kind]), np.uint8)
    return values.astype(np.float32) if kind == "vectors" else values


def _write_arrays(out: Path, kind: str, rows: np.ndarray, labels: np.ndarray) -> None:
    if kind == "cifar":
        table = np.column_stack([labels.astype(np.uint8), rows.reshape(len(rows), -1)])
        for number, part in enumerate(np.split(table, len(rows) // _CIFAR_FILE_ROWS), 1):
            part.tofile(out / f"data_batch_{number}.bin")
    elif kind == "mnist":
        (out / "train-images-idx3-ubyte").write_bytes(struct.pack(">4I", 2051, *rows.shape) + rows.tobytes())
        (out / "train-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 2049, len(rows)) + bytes(labels.tolist()))
    else:
        np.save(out / ("vectors.npy" if kind == "vectors" else "images.npy"), rows)
        np.save(out / "labels.npy", labels)


def _jpegs(count: int, size: tuple[int, int]) -> Samples:
    return [(photos.jpeg(number, size), number % len(photos.SHAPES)) for number in range(count)]


def _numbered(size: tuple[int, int]) -> Samples:
    return [(photos.jpeg(number, size), number) for number in range(check.SAMPLES)]


def _charts() -> Samples:
    files = [io.BytesIO() for _ in range(check.SAMPLES)]
    for number, file in enumerate(files):
        Image.fromarray(check.chart(number)).save(file, "JPEG", quality=95, subsampling="4:4:4")
    return [(file.getvalue(), number) for number, file in enumerate(files)]


def _read_samples(folder: str) -> Samples:
    return [(Path(path).read_bytes(), label) for path, label in zip(*inputs.listing(folder), strict=True)]


def _write_saved_again(out: Path, kind: str, samples: Samples) -> None:
    options, distinct, saved = _SAVED_AS[kind], list({image for image, _ in samples}), {}

    def save(number: int) -> None:
        picture, file = Image.open(io.BytesIO(distinct[number])).convert("RGB"), io.BytesIO()
        (picture.resize((32, 32)) if kind == "png32" else picture).save(file, **options)
        saved[distinct[number]] = file.getvalue()

    threads.each(save, len(distinct))
    _write_samples(out, "folder", [(saved[image], label) for image, label in samples], options["format"].lower())


def _write_samples(out: Path, layout: str, samples: Samples, extension: str = "jpg") -> None:
    images, labels = [image for image, _ in samples], [label for _, label in samples]
    if layout == "folder":
        for number, (image, label) in enumerate(samples):
            (out / f"{label:04}").mkdir(exist_ok=True)
            (out / f"{label:04}/{number:06}.{extension}").write_bytes(image)
    elif layout == "tar":
        records.write_tar(out / "images.tar", records.labelled_members(images, labels))
    elif layout == "rec":
        records.write_recordio(out / "images.rec", [records.image_record(label, image) for image, label in samples])
    elif layout == "tfrecord":
        framed = {
            sample: records.tfrecord_bytes([{"image": [sample[0]], "label": [sample[1]]}]) for sample in set(samples)
        }
        (out / "images.tfrecord").write_bytes(b"".join(framed[sample] for sample in samples))
    else:
        import pyarrow.parquet

        table = pyarrow.table({"image": images, "label": labels})
        pyarrow.parquet.write_table(table, out / "images.parquet", row_group_size=_ROW_GROUP_ROWS)


def _link(out: Path, folder: str, copies: int) -> None:
    for path in map(Path, inputs.listing(folder)[0]):
        (out / path.parent.name).mkdir(exist_ok=True)
        for copy in range(copies):
            os.link(path, out / path.parent.name / f"{copy}-{path.name}")


def _write_huge_folder(out: Path, classes: int) -> None:
    """A thousand files in each class, with names as long as ImageNet's."""
    image = photos.jpeg(0)

    def write(number: int) -> None:
        name = f"n{number:08}"
        (out / name).mkdir()
        first = out / name / f"{name}_10000.JPEG"
        first.write_bytes(image)
        for copy in range(10_001, 11_000):
            os.link(first, f"{out}/{name}/{name}_{copy}.JPEG")

    threads.each(write, classes)
