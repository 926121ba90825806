"""The ways in which one Nanonis controller, or one operator's set-up, differs from the next."""

from collections.abc import Iterable

import numpy as np

_OF_IMAGING = {
    "split_replies": "replies arrive in pieces, the header too",
    "bare_errors": "a refusal is the error trailer alone, without return values",
    "error_codes": "the error trailer has a code after the status",
    "zero_fill": "unscanned lines and unswept points are zeros, not NaN",
    "upward_scans": "every frame is reported as an upward one",
    "bottom_first": "the bottom line of an upward frame arrives first",
    "unmirrored_backward": "backward lines arrive left to right, like forward ones",
    "slots": "release 10000: as release_13000, and the scan buffer counts 24 slots, not 128 signals",
    "release_13000": "the scan properties end at the comment",
    "release_14200": "the list of saved modules is written with the scan properties, but cannot be read",
    "release_14500": "the scan properties have parameters, but no autopaste",
    "lagging_status": "the status denies a scan for a moment after its start",
    "forgetful_wait": "Scan.WaitEndOfScan times out on a frame that has already ended",
    "slow_feedback": "feedback switches off with a delay",
    "tip_lift": "Z retracts by 300 pm when feedback is switched off",
    "slow_withdraw": "a withdrawal takes 4 s",
    "sampled_signals": "Z and the current are published every 20 ms",
    "current_spikes": "as sampled_signals, and one sample in five is saturated",
    "stale_z_limits": "the Z limits are disabled, and still read as 100 to 120 nm",
    "rounded_pixel_time": "the time per pixel is rounded to a multiple of 50 us",
    "small_bias_range": "the bias output spans +/-2 V, and clips silently",
    "operator_options": "continuous and bouncy scan, a fixed line time, a fast retrace, and only Z recorded",
    "negative_current": "the setpoint is negative, and the current has the opposite sign",
    "tip_bias": "the bias is wired to the tip",
    "missing_modules": "no safe tip, drift compensation, piezo range or data folder",
    "safe_tip_off": "a crash shows only as a saturated current",
    "saturated_drift": "drift compensation has stopped in X",
    "frequency_feedback": "the active Z controller regulates a frequency shift",
    "signed_feedback": "the active Z controller's name does not say that it is logarithmic or absolute",
    "one_port": "only one port is open",
}
_OF_SPECTRA = {
    "operator_spectroscopy": (
        "no hold or bias reset, segments, another setpoint, a Z offset, the save dialog, and only Z recorded"
    ),
    "closed_spectroscopy": "the spectroscopy modules refuse every command until opened",
    "stop_leaves_bias": "a stopped sweep restores neither the bias nor the feedback",
    "stopped_sweep_fails": "the Start of a stopped sweep answers with an error, not with the points reached",
    "odd_channels": "a spectrum's rows come in reverse order, and averages are named [AVG]",
    "z_distance_retracts": "a positive Z sweep distance retracts the tip",
    "lockin_left_on": "the lock-in is on, and gives R and phase",
    "rms_amplitude": "the lock-in's amplitude is rms, not peak",
    "external_lockin": "no Lock-In module; another lock-in modulates each sweep by 10 mV, and feeds signal 2",
    "stopped_moves": "every fifth move of the tip ends halfway, without an error",
    "atom_tracking": "atom tracking is on, and ripples the current until its modulation is stopped",
}
QUIRKS = _OF_IMAGING | _OF_SPECTRA

_RELEASES = {"slots": 10000, "release_13000": 13000, "release_14200": 14200, "release_14500": 14500}
_LATEST_RELEASE = 14718
# A run must refuse these, or be told of them, so a random controller has none.
_NEED_AN_OPERATOR = (
    *("frequency_feedback", "signed_feedback", "tip_bias", "small_bias_range", "bottom_first"),
    *("rms_amplitude", "external_lockin", "stopped_moves", "atom_tracking"),
)


def random_quirks(seed: int) -> list[str]:
    """Draw the quirks of a controller on which a run with default settings should succeed.

    Parameters
    ----------
    seed : int
        The same seed gives the same quirks.

    Returns
    -------
    list of str
        Names in `QUIRKS`, for `serve`. Each is drawn one time in three, and there is at most one old release.

    Examples
    --------
    >>> set(random_quirks(3)) < set(QUIRKS)
    True
    """
    rng = np.random.default_rng([seed, *b"quirks"])
    chosen = {name for name in _OF_IMAGING if rng.random() < 1 / 3} - {*_RELEASES}
    if rng.random() < 0.5:
        chosen.add(str(rng.choice(list(_RELEASES))))
    if "release_14200" in chosen:  # continuous scan has to be switched off by hand there
        chosen.discard("operator_options")
    chosen |= {name for name in _OF_SPECTRA if rng.random() < 1 / 3}
    if chosen & {*_RELEASES}:  # the save dialog cannot be read there, so it could not be put back
        chosen.discard("operator_spectroscopy")
    return sorted(chosen - {*_NEED_AN_OPERATOR})


def known_quirks(names: Iterable[str]) -> frozenset[str]:
    """Return the names as a set, if all are known."""
    chosen = frozenset([names] if isinstance(names, str) else names)
    if unknown := chosen - QUIRKS.keys():
        raise ValueError(f"There is no quirk {min(unknown)!r}. Choose from {', '.join(QUIRKS)}.")
    return chosen


def release(quirks: frozenset[str]) -> int:
    """Return the oldest release that the quirks ask for."""
    return min((number for name, number in _RELEASES.items() if name in quirks), default=_LATEST_RELEASE)
