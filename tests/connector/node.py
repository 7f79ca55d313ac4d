"""A Node as new as the harness's own. Playwright ships one, so the tests need none installed."""

from pathlib import Path

import playwright

NODE = Path(playwright.__file__).parent / "driver" / "node"
