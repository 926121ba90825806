"""The default policy, and the model of a tunnel junction that it decides by."""

from .policy import Auto

__all__ = ["Auto"]
