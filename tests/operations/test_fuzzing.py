"""A short run of the fuzzer."""

import subprocess
import sys
from pathlib import Path

from tests.serving import TIMEOUT_SECONDS


def test_mutated_programs_run_or_are_rejected():
    # The fuzzer forks, which is unsafe in the multithreaded test process.
    command = [sys.executable, "-m", "tests.operations.fuzzing", "0", "40", str(TIMEOUT_SECONDS)]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)

    assert result.returncode == 0, result.stdout + result.stderr
    assert "'ran'" in result.stdout
    assert "'rejected'" in result.stdout
