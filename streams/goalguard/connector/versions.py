"""The harness versions that the connector is tested on, and those that cannot load it."""

SDK = "deepseek-harness-sdk"
CURRENT = "0.2.1rc2"
PREVIOUS = "0.1.5rc1"
EARLIEST = "0.1.2rc1"

# At each start, a harness from npm links its own package here. That names one which `npx` runs, off the path.
LAST_STARTED = "profiles/node_modules/@deepseek-ai/dsh/package.json"

# Before 0.1.2 a plugin's path cannot be relative to the patch file, and a row that fails to load stops the boot.
# Both Python and `grep -E` read this pattern.
TOO_OLD = r"^0\.(0\.|1\.[01]([^0-9]|$))"
WOULD_NOT_START = (
    "cannot load the connector, and would not start with it. Nothing was changed. "
    "Put 0.1.2 or later on the path, as `npm install --global @deepseek-ai/dsh` does."
)
