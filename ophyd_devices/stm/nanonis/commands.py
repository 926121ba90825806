"""The commands that this package sends, laid out as in the vendor's TCP Protocol manual (R14718).

Values are in SI units. A `Set` takes flags as 0 leave, 1 on, 2 off, whereas a `Get` gives 0 off, 1 on.
"""

from dataclasses import dataclass

LEAVE, ON, OFF = 0, 1, 2


@dataclass(frozen=True)
class Command:
    """A name, and the types of its arguments and return values. `tail` takes whatever a release adds."""

    name: str
    arguments: str = ""
    returns: str = ""

    @property
    def read_only(self) -> bool:
        """Whether it changes nothing, and so may be sent again after a lost reply."""
        return self.name.endswith(("Get", "Grab"))


def _setting(name: str, values: str, *, which: str = "", tail: bool = False) -> tuple[Command, Command]:
    """Return a `Get` and the `Set` that mirrors it."""
    return Command(f"{name}Get", which, values + " tail" * tail), Command(
        f"{name}Set", f"{which} {values}".strip()
    )


BIAS_GET = Command("Bias.Get", returns="f32")
BIAS_SET = Command("Bias.Set", "f32")
BIAS_PULSE = Command("Bias.Pulse", "u32 f32 f32 u16 u16")  # wait, width, bias, hold Z, 2 for absolute
CURRENT_GET = Command("Current.Get", returns="f32")

SETPOINT_GET = Command("ZCtrl.SetpntGet", returns="f32")
SETPOINT_SET = Command("ZCtrl.SetpntSet", "f32")
FEEDBACK_GET = Command("ZCtrl.OnOffGet", returns="u32")
FEEDBACK_SET = Command("ZCtrl.OnOffSet", "u32")  # 0 off, 1 on
GAIN_GET = Command("ZCtrl.GainGet", returns="f32 f32 f32")  # P, time constant, I
GAIN_SET = Command("ZCtrl.GainSet", "f32 f32 f32")
Z_GET = Command("ZCtrl.ZPosGet", returns="f32")
Z_STATUS_GET = Command("ZCtrl.StatusGet", returns="u16")
Z_LIMITS_GET = Command("ZCtrl.LimitsGet", returns="f32 f32")  # high, low
Z_LIMITS_ENABLED_GET = Command("ZCtrl.LimitsEnabledGet", returns="u32")
TIP_LIFT_GET = Command("ZCtrl.TipLiftGet", returns="f32")  # how far Z retracts when feedback goes off
TIP_LIFT_SET = Command("ZCtrl.TipLiftSet", "f32")
CONTROLLERS_GET = Command("ZCtrl.CtrlListGet", returns="str[] i32")  # names, the active one
WITHDRAW = Command("ZCtrl.Withdraw", "u32 i32")  # wait, time-out in ms

FRAME_GET = Command("Scan.FrameGet", returns="f32 f32 f32 f32 f32")  # x, y, width, height, degrees
FRAME_SET = Command("Scan.FrameSet", FRAME_GET.returns)
BUFFER_GET = Command("Scan.BufferGet", returns="i32[] i32 i32")  # channels, pixels, lines
BUFFER_SET = Command("Scan.BufferSet", BUFFER_GET.returns)
# Speed forward and backward, time per line likewise, which of the two to keep, backward / forward speed.
SPEED_GET = Command("Scan.SpeedGet", returns="f32 f32 f32 f32 u16 f32")
SPEED_SET = Command("Scan.SpeedSet", SPEED_GET.returns)
# Continuous, bouncy, autosave, series name, comment; from release 14429 also the modules to save.
PROPS_GET = Command("Scan.PropsGet", returns="u32 u32 u32 str str tail")
PROPS_SET_SINCE_RELEASE = {
    14573: Command("Scan.PropsSet", "u32 u32 u32 str str str[] u32"),
    14001: Command("Scan.PropsSet", "u32 u32 u32 str str str[]"),
    0: Command("Scan.PropsSet", "u32 u32 u32 str str"),
}
SCAN_ACTION = Command("Scan.Action", "u16 u32")  # 0 start or 1 stop, 1 for upward
SCAN_STATUS_GET = Command("Scan.StatusGet", returns="u32")
SCAN_WAIT = Command("Scan.WaitEndOfScan", "i32", "u32 str")  # ms; timed out, saved file
GRAB = Command("Scan.FrameDataGrab", "u32 u32", "str f32[][] u32")  # channel, forward; name, data, upward

SIGNALS_GET = Command("Signals.NamesGet", returns="str[]")
SLOTS_GET = Command("Signals.InSlotsGet", returns="str[] i32[]")  # old releases: names, signal indexes
SIGNAL_RANGE_GET = Command("Signals.RangeGet", "i32", "f32 f32")  # signal index; maximum, minimum
PIEZO_RANGE_GET = Command("Piezo.RangeGet", returns="f32 f32 f32")
# On, three velocities, three flags of saturation.
DRIFT_GET = Command("Piezo.DriftCompGet", returns="u32 f32 f32 f32 u32 u32 u32 tail")
SAFE_TIP_GET = Command("SafeTip.OnOffGet", returns="u16")
SAFE_TIP_PROPS_GET = Command("SafeTip.PropsGet", returns="u16 u16 f32")  # recovers, pauses, threshold
VERSION_GET = Command("Util.VersionGet", returns="str str u32 u32")  # product, version, host, real-time
SAMPLE_PERIOD_GET = Command("Util.AcqPeriodGet", returns="f32")  # how often signals are published
SESSION_PATH_GET = Command("Util.SessionPathGet", returns="str")

Z_SET = Command("ZCtrl.ZPosSet", "f32")
POSITION_GET = Command("FolMe.XYPosGet", "u32", "f64 f64")  # 1 waits for a fresh sample
POSITION_SET = Command("FolMe.XYPosSet", "f64 f64 u32")  # 1 waits for the arrival
MOVE_STOP = Command("FolMe.Stop")
MOVE_SPEED_GET, MOVE_SPEED_SET = _setting("FolMe.Speed", "f32 u32")  # 1 uses it, and not the scan's speed
TRACKING_GET = Command("AtomTrack.StatusGet", "u16", "u16")  # 0 the modulation, 1 the controller
TRACKING_SET = Command("AtomTrack.CtrlSet", "u16 u16")

SWEEP_OPEN, Z_SWEEP_OPEN = Command("BiasSpectr.Open"), Command("ZSpectr.Open")
SWEEP_STOP, Z_SWEEP_STOP = Command("BiasSpectr.Stop"), Command("ZSpectr.Stop")
# 1 returns the data, base name; names, a row of points for each, parameters.
SWEEP_START = Command("BiasSpectr.Start", "u32 str", "str[] f32[][] tail")
Z_SWEEP_START = Command("ZSpectr.Start", SWEEP_START.arguments, SWEEP_START.returns)
SWEEP_STATUS_GET = Command("BiasSpectr.StatusGet", returns="u32")
Z_SWEEP_STATUS_GET = Command("ZSpectr.StatusGet", returns="u32")
SWEEP_CHANNELS_GET, SWEEP_CHANNELS_SET = _setting("BiasSpectr.Chs", "i32[]", tail=True)
Z_SWEEP_CHANNELS_GET, Z_SWEEP_CHANNELS_SET = _setting("ZSpectr.Chs", "i32[]", tail=True)
# Save all, sweeps, backward, points; then lists of names and, on some releases, autosave and dialog.
SWEEP_PROPS_GET = Command("BiasSpectr.PropsGet", returns="u16 i32 u16 i32 tail")
SWEEP_PROPS_SET = Command("BiasSpectr.PropsSet", "u16 i32 u16 i32 f32 u16 u16")  # the f32 is the Z offset
# Backward, points; then lists of names, sweeps, on some releases autosave and dialog, and save all.
Z_SWEEP_PROPS_GET = Command("ZSpectr.PropsGet", returns="u16 i32 tail")
Z_SWEEP_PROPS_SET = Command("ZSpectr.PropsSet", "u16 i32 u16 u16 u16 u16")
# Reset the bias, hold Z, record the final Z, run the lock-in.
SWEEP_FLAGS_GET, SWEEP_FLAGS_SET = _setting("BiasSpectr.AdvProps", "u16 u16 u16 u16")
# Pause between the directions, record the final Z, run the lock-in, reset Z.
Z_SWEEP_FLAGS_GET, Z_SWEEP_FLAGS_SET = _setting("ZSpectr.AdvProps", "f32 u16 u16 u16")
SWEEP_ENDS_GET, SWEEP_ENDS_SET = _setting("BiasSpectr.Limits", "f32 f32")
Z_SWEEP_ENDS_GET, Z_SWEEP_ENDS_SET = _setting("ZSpectr.Range", "f32 f32")  # offset, distance
# Z averaging, Z offset, first settling, slew, settling, integration, end settling, Z control.
SWEEP_TIMING_GET, SWEEP_TIMING_SET = _setting("BiasSpectr.Timing", " ".join(["f32"] * 8))
Z_SWEEP_TIMING_GET, Z_SWEEP_TIMING_SET = _setting("ZSpectr.Timing", " ".join(["f32"] * 7))  # no Z offset
OTHER_SETPOINT_GET, OTHER_SETPOINT_SET = _setting("BiasSpectr.AltZCtrl", "u16 f32 f32")  # on, it, settling
SEGMENTS_GET, SEGMENTS_SET = _setting("BiasSpectr.MLSMode", "str")  # "Linear" or "MLS"
# What to do or how to combine, threshold, signal, 0 above or 1 below.
FIRST_GUARD_GET, FIRST_GUARD_SET = _setting("BiasSpectr.SafeCond1", "u16 f32 i32 u16")
SECOND_GUARD_GET, SECOND_GUARD_SET = _setting("BiasSpectr.SafeCond2", "i32 f32 i32 u16")

# Each takes the lock-in's number first.
MODULATION_GET, MODULATION_SET = _setting("LockIn.ModOnOff", "u32", which="i32")
MODULATED_GET, MODULATED_SET = _setting("LockIn.ModSignal", "i32", which="i32")
AMPLITUDE_GET, AMPLITUDE_SET = _setting("LockIn.ModAmp", "f32", which="i32")
FREQUENCY_GET = Command("LockIn.ModPhasFreqGet", "i32", "f64")
DEMODULATED_GET, DEMODULATED_SET = _setting("LockIn.DemodSignal", "i32", which="i32")
HARMONIC_GET, HARMONIC_SET = _setting("LockIn.DemodHarmonic", "i32", which="i32")
FILTER_GET, FILTER_SET = _setting("LockIn.DemodLPFilter", "i32 f32", which="i32")  # order, Hz
OUTPUTS_GET, OUTPUTS_SET = _setting("LockIn.DemodRTSignals", "u32", which="i32")  # 0 X and Y, 1 R and phase

# Not the vendor's: sent only to a server that calls itself SIMULATOR, whose time may run fast.
SIMULATOR = "bluesky-autostm simulator"
SIM_CLOCK_GET = Command("Sim.ClockGet", returns="f64 f64")  # time, speedup
SIM_DWELL = Command("Sim.Dwell", "f64")
