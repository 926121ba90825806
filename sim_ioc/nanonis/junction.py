"""The commands for bias, current and the Z controller."""

import math
from contextlib import suppress

from ..instrument import Instrument, Refused
from .module import Handler, Module

_SWITCH_OFF_REQUESTS = 12
_OFF, _ON, _SWITCHING_OFF, _SAFE_TIP, _WITHDRAWING = 1, 2, 4, 5, 6
_TIP_LIFT_M = 300e-12
_WITHDRAW_S = 4.0
_SAMPLE_PERIOD_S = 0.02
_SPIKE_EVERY = 5  # samples
_STALE_Z_LIMITS_M = 120e-9, 100e-9


class Junction(Module):
    """Bias, current and Z controller."""

    def __init__(self, instrument: Instrument, quirks: frozenset[str]) -> None:
        super().__init__(instrument, quirks)
        self._environment = instrument.microscope.environment
        self._proportional_m = self._environment.proportional_pm / 1e12
        self._requests_until_off = 0
        self.tip_lift_m = _TIP_LIFT_M if "tip_lift" in quirks else 0.0
        self._withdrawn_at_s: float | None = None  # while a slow withdrawal is under way
        self._holds_samples = bool(quirks & {"sampled_signals", "current_spikes"})
        lab_period_s = instrument.microscope.lab.link.readback_interval_s
        self._period_s = max(lab_period_s, _SAMPLE_PERIOD_S * self._holds_samples)
        self._sample_number, self._sample = -1, (0.0, 0.0)

    def handlers(self) -> dict[str, Handler]:
        instrument, status = self.instrument, self.instrument.status
        bias_mV, current_pA = 1e3 * self.bias_sign, 1e12 * self.current_sign  # in a volt, in an ampere
        reach_m, stale = self._environment.z_range_nm / 1e9, "stale_z_limits" in self.quirks
        name = "Current" if "signed_feedback" in self.quirks else "log Current"
        controllers = [name, "Frequency (neg)"], int("frequency_feedback" in self.quirks)
        return {
            "Bias.Get": Handler("", "f", lambda: (status().bias_mV / bias_mV,)),
            "Bias.Set": Handler("f", "", lambda volts: instrument.set_bias(self.output_mV(volts))),
            "Bias.Pulse": Handler("IffHH", "", self._pulse),
            "Current.Get": Handler("", "f", lambda: (self._published()[1] / current_pA,)),
            "ZCtrl.SetpntGet": Handler("", "f", lambda: (status().setpoint_pA / current_pA,)),
            "ZCtrl.SetpntSet": Handler(
                "f", "", lambda amperes: instrument.set_setpoint(amperes * current_pA)
            ),
            "ZCtrl.OnOffGet": Handler("", "I", lambda: (status().feedback and not self._withdrawn_at_s,)),
            "ZCtrl.OnOffSet": Handler("I", "", self._switch),
            "ZCtrl.StatusGet": Handler("", "H", lambda: (self._z_status(),)),
            "ZCtrl.GainGet": Handler("", "fff", self._gains),
            "ZCtrl.GainSet": Handler("fff", "", self._set_gains),
            "ZCtrl.ZPosGet": Handler("", "f", lambda: (self._published()[0] / 1e12,)),
            "ZCtrl.ZPosSet": Handler("f", "", lambda z_m: instrument.set_z(1e12 * z_m)),
            "ZCtrl.LimitsGet": Handler("", "ff", lambda: _STALE_Z_LIMITS_M if stale else (reach_m, -reach_m)),
            "ZCtrl.LimitsEnabledGet": Handler("", "I", lambda: (not stale,)),
            "ZCtrl.TipLiftGet": Handler("", "f", lambda: (self.tip_lift_m,)),
            "ZCtrl.TipLiftSet": Handler("f", "", self._set_tip_lift),
            "ZCtrl.CtrlListGet": Handler("", "Si", lambda: controllers),
            "ZCtrl.Withdraw": Handler("Ii", "", self._withdraw),
            "Util.AcqPeriodGet": Handler("", "f", lambda: (self._period_s,)),
        }

    def tick(self) -> None:
        if self._requests_until_off == 1:
            with suppress(Refused):  # the next request tries again
                self._set_feedback(False)
                self._requests_until_off = 0
        elif self._requests_until_off:
            self._requests_until_off -= 1
        if self._withdrawn_at_s and self.instrument.time_s >= self._withdrawn_at_s:
            self._withdrawn_at_s = None
            self.instrument.withdraw()
        if self._holds_samples:
            self._publish()

    def _publish(self) -> None:
        number = int(self.instrument.time_s / self._period_s)
        if number != self._sample_number:
            z_pm, current_pA = self._measure()
            if "current_spikes" in self.quirks and number % _SPIKE_EVERY == 0:
                current_pA = math.copysign(self._environment.preamplifier_range_pA, current_pA)
            self._sample_number, self._sample = number, (z_pm, current_pA)

    def _published(self) -> tuple[float, float]:
        return self._sample if self._holds_samples else self._measure()

    def _measure(self) -> tuple[float, float]:
        status = self.instrument.status()
        return status.z_pm, status.current_pA

    def _switch(self, on: int) -> None:
        self._requests_until_off = _SWITCH_OFF_REQUESTS if not on and "slow_feedback" in self.quirks else 0
        if not self._requests_until_off:
            self._set_feedback(bool(on))

    def _set_feedback(self, on: bool) -> None:
        self.instrument.set_feedback(on, lift_pm=1e12 * self.tip_lift_m)

    def _set_tip_lift(self, lift_m: float) -> None:
        self.tip_lift_m = lift_m

    def _withdraw(self, _wait: int, _timeout_ms: int) -> None:
        if "slow_withdraw" in self.quirks:
            self._withdrawn_at_s = self._withdrawn_at_s or self.instrument.time_s + _WITHDRAW_S
        else:
            self.instrument.withdraw()

    def _z_status(self) -> int:
        if self._withdrawn_at_s:
            return _WITHDRAWING
        status = self.instrument.status()
        if status.crashed and not status.withdrawn and not self.quirks & {"safe_tip_off", "missing_modules"}:
            return _SAFE_TIP
        return _SWITCHING_OFF if self._requests_until_off else _ON if status.feedback else _OFF

    def _pulse(self, _wait: int, duration_s: float, volts: float, hold: int, absolute: int) -> None:
        if hold != 1 or absolute not in (1, 2):
            raise ValueError("The simulator pulses only with Z held, and with relative or absolute stated.")
        base_V = self.instrument.status().bias_mV / (1e3 * self.bias_sign) if absolute == 1 else 0.0
        self.instrument.pulse(self.output_mV(base_V + volts), duration_s)

    def _gains(self) -> tuple[float, float, float]:
        integral_m_per_s = self.instrument.status().gain / 1e9
        return self._proportional_m, self._proportional_m / integral_m_per_s, integral_m_per_s

    def _set_gains(self, _proportional_m: float, _time_s: float, integral_m_per_s: float) -> None:
        self.instrument.set_gain(1e9 * integral_m_per_s)
