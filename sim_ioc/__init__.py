"""A simulated scanning tunneling microscope, served over Channel Access or the Nanonis protocol.

Names load at their first use, since the physics needs no caproto.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
