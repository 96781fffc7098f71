"""NumPy's `.npy` files. They are read and not mapped, since a mapped file that is saved again kills the process."""

import math
import os
from collections.abc import Mapping, Sequence

import numpy as np

from gpuloader.core.column import Column, same_shapes
from gpuloader.core.errors import DataError
from gpuloader.sources.arrays import ArraySource, Rows
from gpuloader.sources.base import refuse_damaged
from gpuloader.storage import paths
from gpuloader.storage.files import host_bytes
from gpuloader.storage.spans import LocalFiles

_OWNER = "NpyDataset"
_MOST_BYTES_HELD = 1 << 28  # a larger file is read a chunk at a time


class NpySource(ArraySource):
    """One `.npy` file for each column. Unless named, columns take the names of their files."""

    def __init__(
        self,
        files: paths.Path | Sequence[paths.Path] | Mapping[str, paths.Path],
        column_names: str | Sequence[str] | None = None,
    ) -> None:
        listed = files.values() if isinstance(files, Mapping) else files if isinstance(files, list | tuple) else [files]
        self._paths = [paths.file(_OWNER, "path", path) for path in listed]
        stems = [os.path.splitext(os.path.basename(path))[0] for path in self._paths]
        names = list(files) if isinstance(files, Mapping) else stems
        by_name = column_names is None or isinstance(files, Mapping)
        if by_name and len(set(names)) < len(names):
            raise ValueError(f"{_OWNER}: each file is a column, but their names repeat. Pass column_names.")
        arrays = tuple(map(_open, self._paths))
        super().__init__(dict(zip(names, arrays, strict=True)) if by_name else arrays, column_names, _OWNER)

    def __repr__(self) -> str:
        return f"npy files {paths.some(self._paths)}"

    def read_column(self, name: str) -> Column | None:
        return None if isinstance(self._stored.get(name), _FileRows) else super().read_column(name)


def _open(path: str) -> "np.ndarray | _FileRows":
    file = LocalFiles([path])
    try:
        layout = np.lib.format.open_memmap(path, "r")  # checks the header and the size; no value is read through it
    except Exception as error:  # NumPy lets its header parser's errors through, of many types
        raise DataError(
            f"{_OWNER}: {paths.printable(path)} is not a whole .npy file of numbers or strings ({error}). "
            "Save it again with numpy.save; for an .npz file, pass dict(numpy.load(path)) to NumpySlicesDataset."
        ) from error
    if layout.nbytes > _MOST_BYTES_HELD and layout.ndim:
        return _FileRows(file, layout)
    data = file.read(0, layout.offset, layout.offset + layout.nbytes)
    data.flags.writeable = False
    return np.ndarray(layout.shape, layout.dtype, data, strides=layout.strides)


class _FileRows(Rows):
    """A row is one span of the file, or in Fortran's order a span for each value."""

    def __init__(self, file: LocalFiles, layout: np.memmap) -> None:
        self._file, self._dtype, self._rows, self._shape = file, layout.dtype, len(layout), layout.shape[1:]
        self._row_step, self._row_size = layout.strides[0], math.prod(self._shape)
        self._first_starts, self._span_bytes = np.array([layout.offset]), self._row_size * layout.itemsize
        if not layout.flags.c_contiguous:
            places = np.indices(self._shape).reshape(len(self._shape), -1)
            self._first_starts, self._span_bytes = layout.offset + layout.strides[1:] @ places, layout.itemsize

    def __len__(self) -> int:
        return self._rows

    def take(self, rows: np.ndarray) -> Column:
        starts = np.add.outer(self._first_starts, rows * self._row_step).ravel()
        sizes = np.full(len(starts), self._span_bytes)
        data, offsets, failures = self._file.read_spans(np.zeros_like(starts), starts, sizes, host_bytes)
        refuse_damaged({span % len(rows): f"{self._file!r}: {why}" for span, why in failures.items()})
        values, offsets = data.view(self._dtype), offsets // self._dtype.itemsize
        if len(starts) > len(rows):
            values, offsets = values[offsets.reshape(-1, len(rows)).T.ravel()], np.arange(len(rows)) * self._row_size
        native = values.astype(self._dtype.newbyteorder("="), copy=False)
        return Column(native, offsets, same_shapes(len(rows), self._shape))
