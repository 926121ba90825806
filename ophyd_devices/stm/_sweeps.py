"""Taking spectra: checking a sweep, watching it, and validating the curves that come back."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bluesky_autostm.model import Spectrum, Sweep, ZSpectrum, ZSweep

from ._dive import Setting
from ._frames import require_tunneling
from ._hold import CLEAR_PA
from ._jobs import Job
from ._junction import Junction
from ._positions import Positions
from ._ramp import setting_of
from ._supervisor import Supervisor
from ._sweep_end import end_sweep
from ._sweep_limits import check_sweep_from
from .backend import State
from .errors import CurrentTooHigh, SpectrumLost, STMError
from .options import Curves, lacking, require

_PATIENCE = 1.5  # times the nominal duration, plus the next
_WAITS_S = 15.0  # for the controller's ramps to and from the sweep, and its waits
_BETWEEN_REPEATS_S = 0.02  # for feedback to take out the drift of Z; many times the lag of a loop
_POLL_S = 0.1
_FAINT_PA = 2.0
_AXIS_ERROR = 0.02  # of the span, or else
_AXIS_ROUNDING = 2.5  # in mV or pm


class Sweeps:
    """The measurement that sweeps the bias or the height. Its settings pass to the controller with each."""

    name = "sweep"
    fields: tuple[str, ...] = ()
    free_in_pause: tuple[str, ...] = ()
    hands_back_in_pause = True  # the operator may want a spectrum of their own

    def __init__(self, supervisor: Supervisor, junction: Junction, positions: Positions) -> None:
        self._supervisor, self._junction, self._positions = supervisor, junction, positions
        self._backend: Any = supervisor.backend
        self._polarity = 1.0  # -1 where the preamplifier gives the current with the sign opposite to the bias

    def settings(self) -> dict[str, Any]:
        return {}

    def check(self, state: State, present: Mapping[str, Any], changes: Mapping[str, Any]) -> None:
        """There are no settings to check."""

    def configure(self, present: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
        return {}

    def check_offered(self, sweep: Sweep | ZSweep) -> None:
        require(self._backend, "sweep" if isinstance(sweep, Sweep) else "z_sweep", "position")
        if _lockin_mV(sweep):
            require(self._backend, "lockin")
        self._backend.check_sweep(replace(sweep, repeats=1))

    def check_from(self, sweep: Sweep | ZSweep, setting: Setting) -> None:
        supervisor = self._supervisor
        ranges = supervisor.ranges if supervisor.staged else self._backend.ranges()  # a gain may have changed
        check_sweep_from(supervisor.limits, ranges, sweep, setting)

    def acquire(self, job: Job, sweep: Sweep | ZSweep) -> Spectrum | ZSpectrum:
        """Take one spectrum, with all its repeats."""
        supervisor, clock = self._supervisor, self._supervisor.backend.clock
        self.check_offered(sweep)
        before = supervisor.check()
        require_tunneling(before, "sweep")
        self.check_from(sweep, setting_of(before))
        if self._backend.wait_for_sweep(0.0):
            raise STMError("Cannot sweep: someone else's sweep is running. Stop it, or wait for its end.")
        try:
            x_nm, y_nm = self._positions.confirmed(job)
            began_s = clock.now_s()
            z_before_pm, after, curves = self._repeat(job, sweep)
            ended_s = clock.now_s()
        finally:
            if not (supervisor.staged or supervisor.sweeping):
                with suppress(STMError):  # what is left stays on record, for the next run to restore
                    self.hand_back()
        values: dict[str, Any] = {
            "x_nm": x_nm,
            "y_nm": y_nm,
            "held_bias_mV": after.bias_mV,
            "setpoint_pA": after.setpoint_pA,
            "z_before_pm": z_before_pm,
            "z_after_pm": after.z_pm,
            "point_time_s": sweep.point_time_s,
            "repeats": sweep.repeats,
            "duration_s": ended_s - began_s,
            "time_s": ended_s,
        }
        axis = curves[0]
        sign = self._sign(axis if isinstance(sweep, Sweep) else np.full_like(axis, after.bias_mV), curves[1])
        values["current_pA"], values["current_back_pA"], lockin_pA, back_pA = sign * curves[1:]
        if isinstance(sweep, ZSweep):
            return ZSpectrum(height_pm=axis, **values)
        return Spectrum(
            bias_mV=axis, lockin_pA=lockin_pA, lockin_back_pA=back_pA, lockin_mV=sweep.lockin_mV, **values
        )

    def stop(self) -> None:
        """End a sweep that this device started, and see that bias and feedback are back."""
        end_sweep(self._supervisor, self._junction, self._backend, has_ended=False)

    def hand_back(self) -> None:
        # Not under a running sweep: the operator's settings could keep it from restoring the bias.
        if hasattr(self._backend, "hand_back_options") and not self._supervisor.sweeping:
            self._backend.hand_back_options()

    def _repeat(self, job: Job, sweep: Sweep | ZSweep) -> tuple[float, State, NDArray[np.float64]]:
        """Return Z before the first repeat, the state after the last, and the mean of each of `Curves`."""
        supervisor, once = self._supervisor, replace(sweep, repeats=1)
        total, z_pm = np.zeros((5, sweep.points)), []
        try:
            if not lacking(self._backend, "lockin"):  # with 0 too: the operator's modulation would blur it
                self._backend.set_lockin(_lockin_mV(sweep), sweep.point_time_s)
            for done in range(sweep.repeats):
                if done:
                    supervisor.sleep(job, _BETWEEN_REPEATS_S)
                self._backend.set_sweep(once, supervisor.limits.ramp_mV_per_s, supervisor.sweep_stop_pA)
                z_pm.append(self._sweep_once(job, once, done * once.duration_s, sweep.duration_s).z_pm)
                after = supervisor.check()  # first: a crash or a change by hand explains bad curves
                total += _validated(self._backend.curves(), once)
        except STMError:
            with suppress(STMError):
                self._end_modulation(sweep)
            raise
        self._end_modulation(sweep)
        return z_pm[0], supervisor.as_read(after), total / sweep.repeats

    def _end_modulation(self, sweep: Sweep | ZSweep) -> None:
        if _lockin_mV(sweep):
            self._backend.set_lockin(0.0, sweep.point_time_s)

    def _sweep_once(self, job: Job, sweep: Sweep | ZSweep, done_s: float, total_s: float) -> State:
        """Run one sweep of the controller's, and return the state that it began from."""
        supervisor = self._supervisor
        before = supervisor.check()
        job.raise_if_cancelled()
        supervisor.sweeping = before
        try:
            self._backend.start_sweep()
            self._watch(job, sweep, done_s, total_s)
        except Exception:
            with suppress(STMError):  # the sweep stays on record, for `secure` to retry and report
                self.stop()
            raise
        end_sweep(supervisor, self._junction, self._backend, has_ended=True)
        return before

    def _watch(self, job: Job, sweep: Sweep | ZSweep, done_s: float, total_s: float) -> None:
        supervisor, clock = self._supervisor, self._supervisor.backend.clock
        began_s, elapsed_s = clock.now_s(), 0.0
        while self._backend.wait_for_sweep(
            supervisor.slice_s(max(abs(sweep.duration_s - elapsed_s), _POLL_S))
        ):
            job.raise_if_cancelled()
            supervisor.check_during_sweep()
            if excess := supervisor.excess_current(supervisor.sweep_stop_pA):
                raise CurrentTooHigh(f"{excess}, so the sweep was stopped. Narrow it, or lower the setpoint.")
            if (elapsed_s := clock.now_s() - began_s) > _PATIENCE * sweep.duration_s + _WAITS_S:
                raise SpectrumLost(
                    f"The sweep froze: one of {sweep.duration_s:.3g} s had not ended after "
                    f"{elapsed_s:.3g} s. Sweep again, and check the controller if it recurs."
                )
            job.report(0, done_s + min(elapsed_s, sweep.duration_s), total_s, "s")

    def _sign(self, bias_mV: NDArray[np.float64], current_pA: NDArray[np.float64]) -> float:
        """Return what gives the current the sign of the bias. A faint curve follows the last clear one."""
        if np.median(abs(current_pA[abs(bias_mV) >= 0.9 * abs(bias_mV).max()])) > _FAINT_PA:
            power = bias_mV * current_pA
            if abs(power.sum()) > 0.8 * abs(power).sum():
                self._polarity = float(np.sign(power.sum()))
        return self._polarity


def _lockin_mV(sweep: Sweep | ZSweep) -> float:
    return sweep.lockin_mV if isinstance(sweep, Sweep) else 0.0


def _validated(curves: Curves, sweep: Sweep | ZSweep) -> NDArray[np.float64]:
    """Return the curves as rows that run from the sweep's first end to its last, or raise `SpectrumLost`."""
    rows = np.full((5, sweep.points), np.nan)
    wanted = list(vars(curves).items())[: 5 if _lockin_mV(sweep) else 3]
    for row, (name, curve) in zip(rows, wanted, strict=False):
        if (size := np.size(curve) if curve is not None else 0) != sweep.points:
            raise SpectrumLost(f"The sweep gave {size} points of {name}, not {sweep.points}. Sweep again.")
        if missing := np.count_nonzero(~np.isfinite(curve)):
            raise SpectrumLost(
                f"{missing} of {sweep.points} points of {name} are missing: the sweep was cut short, perhaps "
                "by one of the controller's safe conditions. Sweep again."
            )
        row[:] = curve
    first, last = sweep.bias_mV if isinstance(sweep, Sweep) else sweep.height_pm
    if (rows[0, -1] - rows[0, 0]) * (last - first) < 0:
        rows = rows[:, ::-1]
    error = max(_AXIS_ERROR * abs(last - first), 1.01 * abs(last - first) / sweep.points, _AXIS_ROUNDING)
    if abs(rows[0] - np.linspace(first, last, sweep.points)).max() > error:
        raise SpectrumLost(
            f"The sweep did not go evenly from {first:g} to {last:g}: its points lie from "
            f"{rows[0].min():.4g} to {rows[0].max():.4g}. Check the controller's own limits."
        )
    if _ends_in_zeros(rows[1], rows[2]):
        raise SpectrumLost("The way back ends in zeros, so the sweep was cut short. Sweep again.")
    return rows


def _ends_in_zeros(out_pA: NDArray[np.float64], back_pA: NDArray[np.float64]) -> bool:
    """Tell a fill value from a faint current that the converter rounds to 0, which it would do both ways."""
    if not back_pA.any():
        return True
    zeros = int(np.flatnonzero(back_pA)[0])  # the way back ends at the first point
    return zeros > 0 and bool(abs(out_pA[:zeros]).max() > CLEAR_PA or (zeros > 2 and out_pA.all()))
