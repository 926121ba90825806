"""The STM on a Nanonis controller, over its TCP programming interface."""

from collections.abc import Sequence
from typing import Any, Literal

from ..backend import Clock
from ..device import STM
from ..limits import Limits
from .backend import NanonisBackend
from .client import TIMEOUT_S, Client
from .commissioning import check_nanonis
from .conventions import Conventions, RowOrder

__all__ = ["Conventions", "NanonisSTM", "check_nanonis"]


class NanonisSTM(STM):
    """An STM on a Nanonis controller. It has met only simulators: start with docs/how-to/first-hour.md.

    Parameters
    ----------
    host : str
        The controller's computer, with or without ports, as in "nanonis-pc:6501,6502".
    ports : int or sequence of int, optional
        By default 6501 and 6502. Stop and withdraw use the second; with one port they wait for the call
        in progress.
    name, limits, **kwargs
        As for `STM`.
    bias_on, backward_mirrored, row_order, lockin_signal
        How the instrument is set up: see `Conventions`.
    timeout_s : float
        The longest wait for the answer to one call.
    clock : Clock, optional
        Replaces the controller's clock, which is the wall clock unless the controller is simulated.

    Examples
    --------
    >>> stm = NanonisSTM("nanonis-pc:6501,6502", name="stm", limits=Limits(min_resistance_MOhm=50))
    """

    def __init__(
        self,
        host: str,
        ports: int | Sequence[int] | None = None,
        *,
        name: str,
        limits: Limits | None = None,
        bias_on: Literal["sample", "tip"] = "sample",
        backward_mirrored: bool | None = None,
        row_order: RowOrder = "top_first",
        lockin_signal: str = "",
        timeout_s: float = TIMEOUT_S,
        clock: Clock | None = None,
        **kwargs: Any,
    ) -> None:
        conventions = Conventions(
            bias_on=bias_on,
            backward_mirrored=backward_mirrored,
            row_order=row_order,
            lockin_signal=lockin_signal,
        )
        backend = NanonisBackend(Client(host, ports, timeout_s=timeout_s), conventions, clock)
        super().__init__(backend, name=name, limits=limits, **kwargs)
