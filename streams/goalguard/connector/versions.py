"""The harness versions that the connector is tested on."""

SDK = "deepseek-harness-sdk"
CURRENT = "0.2.1rc2"
OLDEST = "0.1.5rc1"
