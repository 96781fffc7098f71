"""Which class a label stands for, where rows come from several sources."""

from collections.abc import Collection, Iterator, Mapping

from gpuloader.core.errors import UsageError
from gpuloader.core.spec import Role
from gpuloader.ops.base import Op
from gpuloader.pipeline.chain import steps
from gpuloader.sources.base import Source


def class_indexing(last: steps.Step) -> dict[str, int]:
    """The classes of all sources whose rows it gives; none if they are numbered in different ways."""
    merged: dict[str, int] = {}
    for source in _sources_of_rows(last):
        if _clash(merged, source.class_indexing or {}):
            return {}
        merged |= source.class_indexing or {}
    return merged


def check_numbered_alike(join: steps.Join, columns: Collection[str]) -> None:
    for name, sources in _label_columns(join).items():
        merged: dict[str, int] = {}
        for source in sources if name in columns else ():
            if clash := _clash(merged, source.class_indexing or {}):
                raise UsageError(
                    f"{join.method}: the datasets number their classes differently, so column {name!r} would hold "
                    f"wrong labels: {clash} in {source!r}. Give all the same class_indexing, or renumber one's labels "
                    f"with a function in map(). If only the names differ, say so with declare({{{name!r}: None}})."
                )
            merged |= source.class_indexing or {}


def _sources_of_rows(step: steps.Step) -> Iterator[Source]:
    if isinstance(step, steps.Read):
        yield step.source
    for each in step.inputs if isinstance(step, steps.Join) else step.inputs[:1]:
        yield from _sources_of_rows(each)


def _clash(first: Mapping[str, int], second: Mapping[str, int]) -> str | None:
    if first == second:
        return None
    if name := next((name for name in second if first.get(name, second[name]) != second[name]), None):
        return f"{name!r} is {first[name]} in one and {second[name]}"
    # Several names may share a label, so one name in common is enough.
    names, agreed = {label: name for name, label in first.items()}, {first[name] for name in second if name in first}
    for name, label in second.items():
        if label in names and label not in agreed:
            return f"{label} is {names[label]!r} in one and {name!r}"
    return None


def _label_columns(step: steps.Step) -> dict[str, list[Source]]:
    """The columns that still hold their sources' class numbers. What a user's function has been given may not."""
    if isinstance(step, steps.Read):
        specs = step.source.specs.items() if step.source.class_indexing else ()
        holding = [name for name, spec in specs if spec.role is Role.LABEL or (spec.role is Role.MASK and not spec.per)]
        return {name: [step.source] for name in holding}
    found: dict[str, list[Source]] = {}
    for each in step.inputs:
        for name, sources in _label_columns(each).items():
            found.setdefault(name, []).extend(sources)
    new_names: dict[str, str | None] = {}
    if isinstance(step, steps.Select):
        new_names = dict.fromkeys(found) | dict(zip(step.taken, step.columns, strict=True))
    elif isinstance(step, steps.Declare):
        new_names = {name: None for name, spec in step.specs.items() if spec.role is Role.OTHER}
    elif isinstance(step, steps.Map | steps.Batch):
        new_names = dict.fromkeys(step.reads)
        if isinstance(step, steps.Map) and all(isinstance(each, Op) for each in step.operations):
            new_names |= zip(step.reads, step.writes, strict=False)
    return {new: sources for name, sources in found.items() if (new := new_names.get(name, name))}
