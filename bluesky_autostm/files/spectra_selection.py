"""From a file's signals to `Spectra`: which is the current, which the lock-in, and in what unit."""

import re
from collections.abc import Sequence

import numpy as np

from bluesky_autostm.files.channel import Channel
from bluesky_autostm.files.damage import LARGEST_POSSIBLE
from bluesky_autostm.files.recording import Recording, Signal
from bluesky_autostm.files.scan import ScanFileError
from bluesky_autostm.files.selection import CURRENT, HEIGHT, OTHER_SIGNAL, USUAL_NAME, finite, stated_size
from bluesky_autostm.files.spectra import Spectra, Values
from bluesky_autostm.files.units import to_si

BIAS = "V"
_SAMPLE = 64  # spectra, of a grid

_LOCKIN = re.compile(r"(?<![a-z])li[axyr]?(?![a-z])|lock.?in|demod|di.?dv", re.IGNORECASE)
_NOT_IN_PHASE = re.compile(r"(?<![a-z])(li|lock.?in)?[yr](?![a-z])|phase|theta|quadrature|_q$", re.IGNORECASE)
_HIGHER_HARMONIC = re.compile(r"[2-9] ?(omega|f\b|w\b)|d2i|(demod|li[axy]?)[ _]?[2-9]", re.IGNORECASE)
_SPARE_INPUT = re.compile(r"(aux|adc|input|ext)[ _]?\d*$", re.IGNORECASE)


def is_lockin(name: str) -> bool:
    """Whether a signal's name says that it comes from a lock-in."""
    return bool(_LOCKIN.search(name))


def select_spectra(recording: Recording, lockin: str | None) -> Spectra:
    """Make spectra of a recording's current and its lock-in signal, or the signal named `lockin`."""
    factor, base = to_si(recording.axis_unit)
    if base not in (BIAS, HEIGHT):
        raise ScanFileError(f"holds sweeps in {recording.axis_unit!r:.30}, not of the bias or the height.")
    signals = recording.signals
    names = tuple(dict.fromkeys(signal.name for signal in signals))
    notes = list(recording.notes)
    current_name = _current_name(signals)
    lockin_name = _lockin_name(signals, lockin, notes)
    if lockin is None and current_name and lockin_name and base == BIAS:
        lockin_name = _phase_with_signal(recording, current_name, lockin_name, notes)
    if current_name is None and lockin_name is None:
        raise ScanFileError(f"holds no current or dI/dV, only {_listed(names)}. Name one with lockin=.")

    layout = recording.layout
    if layout is None:
        count = max(len(signal.raw) for signal in signals)
        layout = np.arange(count) if count > 1 else np.array(0)

    def laid_out(values: Values | None) -> Values | None:
        if values is None or not len(values):
            return None
        with np.errstate(invalid="ignore"):  # files hold signalling NaNs
            result = np.array(values[np.minimum(layout, len(values) - 1)], np.float64)
        result[layout >= len(values)] = np.nan
        return result

    def both_directions(name: str | None) -> tuple[Values | None, Values | None]:
        forward, backward = (
            next(
                (_scaled(laid_out(s.raw), s) for s in signals if s.name == name and s.backward == back), None
            )
            for back in (False, True)
        )
        return (backward, None) if forward is None else (forward, backward)

    current, current_back = both_directions(current_name)
    didv, didv_back = both_directions(lockin_name)
    if all(values is None or np.isnan(values).all() for values in (current, didv)):
        raise ScanFileError("holds no measured point: the sweep was stopped at its start.")
    lockin_unit = next((signal.unit for signal in signals if signal.name == lockin_name), None)
    axis = recording.axis * factor * (1e3 if base == BIAS else 1e12)
    if recording.lost:
        notes.append(f"The file is cut short; lost: {', '.join(recording.lost)}.")
    settings = recording.settings
    return Spectra(
        bias_mV=axis if base == BIAS else None,
        height_pm=axis if base == HEIGHT else None,
        current_pA=current,
        current_back_pA=current_back,
        didv=didv,
        didv_back=didv_back,
        didv_unit="pA" if lockin_unit and to_si(lockin_unit)[1] == CURRENT else lockin_unit,
        xy_nm=laid_out(recording.xy_nm),
        z_pm=laid_out(recording.z_pm),
        topography_pm=recording.topography_pm,
        size_nm=stated_size(settings),
        held_bias_mV=finite(settings.bias_mV),
        setpoint_pA=finite(settings.setpoint_pA and abs(settings.setpoint_pA)),
        signal_names=names,
        lost=recording.lost,
        notes=tuple(dict.fromkeys(filter(None, [settings.note, *notes]))),
    )


def map_recording(channels: Sequence[Channel], z_pm: Values | None) -> Recording:
    """An image of dI/dV at one bias, as a grid of spectra of one point."""
    whole = [channel for channel in channels if channel.raw is not None]
    first = whole[0]
    assert first.raw is not None
    shape = first.raw.shape
    signals = []
    for channel in whole:
        if channel.raw is not None and channel.raw.shape == shape:
            raw = channel.image().reshape(-1, 1)
            signals.append(Signal(name=channel.name, unit=channel.unit, raw=raw, backward=channel.backward))
    has_heights = z_pm is not None and z_pm.shape == shape
    return Recording(
        axis=np.array([first.settings.bias_mV], float),
        axis_unit="mV",
        signals=signals,
        settings=first.settings,
        layout=np.arange(first.raw.size).reshape(shape),
        z_pm=z_pm.ravel() if z_pm is not None and has_heights else None,
        lost=tuple(channel.label for channel in channels if channel.raw is None),
        notes=("This is a scan with a lock-in, so each spectrum has one point.",),
    )


def _current_name(signals: Sequence[Signal]) -> str | None:
    currents = [
        signal.name
        for signal in signals
        if to_si(signal.unit)[1] == CURRENT
        and not (is_lockin(signal.name) or OTHER_SIGNAL.search(signal.name))
    ]
    return min(
        currents,
        key=lambda name: (name.lower() != "current", not USUAL_NAME[CURRENT].search(name)),
        default=None,
    )


def _lockin_name(signals: Sequence[Signal], wanted: str | None, notes: list[str]) -> str | None:
    names = list(dict.fromkeys(signal.name for signal in signals))
    if wanted is not None:
        named = [name for name in names if name.lower() == wanted.lower()]
        if not named:
            raise ScanFileError(f"has no signal {wanted!r:.40}. Its signals are {_listed(names)}.")
        return named[0]
    in_phase = [name for name in names if is_lockin(name) and not _HIGHER_HARMONIC.search(name)]
    if in_phase:
        chosen = min(in_phase, key=lambda name: bool(_NOT_IN_PHASE.search(name)))
        if _NOT_IN_PHASE.search(chosen):
            notes.append(f"The file has no in-phase lock-in signal, so {chosen} is taken as dI/dV.")
        return chosen
    # A second demodulator mostly takes the second harmonic, but alone it may well take the first.
    if others := [name for name in names if re.search(r"demod[ _]?\d[ _]?x", name, re.IGNORECASE)]:
        notes.append(f"{others[0]} is taken as dI/dV, since the first demodulator was not saved.")
        return others[0]
    # An external lock-in is wired to a spare input. Where only one was recorded, that is almost surely it.
    spare = [name for name in names if _SPARE_INPUT.match(name)]
    if len(spare) == 1:
        notes.append(f"{spare[0]} is taken as dI/dV.")
        return spare[0]
    if spare:
        notes.append(f"If one of {_listed(spare)} is a lock-in, name it with lockin= or --lockin.")
    return None


def _phase_with_signal(recording: Recording, current: str, in_phase: str, notes: list[str]) -> str:
    """The in-phase output, unless the phase was a quarter turn off, so that dI/dV is in the other."""
    forward = {signal.name: signal for signal in reversed(recording.signals) if not signal.backward}
    other = re.sub(r"(?i)x(?![a-z])", "Y", in_phase)
    if other == in_phase or not {current, in_phase, other} <= forward.keys():
        return in_phase
    every = slice(None, None, max(len(forward[current].raw) // _SAMPLE, 1))
    with np.errstate(all="ignore"):
        amperes, x, y = (forward[name].raw[every].astype(np.float64) for name in (current, in_phase, other))
        if not amperes.shape == x.shape == y.shape or not np.nansum(y**2) > 25 * np.nansum(x**2):
            return in_phase

        def misfit(signal: Values) -> float:
            rise = np.cumsum((signal[:, 1:] + signal[:, :-1]) * np.diff(recording.axis), axis=1)
            both = np.array([rise, amperes[:, 1:] - amperes[:, :1]]).reshape(2, -1)
            both = both[:, np.isfinite(both).all(axis=0)]
            (aa, ab), (_, bb) = both @ both.T
            return float(np.nan_to_num(1 - ab**2 / (aa * bb), nan=1.0))

        # Capacitance makes the other output large too, but then it does not follow the current.
        if not misfit(y) < 0.1 * misfit(x):
            return in_phase
    notes.append(
        f"{other} follows the current's derivative and {in_phase} does not, so it is taken as dI/dV."
    )
    return other


def _scaled(values: Values | None, signal: Signal) -> Values | None:
    """The values in the signal's unit, or in pA if that is a current."""
    if values is None:
        return None
    factor, base = to_si(signal.unit)
    with np.errstate(invalid="ignore", over="ignore"):
        values *= signal.scale
        values += signal.offset
        values[np.isinf(values)] = np.nan
        if base == CURRENT:
            if (abs(values) > LARGEST_POSSIBLE / factor).any():
                raise ScanFileError(
                    f"is damaged: its {signal.name:.30} holds impossible values, as when bytes are lost. "
                    "Copy it again from its source."
                )
            values *= factor * 1e12
    return values


def _listed(names: Sequence[str]) -> str:
    return f"{', '.join(names):.120}"
