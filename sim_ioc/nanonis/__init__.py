"""The Nanonis TCP protocol, served over the simulated instrument."""

from .quirks import QUIRKS, random_quirks
from .server import Server, serve

__all__ = ["QUIRKS", "Server", "random_quirks", "serve"]
