import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_a_wheel_holds_every_module_and_finds_its_kernels(tmp_path):
    pytest.importorskip("setuptools", "70.1")
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("gpuloader", "kernels"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    build = "import sys, setuptools.build_meta as backend; backend.build_wheel(sys.argv[1])"
    subprocess.run([sys.executable, "-c", build, tmp_path], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)

    def files(folder, pattern):
        return {path.relative_to(folder) for path in folder.rglob(pattern)}

    assert files(site / "gpuloader", "*.py") == files(ROOT / "gpuloader", "*.py")
    assert files(site / "gpuloader" / "kernels", "*.cu*") == files(ROOT / "kernels", "*.cu*")
    read = "from gpuloader.backends.cuda import source; print(source.__file__, source.kernel_source('jpeg'))"
    found = subprocess.run([sys.executable, "-c", read], cwd=site, check=True, capture_output=True, text=True).stdout
    assert found.startswith(str(site)) and "__global__" in found
