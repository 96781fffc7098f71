import json
import os
import subprocess
import sys
from pathlib import Path


def test_mutated_record_files_give_a_clean_error_or_the_right_rows_with_bounds_checks_on(tmp_path):
    """GPULOADER_FUZZ_COUNT sets the number of inputs."""
    count = os.environ.get("GPULOADER_FUZZ_COUNT", "900")
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_OPT": "1"}
    command = [sys.executable, "-m", "tests.formats.fuzz_records", count]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-4000:]
    outcomes = json.loads(run.stdout)
    assert sum(outcomes.values()) == int(count)
    assert len(outcomes) == 6, "each format must have inputs that are read and inputs that are refused"
