"""Reading a source as the pipeline would."""

import numpy as np


def staging(size_bytes):
    return np.full(size_bytes, 0xAB, np.uint8)


def read(source, indices=None):
    """Each column's rows, as Python values."""
    indices = np.arange(len(source)) if indices is None else np.array(indices, np.int64)
    columns = source.read(indices, staging)
    assert tuple(columns) == source.columns
    return {name: [np.asarray(row).tolist() for row in column.rows()] for name, column in columns.items()}


def images(source, indices=None):
    return [bytes(row) for row in read(source, indices)["image"]]


def write_tree(root, names):
    """Files that hold their own names."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(name.encode(errors="surrogateescape"))
    return root
