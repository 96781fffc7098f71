"""The Docker files agree with the project. `make lint` checks their syntax; nothing here builds an image."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

yaml = pytest.importorskip("yaml")

ROOT = Path(__file__).resolve().parents[1]
DOCKERFILE = (ROOT / "docker/Dockerfile").read_text()
SERVICES = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]


def installs_of(stage, tmp_path, cuda="13"):
    """What the stage's `make` would run."""
    [command] = re.findall(
        r"^RUN (make [^\\\n]*)", re.split(rf" AS {stage}\n", DOCKERFILE)[1].split("\nFROM ")[0], re.M
    )
    _, *arguments = shlex.split(command.replace("$DRIVER_CUDA", cuda))
    dry_run = ["make", "--dry-run", f"VENV={tmp_path}/env", "DRIVER_CUDA=", *arguments]
    return subprocess.run(dry_run, cwd=ROOT, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    ("stage", "cuda", "extras"),
    [
        ("cpu", "", "bench,dali"),
        ("cuda", "13", "bench,dali,cuda13,sanitizer"),
        ("cuda", "12", "bench,dali-cuda12,cuda12,sanitizer"),
    ],
)
def test_each_image_installs_extras_that_exist(stage, cuda, extras, tmp_path):
    assert f'".[{extras}]"' in installs_of(stage, tmp_path, cuda)
    declared = re.findall(r"^([\w-]+) =", (ROOT / "setup.cfg").read_text().split("extras_require]")[1], re.M)
    assert set(extras.split(",")) <= set(declared)


def test_each_image_compiles_ahead_where_every_user_finds_it():
    [folder] = re.findall(r"NUMBA_CACHE_DIR=(\S+)", DOCKERFILE)
    assert not folder.startswith("/cache")  # the volume would hide it
    assert DOCKERFILE.count(f"gpuloader compile --device cpu && chmod -R a+rX {folder}\n") == len(SERVICES)


def test_the_images_point_at_the_mindspore_that_they_install(tmp_path):
    assert f"{tmp_path}/env-mindspore/bin/python -m pip install" in installs_of("base", tmp_path)
    assert "MINDSPORE_PYTHON=/gpuloader/.venv-mindspore/bin/python" in DOCKERFILE


@pytest.mark.parametrize("name", ["cpu", "cuda"])
def test_a_service_mounts_the_data_read_only_and_the_report_on_the_host(name):
    service = SERVICES[name]
    data, out, _ = service["volumes"]
    assert (data["target"], data["read_only"]) == ("/data", True)
    assert out.endswith(":/out")
    assert "--out /out" in service["entrypoint"] and "--data /data" in service["entrypoint"]
    assert f" AS {service['build']['target']}\n" in DOCKERFILE
    assert ("deploy" in service) == (name == "cuda")


def test_the_build_context_holds_what_the_benchmark_imports():
    kept = {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    sources = "".join(path.read_text() for path in (ROOT / "bench").rglob("*.py"))
    imported = {name for name in re.findall(r"^ *(?:from|import) (\w+)", sources, re.M) if (ROOT / name).is_dir()}
    assert imported | {"kernels", "setup.cfg", "pyproject.toml", "README.md", "Makefile"} <= kept
    assert all((ROOT / name).exists() for name in kept)
