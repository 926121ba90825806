"""The commands for bias, current and the Z controller, and those that describe the instrument."""

from contextlib import suppress

from ..instrument import Instrument, Refused
from .module import CURRENT_SIGNAL, DATA_FOLDER, SIGNAL_INDEXES_SINCE, SIGNALS, SLOTS, Handler, Module

_PRODUCT = "bluesky-autostm simulator"  # tells the client that Sim.ClockGet and Sim.Dwell exist
_XY_RANGE_M = 3e-6
_SWITCH_OFF_REQUESTS = 12
_OFF, _ON, _SWITCHING_OFF, _SAFE_TIP = 1, 2, 4, 5


class Junction(Module):
    """Bias, current and Z controller."""

    def __init__(self, instrument: Instrument, quirks: frozenset[str]) -> None:
        super().__init__(instrument, quirks)
        self._requests_until_off = 0
        self._proportional_m = instrument.microscope.environment.proportional_pm / 1e12

    def handlers(self) -> dict[str, Handler]:
        instrument, status = self.instrument, self.instrument.status
        bias_mV, current_pA = 1e3 * self.bias_sign, 1e12 * self.current_sign  # in a volt, in an ampere
        reach_m = instrument.microscope.environment.z_range_nm / 1e9
        controllers = ["log Current", "Frequency (neg)"], int("frequency_feedback" in self.quirks)
        return {
            "Bias.Get": Handler("", "f", lambda: (status().bias_mV / bias_mV,)),
            "Bias.Set": Handler("f", "", lambda volts: instrument.set_bias(volts * bias_mV)),
            "Bias.Pulse": Handler("IffHH", "", self._pulse),
            "Current.Get": Handler("", "f", lambda: (status().current_pA / current_pA,)),
            "ZCtrl.SetpntGet": Handler("", "f", lambda: (status().setpoint_pA / current_pA,)),
            "ZCtrl.SetpntSet": Handler(
                "f", "", lambda amperes: instrument.set_setpoint(amperes * current_pA)
            ),
            "ZCtrl.OnOffGet": Handler("", "I", lambda: (status().feedback,)),
            "ZCtrl.OnOffSet": Handler("I", "", self._switch),
            "ZCtrl.StatusGet": Handler("", "H", lambda: (self._z_status(),)),
            "ZCtrl.GainGet": Handler("", "fff", self._gains),
            "ZCtrl.GainSet": Handler("fff", "", self._set_gains),
            "ZCtrl.ZPosGet": Handler("", "f", lambda: (status().z_pm / 1e12,)),
            "ZCtrl.LimitsGet": Handler("", "ff", lambda: (reach_m, -reach_m)),
            "ZCtrl.CtrlListGet": Handler("", "Si", lambda: controllers),
            "ZCtrl.Withdraw": Handler("Ii", "", lambda _wait, _ms: instrument.withdraw()),
        }

    def tick(self) -> None:
        if self._requests_until_off == 1:
            with suppress(Refused):  # the next request tries again
                self.instrument.set_feedback(False)
                self._requests_until_off = 0
        elif self._requests_until_off:
            self._requests_until_off -= 1

    def _switch(self, on: int) -> None:
        self._requests_until_off = _SWITCH_OFF_REQUESTS if not on and "slow_feedback" in self.quirks else 0
        if not self._requests_until_off:
            self.instrument.set_feedback(bool(on))

    def _z_status(self) -> int:
        status = self.instrument.status()
        if status.crashed and not status.withdrawn and not self.quirks & {"safe_tip_off", "missing_modules"}:
            return _SAFE_TIP
        return _SWITCHING_OFF if self._requests_until_off else _ON if status.feedback else _OFF

    def _pulse(self, _wait: int, duration_s: float, volts: float, hold: int, absolute: int) -> None:
        if hold != 1 or absolute not in (1, 2):
            raise ValueError("The simulator pulses only with Z held, and with relative or absolute stated.")
        base_mV = self.instrument.status().bias_mV if absolute == 1 else 0.0
        self.instrument.pulse(base_mV + 1e3 * self.bias_sign * volts, duration_s)

    def _gains(self) -> tuple[float, float, float]:
        integral_m_per_s = self.instrument.status().gain / 1e9
        return self._proportional_m, self._proportional_m / integral_m_per_s, integral_m_per_s

    def _set_gains(self, _proportional_m: float, _time_s: float, integral_m_per_s: float) -> None:
        self.instrument.set_gain(1e9 * integral_m_per_s)


class Description(Module):
    """Signals, piezo, safe tip, version, and the simulator's clock."""

    def handlers(self) -> dict[str, Handler]:
        instrument, environment = self.instrument, self.instrument.microscope.environment
        rail_A, z_range_m = environment.preamplifier_range_pA / 1e12, 2 * environment.z_range_nm / 1e9
        saturated = int("saturated_drift" in self.quirks)
        drift_layout = "IfffIIIf" if self.release >= 11798 else "IfffIII"
        drift = (saturated, 0, 0, 0, saturated, 0, 0, 10)[: len(drift_layout)]
        handlers = {
            "Signals.NamesGet": Handler("", "S", lambda: (SIGNALS,)),
            "Signals.RangeGet": Handler(
                "i", "ff", lambda signal: (rail_A, -rail_A) if signal == CURRENT_SIGNAL else (10, -10)
            ),
            "Piezo.RangeGet": Handler("", "fff", lambda: (_XY_RANGE_M, _XY_RANGE_M, z_range_m)),
            "Piezo.DriftCompGet": Handler("", drift_layout, lambda: drift),
            "SafeTip.OnOffGet": Handler("", "H", lambda: ("safe_tip_off" not in self.quirks,)),
            "SafeTip.PropsGet": Handler("", "HHf", lambda: (0, 1, 0.9 * rail_A)),
            "Util.VersionGet": Handler(
                "", "ssII", lambda: (_PRODUCT, "Generic 5", self.release, self.release)
            ),
            "Util.SessionPathGet": Handler("", "s", lambda: (DATA_FOLDER,)),
            "Sim.ClockGet": Handler("", "dd", lambda: (instrument.time_s, instrument.speedup)),
            "Sim.Dwell": Handler("d", "", instrument.dwell),
        }
        if self.release < SIGNAL_INDEXES_SINCE:
            handlers["Signals.InSlotsGet"] = Handler("", "Sv", lambda: ([SIGNALS[i] for i in SLOTS], SLOTS))
        return handlers
