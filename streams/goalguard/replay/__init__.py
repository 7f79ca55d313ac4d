"""Runs the guard's steps again on the past: the topics, a bundle, or the harness's own logs."""
