"""A simulated scanning tunneling microscope, served over Channel Access or the Nanonis protocol."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .ioc import SimulatedIOC, make_instrument, simulated_ioc

__all__ = ["SimulatedIOC", "make_instrument", "simulated_ioc"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(".ioc", __name__), name)  # on demand: the physics needs no caproto
