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

# Not the vendor's: sent only to a server that calls itself SIMULATOR, whose time may run fast.
SIMULATOR = "bluesky-autostm simulator"
SIM_CLOCK_GET = Command("Sim.ClockGet", returns="f64 f64")  # time, speedup
SIM_DWELL = Command("Sim.Dwell", "f64")
