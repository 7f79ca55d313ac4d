"""The harness's own session logs, turned into the reports that the connector would have sent."""
