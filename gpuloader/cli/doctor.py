"""Report the driver, the libraries and the chosen device, and check the results on built-in images."""

import argparse
import importlib.metadata
import io
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

import gpuloader as ds
from gpuloader import vision
from gpuloader.cli import photos, recipes
from gpuloader.ops.base import Op

_LIBRARIES = "numpy numba pillow imagecodecs tifffile cupy nvidia-cuda-nvrtc nvidia-dali torch jax pyarrow fsspec"
_BASELINE_FILES = 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="auto, cpu, cuda or cuda:N")


def run(options: argparse.Namespace) -> int:
    print(f"gpuloader {ds.__version__}, Python {platform.python_version()}, {platform.platform()}")
    print(f"driver: {_driver()}")
    installed = {
        package.name.lower().replace("_", "-"): package.version for package in importlib.metadata.distributions()
    }
    for library in _LIBRARIES.split():
        found = [f"{name} {version}" for name, version in installed.items() if f"{name}-".startswith(f"{library}-")]
        print(f"  {', '.join(sorted(found)) or f'{library}: not installed'}")
    with tempfile.TemporaryDirectory(prefix="gpuloader-doctor-") as folder:
        files = _write_images(Path(folder))
        print(ds.Loader(files, device=options.device).explain().splitlines()[0], flush=True)
        passed = _check(files, ds.Loader(files, device=options.device).device)
    print("All checks passed." if passed else "A check FAILED. Set GPULOADER_DEVICE=cpu until this is resolved.")
    return 0 if passed else 1


def _driver() -> str:
    if not shutil.which("nvidia-smi"):
        return "no nvidia-smi found"
    query = ["nvidia-smi", "--query-gpu=name,driver_version,memory.total", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, timeout=30, check=False)
    return "; ".join((answer.stdout + answer.stderr).strip().splitlines())


def _write_images(root: Path) -> ds.Dataset:
    """Baseline JPEGs, which the kernels decode, and other kinds, which the host does."""
    photos.write_folder(root, _BASELINE_FILES, (235, 310))
    picture = Image.open(io.BytesIO(photos.jpeg(0, (91, 123))))
    picture.save(root / photos.SHAPES[0] / "progressive.jpg", progressive=True)
    picture.save(root / photos.SHAPES[0] / "restarts.jpg", restart_marker_blocks=3, subsampling="4:2:2")
    picture.save(root / photos.SHAPES[0] / "lossless.png")
    return ds.ImageFolderDataset(root, shuffle=False)


def _check(files: ds.Dataset, device: str) -> bool:
    def pixels(ops: Sequence[Op], device: str) -> list[np.ndarray]:
        with ds.Loader(files.map(ops), device=device) as loader:
            loader.set_epoch(0)
            return [image.asnumpy() for image, _ in loader]

    pillow = [np.asarray(Image.open(io.BytesIO(file)).convert("RGB")) for file, _ in files.first_rows(len(files))]
    passed = _report(f"decode on {device} against Pillow", pixels([vision.Decode()], device), pillow, 1, 0)
    if device == "cpu":
        print("There is no GPU in use, so there is nothing to compare with the CPU.")
        return passed
    for name, ops in {"train": recipes.train_ops(), "val": recipes.val_ops()}.items():
        levels = np.reshape(recipes.STD, (3, 1, 1))
        passed &= _report(
            f"{name} pipeline on {device} against the CPU", pixels(ops, device), pixels(ops, "cpu"), levels, 1
        )
    return passed


def _report(
    title: str, found: list[np.ndarray], wanted: list[np.ndarray], levels: float | np.ndarray, allowed: int
) -> bool:
    worst = np.max([(np.abs(a.astype(float) - b) * levels).max() for a, b in zip(found, wanted, strict=True)])
    passed = bool(worst <= allowed + 1e-3)
    print(
        f"{'ok' if passed else 'FAILED'}: {title}: {len(found)} images differ by at most {worst:.0f} levels", flush=True
    )
    return passed
