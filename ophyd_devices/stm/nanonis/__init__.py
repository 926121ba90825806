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
    """An STM on a Nanonis controller. It has met only simulators: start with docs/first-hour.md.

    `host` may carry its ports, as in "nanonis-pc:6501,6502", which are the default. Stop and withdraw use
    the second port. One port is enough, but they then wait for the call in progress. `timeout_s` bounds each
    call. `bias_on`, `backward_mirrored` and `row_order` describe the instrument: see `Conventions`.
    """

    def __init__(
        self,
        host: str,
        ports: int | Sequence[int] | None = None,
        *,
        name: str,
        limits: Limits | None = None,
        bias_on: Literal["sample", "tip"] = "sample",
        backward_mirrored: bool = True,
        row_order: RowOrder = "as_scanned",
        timeout_s: float = TIMEOUT_S,
        clock: Clock | None = None,
        **kwargs: Any,
    ) -> None:
        conventions = Conventions(bias_on=bias_on, backward_mirrored=backward_mirrored, row_order=row_order)
        backend = NanonisBackend(Client(host, ports, timeout_s=timeout_s), conventions, clock)
        super().__init__(backend, name=name, limits=limits, **kwargs)
