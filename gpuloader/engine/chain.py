"""Lowering a chain of ops over the columns of a chunk, and running the plan that comes of it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from gpuloader.core import gather
from gpuloader.core.column import Column, packed_offsets
from gpuloader.core.errors import BadRows, DataError, UsageError, refuse
from gpuloader.core.random import Draws
from gpuloader.core.spec import MOST_COLOUR_CHANNELS, Role
from gpuloader.engine import annotations, attaching, plan
from gpuloader.engine.draft import Draft
from gpuloader.engine.execute import Executor


@dataclass(slots=True)
class Context:
    """What an op may need to know beyond its columns."""

    executor: Executor  # for the few ops that need values, or that part the rows: it runs what is planned so far
    outputs: int | None = None  # how many columns the chain must give; None for as many as it takes
    batch_sizes: np.ndarray | None = None  # the rows in each batch of the chunk, for ops that mix rows
    active: np.ndarray | None = None  # bool (rows,): the rows to change, for ops that can skip rows; None for all
    named: tuple[str, ...] = ()  # if a map names annotations beside their image: those, and "" for its other columns
    changes_masks: bool = False  # a map of masks alone, so its ops on values can be meant for nothing else

    def apart(self, columns: list[Draft], names: Sequence[str] = ()) -> list[Draft]:
        """For each view in turn, the columns as the map names them; or else the annotations that have these `names`."""
        if not self.named:
            return columns
        count, found = self.named.count(""), []
        if len(columns) % count:
            raise UsageError(f"map: annotations cannot follow {count} columns into {len(columns)}. Pass follow=False.")
        for start in range(0, len(columns), count):
            view = columns[start : start + count]
            inside = {name: each for owner in with_annotations(view) for name, each in owner.annotations.items()}
            found += [inside[name] if name else view.pop(0) for name in names or self.named]
        return found


class Link(Protocol):
    """What the engine needs of an op."""

    name: str
    is_random: bool
    mixes_rows: bool
    resamples: bool
    takes_objects: bool
    takes_boxes: bool

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]: ...


Links = Sequence[tuple[int, Link]]  # with each one's place in the chain, which its draws depend on


def run_ops(links: Links, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
    """Lower the ops, then execute the plan. Raises `BadRows` for rows that an op cannot take."""
    if len(columns) == 2 and _are_image_and_boxes(links, *columns):
        drafts = _lower_with_boxes(links, columns, draws, context)
    else:
        if len(columns) > 1:
            _check_masks_are_known(links, columns)
        drafts = lower(links, columns, draws, context)
    write(drafts, context.executor, temporary=False)
    return drafts


def lower(links: Links, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
    """Apply each link with the draws of its place. The last pass is left open."""
    for index, (place, link) in enumerate(links):
        for column in columns:
            if (column.annotations or column.dtype.kind == "O") and (mixed := _of_several_kinds(link, columns)):
                return _lower_by_kind(mixed, links[index:], columns, draws, context)
        if len(columns) > 1:
            _read_stacks_by_their_image(columns)
        columns = link.apply(columns, draws.fork(place) if link.is_random else draws, context)
    return columns


def _read_stacks_by_their_image(columns: list[Draft]) -> None:
    """Only the image's size tells a mask or heat map for each of 25 things, (25, H, W), from a one-hot (H, W, 25)."""
    stacks = [each for each in columns if len(each.axes) == 3 and each.axes_are_guessed]
    if not stacks:
        return
    images = [each for each in columns if each.axes and not each.is_mask]
    image = min(images, key=lambda each: (each.channels > MOST_COLOUR_CHANNELS).any(), default=None)
    for stack in stacks:
        if image and stack is not image:
            size, shapes = np.stack([image.heights, image.widths], 1), stack.shapes
            first, last = np.array_equal(shapes[:, -2:], size), np.array_equal(shapes[:, -3:-1], size)
            if first != last:
                stack.read_as("CHW" if first else "HWC")


def with_annotations(drafts: Sequence[Draft]) -> list[Draft]:
    return [each for draft in drafts for each in (draft, *with_annotations([*draft.annotations.values()]))]


def write(drafts: Sequence[Draft], executor: Executor, temporary: bool = True) -> None:
    """Run all that is planned for these drafts and their annotations."""
    every = with_annotations(drafts)
    for draft, column in zip(every, executor.run([draft.column() for draft in every], temporary), strict=True):
        draft.begin(column)


def _are_image_and_boxes(links: Links, first: Draft, second: Draft) -> bool:
    """As an op says, or as one said in an earlier map. Unlike declared boxes, those are not `per` object."""
    said_before = first.role is Role.IMAGE and second.role is Role.BOXES and not second.spec.per
    return (said_before or any(link.takes_boxes for _, link in links)) and not annotations.boxes_of(first)


def _lower_with_boxes(links: Links, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
    """The boxes follow the image through all the ops, as declared ones do, and are then a column again."""
    images, given = columns
    spec = given.spec if given.role is Role.BOXES else replace(given.spec, role=Role.BOXES, format="xywh")
    boxes = attaching.annotation("bbox", given.column(), replace(spec, axes=None, per="object"), context.executor)
    if images.role is Role.OTHER:
        images = images.holding(images.column(), replace(images.spec, role=Role.IMAGE))
    counts, images.annotations = boxes.shapes[:, 0], images.annotations | {"bbox": boxes}
    named, made = list(context.named or ("", "")), list[Draft]()
    named[named.index("", named.index("") + 1)] = "bbox"
    context = replace(context, outputs=context.outputs and context.outputs // 2, named=tuple(named))
    for view in lower(links, [images], draws, context):
        boxes = view.annotations.pop("bbox")
        # Nobody has said which other columns have an entry for each box, so none may be lost.
        refuse(
            ", ".join(link.name for _, link in links),
            (boxes.shapes[:, 0] != counts) & (boxes.shapes[:, 1] == 4),
            lambda row: (
                "a box has left the image, and its label would stay behind. Put the labels in a fifth value of each "
                "box, or declare(bbox=ds.Boxes('xywh', fields=[...]))."
            ),
        )
        made += view, Draft(boxes.column(), replace(boxes.spec, per=spec.per))
    return made


def _check_masks_are_known(links: Links, columns: list[Draft]) -> None:
    blended = [column.role for column in columns if not column.is_mask]
    if len(blended) > 1 and Role.OTHER in blended and (link := next((op for _, op in links if op.resamples), None)):
        raise DataError(
            f"{link.name}: resampling several columns would blend the class ids of a mask. "
            "Say which columns are masks with masks=[...], even if that list is empty."
        )


def lower_apart(
    owner: str,
    groups: Sequence[np.ndarray],
    lower_group: Callable[[int, list[Draft]], list[Draft]],
    columns: list[Draft],
    executor: Executor,
) -> list[Draft]:
    """Send each group of rows its own way, and put the results back in order."""
    taken = [[column.take(rows) for column in columns] for rows in groups]
    executor.run([source for draft in taken[0] for source in draft.sources()])  # what all groups share
    pieces = []
    for number, rows in enumerate(groups):
        try:
            pieces.append(lower_group(number, taken[number]))
            write(pieces[-1], executor)
        except BadRows as bad:
            raise bad.among(rows) from None
    if len(set(map(len, pieces))) > 1:
        raise UsageError(f"{owner}: every choice must give the same number of columns.")
    return [_joined(owner, column, groups, executor) for column in zip(*pieces, strict=True)]


def _joined(owner: str, pieces: Sequence[Draft], groups: Sequence[np.ndarray], executor: Executor) -> Draft:
    first, columns, order = pieces[0], [piece.column() for piece in pieces], np.concatenate(groups).argsort()
    if len({(piece.spec.format, piece.spec.normalized) for piece in pieces}) > 1:
        raise UsageError(f"{owner}: only some choices change the form of the boxes. Move ConvertBoxes after it.")
    if {"HWC", "CHW"} <= {piece.spec.axes for piece in pieces}:
        raise UsageError(f"{owner}: only some choices put the channels first. Move HWC2CHW after it.")
    if len({(piece.dtype, piece.rank) for piece in pieces}) > 1 or not first.axes:
        whole = gather.concatenate(list(map(executor.on_host, columns))).take(order)
    else:
        shapes = np.concatenate([column.shapes for column in columns])[order]
        offsets = tuple(packed_offsets(shapes)[0][rows] for rows in groups)
        whole = plan.Copying(offsets, inputs=tuple(columns), shapes=shapes, dtype=first.dtype).column()
    joined = first.holding(whole, max((piece.spec for piece in pieces), key=lambda spec: spec.reach))
    joined.annotations = {
        name: _joined(owner, [piece.annotations[name] for piece in pieces], groups, executor)
        for name in first.annotations
    }
    return joined


def _of_several_kinds(link: Link, columns: list[Draft]) -> list[int]:
    """The places in `with_annotations(columns)` of those that the link can take only one dtype and rank at a time."""
    return [
        place
        for place, each in enumerate(with_annotations(columns))
        if each.dtype.kind == "O"
        and (not link.takes_objects if each in columns else attaching.shapes_of(each.column()).shape[1] > each.rank)
    ]


def _lower_by_kind(mixed: list[int], links: Links, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
    """Rows that share no dtype and rank, such as grey and colour images: each kind goes its own way.

    Rows that an op mixes stay with their batch, whose annotations get the widest dtype among them.
    """
    name, every, sizes = links[0][1].name, with_annotations(columns), context.batch_sizes
    arrays = {place: list(map(np.asarray, context.executor.on_host(every[place].column()).rows())) for place in mixed}
    kinds = defaultdict(list)
    for row, values in enumerate(zip(*arrays.values(), strict=True)):
        if any(value.dtype.kind == "O" for value in values):
            raise BadRows({row: f"{name}: the row holds Python objects, not numbers. Turn it into an array first."})
        kinds[tuple((value.dtype, value.ndim) for value in values)].append(row)
    groups = list(map(np.array, kinds.values()))
    if mixes := len(groups) > 1 and sizes is not None and any(link.mixes_rows for _, link in links):
        groups = np.split(np.arange(len(draws)), np.cumsum(sizes)[:-1])

    def lower_group(number: int, taken: list[Draft]) -> list[Draft]:
        rows, drafts = groups[number], with_annotations(taken)
        for place, values in arrays.items():
            own, draft = [values[row] for row in rows], drafts[place]
            if draft in taken:
                unlike = np.array([(each.dtype, each.ndim) != (own[0].dtype, own[0].ndim) for each in own])
                refuse(name, unlike, lambda row: "rows that are mixed must share a dtype and rank. Convert them first.")
            widest = np.result_type(*{each.dtype for each in own})
            draft.hold(Column.from_rows([each.astype(widest, copy=False) for each in own]), draft.spec)
        inner = replace(context, batch_sizes=np.array([len(rows)])) if mixes else context
        return lower(links, taken, Draws(draws.keys[rows]), inner)

    if len(groups) <= 1:
        return lower_group(0, columns) if groups else columns
    return lower_apart(name, groups, lower_group, columns, context.executor)
