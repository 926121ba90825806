"""Figures, exports and the HTML report. Each name loads at its first use, and matplotlib with it."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
