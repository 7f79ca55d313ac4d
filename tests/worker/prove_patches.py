"""`python tests/worker/prove_patches.py [NAME]...`: each safeguard, switched off, must make its test fail."""

import os
import subprocess
import sys
from pathlib import Path

TESTS = {
    "no_fence": "stalled_worker",
    "no_own_loop": "hung_worker",
    "no_wait_for_outputs": "waits_for_its_outputs",
    "no_committed_read": "waits_for_its_outputs",
    "no_hand_over": "stopped_worker",
    "no_leave": "stopped_worker",
    "no_diskless": "stopped_worker",
    "no_own_position": "stopped_worker",
    "no_own_recovery": "stopped_worker",
    "no_whole_fetches": "stopped_worker",
    "no_pause": "stopped_worker",
    "no_exit_on_crash": "rebalance_throws",
}

if __name__ == "__main__":
    needless = []
    for name in sys.argv[1:] or TESTS:
        command = [sys.executable, "-m", "pytest", "-q", "--tb=short", Path(__file__).with_name("test_patches.py")]
        env = os.environ | {"GOALGUARD_TEST_WITHOUT": name, "GOALGUARD_TEST_WAIT_S": "40"}
        result = subprocess.run([*command, "-k", TESTS[name]], env=env, capture_output=True, text=True)
        cause = next((line[1:].strip() for line in result.stdout.splitlines() if line.startswith("E ")), "PASSES")
        print(f"{name:22}{cause[:110]}", flush=True)
        if result.returncode != 1:
            needless.append(name)
    sys.exit(f"No test fails with {', '.join(needless)}" if needless else 0)
