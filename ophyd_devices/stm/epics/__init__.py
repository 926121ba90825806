"""The STM over EPICS Channel Access."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

from ..backend import Finding
from ..checks import inspect_instrument
from ..device import STM
from ..errors import STMError
from ..limits import Limits
from .backend import EpicsBackend

__all__ = ["EpicsSTM", "check_epics"]


class EpicsSTM(STM):
    """An STM behind an IOC that meets the PV contract in docs/pvs.md.

    `prefix` may start with an address, as in "127.0.0.1:5064/SIM:STM:", and no search is then sent.
    `pvs` maps roles in the contract, such as "Bias", to full PV names. `timeout_s` bounds each call.
    """

    def __init__(
        self,
        prefix: str,
        *,
        name: str,
        limits: Limits | None = None,
        pvs: Mapping[str, str | None] | None = None,
        timeout_s: float = 5.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            EpicsBackend(prefix, pvs, timeout_s), name=name, limits=limits, prefix=prefix, **kwargs
        )


def check_epics(
    prefix: str,
    limits: Limits | None = None,
    pvs: Mapping[str, str | None] | None = None,
    timeout_s: float = 3.0,
) -> list[Finding]:
    """Check an IOC against the PV contract and the limits, writing nothing."""
    with closing(EpicsBackend(prefix, pvs, timeout_s)) as backend:
        try:
            return inspect_instrument(backend, limits or Limits())
        except STMError as error:
            return [Finding("error", "PVs", str(error))]
