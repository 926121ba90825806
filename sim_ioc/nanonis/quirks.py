"""The ways in which one Nanonis controller, or one operator's set-up, differs from the next."""

from collections.abc import Iterable

QUIRKS = {
    "split_replies": "replies arrive in pieces, the header too",
    "bare_errors": "a refusal is the error trailer alone, without return values",
    "error_codes": "the error trailer has a code after the status",
    "zero_fill": "unscanned lines are zeros, not NaN",
    "upward_scans": "every frame is an upward one, bottom line first",
    "slots": "release 10000: as release_13000, and the scan buffer counts 24 slots, not 128 signals",
    "release_13000": "no Scan.StatusGet, and the scan properties end at the comment",
    "release_14200": "the scan properties end at the list of modules",
    "release_14500": "the scan properties have parameters, but no autopaste",
    "lagging_status": "the status denies a scan for a moment after its start",
    "forgetful_wait": "Scan.WaitEndOfScan times out on a frame that has already ended",
    "slow_feedback": "feedback switches off with a delay",
    "operator_options": "continuous and bouncy scan, a fixed line time, a fast retrace, and only Z recorded",
    "negative_current": "the setpoint is negative, and the current has the opposite sign",
    "tip_bias": "the bias is wired to the tip",
    "missing_modules": "no safe tip, drift compensation, piezo range or data folder",
    "safe_tip_off": "a crash shows only as a saturated current",
    "saturated_drift": "drift compensation has stopped in X",
    "frequency_feedback": "the active Z controller regulates a frequency shift",
    "one_port": "only one port is open",
}

_RELEASES = {"slots": 10000, "release_13000": 13000, "release_14200": 14200, "release_14500": 14500}
_LATEST_RELEASE = 14718


def known_quirks(names: Iterable[str]) -> frozenset[str]:
    """Return the names as a set, if all are known."""
    chosen = frozenset([names] if isinstance(names, str) else names)
    if unknown := chosen - QUIRKS.keys():
        raise ValueError(f"There is no quirk {min(unknown)!r}. Choose from {', '.join(QUIRKS)}.")
    return chosen


def release(quirks: frozenset[str]) -> int:
    """Return the oldest release that the quirks ask for."""
    return min((number for name, number in _RELEASES.items() if name in quirks), default=_LATEST_RELEASE)
