"""The STM over EPICS Channel Access."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from ..backend import Clock, Finding
from ..checks import inspect_instrument, option_findings
from ..device import STM
from ..errors import STMError
from ..limits import Limits
from .backend import EpicsBackend

__all__ = ["DATABASE_TEMPLATE", "EpicsSTM", "check_epics"]

DATABASE_TEMPLATE = Path(__file__).with_name("stm.db")
"""EPICS records that meet the PV contract, as a start for a facility's IOC."""


class EpicsSTM(STM):
    """An STM behind an IOC that meets the PV contract in docs/reference/pvs.md.

    Parameters
    ----------
    prefix
        What the PV names start with, such as "LAB:STM:". With an address before it, as in
        "127.0.0.1:5064/SIM:STM:", the device connects there and sends no search.
    name
        The device's name, which starts its keys in a run.
    limits
        What the device may do to the instrument. The default suits a metal.
    pvs
        Full PV names for roles in the contract, such as "Bias". None drops an optional role.
    timeout_s
        How long to wait for a search, a connection or an answer.
    clock
        Replaces the IOC's clock, which is the wall clock unless the IOC is simulated.
    **kwargs
        Passed to `STM`.

    Examples
    --------
    >>> stm = EpicsSTM("LAB:STM:", name="stm", pvs={"Bias": "LAB:DAC1:V", "Gain": None})
    """

    def __init__(
        self,
        prefix: str,
        *,
        name: str,
        limits: Limits | None = None,
        pvs: Mapping[str, str | None] | None = None,
        timeout_s: float = 5.0,
        clock: Clock | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            EpicsBackend(prefix, pvs, timeout_s, clock), name=name, limits=limits, prefix=prefix, **kwargs
        )


def check_epics(
    prefix: str,
    limits: Limits | None = None,
    pvs: Mapping[str, str | None] | None = None,
    timeout_s: float = 3.0,
) -> list[Finding]:
    """Check an IOC against the PV contract and the limits, writing nothing.

    Parameters
    ----------
    prefix, limits, pvs, timeout_s
        As for `EpicsSTM`.

    Returns
    -------
    list of Finding
        Each has a `level` ("ok", "warning" or "error"), a `topic` and a `message`.

    Examples
    --------
    >>> errors = [finding.message for finding in check_epics("LAB:STM:") if finding.level == "error"]
    """
    with closing(EpicsBackend(prefix, pvs, timeout_s)) as backend:
        try:
            return inspect_instrument(backend, limits or Limits()) + option_findings(backend)
        except STMError as error:
            return [Finding("error", "PVs", str(error))]
