"""The HTTP API: one file for each resource, with what all routes share."""
