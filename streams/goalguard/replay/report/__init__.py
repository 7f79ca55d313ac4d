"""The incident report: one HTML file that loads nothing and runs no script."""

from goalguard.replay.report.page import check_target, write

__all__ = ["check_target", "write"]
