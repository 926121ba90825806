"""A scanning tunneling microscope that tunes itself.

Names load at their first use, so importing this package brings in neither torch, Tiled nor matplotlib.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
