"""The Python examples in the docs run, and their links lead somewhere."""

import re
from pathlib import Path

import pytest

from tests import api_reference
from tests.pipeline.helpers import image_folder

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, backend, tmp_path, monkeypatch, request):
    code = "\n".join(EXAMPLE.findall(page.read_text()))
    if "pyarrow" in code:
        pytest.importorskip("pyarrow")
    if "torch" in code:
        pytest.importorskip("torch")
        if backend == "cuda" and not request.config.getoption("--real-gpu"):
            pytest.skip("torch cannot take the emulator's memory")
    monkeypatch.chdir(tmp_path)
    if "imagenet/train" in code:
        image_folder(tmp_path / "imagenet" / "train", 256, size=(8, 8))
    exec(compile(code, str(page), "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([\w-]+))?\)", EXAMPLE.sub("", page.read_text())):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], anchor


def test_the_api_reference_is_current():
    pytest.importorskip("torch")
    assert api_reference.PAGE.read_text() == api_reference.render(), "Run `python -m tests.api_reference`."
