"""What `declare` is told about columns, and what follows from it for a map."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from gpuloader.core import checks
from gpuloader.core.errors import UsageError
from gpuloader.core.spec import IMAGE_NAMES, UNKNOWN, Role, Spec, successors
from gpuloader.engine.boxes import FORMATS
from gpuloader.ops.base import Op
from gpuloader.ops.choice import Duplicate, Views
from gpuloader.ops.corners import FiveCrop
from gpuloader.pipeline.chain import steps


@dataclass(frozen=True)
class Image:
    """Pixels, or image files. `axes` is "HWC", "CHW" or "HW"; without it, channels are last unless plainly first."""

    axes: str | None = None

    def __post_init__(self) -> None:
        checks.one_of("Image", "axes", self.axes, (None, "HWC", "CHW", "HW"))

    def spec(self) -> Spec:
        return Spec(Role.IMAGE, self.axes)


@dataclass(frozen=True, kw_only=True)
class _Annotation:
    of: str | None = None  # its image; by default the first column that is no annotation

    def __post_init__(self) -> None:
        for name in ("normalized", "upright", "per_object"):
            checks.flag(type(self).__name__, name, getattr(self, name, False))

    def spec(self) -> Spec:
        raise NotImplementedError


@dataclass(frozen=True)
class Boxes(_Annotation):
    """(n, 4) boxes as "xyxy", "xywh" or "cxcywh", in pixels or `normalized` to the image's sides.

    `fields` name the columns with an entry for each box, which lose it when the box goes. Coordinates are for a photo
    as its file stores it, or with `upright` as a viewer shows it.
    """

    format: str
    fields: Sequence[str] = ()
    normalized: bool = False
    _: KW_ONLY
    upright: bool = False

    def __post_init__(self) -> None:
        checks.one_of("Boxes", "format", self.format, FORMATS)
        super().__post_init__()
        object.__setattr__(self, "fields", checks.names("Boxes", "fields", self.fields) if self.fields else ())

    def spec(self) -> Spec:
        return Spec(Role.BOXES, per="object", format=self.format, normalized=self.normalized, upright=self.upright)


@dataclass(frozen=True)
class Points(_Annotation):
    """(..., 2) points, or (..., 3) with a visibility, which becomes 0 outside the image.

    A mirroring puts the point `flip_order[i]` in place `i`. Rows of (n, points, 2 or 3) have an entry for each object,
    as have any with `per_object`. See `Boxes` for the other arguments.
    """

    flip_order: Sequence[int] | None = None
    _: KW_ONLY
    normalized: bool = False
    upright: bool = False
    per_object: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.flip_order is not None:
            order = tuple(checks.integer("Points", "each of flip_order", place) for place in self.flip_order)
            if not order or sorted(order) != list(range(len(order))):
                raise ValueError(f"Points: flip_order must hold each point's number once, from 0, not {list(order)}.")
            object.__setattr__(self, "flip_order", order)

    def spec(self) -> Spec:
        order, per = tuple(self.flip_order or ()), "object" * self.per_object
        return Spec(Role.POINTS, per=per, normalized=self.normalized, flip_order=order or None, upright=self.upright)


@dataclass(frozen=True, kw_only=True)
class Outlines(_Annotation):
    """A field of boxes: (n, corners, 2) polygons, by which a warp finds each new box. One of NaN is no outline."""

    normalized: bool = False
    upright: bool = False

    def spec(self) -> Spec:
        return Spec(Role.OUTLINES, per="object", normalized=self.normalized, upright=self.upright)


@dataclass(frozen=True)
class Mask(_Annotation):
    """Class ids, as (H, W) or as a file; or (n, H, W), a mask for each object. Padding gives `fill`.

    See `Boxes` for `upright`.
    """

    fill: int = 0
    _: KW_ONLY
    upright: bool = False

    def __post_init__(self) -> None:
        checks.integer("Mask", "fill", self.fill)
        super().__post_init__()

    def spec(self) -> Spec:
        return Spec(Role.MASK, "HW", fill=int(self.fill), upright=self.upright)


def declared(last: steps.Step, roles: Mapping[str, Any]) -> steps.Declare:
    if last.has(steps.Batch):
        raise UsageError("declare: it describes single rows, so it must come before batch().")
    for name, role in roles.items():
        if not isinstance(role, Image | _Annotation | None):
            raise TypeError(
                f"declare: {name} must be an Image, Boxes, Points, Outlines or Mask, or None, not {role!r}."
            )
    fields = {field: name for name, role in roles.items() if isinstance(role, Boxes) for field in role.fields}
    annotations = {name: role for name, role in roles.items() if isinstance(role, _Annotation)}
    for name in (*roles, *fields, *(role.of for role in annotations.values() if role.of)):
        if name not in last.columns:
            raise UsageError(f"declare: there is no column {name!r}; the columns are {list(last.columns)}.")
    forgotten = {name for name, role in roles.items() if name not in annotations}
    owners = {name: owner for name, owner in last.owners.items() if name not in forgotten and roles.get(owner, True)}
    plain = [name for name in last.columns if name not in {*annotations, *fields, *owners}]
    known = {*owners.values(), *IMAGE_NAMES}
    images = [name for name in plain if isinstance(roles.get(name), Image) or name in known]
    for name, role in annotations.items():
        if (image := role.of or owners.get(name) or next(iter(images or plain), None)) in (None, *annotations, *fields):
            raise UsageError(f"declare: {name!r} needs an image to belong to. Name one with of=.")
        owners[name] = str(image)
    if nested := [field for field in fields if isinstance(roles.get(field), Boxes | Image) or field in owners.values()]:
        raise UsageError(f"declare: {nested[0]!r} is an image or boxes, so it cannot be a field of other boxes.")
    specs = {name: UNKNOWN if role is None else role.spec() for name, role in roles.items()}
    return steps.Declare((last,), last.columns, specs, tuple(fields), owners=owners | fields)


def check_is_no_annotation(last: steps.Step, operations: Sequence[Callable[..., Any]]) -> None:
    """Of the first column, which a map takes by default."""
    if (first := last.columns[0]) in last.owners and any(isinstance(each, Op) for each in operations):
        raise UsageError(
            f"map: without input_columns it takes the first column, and {first!r} is an annotation of "
            f"{last.owners[first]!r}. Name the columns in input_columns, or put the image first with project()."
        )


def following(
    last: steps.Step,
    operations: Sequence[Callable[..., Any]],
    reads: tuple[str, ...],
    writes: tuple[str, ...],
    masks: tuple[str, ...] | None,
    follow: bool | None,
) -> tuple[steps.Following, dict[str, str]]:
    """What becomes of the annotations in a map, and the owners after it. With `follow` None, only named ones follow."""
    owners = dict(last.owners)
    if image := next((name for name in reads if name not in (masks or ()) and name not in owners), None):
        owners = dict.fromkeys(masks or (), image) | owners

    def followers(of: Sequence[str]) -> list[str]:
        return [
            name
            for name in last.columns
            if name not in reads and {owners.get(name), owners.get(owners.get(name, ""))} & {*of}
        ]

    has_ops = any(isinstance(each, Op) for each in operations)
    named_boxes = [name for name in reads if owners.get(name) in reads]
    fields = followers(named_boxes)
    carried = (followers(reads) if follow else fields) if has_ops else []
    images = [name for name in reads if name not in owners]
    left = [
        (name, image)
        for image in images
        for name in followers([image])
        if name not in carried + fields and follow is not False
    ]
    links = tuple((name, owner) for name, owner in owners.items() if {name, owner} <= {*reads, *carried})

    only_ops = all(isinstance(each, Op) for each in operations)
    views = len(writes) // len(reads) if only_ops and not len(writes) % len(reads) else 0
    others = {name: name for name in last.columns if name not in reads}
    if views > 1:
        groups = [writes[view * len(reads) :][: len(reads)] for view in range(views)]
        names = [
            dict(zip(reads, group, strict=True)) | {name: f"{group[0]}_{name}" for name in carried} for group in groups
        ]
        in_turn = len(reads) == 1 or any(isinstance(each, Views | Duplicate | FiveCrop) for each in operations)
        # The other columns stay with the view that keeps its name, or else with the first.
        heir = next((each for each in names if each[reads[0]] == reads[0]), names[0])
        others = {name: name for name in others if name not in carried}
        after = steps.renamed(owners, others | (heir if in_turn and follow is not False else {}))
        after |= {name: owner for each in names for name, owner in steps.renamed(owners, each).items() if in_turn}
        carried_writes = [each[name] for each in names for name in carried]
    else:
        new = dict(zip(reads, writes, strict=True)) if views else successors(reads, writes)
        if len(reads) != len(writes):  # then what was made of an annotation is no longer one
            new = {old: name for old, name in new.items() if old == name or old not in owners}
        after, carried_writes = steps.renamed(owners, others | new), carried
    return steps.Following(links, tuple(carried), tuple(carried_writes), tuple(left)), after
