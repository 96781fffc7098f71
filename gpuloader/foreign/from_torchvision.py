"""The rules for torchvision's transforms, of both versions."""

import math
import sys
from dataclasses import replace
from typing import Any

from gpuloader.core.passes import Border, Filter
from gpuloader.foreign import recognising
from gpuloader.foreign import translating as given
from gpuloader.foreign.forms import Form, Kind
from gpuloader.foreign.ops import changes, geometry, layout, policies, warps
from gpuloader.foreign.ops.changes import Change, Painter
from gpuloader.foreign.ops.choice import RandomChoice
from gpuloader.foreign.recognising import class_name
from gpuloader.foreign.translating import Made, Unknown, is_v2, ops_of, require, rule, worked_on
from gpuloader.ops import adjust, arguments, choice, compose, crop, erase, policy, values

_SMOOTH = {"bilinear": Filter.LINEAR_ANTIALIASED, "bicubic": Filter.CUBIC_ANTIALIASED}
_JITTERS = {"brightness": Change.BRIGHTNESS, "contrast": Change.CONTRAST, "saturation": Change.COLOR, "hue": Change.HUE}
_ADJUSTMENTS = {  # with the attribute that holds the amount, and its bounds
    "RandomInvert": (Change.INVERT, "p", 0, 1),
    "RandomAutocontrast": (Change.AUTOCONTRAST, "p", 0, 1),
    "RandomEqualize": (Change.EQUALIZE, "p", 0, 1),
    "RandomPosterize": (Change.POSTERIZE, "bits", 1, 8),
    "RandomSolarize": (Change.SOLARIZE, "threshold", 0, 256),
    "RandomAdjustSharpness": (Change.SHARPNESS, "sharpness_factor", 0, math.inf),
}


def _fill(transform: Any, form: Form) -> tuple[int, ...]:
    if not is_v2(transform):
        return given.fill(transform.fill, form)
    require(list(transform._fill) == ["others"], form, "a fill for each type")
    return given.fill(transform._fill["others"], form)


def _ratio(transform: Any) -> tuple[float, float]:
    ratio = given.pair(transform.ratio)
    logs = [math.log(each) for each in ratio]
    if math.dist(logs, given.numbers(getattr(transform, "_log_ratio", logs))) > 1e-5:
        raise Unknown("its ratio was changed, which version 2 heeds only in part")
    return ratio


def _painter(form: Form) -> Painter:
    require(form.dtype == "uint8", form)
    return Painter(form.kind is Kind.PIL)


def _moving(transform: Any, form: Form) -> Painter:
    """A tensor's blended edges fade to the fill twice over, which no edit does."""
    name = given.interpolation(transform.interpolation)
    require(name == "nearest" or (name in given.WARP_FILTERS and form.kind is Kind.PIL), form, name)
    return Painter(form.kind is Kind.PIL, (given.WARP_FILTERS[name],), _fill(transform, form))


def resize_filter(mode: Any, form: Form, antialias: Any = True) -> Filter:
    name = given.interpolation(mode)
    if form.kind is Kind.PIL and name in ("nearest", "nearest-exact"):
        return Filter.NEAREST_CENTRED
    require(name in _SMOOTH, form, name)
    if form.kind is Kind.PIL:
        return _SMOOTH[name]
    # The bicubic overshoots, so on uint8 it matters where it is clipped, and torch takes the axes in another order.
    require(name == "bilinear" or form.dtype == "float32", form, name)
    return _SMOOTH[name] if antialias else given.WARP_FILTERS[name]


def _resize_filter(transform: Any, form: Form) -> Filter:
    return resize_filter(transform.interpolation, form, transform.antialias)


@rule("Resize")
def _resize(transform: Any, form: Form) -> Made:
    sides, longest = transform.size, transform.max_size
    sides = () if sides is None else arguments.integers("Resize", "size", sides, (1, 2), 1, arguments.MAX_SIDE)
    if longest is not None or not sides:
        require(len(sides) < 2 and longest > max(sides, default=0), form, f"max_size={longest}")
    return [geometry.Resize(_resize_filter(transform, form), sides, longest)]


@rule("RandomResizedCrop")
def _random_resized_crop(transform: Any, form: Form) -> Made:
    scale = arguments.interval("RandomResizedCrop", "scale", given.pair(transform.scale), 0)
    size = given.size(transform.size)
    return [geometry.RandomResizedCrop(_resize_filter(transform, form), size, scale, _ratio(transform))]


@rule("CenterCrop")
def _center_crop(transform: Any, form: Form) -> Made:
    return [geometry.CenterCrop(given.size(transform.size))]


@rule("Pad")
def _pad(transform: Any, form: Form) -> Made:
    return [crop.Pad(transform.padding, _fill(transform, form), given.border(transform.padding_mode))]


@rule("RandomCrop")
def _random_crop(transform: Any, form: Form) -> Made:
    padding, mode, grows = transform.padding, given.border(transform.padding_mode), bool(transform.pad_if_needed)
    if padding and is_v2(transform):
        require(not grows or mode in (Border.CONSTANT, Border.EDGE), form, "two reflections at once")
        left, right, top, bottom = padding
        padding = left, top, right, bottom
    return [crop.RandomCrop(transform.size, padding, grows, _fill(transform, form), mode)]


@rule("RandomHorizontalFlip", "RandomVerticalFlip")
def _flip(transform: Any, form: Form) -> Made:
    return [getattr(crop, class_name(transform))(transform.p)]


def _check_ties(form: Form, *ranges: tuple[float, ...]) -> None:
    """On a tensor, float32 noise chooses between two pixels that are equally near. A fixed map could show that."""
    require(form.kind is Kind.PIL or any(low < high for low, high in ranges), form, "a fixed map")


def _centre(transform: Any) -> Any:
    return None if transform.center is None else given.numbers(transform.center)


@rule("RandomRotation")
def _rotation(transform: Any, form: Form) -> Made:
    require(form.kind is Kind.PIL or not transform.expand, form, "expand=True")
    _check_ties(form, given.pair(transform.degrees))
    fields = _moving(transform, form), given.pair(transform.degrees), _centre(transform)
    return [warps.RandomRotation(*fields, bool(transform.expand))]


@rule("RandomAffine")
def _affine(transform: Any, form: Form) -> Made:
    shear, (across, down) = transform.shear or (0, 0), given.numbers(transform.translate or (0, 0))
    fields = _moving(transform, form), given.pair(transform.degrees), _centre(transform), (across, down)
    slants = given.pair(shear[:2]), given.pair(shear[2:] or (0, 0))
    scale = given.pair(transform.scale or (1, 1))
    _check_ties(form, fields[1], scale, (0, across + down), *slants)
    return [warps.RandomAffine(*fields, scale, slants)]


@rule("RandomPerspective")
def _perspective(transform: Any, form: Form) -> Made:
    scale = arguments.number("RandomPerspective", "distortion_scale", transform.distortion_scale, 0, 1)
    return [warps.RandomPerspective(_moving(transform, form), scale, float(transform.p))]


@rule("ColorJitter")
def _jitter(transform: Any, form: Form) -> Made:
    ranges = {change: getattr(transform, name) for name, change in _JITTERS.items()}
    listed = tuple((change, *given.pair(ends)) for change, ends in ranges.items() if ends is not None)
    return [changes.ColorJitter(_painter(form), listed)] if listed else []


@rule(*_ADJUSTMENTS)
def _adjustment(transform: Any, form: Form) -> Made:
    change, name, low, high = _ADJUSTMENTS[class_name(transform)]
    amount = arguments.number(class_name(transform), name, getattr(transform, name), low, high)
    return [changes.Adjust(_painter(form), change, amount, float(transform.p))]


@rule("RandomGrayscale")
def _random_grayscale(transform: Any, form: Form) -> Made:
    return [changes.Adjust(_painter(form), Change.COLOR, 0, float(transform.p))]


@rule("Grayscale", "v2.RGB")
def _channels(transform: Any, form: Form) -> Made:
    greys, painter = class_name(transform) == "Grayscale", _painter(form)
    count = transform.num_output_channels if greys else 3
    ops: dict[tuple[int, int], Made] = {
        (1, 1): [],
        (1, 3): [layout.RGB()],
        (3, 1): [layout.Grayscale(painter.grey)],
        (3, 3): [changes.Adjust(painter, Change.COLOR, 0, 1)] if greys else [],
    }
    return [*ops[form.channels, count], replace(worked_on(transform, form), channels=count)]


@rule("GaussianBlur")
def _blur(transform: Any, form: Form) -> Made:
    return [adjust.GaussianBlur(transform.kernel_size, sigma_range=given.pair(transform.sigma))]


@rule("RandomErasing")
def _erasing(transform: Any, form: Form) -> Made:
    value = "random" if transform.value is None or isinstance(transform.value, str) else given.numbers(transform.value)
    require(form.is_tensor and (value == "random" or len(value) in (1, form.channels)), form)
    if form.dtype == "uint8":
        value = given.fill(value, form)
    fields = transform.p, given.pair(transform.scale), _ratio(transform), value
    return [erase.RandomErasing(*fields, is_hwc=form.dtype == "uint8")]


def _policy(transform: Any, form: Form, twin: Any, bins: int, is_edited: bool) -> Made:
    require(form.dtype == "uint8", form)
    if is_edited:
        raise Unknown("its table of changes was edited")
    top = 1 if is_v2(transform) else 255
    thresholds = tuple(255 / top * each for each in sys.modules["torch"].linspace(top, 0, bins).tolist())
    return [policies.TorchvisionPolicy(_moving(transform, form), twin, thresholds)]


@rule("RandAugment", "TrivialAugmentWide")
def _rand_augment(transform: Any, form: Form) -> Made:
    bins, is_rand = transform.num_magnitude_bins, class_name(transform) == "RandAugment"
    twin = (
        policy.RandAugment(transform.num_ops, transform.magnitude, bins) if is_rand else policy.TrivialAugmentWide(bins)
    )
    is_edited = is_v2(transform) and len(transform._AUGMENTATION_SPACE) != Change.INVERT
    return _policy(transform, form, twin, bins, is_edited)


@rule("AutoAugment")
def _auto_augment(transform: Any, form: Form) -> Made:
    table = "_policies" if is_v2(transform) else "policies"
    fresh = recognising.library_class(transform)(transform.policy)
    twin = policy.AutoAugment(policy.AutoAugmentPolicy(transform.policy.value))
    return _policy(transform, form, twin, 10, getattr(transform, table) != getattr(fresh, table))


@rule("ToTensor", "timm.MaybeToTensor")
def _to_tensor(transform: Any, form: Form) -> Made:
    if form.is_tensor:
        require(class_name(transform) == "MaybeToTensor" or is_v2(transform), form)
        return []
    if (dtype := str(sys.modules["torch"].get_default_dtype())) != "torch.float32":
        raise Unknown(f"the default dtype is {dtype}")
    return [layout.ToTensor(), Form(Kind.TENSOR, form.channels, "float32")]


@rule("PILToTensor", "timm.MaybePILToTensor")
def _pil_to_tensor(transform: Any, form: Form) -> Made:
    require(form.kind is Kind.PIL or class_name(transform) == "MaybePILToTensor" or is_v2(transform), form)
    return [] if form.is_tensor else [replace(form, kind=Kind.TENSOR)]


@rule("v2.ToImage")
def _to_image(transform: Any, form: Form) -> Made:
    return [replace(form, kind=Kind.TV_IMAGE)]


@rule("v2.ToPureTensor", "v2.Identity", "torch.Identity")
def _same_pixels(transform: Any, form: Form) -> Made:
    unwraps = form.is_tensor and class_name(transform) == "ToPureTensor"
    return [replace(form, kind=Kind.TENSOR)] if unwraps else []


@rule("ToPILImage")
def _to_pil(transform: Any, form: Form) -> Made:
    require(form.dtype == "uint8" and transform.mode in (None, "RGB" if form.channels == 3 else "L"), form)
    require(form.kind is not Kind.PIL or is_v2(transform), form)
    return [replace(form, kind=Kind.PIL)]


@rule("ConvertImageDtype", "v2.ToDtype")
def _to_dtype(transform: Any, form: Form) -> Made:
    require(form.is_tensor, form)
    dtype = str(transform.dtype).removeprefix("torch.")
    after = replace(worked_on(transform, form), dtype=dtype)
    if dtype == form.dtype:
        return []
    if form.dtype == "float32" and dtype in ("float16", "bfloat16"):
        return [values.TypeCast(dtype).but(skips_masks=True), after]
    require((form.dtype, dtype) == ("uint8", "float32"), form, f"a cast to {dtype}")
    scaling = values.ToTensor.scaling if getattr(transform, "scale", True) else ()
    return [layout.ToTensor(scaling=scaling) if is_v2(transform) else layout.ToTensor(), after]


@rule("Normalize")
def _normalize(transform: Any, form: Form) -> Made:
    mean, std = given.numbers(transform.mean), given.numbers(transform.std)
    require(form.dtype == "float32" and {len(mean), len(std)} <= {1, form.channels}, form)
    return [values.Normalize(mean, std, is_hwc=False).but(checks_scale=False)]


@rule("torchvision.ImageClassification")
def _preset(transform: Any, form: Form) -> Made:
    """What `weights.transforms()` gives."""
    sides = given.size(transform.resize_size)[: len(transform.resize_size)]
    resize = geometry.Resize(_resize_filter(transform, form), sides)
    scaling = [layout.ToTensor()] * (form.dtype == "uint8")
    after = Form(Kind.TENSOR, form.channels, "float32")
    return [
        resize,
        geometry.CenterCrop(given.size(transform.crop_size)),
        *scaling,
        *_normalize(transform, after),
        after,
    ]


def _choice(branches: list[Any], weights: Any, form: Form) -> Made:
    made = [ops_of(branch, form) for branch in branches]
    if len(forms := {after for _, after in made}) > 1:
        raise Unknown("its choices give different kinds of image")
    return [RandomChoice(tuple(ops for ops, _ in made), given.numbers(weights)), *forms]


@rule("RandomApply")
def _random_apply(transform: Any, form: Form) -> Made:
    return _choice([list(transform.transforms), []], [transform.p, 1 - transform.p], form)


@rule("RandomChoice")
def _random_choice(transform: Any, form: Form) -> Made:
    return _choice([[each] for each in transform.transforms], transform.p or [1] * len(transform.transforms), form)


@rule("RandomOrder")
def _random_order(transform: Any, form: Form) -> Made:
    made = [ops_of([each], form) for each in transform.transforms]
    if any(after != form for _, after in made):
        raise Unknown("its steps give different kinds of image")
    return [choice.RandomOrder([compose.Compose(ops) for ops, _ in made if ops]), form]
