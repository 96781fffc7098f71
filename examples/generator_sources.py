"""Load your own data through each of the three kinds of source that GeneratorDataset takes.

python examples/generator_sources.py
"""

from collections.abc import Iterator

import numpy as np

import gpuloader as ds

POINTS = np.arange(10.0).reshape(5, 2)


class RandomAccess:
    """The best kind: it can be shuffled, sharded and read by several workers."""

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        return POINTS[index], index

    def __len__(self) -> int:
        return len(POINTS)


class Iterable:
    """A stream. `__iter__` is called at the start of each epoch."""

    def __iter__(self) -> "Iterable":
        self._numbered = enumerate(POINTS)
        return self

    def __next__(self) -> tuple[np.ndarray, int]:
        label, point = next(self._numbered)
        return point, label


def generate() -> Iterator[tuple[np.ndarray, int]]:
    """Also a stream. Pass the function rather than its result, so that each epoch can call it again."""
    for label, point in enumerate(POINTS):
        yield point, label


def run() -> dict[str, ds.Dataset]:
    sources = {"random access": RandomAccess(), "iterable": Iterable(), "generator": generate}
    datasets = {}
    for kind, source in sources.items():
        datasets[kind] = ds.GeneratorDataset(source=source, column_names=["point", "label"])
        print(f"{kind}:", [(point.asnumpy().tolist(), int(label)) for point, label in datasets[kind]])
    return datasets


if __name__ == "__main__":
    run()
