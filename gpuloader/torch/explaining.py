"""The text of `explain()`: which work is the engine's and which is Python's, and what would gain more."""

from collections.abc import Iterator, Sequence
from typing import Any

from gpuloader.foreign.forms import RGB_IMAGE, Form, Kind
from gpuloader.foreign.pipeline import Pipeline
from gpuloader.pipeline.workers.user_code import name_of
from gpuloader.torch import datasets, front
from gpuloader.torch.deferring import Deferred, deferred_in
from gpuloader.torch.session import Session

# What Python code may hand on; which it is shows only when it runs.
_LIKELY_FORMS = (
    RGB_IMAGE,
    Form(Kind.PIL, 1),
    Form(Kind.ARRAY, 3),
    Form(Kind.TENSOR, 3),
    Form(Kind.TENSOR, 3, "float32"),
    Form(Kind.TENSOR, 1, "float32"),
)


def explain(loader: Any, session: Session) -> str:
    tables, terms = datasets.tables_in(loader.dataset), front.terms_of(loader)
    device, lines = session.filler.device if terms.stacks else None, [f"device: {session.filler.device}"]
    for member in {id(each): each for each in datasets.members(loader.dataset)}.values():
        lines.append(f"{type(member).__name__}:")
        lines += [f"  {line}" for line in _member(member, tables.get(id(member)) if terms.batched else None, device)]
    if not terms.batched:
        lines.append("batches: none, as batch_size is None. Give one, and the engine makes whole batches on the device")
    elif not terms.stacks:
        lines.append(
            f"batches: Python, by {name_of(loader.collate_fn)}, so images stay on the host. "
            "To gain more, do its work in the loop"
        )
    if not front.runs_user_code(loader, tables):
        lines.append("workers: none are needed")
    elif loader.num_workers:
        lines.append(f"workers: {loader.num_workers}")
    else:
        lines.append("workers: none, so Python runs in the loop. num_workers would spread it")
    if passes := session.filler.passes():
        lines += ["passes so far:", *(f"  {each}" for each in passes)]
    return "\n".join(lines)


def _member(dataset: Any, table: datasets.Table | None, device: str | None) -> Iterator[str]:
    if table and table.form:
        yield from _steps(table.pipeline, table.form, device)
    else:
        deferred = deferred_in(dataset)
        if table:
            yield f"Python: {name_of(dataset.loader)}, which reads the files. To gain more, leave loader= out"
        else:
            yield f"Python: each item, as {datasets.obstacle(dataset) or 'there are no batches'}"
        if table and type(dataset.transform) is not Deferred:
            yield from _steps(table.pipeline, None, device)
        elif not deferred:
            yield "to gain more, call gpuloader.torch.defer(transform) on each image's path"
        for each in deferred:
            yield "deferred, if given a file:"
            yield from (f"  {line}" for line in _steps(Pipeline(each.transform), RGB_IMAGE, device))
    if table and dataset.target_transform is not None:
        yield f"Python: {name_of(dataset.target_transform)}, on each target"


def _steps(pipeline: Pipeline, form: Form | None, device: str | None) -> Iterator[str]:
    steps, head = pipeline.steps, form and pipeline.translation(0, form)
    last = f"engine, on {device}" if device else "engine, on the host"
    if pipeline.ending(0, form):
        yield f"{last}: {_names(steps)}"
        return
    start = head.count if head and head.ops else 0
    if start:
        yield f"engine, on the host: {_names(steps[:start])}"
    stuck = head.count + 1 if head else 0
    places = range(stuck, len(steps))
    end = next((place for place in places if any(pipeline.ending(place, each) for each in _LIKELY_FORMS)), len(steps))
    if head and head.obstacle:
        yield f"Python: {_names(steps[start:end])}. It begins because of {name_of(steps[head.count])}: {head.obstacle}"
        yield f"to gain more, replace {name_of(steps[head.count])}, or apply it to whole batches in the loop"
    elif end > start:
        yield f"Python: {_names(steps[start:end])}"
    elif not steps:
        yield "Python: each item, as there is no transform"
    if end < len(steps):
        yield f"{last}, if given an RGB or grey image: {_names(steps[end:])}"


def _names(steps: Sequence[Any]) -> str:
    return ", ".join(map(name_of, steps)) or "stacking"
