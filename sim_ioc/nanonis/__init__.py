"""The Nanonis TCP protocol, served over the simulated instrument."""

from .quirks import QUIRKS
from .server import Server, serve

__all__ = ["QUIRKS", "Server", "serve"]
