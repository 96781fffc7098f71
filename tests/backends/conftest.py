import gc

import pytest


@pytest.fixture
def arenas(request, emulator):
    """The emulator, for tests that count allocations or that a device-wide wait would spoil."""
    if request.config.getoption("--separate-allocations"):
        pytest.skip("needs the arenas' own blocks")
    gc.collect()  # freeing an earlier test's memory would count against this one
    return emulator
