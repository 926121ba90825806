"""What can go wrong between a plan and the microscope."""


class LimitError(ValueError):
    """A request lies outside the limits. Nothing has moved."""


class STMError(RuntimeError):
    """The instrument did not do what it was asked."""


class ZDive(STMError):
    """The tip went down further than a ramp explains, so the ramp turned back."""


class TipCrash(STMError):
    """The tip crashed, tripped the controller's protection or ran out of Z travel."""


class ManualChange(STMError):
    """Someone else changed a setting, which is left as they made it."""


class LinkLost(STMError):
    """The instrument did not answer in time, or answered nonsense."""


class FrameLost(STMError):
    """A scan froze, or its frame was stale, partial or held NaN. The tip is unharmed."""


class WriteRefused(STMError):
    """The instrument rejected a value, or did not take it."""


class InUse(STMError):
    """Another plan, device object or program is using the microscope. Nothing has moved."""


class FeedbackTimeout(STMError):
    """Feedback was off for longer than `max_feedback_off_s`, so the device switched it back on."""


class Interrupted(STMError):
    """A move or a scan was stopped on request before it ended."""


class SpectrumLost(STMError):
    """A sweep froze, was cut short, or its curves were stale or held NaN. The tip is unharmed."""


class CurrentTooHigh(SpectrumLost):
    """A sweep was stopped because its current passed `max_sweep_current_pA`."""


class NotOffered(STMError):
    """The controller lacks what a request needs, such as the PVs for sweeps. Nothing has moved."""
