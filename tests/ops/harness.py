"""Running ops on lists of rows through the engine."""

import numpy as np

from gpuloader.backends import open_backend
from gpuloader.core.column import Column
from gpuloader.core.random import Draws, row_keys
from gpuloader.core.spec import Role, Spec
from gpuloader.engine.chain import Context, lower, run_ops
from gpuloader.engine.draft import Draft
from gpuloader.engine.execute import Executor
from gpuloader.engine.plan import work_for


def draws_for(rows, seed=0):
    return Draws(row_keys(seed, np.arange(rows)))


def as_column(rows):
    if isinstance(rows, Column):
        return rows
    return Column.from_array(rows) if isinstance(rows, np.ndarray) else Column.from_rows(rows)


def host_rows(workspace, column):
    return [np.array(row) for row in workspace.to_host(column).rows()]


def run_columns(ops, columns, *, seed=0, draws=None, fused=True, device=None, watch=None, masks=None, **options):
    """Each output column as a list of arrays. `watch` is given the workspace first."""
    columns = [as_column(rows) for rows in columns]
    draws = draws_for(len(columns[0]), seed) if draws is None else draws
    placed = list(enumerate(ops))
    specs = (
        [Spec()] * len(columns) if masks is None else [Spec(Role.MASK if mask else Role.CONTINUOUS) for mask in masks]
    )
    backend = open_backend(device)
    try:
        with backend.workspace() as workspace:
            if watch:
                watch(workspace)
            for group in [placed] if fused else [[link] for link in placed]:
                drafts = run_ops(
                    group, list(map(Draft, columns, specs)), draws, Context(Executor(workspace), **options)
                )
                columns, specs = [draft.column() for draft in drafts], [draft.spec for draft in drafts]
            return [host_rows(workspace, column) for column in columns]
    finally:
        backend.close()


def explain_ops(ops, rows):
    """The plan's lines. There is no workspace, so lowering can touch no memory."""
    drafts = lower(list(enumerate(ops)), [Draft(as_column(rows))], draws_for(len(rows)), Context(Executor(None)))
    return [line for work in work_for([draft.column() for draft in drafts]) for line in work.lines()]


def run(ops, rows, **options):
    [result] = run_columns(ops, [rows], **options)
    return result


def record(method, calls):
    """A `watch` that appends the arguments of each call of a workspace's method to `calls`."""

    def watch(workspace):
        original = getattr(workspace, method)

        def recording(*arguments):
            calls.append(arguments)
            return original(*arguments)

        setattr(workspace, method, recording)

    return watch


def noise(*shape, dtype=np.uint8, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(0, 256, shape).astype(dtype)


def assert_same(actual, expected, tolerance=0, note=""):
    """Equal lists of rows: in dtype, in shape, and in every byte unless there is a tolerance."""
    assert len(actual) == len(expected)
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), note
        if tolerance:
            np.testing.assert_allclose(got.astype(float), wanted.astype(float), rtol=0, atol=tolerance, err_msg=note)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=note)
            assert got.tobytes() == wanted.tobytes(), note
