"""Ops on labels, which run in NumPy on the host."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from gpuloader.core import checks, gather
from gpuloader.core.column import Column
from gpuloader.core.random import Draws
from gpuloader.core.spec import Spec
from gpuloader.engine.chain import Context
from gpuloader.engine.draft import Draft
from gpuloader.engine.primitives import per_row
from gpuloader.ops.arguments import Check
from gpuloader.ops.base import Op


@dataclass(frozen=True)
class OneHot(Op):
    """Turn a label into a vector of `num_classes`, and n labels into n such vectors.

    The dtype is kept, unless smoothing makes it float64.

    >>> OneHot(3)(np.int32(1)).tolist()
    [0, 1, 0]
    """

    num_classes: Annotated[int, Check(checks.integer, 1, 2**31 - 1)]
    smoothing_rate: Annotated[float, Check(checks.within, 0, 1)] = 0.0

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        context.executor.note(f"{self.name} on the host")
        return [Draft(self._encode(column, context), Spec(per=column.spec.per)) for column in columns]

    def _encode(self, column: Draft, context: Context) -> Column:
        if column.dtype.kind not in "iu":
            self.refuse_all(column, "it needs integer labels. Put TypeCast('int32') first.")
        labels = gather.packed_copy(context.executor.on_host(column.column()))
        counts, values, classes = labels.sizes, labels.host, self.num_classes
        if labels.rank > 1:
            self.refuse(
                (labels.shapes > 1).sum(axis=1) > 1,
                lambda row: f"it needs a label or a vector of them, not shape {labels.row(row).shape}. Flatten it.",
            )
        outside = (values < 0) | (values >= classes)
        if outside.any():
            self.refuse(
                np.isin(np.arange(len(labels)), np.repeat(np.arange(len(labels)), counts)[outside]),
                lambda row: (
                    f"labels must be from 0 to {classes - 1}, not {labels.row(row).tolist()}. "
                    "Raise num_classes, or filter such rows out."
                ),
            )
        off = self.smoothing_rate / classes
        vectors = np.full((len(values), classes), off, np.float64 if self.smoothing_rate else values.dtype)
        vectors[np.arange(len(values)), values] = 1 - self.smoothing_rate + off
        single = (counts == 1) & (column.spec.per != "object")
        if single.all():
            return Column.from_array(vectors)
        encoded = Column.packed(vectors.reshape(-1), per_row(len(labels), counts, classes))
        if single.any():
            return Column.from_rows([row[0] if len(row) == 1 else row for row in encoded.rows()])
        return encoded
