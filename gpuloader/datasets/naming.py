"""Where `with_names` can tell which row of which source a row is."""

from typing import Any

from gpuloader.core import checks
from gpuloader.core.errors import UsageError
from gpuloader.pipeline.chain import steps


def named(last: steps.Step, column: Any) -> steps.Names:
    [name] = checks.names("with_names", "column", [column])
    if name in last.columns:
        raise UsageError(f"with_names: the column {name!r} already exists. Pass another, as in column='file'.")
    for step in last.upstream():
        if isinstance(step, steps.Batch | steps.Zip | steps.Mosaic):
            method = "mosaic()" if isinstance(step, steps.Mosaic) else step.label()
            raise UsageError(
                f"with_names: {method} puts several rows together, which have no one name. Call with_names() before it."
            )
    return steps.Names((last,), (*last.columns, name))
