"""Quantities, times and labels as people type and read them. Pure."""
