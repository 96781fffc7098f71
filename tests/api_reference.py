"""Writes docs/api.md from the public names: `python -m tests.api_reference`."""

import enum
import inspect
import re
from pathlib import Path

import gpuloader
from gpuloader.gluon import data

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
MODULES = [
    gpuloader,
    gpuloader.vision,
    gpuloader.transforms,
    gpuloader.recipes,
    gpuloader.config,
    data,
    data.vision,
    data.vision.transforms,
]
WITH_METHODS = [gpuloader.Dataset, gpuloader.Loader, data.Dataset]


def default(value):
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    return value.__name__ if isinstance(value, type) else f"{value:.4g}" if isinstance(value, float) else repr(value)


def signature(thing):
    if isinstance(thing, property) or (isinstance(thing, type) and issubclass(thing, Exception)):
        return ""
    if isinstance(thing, enum.EnumType):
        return ": " + ", ".join(thing.__members__)
    parts, keyword_only = [], False
    for name, parameter in inspect.signature(thing).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY and not keyword_only:
            parts.append("*")
        keyword_only |= parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_POSITIONAL)
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        parts.append(stars + name + ("" if parameter.default is parameter.empty else f"={default(parameter.default)}"))
    return f"({', '.join(part for part in parts if part != 'self')})"


def section(title, things):
    lines = ["", f"## `{title}`", ""]
    for name, thing in things:
        summary = re.sub(r"\s+", " ", inspect.cleandoc(thing.__doc__ or "").split("\n\n")[0]).strip()
        lines.append(f"- `{name}{signature(thing)}`" + (f"<br>{summary}" if summary else ""))
    return lines


def public(module):
    own = [name for name, thing in vars(module).items() if getattr(thing, "__module__", None) == module.__name__]
    things = [(name, getattr(module, name)) for name in getattr(module, "__all__", own) if not name.startswith("_")]
    return [(name, thing) for name, thing in things if not inspect.ismodule(thing)]


def is_ours(name, member):
    return not name.startswith("_") and getattr(getattr(member, "fget", member), "__module__", "").startswith(
        "gpuloader"
    )


def render():
    import gpuloader.torch as door

    lines = [
        "# API reference",
        "",
        "Made from the code by `python -m tests.api_reference`. `help()` has the full text.",
    ]
    for module in [*MODULES, door]:
        lines += section(module.__name__, public(module))
        for owner in [thing for _, thing in public(module) if thing in [*WITH_METHODS, door.DataLoader]]:
            members = [(name, thing) for name, thing in inspect.getmembers(owner) if is_ours(name, thing)]
            lines += section(f"{module.__name__}.{owner.__name__}", members)
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
