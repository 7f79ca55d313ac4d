"""Limits, shared budgets and incident replay for DeepSeek Harness goals."""
