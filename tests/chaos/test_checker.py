"""The fault run itself shows that each check can fail. This holds the checker to its independence."""

import subprocess
import sys
from pathlib import Path


def test_the_checker_runs_with_nothing_but_the_standard_library():
    alone = (sys.executable, "-I", "-S")  # no installed package, and nothing of this checkout
    assert subprocess.run([*alone, Path(__file__).with_name("checker.py")]).returncode == 0
    assert subprocess.run([*alone, "-c", "import goalguard_schemas"], capture_output=True).returncode == 1
