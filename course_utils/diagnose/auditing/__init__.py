"""Looking for the silent bugs of a data pipeline in someone's own loader."""

from ._report import Finding, Report
from ._runner import audit

__all__ = ["Finding", "Report", "audit"]
