"""The commands that describe the instrument: signals, piezo, safe tip and version."""

from .module import (
    BIAS_SIGNAL,
    CURRENT_SIGNAL,
    DATA_FOLDER,
    SIGNAL_INDEXES_SINCE,
    SIGNALS,
    SLOTS,
    Handler,
    Module,
)

_PRODUCT = "bluesky-autostm simulator"  # tells the client that Sim.ClockGet and Sim.Dwell exist
_XY_RANGE_M = 3e-6


class Description(Module):
    """Signals, piezo, safe tip, version, and the simulator's clock."""

    def handlers(self) -> dict[str, Handler]:
        instrument, environment = self.instrument, self.instrument.microscope.environment
        rail_A, z_range_m = environment.preamplifier_range_pA / 1e12, 2 * environment.z_range_nm / 1e9
        reach = {CURRENT_SIGNAL: rail_A, BIAS_SIGNAL: self.bias_range_V}
        saturated = int("saturated_drift" in self.quirks)
        drift_layout = "IfffIIIf" if self.release >= 11798 else "IfffIII"
        drift = (saturated, 0, 0, 0, saturated, 0, 0, 10)[: len(drift_layout)]
        handlers = {
            "Signals.NamesGet": Handler("", "S", lambda: (SIGNALS,)),
            "Signals.RangeGet": Handler("i", "ff", lambda i: (reach.get(i, 10), -reach.get(i, 10))),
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
