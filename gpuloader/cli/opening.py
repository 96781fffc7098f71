"""Reading through a dataset, for the commands."""

from collections.abc import Iterator, Sequence

import numpy as np

import gpuloader as ds
from gpuloader.core.column import Column
from gpuloader.core.errors import BadRows
from gpuloader.core.progress import progress
from gpuloader.formats.image import IMAGE_EXTENSIONS, read_headers
from gpuloader.order.epochs import Position
from gpuloader.pipeline.loading import queries
from gpuloader.pipeline.planning.planner import Request
from gpuloader.pipeline.running.chunk import Chunk

_ROWS_TO_RECOGNISE_IMAGES = 8


def read_through(dataset: ds.Dataset, title: str | None, names: Sequence[str] | None = None) -> Iterator[Chunk]:
    """Every row, the failed ones too, with a progress bar."""
    total = None if dataset.step.reads_a_stream else len(dataset)
    with progress(title or "Reading", total, "rows") as bar:
        for chunk in queries.chunks(
            dataset.step, Request.of(dataset.step, 0, Position(0)), names or dataset.get_col_names()
        ):
            bar.update(len(chunk))
            yield chunk


def image_columns(dataset: ds.Dataset) -> list[str]:
    """The columns of encoded images, known by their name or by their first rows."""
    found: set[str] = set()
    for chunk in read_through(dataset.take(_ROWS_TO_RECOGNISE_IMAGES), None):
        for name, column in chunk.without_failures().columns.items():
            if len(column) and (files := as_files(column)) and (_named_as_image(name) or len(headers_of(files))):
                found.add(name)
        if not chunk.columns:  # nothing could be read, so only the names tell
            found.update(filter(_named_as_image, dataset.get_col_names()))
    return [name for name in dataset.get_col_names() if name in found]


def _named_as_image(column: str) -> bool:
    return column.rpartition(".")[2] in ("image", "image/encoded", *IMAGE_EXTENSIONS)


def as_files(column: Column) -> Column | None:
    if column.dtype == object and all(isinstance(row, bytes) for row in column.rows()):
        return Column.from_rows([np.frombuffer(row, np.uint8) for row in column.rows()])
    return column if column.dtype == np.uint8 and column.rank == 1 else None


def headers_of(files: Column) -> np.ndarray:
    """The headers of the rows that have one."""
    try:
        return read_headers(files)
    except BadRows as bad:
        return read_headers(files.take(np.setdiff1d(np.arange(len(files)), list(bad.reasons))))
