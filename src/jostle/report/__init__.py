"""A report as JSON, text and HTML. No figure is computed here."""

from jostle.report.report import Report

__all__ = ["Report"]
