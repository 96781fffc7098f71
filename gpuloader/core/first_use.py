"""Finding a public class without importing all the modules that it might be in."""

import importlib
from typing import Any


def find(package: str, modules: str, name: str) -> Any:
    """Looks for a class in these modules of the package, in turn, so list those that most programs need first."""
    imported = (importlib.import_module(f"{package}.{module}") for module in modules.split())
    return next(found for module in imported if _is_from(found := vars(module).get(name), module.__name__))


def _is_from(value: Any, module: str) -> bool:
    """A module may import another class of the same name, such as the primitive `Pad`."""
    return getattr(value, "__module__", None) == module
