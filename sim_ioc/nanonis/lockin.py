"""The Lock-In module: one modulator and one demodulator."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..instrument import Instrument
from ..physics import LockIn
from .module import BIAS_SIGNAL, CURRENT_SIGNAL, INPUT_SIGNAL, X_SIGNAL, Y_SIGNAL, Handler, Module
from .settings import Settings

_EXTERNAL = LockIn(amplitude_mV=10)
_EXTERNAL_V_PER_PA = 0.01
_COMMANDS = {
    "ModOnOff": {"on": "u32"},
    "ModSignal": {"modulated": "i32"},
    "ModAmp": {"amplitude_V": "f32"},
    "ModPhasFreq": {"frequency_Hz": "f64"},
    "DemodSignal": {"demodulated": "i32"},
    "DemodHarmonic": {"harmonic": "i32"},
    "DemodPhas": {"phase_deg": "f32"},
    "DemodLPFilter": {"order": "index", "cutoff_Hz": "cutoff"},
    "DemodRTSignals": {"is_polar": "u32"},
}


class LockInModule(Module):
    """Only the first harmonic of the current, under a modulated bias, carries a signal."""

    def __init__(self, instrument: Instrument, quirks: frozenset[str]) -> None:
        super().__init__(instrument, quirks)
        self._is_external = "external_lockin" in quirks
        left_on = int("lockin_left_on" in quirks and not self._is_external)
        self.settings = Settings(
            on=left_on,
            modulated=BIAS_SIGNAL,
            amplitude_V=0.02,
            frequency_Hz=800.0,
            demodulated=CURRENT_SIGNAL,
            harmonic=1,
            phase_deg=0.0,
            order=1,
            cutoff_Hz=53.0,
            is_polar=left_on,
        )
        if left_on:
            instrument.microscope.lockin = self._described(is_on=True)

    def handlers(self) -> dict[str, Handler]:
        return {
            name: self._numbered(handler)
            for stem, kinds in _COMMANDS.items()
            for name, handler in self.settings.commands(f"LockIn.{stem}", **kinds).items()
        }

    @contextmanager
    def running(self, is_asked: bool) -> Iterator[None]:
        """Modulate for one sweep, if asked. A lock-in that is on already stays on."""
        scope = self.instrument.microscope
        scope.lockin = _EXTERNAL if self._is_external else self._described(self.settings["on"] or is_asked)
        try:
            yield
        finally:
            scope.lockin = self._described(self.settings["on"])

    def reading(self, signal: int, harmonic_pA: NDArray) -> NDArray:
        """Return what a signal shows of the lock-in's X + iY, in SI units: zeros for other signals."""
        settings, signed_pA = self.settings, self.current_sign * self.bias_sign * harmonic_pA
        if self._is_external:
            return _EXTERNAL_V_PER_PA * signed_pA.real * (signal == INPUT_SIGNAL)
        signed_A = signed_pA / 1e12 * ((settings["demodulated"], settings["harmonic"]) == (CURRENT_SIGNAL, 1))
        if signal == X_SIGNAL:
            return abs(signed_A) if settings["is_polar"] else signed_A.real
        if signal == Y_SIGNAL:
            return np.angle(signed_A, deg=True) if settings["is_polar"] else signed_A.imag
        return 0 * signed_A.real

    def _numbered(self, handler: Handler) -> Handler:
        def run(number: int, *arguments: Any) -> Any:
            if self._is_external:
                raise ValueError("Cannot access the Lock-In module.")
            if number != 1:
                raise ValueError(f"There is no modulator or demodulator {number}. The only one is 1.")
            if not arguments:
                return handler.run()
            before = dict(self.settings)
            try:
                handler.run(*arguments)
                return self.instrument.set_lockin(self._described(self.settings["on"]))
            except Exception:
                self.settings.update(before)
                raise

        return replace(handler, arguments="i" + handler.arguments, run=run)

    def _described(self, is_on: bool) -> LockIn:
        settings = self.settings
        peak_mV = 1e3 * settings["amplitude_V"] * (math.sqrt(2) if "rms_amplitude" in self.quirks else 1)
        return LockIn(
            amplitude_mV=peak_mV if is_on and settings["modulated"] == BIAS_SIGNAL else 0.0,
            frequency_Hz=settings["frequency_Hz"],
            time_constant_s=settings["order"] / (math.tau * settings["cutoff_Hz"]),  # of equal delay
            phase_deg=settings["phase_deg"],
        )
