"""Images that another library's loop asks for, as data, and their making.

That library has chosen the rows and their batches, so there is no order to plan: the planner's stages are all it takes.
"""

import io
import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from PIL import Image

from gpuloader.core import gather, threads
from gpuloader.core.column import Column, Staging
from gpuloader.core.errors import BadRows, DamagedSampleError, DataError
from gpuloader.core.spec import Role, Spec
from gpuloader.foreign.ops.layout import Decode
from gpuloader.ops.base import Op
from gpuloader.pipeline.running.chunk import Chunk, join
from gpuloader.pipeline.running.maps import Ops
from gpuloader.pipeline.running.reading import reader
from gpuloader.pipeline.running.run import Job
from gpuloader.sources.base import IndexedSource
from gpuloader.storage import paths
from gpuloader.storage.files import FileList, Names, pack_names

COLUMNS = ("image",)
PATHS, BYTES = "paths", "bytes"
_OPENED_AT_ONCE = 32  # whole images that Pillow has decoded


@dataclass(frozen=True)
class Route:
    """The way from an input to its result."""

    holds: str  # PATHS, BYTES, or the axes of pixels
    ops: tuple[Op, ...]


@dataclass(eq=False)
class Part(IndexedSource):
    """The rows of a request that take one route."""

    route: Route
    values: Any  # a list of paths or of arrays, or a column
    keys: np.ndarray
    places: np.ndarray  # in the request

    columns = COLUMNS

    def __len__(self) -> int:
        return len(self.keys)

    def __repr__(self) -> str:
        return self.route.holds

    def fingerprint(self) -> str:
        raise NotImplementedError("A part lasts for one batch.")

    def describe(self, index: int) -> str:
        if self.route.holds == PATHS:
            return paths.printable(self.values[index])
        return f"sample {self.places[index]} of a batch"

    def take(self, rows: np.ndarray) -> "Part":
        values = [self.values[row] for row in rows.tolist()] if self.route.holds == PATHS else self.values.take(rows)
        return Part(self.route, values, self.keys[rows], self.places[rows])

    def read(self, indices: np.ndarray, staging: Staging) -> dict[str, Column]:
        if self.route.holds != PATHS:
            return {"image": self.values.take(indices)}
        if len(names := Names.of(pack_names(self.values))) != len(self):
            raise BadRows(dict.fromkeys(range(len(indices)), "a path holds a zero byte."), damaged=True)
        files = FileList.under("", names, np.zeros(len(self), np.int64))  # a size of 0 is measured on reading
        return {"image": files.read(indices, staging)}


@dataclass(eq=False)
class Request:
    """Images that are to be stacked."""

    parts: list[Part]
    damaged: dict[int, str] = field(default_factory=dict)  # where those are skipped: by place, name and reason

    def __len__(self) -> int:
        return sum(map(len, self.parts))


def open_picture(file: str | os.PathLike[str] | bytes) -> Image.Image:
    """As torchvision opens a path."""
    with Image.open(io.BytesIO(file) if isinstance(file, bytes) else file) as picture:
        return picture.convert("RGB")


def is_damage(error: BaseException) -> bool:
    """Of a row's errors, the engine's are refusals, and the others are Pillow's."""
    return not isinstance(error, DataError | MemoryError)


def described(error: BaseException) -> str:
    return f"{error.__notes__[-1]} {error}"


def make(requests: Sequence[Request], job: Job, last_ops: tuple[Op, ...] = ()) -> Chunk:
    """The rows of all these requests, in order. Those that take one route take it together."""
    by_route: dict[Route, list[tuple[Part, int]]] = {}
    for request, start in zip(requests, itertools.accumulate(map(len, requests), initial=0), strict=False):
        for part in request.parts:
            by_route.setdefault(part.route, []).append((part, start))
    pieces, places = [], []
    for route, listed in by_route.items():
        whole = _joined(replace(route, ops=route.ops + last_ops), [part for part, _ in listed])
        among_all = np.concatenate([part.places + start for part, start in listed])
        if (among_all[1:] < among_all[:-1]).any():  # parts of one request take turns; sorting now saves a copy later
            order = among_all.argsort()
            whole, among_all = whole.take(order), among_all[order]
        for chunk, rows in _pieces(whole, job):
            pieces.append(chunk)
            places.append(among_all[rows])
    return pieces[0] if len(pieces) == 1 else join(pieces, job.workspace).take(np.concatenate(places).argsort())


def _joined(route: Route, parts: Sequence[Part]) -> Part:
    listed = [part.values for part in parts]
    values: Any
    if route.holds == PATHS:
        values = list(itertools.chain(*listed))
    else:
        values = gather.concatenate([Column.from_rows(each) if isinstance(each, list) else each for each in listed])
    keys, places = np.concatenate([part.keys for part in parts]), np.concatenate([part.places for part in parts])
    return Part(route, values, keys, places)


def _pieces(part: Part, job: Job) -> Iterator[tuple[Chunk, np.ndarray]]:
    """Chunks, with the part's rows that each holds. A file that the engine refuses goes to Pillow for the last word."""
    rows, holds = np.arange(len(part)), part.route.holds
    encoded = holds in (PATHS, BYTES)
    chunk = Chunk(
        {}, part.keys, job.run.origins(part, rows), specs={"image": Spec(Role.IMAGE, None if encoded else holds)}
    )
    chunk = _stage((Decode(),) * encoded + part.route.ops)(reader(part, COLUMNS)(chunk, job), job)
    if chunk.errors is None:
        yield chunk, rows
        return
    refused = np.array([isinstance(error, DamagedSampleError) for error in chunk.errors])
    if not refused.all():
        yield chunk.take(rows[~refused]), rows[~refused]
    for start in range(0, refused.sum(), _OPENED_AT_ONCE):
        some = rows[refused][start : start + _OPENED_AT_ONCE]
        opened = _opened(part, some, Chunk({}, chunk.keys[some], chunk.origins[some]), job)
        yield _stage(part.route.ops)(opened, job), some


def _opened(part: Part, rows: np.ndarray, chunk: Chunk, job: Job) -> Chunk:
    pixels, errors = {}, dict[int, BaseException]()

    def open_row(number: int) -> None:
        row = int(rows[number])
        try:
            file = part.values[row] if part.route.holds == PATHS else part.values.row(row).tobytes()
            pixels[number] = np.asarray(open_picture(file))
        except Exception as error:
            error.add_note(f"In {part.describe(row)}:")
            errors[number] = error

    with job.run.stage("decode"):
        threads.each(open_row, len(rows))
    job.workspace.decoded["host"] += len(pixels)
    columns = {"image": Column.from_rows([pixels[number] for number in sorted(pixels)])} if pixels else {}
    return replace(chunk, specs={"image": Spec(Role.IMAGE, "HWC")}).failing(errors).holding(columns)


class _RouteOps(Ops):
    @property
    def key(self) -> Any:
        return self.ops


def _stage(ops: tuple[Op, ...]) -> Ops:
    """As under torch, an op's draws depend on the random ones before it, and not on the others."""
    places = itertools.accumulate(int(op.is_random) for op in ops)
    return _RouteOps(tuple(zip(places, ops, strict=True)), reads=COLUMNS, writes=COLUMNS)
