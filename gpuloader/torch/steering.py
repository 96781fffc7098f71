"""Telling from a dataset's code whether it sets torch's generator, as it does to give a mask its image's draws."""

import inspect
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, FrameType, FunctionType
from typing import Any

_STEERING = frozenset({"manual_seed", "set_rng_state", "fork_rng", "default_generator"})
_CALLED_UNNAMED = frozenset({"__call__", "forward", "__enter__", "__exit__"})
_LIBRARIES = frozenset({"gpuloader", "torch", "torchvision", "timm", "numpy", "PIL", *sys.stdlib_module_names})
_LOADERS = ("gpuloader.", "torch.utils.data._utils.")
_MOST_STEPS = 8  # from a caller, through attributes and calls


def is_steered(frame: FrameType | None, known: dict[int, bool]) -> bool:
    """By any caller between this one and the loader, or by a helper of theirs. `known` keeps the answers."""
    while frame and not frame.f_globals.get("__name__", "").startswith(_LOADERS):
        if (key := id(frame.f_code)) not in known:
            known[key] = _steers(frame.f_code, frame.f_globals, [*frame.f_locals.values()], _MOST_STEPS, set())
        if known[key]:
            return True
        frame = frame.f_back
    return False


def _steers(code: CodeType, scope: Mapping[str, Any], held: list[Any], steps: int, seen: set[Any]) -> bool:
    """Follows the names in the code through its globals, and through the objects that it holds."""
    names = set(_names_in(code))
    if not _STEERING.isdisjoint(names):
        return True
    found = [(thing, thing) for thing in (*held, *(scope[name] for name in names if name in scope))]
    for left in reversed(range(steps)):
        found, latest = [], found
        for owner, thing in latest:
            if inspect.ismethod(thing):
                owner, thing = thing.__self__, thing.__func__
            if isinstance(thing, FunctionType | staticmethod | classmethod):
                function = inspect.unwrap(thing)  # type: ignore[arg-type]
                if getattr(function, "__name__", None) in _STEERING:
                    return True
                if isinstance(function, FunctionType) and _is_users(function) and (function, id(owner)) not in seen:
                    seen.add((function, id(owner)))
                    if _steers(function.__code__, function.__globals__, [owner, *_closure(function)], left, seen):
                        return True
            elif _is_users(thing):
                found += [(thing, inspect.getattr_static(thing, name, None)) for name in names | _CALLED_UNNAMED]
    return False


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


def _closure(function: FunctionType) -> list[Any]:
    try:
        return [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # a cell is still empty
        return []


def _is_users(thing: Any) -> bool:
    if inspect.ismodule(thing):
        module = thing.__name__
    else:
        module = (thing if isinstance(thing, type | FunctionType) else type(thing)).__module__
    return str(module).partition(".")[0] not in _LIBRARIES
