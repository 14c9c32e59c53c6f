"""The figures of the lessons."""

from . import diagrams

__all__ = ["diagrams"]
