"""Measuring where the time of a training iteration goes."""

from ._profile import Profile
from ._runner import profile

__all__ = ["Profile", "profile"]
