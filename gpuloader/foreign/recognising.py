"""Telling whether an object behaves as the library's class that it comes from, whatever has been done to either."""

import inspect
from collections.abc import Collection
from typing import Any

_LIBRARIES = {"torchvision.transforms.v2": "v2", "torchvision": "torchvision", "timm": "timm", "torch": "torch"}
_ENTRIES = ("__call__", "forward", "transform", "get_params", "make_params")
_HARMLESS = {"__init__", "__repr__", "__str__", "extra_repr", "__doc__", "__module__", "__dict__", "__weakref__"}
_HARMLESS |= {"__annotations__", "__firstlineno__", "__static_attributes__"}


def library_of(module: str) -> str | None:
    return next((short for name, short in _LIBRARIES.items() if f"{module}.".startswith(f"{name}.")), None)


def library_class(thing: Any) -> type:
    """The nearest of its classes that a library defines, else `object`."""
    return next((kind for kind in type(thing).__mro__ if library_of(kind.__module__)), object)


def class_name(thing: Any) -> str:
    """Such as "Resize"."""
    return library_class(thing).__name__


def name_of_class(kind: type) -> str:
    """Such as "v2.Resize"."""
    return f"{library_of(kind.__module__)}.{kind.__name__}"


def name_of_function(function: Any) -> str | None:
    """Such as "torchvision.MNIST.__getitem__", by where it was written, which `functools.wraps` does not change."""
    library = inspect.isfunction(function) and library_of(function.__globals__.get("__name__", ""))
    return f"{library}.{function.__code__.co_qualname}" if library else None


def class_attributes(thing: Any, base: type) -> Collection[str]:
    """What its other classes define."""
    return {name for kind in type(thing).__mro__ if kind not in base.__mro__ for name in vars(kind)}


def change_to_transform(transform: Any, base: type) -> str | None:
    """What may make it behave otherwise than the library's class does, if anything."""
    own, kind = vars(transform), type(transform)
    for name in sorted(set(class_attributes(transform, base)) - _HARMLESS):
        overrides = hasattr(base, name) and getattr(kind, name) is not getattr(base, name)
        if overrides or isinstance(getattr(kind, name), property):
            return f"it overrides {name}"
    for name in own:
        if getattr(base, name, None) is not None:
            return f"its {name} was replaced"
    for name in _ENTRIES:
        if any(name in vars(each) for each in base.__mro__) and not name_of_function(getattr(base, name)):
            return f"its class's {name} was replaced"
    return "it has hooks" if own.get("_forward_hooks") or own.get("_forward_pre_hooks") else None
