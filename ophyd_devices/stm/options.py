"""What a back end may offer beyond frames: placing the tip, sweeps, a lock-in, and setting Z.

A back end with any of these has `lacks`, and the device calls only what that leaves. The rules at the top of
`backend.py` hold here too.
"""

from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from bluesky_autostm.model import Sweep, ZSweep

from .backend import Backend
from .errors import NotOffered

Option = Literal["position", "sweep", "z_sweep", "lockin", "lockin_frames", "z"]

PURPOSES: dict[Option, str] = {
    "position": "place the tip",
    "sweep": "sweep the bias",
    "z_sweep": "sweep the height",
    "lockin": "use a lock-in in sweeps",
    "lockin_frames": "use a lock-in in frames",
    "z": "set the height",
}


@dataclass(frozen=True, kw_only=True)
class Curves:
    """One sweep, all in the order of `axis`, and NaN where unswept. The lock-in's are None without one."""

    axis: NDArray[np.floating]  # the sample's bias in mV, or the height in pm
    current_pA: NDArray[np.floating]  # with the sign of the bias, or throughout with the opposite one
    current_back_pA: NDArray[np.floating]
    lockin_pA: NDArray[np.floating] | None = None  # as the change of `current_pA` with the sample's bias
    lockin_back_pA: NDArray[np.floating] | None = None


class OptionsBackend(Backend, Protocol):
    """What every back end with options has."""

    def lacks(self, option: Option) -> str:
        """Say in a sentence what is missing for this option, and how to add it; empty if nothing is."""

    def hand_back_options(self) -> None:
        """Restore the operator's settings for all options; harmless if none was changed."""


class PositionBackend(OptionsBackend, Protocol):
    """The option "position"."""

    def position_nm(self) -> tuple[float, float]: ...

    def position_is_stale(self) -> bool:
        """Say whether a scan may have moved the tip without the reading following it."""

    def move_to(self, x_nm: float, y_nm: float, speed_nm_per_s: float) -> None:
        """Send the tip on its way. The device polls `position_nm` until it has arrived."""

    def stop_move(self) -> None: ...


class SweepBackend(OptionsBackend, Protocol):
    """The options "sweep" and "z_sweep". The device makes the repeats, so a back end sweeps once."""

    def check_sweep(self, sweep: Sweep | ZSweep) -> None:
        """Raise `LimitError` for a sweep that this controller cannot take. Change nothing."""

    def set_sweep(self, sweep: Sweep | ZSweep, slew_mV_per_s: float, most_pA: float) -> None:
        """Set the next sweep up so that it holds Z, and afterwards restores the bias and then feedback.

        A controller that can should ramp to its start at the slew rate, and stop it at a finite `most_pA`.
        """

    def start_sweep(self) -> None:
        """Start that sweep, never twice."""

    def wait_for_sweep(self, duration_s: float) -> bool:
        """Wait until no sweep runs, for this much of the microscope's time at most. Say if one still does."""

    def stop_sweep(self) -> None:
        """Ask for the end of the sweep; harmless when idle. The device checks what has been restored."""

    def curves(self) -> Curves:
        """Fetch the sweep last started. Raise `SpectrumLost` if it is known to be an older one."""


class LockinBackend(OptionsBackend, Protocol):
    """The options "lockin" and "lockin_frames"."""

    def set_lockin(self, amplitude_mV: float, point_time_s: float, *, in_frames: bool = False) -> None:
        """Modulate the bias by this peak value, or with 0 not at all.

        `in_frames`, `images` gains lockin_pA and lockin_retrace_pA until the options are handed back.
        """


class HeightBackend(OptionsBackend, Protocol):
    """The option "z"."""

    def set_z(self, z_pm: float) -> None:
        """Move Z, with feedback off."""


@dataclass(frozen=True, kw_only=True)
class Abilities:
    """What this microscope can do beyond frames, as `stm.abilities` reads.

    Attributes
    ----------
    preamplifier_pA
        Where the current saturates; infinite if the controller does not say.
    max_current_pA
        The most that a sweep may be expected to draw: the lesser of that and `max_sweep_current_pA`.
    max_pixels
        The most pixels and lines of a square frame: the lesser of the limit and what the images can hold.
    position, sweep, z_sweep, lockin
        Whether it can place the tip, sweep the bias, sweep the height, and use a lock-in in sweeps.

    Examples
    --------
    >>> lockin_mV = 10 if (yield from bps.rd(stm.abilities)).lockin else 0  # doctest: +SKIP
    """

    preamplifier_pA: float
    max_current_pA: float
    max_pixels: int
    position: bool
    sweep: bool
    z_sweep: bool
    lockin: bool


def lacking(backend: Any, option: Option) -> str:
    """Say what a back end lacks for an option, or return an empty string."""
    return backend.lacks(option) if hasattr(backend, "lacks") else "Its back end takes only frames."


def require(backend: Any, *options: Option) -> None:
    for option in options:
        if cause := lacking(backend, option):
            raise NotOffered(f"This microscope cannot {PURPOSES[option]}. {cause}")
