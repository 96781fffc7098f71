"""Index and batch Gluon's datasets: arrays, a folder of images and a RecordIO file.

python examples/gluon_datasets.py [--folder FOLDER] [--records train.rec]
"""

import argparse
import io
import struct
import tempfile
from multiprocessing import cpu_count
from pathlib import Path

import numpy as np
from PIL import Image

from gpuloader import gluon
from gpuloader.gluon.data.vision import transforms


def picture(number: int) -> bytes:
    """A PNG file in one shade of red."""
    file = io.BytesIO()
    Image.new("RGB", (40 + number, 30), (20 * number, 0, 0)).save(file, "PNG")
    return file.getvalue()


def write_folder(root: Path) -> Path:
    for number in range(10):
        folder = root / ["狗", "猫"][number // 5]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.png").write_bytes(picture(number))
    return root


def write_records(path: Path) -> Path:
    with open(path, "wb") as file:
        for number in range(10):
            record = struct.pack("<IfQQ", 0, number // 5, number, 0) + picture(number)
            file.write(struct.pack("<II", 0xCED7230A, len(record)) + record + bytes(-len(record) % 4))
    return path


def run(folder: Path, records: Path) -> tuple[list[tuple], list[list]]:
    X, y = np.arange(30, dtype=np.float32).reshape(10, 3), np.arange(10, dtype=np.float32)
    arrays = gluon.data.ArrayDataset(X, y)
    photos = gluon.data.vision.ImageFolderDataset(folder, flag=1)
    packed = gluon.data.vision.ImageRecordDataset(records)
    print("Classes:", photos.synsets)

    items = [arrays[5], photos[5], packed[5]]
    for data, label in items:
        print(f"Item 5 is {data.dtype} {data.shape}, labelled {label}")

    # Images need one size before they can be batched.
    prepare = transforms.Compose([transforms.Resize((32, 24)), transforms.ToTensor()])
    batches = []
    for dataset in (arrays, photos.transform_first(prepare), packed.transform_first(prepare)):
        loader = gluon.data.DataLoader(dataset, batch_size=5, num_workers=cpu_count())
        batches.append(next(iter(loader)))
        data, labels = batches[-1]
        print(f"The first of {len(loader)} batches is {data.dtype} {data.shape}, labelled {labels.asnumpy()}")
    return items, batches


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="has a folder of images for each class; by default a made-up one")
    parser.add_argument("--records", type=Path, help="a .rec file of images; by default a made-up one")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run(
            options.folder or write_folder(Path(scratch, "pets")),
            options.records or write_records(Path(scratch, "train.rec")),
        )
