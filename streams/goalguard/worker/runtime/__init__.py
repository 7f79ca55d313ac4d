"""Runs a pure step over one partition, so that a crash loses nothing and counts nothing twice."""
