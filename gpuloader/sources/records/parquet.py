"""Parquet files, through PyArrow. A row group is decoded whole, so shuffles mix a few groups at a time.

Importing this module imports PyArrow.
"""

import json
import re
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from gpuloader.core import gather
from gpuloader.core.column import Column, Staging
from gpuloader.core.errors import DamagedSampleError, DataError
from gpuloader.core.progress import progress
from gpuloader.core.settings import settings
from gpuloader.formats.framing import over_limit
from gpuloader.sources.base import IndexedSource, digest, each_row, refuse_damaged
from gpuloader.sources.records import arrow, parquet_nulls
from gpuloader.sources.records.arrow import Decoded, Leaf, pa
from gpuloader.sources.records.indexed import bounds_of, saved_index
from gpuloader.storage import blocks, paths
from gpuloader.storage.files import FAULTS_OF_THE_PROCESS
from gpuloader.storage.index_cache import Index
from gpuloader.storage.spans import Files, FileView

SUFFIXES = (".parquet", ".pq")
_FOOTER_CACHE_BYTES = 1 << 26
_PARTITION = re.compile(r"(?<=/)(\w+)=([^/]*)(?=/)")  # a folder that `partition_cols` makes
_ROW_OVERHEAD_BYTES = 16  # a decoded row's offset and size

Group = list[Decoded] | str  # a row group's columns, or why it cannot be read


class ParquetSource(IndexedSource):
    """Binary values and Hugging Face's images are given as bytes, strings as text, and lists as arrays."""

    def __init__(
        self,
        files: Files,
        columns_list: Sequence[str] | None = None,
        fill_nulls: Mapping[str, Any] | None = None,
        shuffle_window_mb: float | None = None,
    ) -> None:
        self.files, self._fills = files, dict(fill_nulls or {})
        self._footers = blocks.BlockCache(_FOOTER_CACHE_BYTES)
        schema = self._footer(0).schema.to_arrow_schema()
        offered = arrow.leaves_of(schema)
        chosen = arrow.chosen(repr(files), self._filled(offered) if columns_list is None else offered, columns_list)
        self._leaves = list(map(self._typed, chosen))
        self.columns = tuple(leaf.name for leaf in self._leaves)
        arrow.check_fills(self._leaves, self._fills)
        if columns_list is None:
            _warn_of_partitions(files, schema.names)
        self._file_name = next(iter(arrow.file_names(schema)), None)
        class_names = {name: names for name, names in _class_names(schema).items() if name in self.columns}
        self.label_columns, self.class_indexing = arrow.classes(self._leaves, class_names)

        self._index = saved_index(f"parquet-1-{digest(self.columns)}", files, lambda: self._build_index(class_names))
        self.block_bounds = self._bounds = bounds_of(self._index["rows"])
        self.file_bounds = self._bounds[self._index["files"].searchsorted(np.arange(len(files) + 1))]
        if not len(self):
            raise DataError(f"There is no row in {files!r}. Check that these are the right Parquet files.")
        planned = blocks.plan(len(self), self._index["bytes"], shuffle_window_mb)
        self.shuffle_window_rows, self.shuffle_open_blocks, self._groups = planned

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def __repr__(self) -> str:
        return f"Parquet {self.files!r}"

    def fingerprint(self) -> str:
        return digest(self.columns, self.files.sizes, self.shuffle_window_rows, *self._index.values())

    def describe(self, index: int) -> str:
        file = self._index["files"][self._bounds.searchsorted(index, "right") - 1]
        return f"row {index - self._bounds[self._index['files'].searchsorted(file)]} of {self.files.names[file]}"

    def names(self, indices: np.ndarray) -> list[str]:
        numbers = super().names(indices)
        if self._file_name is None:
            return numbers
        groups, found = self._bounds.searchsorted(indices, "right") - 1, np.empty(len(indices), object)
        keys = [("file names", group) for group in np.unique(groups).tolist()]
        for (_, group), stored in zip(keys, self._groups.get(keys, self._fetch_names), strict=True):
            found[groups == group] = stored[indices[groups == group] - self._bounds[group]]
        return np.where(found.astype(bool), found, numbers).tolist()

    def _fetch_names(self, keys: list[tuple[str, int]]) -> list[tuple[np.ndarray, int]]:
        assert self._file_name
        found = []
        for _, group in keys:
            file, number = int(self._index["files"][group]), int(self._index["numbers"][group])
            table = self._open(file, self._footer(file)).read_row_group(number, [".".join(self._file_name.path)])
            names = arrow.decode(table, self._file_name, "")
            found.append((names.column.host, names.size_bytes))
        return found

    def _filled(self, leaves: list[Leaf]) -> list[Leaf]:
        """The columns that most rows have a value for."""

        def build() -> Index:
            counts = self._of_each_file(lambda file, footer: parquet_nulls.count(footer, leaves))
            return {"counts": np.sum(counts, axis=0)}

        counts = saved_index("parquet-nulls-1", self.files, build)["counts"]
        sparse = [leaf for leaf in parquet_nulls.mostly_null(leaves, counts) if leaf.name not in self._fills]
        if not 0 < len(sparse) < len(leaves):
            return leaves
        warnings.warn(
            f"Columns of {self.files!r} that are null in most rows are left out: "
            f"{paths.some((leaf.name for leaf in sparse), 20)}. Give them a value with fill_nulls, or choose the "
            "columns with columns_list.",
            stacklevel=1,
        )
        return [leaf for leaf in leaves if leaf not in sparse]

    def _typed(self, leaf: Leaf) -> Leaf:
        """Writers give no type to a column that is null throughout one file, so it comes from the next that has one."""
        for file in range(1, len(self.files)):
            if leaf.type != pa.null():
                break
            others = arrow.leaves_of(self._footer(file).schema.to_arrow_schema())
            kinds = [other.type for other in others if (other.path, other.rank) == (leaf.path, leaf.rank)]
            leaf = replace(leaf, type=kinds[0]) if kinds else leaf
        return leaf

    def _open(self, file: int, footer: Any = None) -> Any:
        import pyarrow.parquet

        view = FileView(self.files, file)
        # Buffering merges the reads of neighbouring columns into one request.
        options = {"metadata": footer, "pre_buffer": self.files.is_remote, "page_checksum_verification": True}
        return pyarrow.parquet.ParquetFile(view, **options)

    def _footer(self, file: int) -> Any:
        def fetch(_: list[int]) -> list[tuple[Any, int]]:
            try:
                footer = self._open(file).metadata
            except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
                name = self.files.names[file]
                raise DataError(f"{name} is cut short or is no Parquet file ({error}). Restore it.") from None
            return [(footer, footer.serialized_size)]

        return self._footers.get([file], fetch)[0]

    def _of_each_file(self, work: Callable[[int, Any], Any]) -> list[Any]:
        """What `work` makes of each file's number and footer."""

        def visit(file: int) -> Any:
            result = work(file, self._footer(file))
            bar.update(1)
            return result

        with progress("Indexing", len(self.files)) as bar:
            return self.files.map(visit, range(len(self.files)))

    def _build_index(self, class_names: dict[str, list[str]]) -> Index:
        """Each row group that has rows: its file, its number there, its rows and its decoded size."""
        fields = tuple(f"{leaf.path[0]}." for leaf in self._leaves)

        def list_groups(file: int, footer: Any) -> list[tuple[int, int, int, int]]:
            groups = []
            self._check_alike(file, footer.schema.to_arrow_schema(), class_names)
            stored = [at for at in range(footer.num_columns) if f"{footer.schema.column(at).path}.".startswith(fields)]
            for number in range(footer.num_row_groups):
                group = footer.row_group(number)
                size = sum(map(_decoded_bytes, map(group.column, stored)))
                if group.num_rows > 0:
                    overhead = group.num_rows * len(self._leaves) * _ROW_OVERHEAD_BYTES
                    groups.append((file, number, group.num_rows, size + overhead))
            return groups

        groups = [group for in_file in self._of_each_file(list_groups) for group in in_file]
        table = np.array(groups, np.int64).reshape(-1, 4)
        return dict(zip(("files", "numbers", "rows", "bytes"), table.T.copy(), strict=True))

    def _check_alike(self, file: int, schema: Any, class_names: dict[str, list[str]]) -> None:
        offered, their_names = {leaf.name: leaf for leaf in arrow.leaves_of(schema)}, _class_names(schema)
        for leaf in self._leaves:
            names = class_names.get(leaf.name)
            if not leaf.is_like(offered.get(leaf.name)) or names and their_names.get(leaf.name, names) != names:
                raise DataError(
                    f"The column {leaf.name!r} of {self.files.names[0]} is missing in {self.files.names[file]}, "
                    "or has another type or other class names there. Leave it out of columns_list, or drop that file."
                )

    def _decode(self, group: int, leaves: list[Leaf]) -> tuple[Group, int]:
        """A row group and its size, which is 0 for a failure that may pass, so that the cache does not keep it."""
        file, number, rows, size = (int(self._index[name][group]) for name in ("files", "numbers", "rows", "bytes"))
        if size > rows * settings.max_record_bytes:
            return over_limit() + ".", 0
        try:
            fields = list(dict.fromkeys(leaf.path[0] for leaf in leaves))
            table = self._open(file, self._footer(file)).read_row_group(number, fields, use_threads=False)
            if table.num_rows != rows:
                return "its row group has another number of rows than the footer says. Restore the file.", 1
            parts = [arrow.decode(table, leaf, self._fills.get(leaf.name)) for leaf in leaves]
            return parts, sum(part.size_bytes for part in parts)
        except DamagedSampleError as error:
            return str(error).removeprefix(f"{self.files.names[file]}: "), 0
        except MemoryError:
            raise
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            if getattr(error, "errno", None) in FAULTS_OF_THE_PROCESS:
                raise
            return f"its row group is damaged ({error}). Restore the file.", 1

    def _fetch(self, keys: list[tuple[tuple[str, ...], int]]) -> list[tuple[Group, int]]:
        return self.files.map(lambda key: self._decode(key[1], self._leaves), keys)

    def only(self, names: Sequence[str]) -> Self:
        narrow = self._with_columns(names)  # shares the row groups in memory, and their budget
        narrow._leaves = [self._leaves[self.columns.index(name)] for name in names]
        return narrow

    def read(self, indices: np.ndarray, staging: Staging) -> dict[str, Column]:
        keys, group_of = np.unique(self._bounds.searchsorted(indices, "right") - 1, return_inverse=True)
        groups = self._groups.get([(self.columns, key) for key in keys.tolist()], self._fetch)
        if any(isinstance(group, str) for group in groups):
            refuse_damaged({row: groups[at] for row, at in enumerate(group_of.tolist()) if isinstance(groups[at], str)})
        # The chunk's rows, sorted by group, and the way back to their order.
        order = group_of.argsort(kind="stable")
        rows = np.split((indices - self._bounds[keys][group_of])[order], np.bincount(group_of).cumsum()[:-1])
        back = order.argsort()
        return {
            leaf.name: _gather(leaf, [group[at] for group in groups], rows, back, group_of, staging)
            for at, leaf in enumerate(self._leaves)
        }

    def read_column(self, name: str) -> Column | None:
        leaf = self._leaves[self.columns.index(name)]
        if leaf.is_bytes:
            return None
        groups = self.files.map(lambda group: self._decode(group, [leaf]), range(len(self._index["rows"])))
        parts = [group[0].column for group, _ in groups if not isinstance(group, str) and not group[0].problems.any()]
        return gather.concatenate(parts) if len(parts) == len(groups) else None


def _warn_of_partitions(files: Files, stored: list[str]) -> None:
    counts = Counter(key for key, _ in {pair for name in files.names for pair in _PARTITION.findall(name)})
    if keys := sorted(key for key, values in counts.items() if values > 1 and key not in stored):
        warnings.warn(
            f"The partition keys of {files!r} are only in the folders' names, and are left out: {paths.some(keys)}. "
            "Write the files without partition_cols, or choose the columns with columns_list.",
            stacklevel=1,
        )


def _gather(
    leaf: Leaf, parts: list[Decoded], rows: list[np.ndarray], back: np.ndarray, part_of: np.ndarray, staging: Staging
) -> Column:
    def picked(arrays: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([array[chosen] for array, chosen in zip(arrays, rows, strict=True)])[back]

    arrow.refuse_problems(leaf, picked([part.problems for part in parts]))
    columns = [part.column for part in parts]
    dtype = columns[0].dtype
    if dtype.hasobject:
        taken = [column.take(chosen) for column, chosen in zip(columns, rows, strict=True)]
        return gather.concatenate(taken).take(back)
    shapes = picked([column.shapes for column in columns])
    refuse_damaged(each_row(shapes.prod(axis=1) * dtype.itemsize > settings.max_record_bytes, over_limit() + "."))
    buffers, starts = [column.host for column in columns], picked([column.offsets for column in columns])
    return gather.from_buffers(buffers, part_of, starts, shapes, staging if leaf.is_bytes else None)


def _decoded_bytes(part: Any) -> int:
    """About how much memory one column of a row group takes once decoded. Values that repeat are stored only once."""
    if part.physical_type == "BYTE_ARRAY":
        return part.total_uncompressed_size + arrow.STRING_OVERHEAD_BYTES * part.num_values
    return max(part.total_uncompressed_size, 8 * part.num_values)


def _class_names(schema: Any) -> dict[str, list[str]]:
    """By column, the names that Hugging Face's `datasets` saved for its labels."""
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        labels = {name: each for name, each in features.items() if isinstance(each, dict) and "names" in each}
        return {name: list(each["names"]) for name, each in labels.items() if each.get("_type") == "ClassLabel"}
    except (KeyError, ValueError, TypeError, AttributeError):
        return {}
