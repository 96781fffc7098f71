"""The rules for the transforms that timm's `create_transform` is made of."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from gpuloader.core import checks
from gpuloader.core.passes import Filter
from gpuloader.foreign import recognising
from gpuloader.foreign import translating as given
from gpuloader.foreign.forms import Form, Kind
from gpuloader.foreign.from_torchvision import resize_filter
from gpuloader.foreign.ops import geometry, policies
from gpuloader.foreign.ops.changes import Change, Painter
from gpuloader.foreign.ops.choice import RandomChoice
from gpuloader.foreign.ops.policies import Scale, TimmStep
from gpuloader.foreign.translating import Made, Unknown, require, rule
from gpuloader.ops import arguments, erase
from gpuloader.ops.base import Op

_ENHANCERS = {
    "color": Change.COLOR,
    "contrast": Change.CONTRAST,
    "brightness": Change.BRIGHTNESS,
    "sharpness": Change.SHARPNESS,
}
# By the names of an AugmentOp's two functions.
_STEPS: dict[tuple[str, str | None], tuple[Change, Scale]] = {
    ("auto_contrast", None): (Change.AUTOCONTRAST, Scale()),
    ("equalize", None): (Change.EQUALIZE, Scale()),
    ("invert", None): (Change.INVERT, Scale()),
    ("rotate", "rotate"): (Change.ROTATE, Scale(0, 30, signed=True)),
    ("shear_x", "shear"): (Change.SHEAR_X, Scale(0, 0.3, signed=True)),
    ("shear_y", "shear"): (Change.SHEAR_Y, Scale(0, 0.3, signed=True)),
    ("translate_x_abs", "translate_abs"): (Change.TRANSLATE_X, Scale(signed=True)),
    ("translate_y_abs", "translate_abs"): (Change.TRANSLATE_Y, Scale(signed=True)),
    ("translate_x_rel", "translate_rel"): (Change.TRANSLATE_X, Scale(signed=True, of_side=True)),
    ("translate_y_rel", "translate_rel"): (Change.TRANSLATE_Y, Scale(signed=True, of_side=True)),
    ("posterize", "posterize"): (Change.POSTERIZE, Scale(0, 4, whole=True)),
    ("posterize", "posterize_increasing"): (Change.POSTERIZE, Scale(4, -4, whole=True)),
    ("posterize", "posterize_original"): (Change.POSTERIZE, Scale(4, 4, whole=True)),
    ("solarize", "solarize"): (Change.SOLARIZE, Scale(0, 256, whole=True)),
    ("solarize", "solarize_increasing"): (Change.SOLARIZE, Scale(256, -256, whole=True)),
    ("solarize_add", "solarize_add"): (Change.SOLARIZE_ADD, Scale(0, 110, whole=True, high=128)),
    **{(name, "enhance"): (change, Scale(0.1, 1.8)) for name, change in _ENHANCERS.items()},
    **{
        (name, "enhance_increasing"): (change, Scale(1, 0.9, signed=True, low=0.1))
        for name, change in _ENHANCERS.items()
    },
}


def _with_each_filter(transform: Any, form: Form, make: Callable[[Filter], Op]) -> Made:
    modes = transform.interpolation if isinstance(transform.interpolation, list | tuple) else [transform.interpolation]
    ops = [make(resize_filter(mode, form)) for mode in modes]
    return [ops[0] if len(ops) == 1 else RandomChoice(tuple(zip(ops)), (1,) * len(ops))]


@rule("timm.RandomResizedCropAndInterpolation")
def _random_resized_crop(transform: Any, form: Form) -> Made:
    scale = arguments.interval("crop", "scale", given.pair(transform.scale), 0)
    fields = given.size(transform.size), scale, arguments.interval("crop", "ratio", given.pair(transform.ratio), 1e-9)
    return _with_each_filter(transform, form, lambda each: geometry.RandomResizedCrop(each, *fields))


@rule("timm.ResizeKeepRatio")
def _resize(transform: Any, form: Form) -> Made:
    scaling = transform.random_scale_prob, given.pair(transform.random_scale_range), transform.random_scale_area
    fields = given.size(transform.size), transform.longest, *scaling, transform.random_aspect_prob
    aspect = given.pair(transform.random_aspect_range)
    return _with_each_filter(transform, form, lambda each: geometry.ResizeKeepRatio(each, *fields, aspect))


@rule("timm.CenterCropOrPad", "timm.RandomCropOrPad")
def _crop_or_pad(transform: Any, form: Form) -> Made:
    is_random = recognising.class_name(transform) == "RandomCropOrPad"
    fields = given.size(transform.size), given.border(transform.padding_mode), given.fill(transform.fill, form)
    return [(geometry.RandomCropOrPad if is_random else geometry.CenterCrop)(*fields)]


@rule("timm.TrimBorder")
def _trim(transform: Any, form: Form) -> Made:
    return [geometry.TrimBorder(checks.integer("TrimBorder", "border_size", transform.border_size, 0))]


@rule("timm.RandomErasing")
def _erasing(transform: Any, form: Form) -> Made:
    require(form.dtype == "float32" and not transform.rand_color, form, f"mode={transform.mode!r}")
    ratio, value = tuple(map(math.exp, transform.log_aspect_ratio)), "random" if transform.per_pixel else 0
    counts = range(transform.min_count, transform.max_count + 1)
    boxes = [
        (erase.RandomErasing(1, (transform.min_area / count, transform.max_area / count), ratio, value),) * count
        for count in counts
    ]
    weights = (1 - transform.probability, *[transform.probability / len(counts)] * len(counts))
    return [RandomChoice(((), *boxes), weights), form]  # it works in place


def _step(op: Any) -> TimmStep:
    base = recognising.library_class(op)
    if recognising.name_of_class(base) != "timm.AugmentOp" or recognising.change_to_transform(op, base):
        raise Unknown(f"it holds {op!r}")
    effect, scaling = (recognising.name_of_function(each) or str(each) for each in (op.aug_fn, op.level_fn))
    level_name = op.level_fn and scaling.removeprefix("timm._").removesuffix("_level_to_arg")
    if (key := (effect.removeprefix("timm."), level_name)) not in _STEPS:
        raise Unknown(f"the engine has no {op.name}")
    change, scale = _STEPS[key]
    if change in (Change.TRANSLATE_X, Change.TRANSLATE_Y):
        span = op.hparams.get("translate_pct", 0.45) if scale.of_side else op.hparams["translate_const"]
        scale = scale._replace(span=float(span))
    prob, level, deviation, most = given.numbers([op.prob, op.magnitude, op.magnitude_std, op.magnitude_max or 10])
    return TimmStep(change, prob, level, deviation, most, scale)


def _policy_fields(ops: Sequence[Any], form: Form) -> tuple[Painter, tuple[TimmStep, ...]]:
    require(form.kind is Kind.PIL, form)
    steps, keywords = tuple(map(_step, ops)), ops[0].kwargs
    if keywords.keys() != {"fillcolor", "resample"} or any(op.kwargs != keywords for op in ops):
        raise Unknown("its steps differ in their fill or interpolation")
    require(len(keywords["fillcolor"]) == form.channels, form, f"img_mean={keywords['fillcolor']}")
    modes = keywords["resample"] if isinstance(keywords["resample"], list | tuple) else [keywords["resample"]]
    filters = tuple(given.WARP_FILTERS[given.interpolation(mode)] for mode in modes)
    return Painter(True, filters, given.fill(keywords["fillcolor"], form)), steps


@rule("timm.RandAugment")
def _rand_augment(transform: Any, form: Form) -> Made:
    weights = None if transform.choice_weights is None else given.numbers(transform.choice_weights)
    most = math.inf if weights is None else sum(map(bool, weights))
    turns = checks.integer("RandAugment", "num_layers", transform.num_layers, 0, most)
    return [policies.RandAugment(*_policy_fields(list(transform.ops), form), turns, weights)]


@rule("timm.AutoAugment")
def _auto_augment(transform: Any, form: Form) -> Made:
    (turns,) = set(map(len, transform.policy))
    return [policies.AutoAugment(*_policy_fields([op for ops in transform.policy for op in ops], form), turns)]
