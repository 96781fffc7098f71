"""Public names that are loaded on first use."""

import ast
import importlib
import subprocess
import sys
from pathlib import Path

import pytest

import gpuloader as ds


@pytest.mark.parametrize("module", [ds, ds.vision], ids=["gpuloader", "vision"])
def test_each_name_is_what_a_type_checker_is_told(module):
    imports = [node for node in ast.walk(ast.parse(Path(module.__file__).read_text())) if type(node) is ast.ImportFrom]
    told = {alias.asname or alias.name: (node.module, alias.name) for node in imports for alias in node.names}
    for name in module.__all__:
        home, name_there = told[name]
        assert getattr(module, name) is getattr(importlib.import_module(home), name_there)
    assert set(module.__all__) <= set(dir(module))


def test_the_train_ops_load_none_of_the_rarer_families():
    code = "import sys; from gpuloader.cli.recipes import train_ops; train_ops(); print(*sys.modules)"
    loaded = set(
        subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[1], text=True).split()
    )
    assert "gpuloader.ops.resize" in loaded
    assert not loaded & {f"gpuloader.ops.{family}" for family in ("adjust", "colour", "detection", "policy", "warp")}
