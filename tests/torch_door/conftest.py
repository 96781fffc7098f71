from types import SimpleNamespace

import pytest

from tests import images


@pytest.fixture
def device(request, backend, monkeypatch):
    """The emulator's memory reaches torch as host tensors, so all that torch lacks is a stream to name."""
    if backend == "cuda" and not request.config.getoption("--real-gpu"):
        monkeypatch.setattr("torch.cuda.current_stream", lambda index: SimpleNamespace(cuda_stream=0))
    return backend


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    """Three classes of four JPEGs, each of its own size."""
    folder = tmp_path_factory.mktemp("photos")
    for number in range(12):
        path = folder / f"class{number // 4}" / f"{number:02}.jpg"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(images.jpeg(images.picture(33 + 7 * (number % 5), 61 - 2 * number, seed=number)))
    return folder
