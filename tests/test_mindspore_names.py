"""MindSpore's import paths and settings, and its names that are not offered."""

import importlib
import json
import subprocess
import sys

import pytest

import gpuloader as ds
from tests.ops.mindspore_chains import FOLDER


@pytest.mark.parametrize(
    ("path", "name", "home"),
    [
        ("engine", "GeneratorDataset", ds),
        ("engine.datasets", "Dataset", ds),
        ("engine.samplers", "RandomSampler", ds),
        ("core.config", "set_seed", ds.config),
        ("vision.utils", "Inter", ds.vision),
        ("vision.transforms", "Resize", ds.vision),
        ("transforms.transforms", "TypeCast", ds.transforms),
    ],
)
def test_a_long_path_gives_the_same_thing(path, name, home):
    found = {}
    exec(f"import gpuloader.{path} as module; from gpuloader.{path} import {name} as thing", found)
    assert found["thing"] is getattr(found["module"], name) is getattr(home, name)


@pytest.mark.parametrize(
    "program",
    [
        "from gpuloader.vision.utils import Inter",
        "from gpuloader.transforms.transforms import TypeCast",
        "from gpuloader.engine import VOCDataset",
        "from gpuloader.engine.datasets import Schema",
        "from gpuloader import *; transforms.vision.utils.Inter, recipes.yolo, WebDataset",
        "import gpuloader as ds; assert {'vision', 'CocoDataset'} <= set(dir(ds)) - set(vars(ds))",
    ],
)
def test_any_name_may_be_the_first_that_is_used(program):
    subprocess.run([sys.executable, "-c", program], check=True)


def test_each_of_mindspores_names_is_offered_or_says_that_it_is_not():
    listed = json.loads((FOLDER / "names.json").read_text())
    names = [(f"gpuloader.{module}", name) for module in listed for name in listed[module]]
    names += [("gpuloader", "CelebADataset"), ("gpuloader", "text"), ("gpuloader.engine", "CLUEDataset")]
    missing = [(path, name) for path, name in names if not hasattr(importlib.import_module(path), name)]
    assert 3 < len(missing) < len(names) / 4
    for path, name in missing:
        with pytest.raises(AttributeError, match=f"{path} does not offer {name}. [A-Z]"):
            getattr(importlib.import_module(path), name)
        with pytest.raises(ImportError, match=f"{path} does not offer {name}. [A-Z]"):
            exec(f"from {path} import {name}")


def test_any_other_name_gets_pythons_own_error():
    with pytest.raises(ImportError, match="cannot import name 'Resise'"):
        exec("from gpuloader.vision import Resise")


def test_a_tuning_setting_is_kept_and_checked():
    config = ds.config
    config.set_enable_autotune(True, "prefix")
    config.set_enable_shared_mem(enable=False)
    config.set_iterator_mode(do_copy=True)
    found = config.get_enable_autotune(), config.get_enable_shared_mem(), config.get_iterator_mode()["do_copy"]
    config.set_enable_autotune(False)
    config.set_enable_shared_mem(True)
    config.set_iterator_mode()
    assert found == (True, False, True) and config.get_enable_shared_mem() is True
    with pytest.raises(TypeError, match="interval must be of type int"):
        config.set_autotune_interval("5")
