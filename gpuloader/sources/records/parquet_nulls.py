"""The columns of Parquet files that are mostly null, told from the footers, such as img2dataset's `error_message`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuloader.sources.records.arrow import Leaf, pa


def count(footer: Any, leaves: Sequence[Leaf]) -> list[int]:
    """A file's rows, then each column's nulls as far as its statistics say. Those of lists count empty lists too."""
    places = {footer.schema.column(at).path: at for at in range(footer.num_columns)}
    groups = [footer.row_group(number) for number in range(footer.num_row_groups)]

    def nulls(leaf: Leaf) -> int:
        at = places.get(".".join(leaf.path))
        if at is None or leaf.rank:
            return 0
        if str(footer.schema.column(at).logical_type) == "Null":
            return footer.num_rows
        statistics = (group.column(at).statistics for group in groups)
        return sum(each.null_count for each in statistics if each is not None and each.has_null_count)

    return [footer.num_rows, *map(nulls, leaves)]


def mostly_null(leaves: Sequence[Leaf], counts: np.ndarray) -> list[Leaf]:
    """The columns that would damage most of the rows that have their image or other bytes."""
    rows, *nulls = counts.tolist()
    pairs = list(zip(leaves, nulls, strict=True))
    failed = min((missing for leaf, missing in pairs if leaf.is_bytes and missing < rows), default=0)

    def is_mostly_null(leaf: Leaf, missing: int) -> bool:
        if leaf.is_bytes or missing == rows:
            return 0 < missing == rows
        # A row without its bytes has no size either, but it is the one that has a text on what went wrong.
        is_text = leaf.type in (pa.string(), pa.large_string(), pa.string_view())
        return 2 * (missing if is_text else missing - failed) > rows - failed

    return [leaf for leaf, missing in pairs if is_mostly_null(leaf, missing)]
