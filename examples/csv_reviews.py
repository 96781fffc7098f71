"""Read reviews from a CSV file as token lists and one-hot labels, then split and batch them.

python examples/csv_reviews.py [FILE]
"""

import argparse
import csv
import tempfile
from pathlib import Path

import gpuloader as ds

SENTIMENTS = ["negative", "positive"]


def write_sample(folder: Path, count: int = 500) -> Path:
    with open(folder / "reviews.csv", "w", newline="", encoding="utf-8") as file:
        rows = [
            (f"Film {n} is, well, {'very ' * (n % 4)}{['dull', 'fun'][n % 2]}", SENTIMENTS[n % 2]) for n in range(count)
        ]
        csv.writer(file).writerows([("review", "sentiment"), *rows])
    return folder / "reviews.csv"


class Reviews:
    def __init__(self, path: Path) -> None:
        with open(path, newline="", encoding="utf-8") as file:
            self._rows = list(csv.DictReader(file))

    def __getitem__(self, index: int) -> tuple[list[str], list[int]]:
        row = self._rows[index]
        return row["review"].lower().split(), [int(row["sentiment"] == name) for name in SENTIMENTS]

    def __len__(self) -> int:
        return len(self._rows)


def run(path: Path) -> tuple[ds.Dataset, ds.Dataset]:
    reviews = ds.GeneratorDataset(Reviews(path), column_names=["tokens", "label"], shuffle=True)
    first = next(reviews.create_dict_iterator())
    print(f"One review: {first['tokens'].tolist()}, labelled {first['label'].asnumpy().tolist()}")

    train, validation = reviews.split([0.7, 0.3])
    print(f"{len(train)} reviews to train on and {len(validation)} to validate")

    # Token lists of unequal lengths batch as an array of rows; padded_batch would give a matrix.
    train, validation = train.batch(128, drop_remainder=True), validation.batch(128, drop_remainder=True)
    for tokens, labels in train:
        print(f"A batch has {len(tokens)} token lists and labels of shape {labels.shape}")
    return train, validation


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="has columns review and sentiment; by default a made-up one")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run(options.file or write_sample(Path(scratch)))
