"""The contract: every record on a topic and every frame on the wire."""
