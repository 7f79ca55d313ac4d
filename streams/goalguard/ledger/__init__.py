"""Budgets: what each pool has spent, and who may spend the rest. Pure."""
