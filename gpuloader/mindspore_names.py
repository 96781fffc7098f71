"""MindSpore's longer import paths, and errors for those of its names that are not offered.

Each public module hands itself over once it is whole, so that no inner package imports an outer one.
"""

import dis
import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

# The paths, after "mindspore.dataset.", that hold what each of these modules does.
_LONG_PATHS = {
    "": """
        samplers engine.cache_client engine.datasets engine.datasets_standard_format engine.datasets_text
        engine.datasets_user_defined engine.datasets_vision engine.samplers
    """,
    "vision": "vision.transforms vision.utils",
    "transforms": "transforms.transforms",
    "config": "core.config",
}

_IN_A_FUNCTION = "Do it in a function of your own, which map takes among the ops."
_OWN_READER = "Use another source, or GeneratorDataset with a reader of your own."
_OLD_MODULES = {"c_transforms py_transforms": "MindSpore 2 dropped it too. Take the ops from vision and transforms."}
# By module: names, and the way out.
_NOT_OFFERED = {
    "": {
        "audio text": _IN_A_FUNCTION,
        "DSCallback WaitedDSCallback DebugHook callback debug": "Put a function in a map to see the rows.",
        "compare deserialize serialize show": "Loader.explain() describes a chain, and state_dict() saves its place.",
        "dataloader": "Use gpuloader.Loader.",
        "LineReader utils": "TextFileDataset reads lines, and Dataset.show() draws images.",
        "sync_wait_for_dataset": "Ranks need not wait for one another to read.",
    },
    "vision": {
        **_OLD_MODULES,
        "BoundingBoxAugment HsvToRgb LinearTransformation RgbToHsv": _IN_A_FUNCTION,
        "MixUp": "Use MixUpBatch.",
        "DecodeVideo VideoDecoder read_video read_video_timestamps": "Read videos in a GeneratorDataset.",
        "ImageReadMode read_file read_image": "Call Decode() on the file's bytes.",
        "encode_jpeg encode_png write_file write_jpeg write_png": "Write images with Pillow.",
        "get_image_num_channels get_image_size": "Use np.shape(image).",
        "not_random": "Leave it out.",
    },
    "transforms": {**_OLD_MODULES, "Plugin": _IN_A_FUNCTION, "not_random": "Leave it out."},
    "config": {
        "ErrorSamplesMode get_error_samples_mode set_error_samples_mode": 'Use Loader(on_error="skip").',
        "get_debug_mode set_debug_mode": "Errors name their row already; put a function in a map to see the rows.",
        "get_video_backend set_video_backend": "Read videos in a GeneratorDataset.",
        "set_sending_batches": "Use Dataset.take().",
        "load": "Call the setter of each setting.",
    },
}


def add_to(module: ModuleType, on_first_use: Callable[[str], Any] | None = None) -> None:
    """`on_first_use` gives the names of its `__all__` that it has not loaded."""
    package, _, name = module.__name__.partition(".")
    vars(module)["__getattr__"] = _missing(module, name, on_first_use)
    vars(module)["__dir__"] = lambda: sorted({*vars(module), *vars(module).get("__all__", ())})
    for path in _LONG_PATHS[name].split():
        _alias(f"{package}.{path}", module)


def add_to_package(package: ModuleType, on_first_use: Callable[[str], Any]) -> None:
    add_to(package, on_first_use)
    engine = package.engine  # ours is an inner package, and MindSpore's has the datasets
    vars(engine).update(__all__=package.__all__, __getattr__=_missing(engine, "", functools.partial(getattr, package)))


def _alias(path: str, module: ModuleType) -> None:
    parent, _, last = path.rpartition(".")
    sys.modules[path] = vars(sys.modules[parent])[last] = module


def _missing(module: ModuleType, listed_as: str, on_first_use: Callable[[str], Any] | None) -> Callable[[str], Any]:
    ways_out = {name: way for names, way in _NOT_OFFERED[listed_as].items() for name in names.split()}

    def __getattr__(name: str) -> Any:
        if on_first_use and name in module.__all__:
            return vars(module).setdefault(name, on_first_use(name))
        is_source = not listed_as and name.endswith("Dataset")
        if not (way_out := _OWN_READER if is_source else ways_out.get(name)):
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        # `hasattr` needs an AttributeError, whose words `from ... import` would replace with its own.
        caller = sys._getframe(1)
        importing = caller.f_code.co_code[caller.f_lasti] == dis.opmap["IMPORT_FROM"]
        raise (ImportError if importing else AttributeError)(f"{module.__name__} does not offer {name}. {way_out}")

    return __getattr__
