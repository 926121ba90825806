"""Whether a spectrum can be trusted, and if not, why."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from .clipping import clipped_points
from .curves import MIN_POINTS, RESOLVING_POINTS, Array, as_axis, as_both_directions, fold, rms, runs_of
from .directions import compare_directions, longest_lag
from .jumps import Jump, could_be_a_level, find_jumps, repeats_in
from .noise import noise_of

TOLERANCE = (
    0.05  # real sound spectra differ by 0.002-0.02 between directions, and unsound ones by 0.1 or more
)
_DRIFT_PER_RMS = 1.5  # on a metal, a drift that ends at 7.5% makes the directions differ by 5% rms
_MOST_NOISE = 0.25  # of the signal, both as rms
_MOST_OFF_SETPOINT = 0.3
_SOUND = "The spectrum is sound."

Faults = dict[str, str]  # a word, and the sentence that explains it


@dataclass(frozen=True, kw_only=True)
class SpectrumQuality:
    """The verdict on a spectrum.

    Attributes
    ----------
    faults
        Any of "unfinished", "not_swept", "clipped", "switching", "jumping", "drifting", "not_repeatable",
        "noisy" and "off_setpoint". Empty for a sound spectrum.
    diagnosis
        The faults in sentences, with their cures.
    noise_pA
        The rms noise of one point.
    mismatch
        The rms difference between the directions as a share of the current, beyond noise, capacitance and
        lag. NaN without a backward sweep.
    drift
        The share by which Z drift had changed the current when the sweep came back. NaN without a backward
        sweep.
    unclipped_mV
        The widest range of bias in which the current stayed within the amplifier's range; None if there is
        none.
    each
        For a stack of spectra, the verdict on each, in the order of ``reshape(-1, points)``.
    """

    faults: tuple[str, ...]
    diagnosis: str
    noise_pA: float = np.nan
    mismatch: float = np.nan
    drift: float = np.nan
    unclipped_mV: tuple[float, float] | None = None
    each: tuple["SpectrumQuality", ...] = field(default=(), repr=False)

    @property
    def is_good(self) -> bool:
        """Whether no fault was found; for a stack, in any of its spectra."""
        return not self.faults


def assess_spectrum(
    bias_mV: ArrayLike,
    current_pA: ArrayLike,
    current_back_pA: ArrayLike | None = None,
    *,
    range_pA: float | None = None,
    setpoint: tuple[float, float] | None = None,
    tolerance: float = TOLERANCE,
) -> SpectrumQuality:
    """Judge a bias sweep against its own noise.

    Gaps, negative dI/dV, capacitive current and a filter's lag are no faults. Drift, and a jump inside a gap,
    show only against a backward sweep.

    Parameters
    ----------
    bias_mV
        The bias at each point. It may descend, be uneven, hold, or run out and back.
    current_pA, current_back_pA
        The current in each direction, both in the order of `bias_mV`, with NaN for points not reached. A
        stack of spectra, with the sweep last, is good only if all of them are.
    range_pA
        The preamplifier's range, if known. Without it, a single clipped point may go unseen.
    setpoint
        The bias in mV and the current in pA at which feedback set the height, if the sweep should pass
        through them.
    tolerance
        The largest rms difference between the directions that passes, as a share of the current.

    Returns
    -------
    SpectrumQuality

    Examples
    --------
    >>> bias = np.linspace(-500, 500, 201)
    >>> current = 0.2 * bias + np.random.default_rng(0).normal(0, 0.5, 201)
    >>> assess_spectrum(bias, current).is_good
    True
    >>> assess_spectrum(bias, np.clip(current, -80, 80)).faults
    ('clipped',)
    """
    axis = as_axis(bias_mV)
    forward, backward = as_both_directions(axis, current_pA, current_back_pA)
    if not tolerance > 0 or (range_pA is not None and not range_pA > 0):
        raise ValueError(f"tolerance is {tolerance!r} and range_pA is {range_pA!r}. Both must be positive.")
    return judge_sweeps(
        axis, forward, backward, "mV", range_pA=range_pA, setpoint=setpoint, tolerance=tolerance
    )


def judge_sweeps(
    axis: Array,
    forward: Array,
    backward: Array | None,
    unit: str,
    *,
    range_pA: float | None = None,
    setpoint: tuple[float, float] | None = None,
    tolerance: float = TOLERANCE,
) -> SpectrumQuality:
    """Judge one sweep or a stack, of the bias (`unit` "mV") or of the height ("pm")."""
    each = tuple(
        _judge(
            axis, forward[at], None if backward is None else backward[at], unit, range_pA, setpoint, tolerance
        )
        for at in np.ndindex(forward.shape[:-1])
    )
    return each[0] if forward.ndim == 1 else _summarize(each)


def _summarize(each: tuple[SpectrumQuality, ...]) -> SpectrumQuality:
    counts = Counter(fault for one in each for fault in one.faults)
    tally = ", ".join(f"{count} {fault.replace('_', ' ')}" for fault, count in counts.most_common())
    sound = sum(one.is_good for one in each)
    diagnosis = f"{sound} of {len(each)} spectra are sound" + (f"; {tally}." if tally else ".")
    return SpectrumQuality(
        faults=tuple(fault for fault, _ in counts.most_common()),
        diagnosis=diagnosis if len(each) > 1 else each[0].diagnosis,
        each=each,
    )


def _judge(
    axis: Array,
    forward: Array,
    backward: Array | None,
    unit: str,
    range_pA: float | None,
    setpoint: tuple[float, float] | None,
    tolerance: float,
) -> SpectrumQuality:
    record = np.array([forward] if backward is None else [forward, backward])
    reached = np.array([_reached(curve) for curve in record]) & np.isfinite(axis)
    faults: Faults = {}
    if not reached.all():
        faults["unfinished"] = (
            f"The sweep is unfinished: {reached.sum()} of {reached.size} points were measured."
        )
    if reached[0].sum() < MIN_POINTS:
        return _verdict(faults)
    if (reached[-1] < reached[0]).any():  # judge what there is: the forward sweep
        record = record[:1]
    axis, record = axis[reached[0]], record[:, reached[0]]
    if len(np.unique(axis)) < MIN_POINTS:
        faults["not_swept"] = f"Nothing was swept: this is a record of the current at {axis[0]:g} {unit}."
        time = np.arange(len(axis), dtype=float)
        return _verdict(faults | _jump_faults(find_jumps(time, record[0]), time, "points"))
    axis, record, returned = fold(axis, record)
    if len(np.unique(axis)) < len(axis) or len(np.unique(np.sign(np.diff(axis)))) > 1:
        return _verdict(faults | {"not_swept": "The points are in no order. Give them as they were swept."})
    if returned is not None and len(record) == 1:
        record = np.vstack([record, returned])

    noise = noise_of(axis, record)
    clipped = np.any([clipped_points(*one, range_pA) for one in zip(record, noise, strict=True)], axis=0)
    if clipped.any():
        faults["clipped"] = (
            f"The current is clipped at {abs(record).max():.0f} pA in {clipped.sum()} of {len(axis)} points. "
            "Narrow the sweep, or lower the setpoint or the preamplifier's gain."
        )
    faults |= _jump_faults(_unexplained_jumps(axis, record, unit), axis, unit)

    mismatch = drift = np.nan
    if len(record) == 2:
        found = compare_directions(axis, *record)
        mismatch, drift = found.total, found.drift
        is_apart = found.is_significant and found.total > tolerance
        is_drifting = found.is_gradual and (is_apart or abs(drift) > _DRIFT_PER_RMS * tolerance)
        if faults.keys() & {"jumping", "switching"}:
            pass  # that is why the directions differ
        elif is_drifting and found.beside_drift < max(0.5 * found.total, 0.5 * tolerance):
            faults["drifting"] = (
                f"The height drifted: the current had changed by {abs(drift):.0%} when the sweep came back. "
                "Wait for creep to settle, or sweep faster."
            )
        elif is_apart:
            faults["not_repeatable"] = (
                f"The two directions differ by {mismatch:.0%}, beyond noise, capacitance and lag. "
                "The tip or the sample changed; take it again."
            )

    mean = record.mean(axis=0)
    noise_pA = rms(noise)
    noise_of_mean = noise_pA / np.sqrt(len(record))
    signal = np.sqrt(max(np.var(mean) - noise_of_mean**2, 0))
    # Among a few points, the spectrum's own shape counts as noise.
    most = _MOST_NOISE if len(axis) >= RESOLVING_POINTS else 3 * _MOST_NOISE
    if noise_of_mean >= most * signal or np.ptp(mean) == 0:
        faults["noisy"] = (
            f"The current varies by {signal:.2g} pA under {noise_pA:.2g} pA of noise, too little to judge. "
            "Check that the tip is in range, raise the setpoint, or average longer."
        )
    if setpoint is not None and not faults:
        faults |= _setpoint_faults(axis, mean, noise_of_mean, *setpoint)
    return _verdict(
        faults, noise_pA=noise_pA, mismatch=float(mismatch), drift=drift, unclipped_mV=_widest(axis, ~clipped)
    )


def _verdict(faults: Faults, **figures: object) -> SpectrumQuality:
    return SpectrumQuality(faults=tuple(faults), diagnosis=" ".join(faults.values()) or _SOUND, **figures)  # type: ignore[arg-type]


def _reached(current: Array) -> np.ndarray:
    """False for points that were never measured. Controllers leave NaN there, or zeros up to the end."""
    reached = np.isfinite(current)
    filled = np.flatnonzero(reached & (current != 0))
    if not len(filled):
        return np.zeros_like(reached)
    # A current that fades to zero, or is rounded to it, was measured.
    is_rounded = (current[filled[0] : filled[-1]] == 0).sum() > 1
    for inward, beyond in ((filled, slice(0, filled[0])), (filled[::-1], slice(filled[-1] + 1, None))):
        if len(current[beyond]) > 1:
            sizes = abs(current[inward])
            fades = is_rounded or (np.diff(sizes[:8]) >= 0).all()
            reached[beyond] &= bool(fades and sizes[0] < 0.05 * sizes.max())
    return reached


def _unexplained_jumps(axis: Array, record: Array, unit: str) -> list[Jump]:
    """The steps that are no feature of the sample: those that the other direction lacks, if there is one."""
    if len(record) == 2:
        reach = longest_lag(len(axis))
        return [
            jump
            for curve, other in (record, record[::-1])
            for jump in find_jumps(axis, curve)
            if not repeats_in(jump, axis, other, reach)
        ]
    jumps = find_jumps(axis, record[0])
    return [jump for jump in jumps if unit != "mV" or not could_be_a_level(jump, axis, record[0])]


def _jump_faults(jumps: list[Jump], axis: Array, unit: str) -> Faults:
    if len(jumps) > 2:
        return {
            "switching": f"The current switches between levels, {len(jumps)} times. "
            "Something is loose on the tip or under it; condition the tip, or lower the bias or the setpoint."
        }
    if not jumps:
        return {}
    largest = max(jumps, key=lambda jump: abs(jump.size_pA))
    share = abs(largest.size_pA) / max(abs(largest.before_pA), abs(largest.after_pA), abs(largest.size_pA))
    return {
        "jumping": f"The current jumps by {share:.0%} at {axis[largest.index]:.4g} {unit}. "
        "The tip or an adsorbate moved; check the tip, and narrow the sweep."
    }


def _setpoint_faults(
    axis: Array, current: Array, noise_pA: float, bias_mV: float, setpoint_pA: float
) -> Faults:
    if not axis.min() <= bias_mV <= axis.max():
        return {}
    order = np.argsort(axis)
    found = abs(float(np.interp(bias_mV, axis[order], current[order])))
    if abs(found - abs(setpoint_pA)) <= _MOST_OFF_SETPOINT * abs(setpoint_pA) + 4 * noise_pA:
        return {}
    return {
        "off_setpoint": f"The current at {bias_mV:g} mV is {found:.3g} pA, not {abs(setpoint_pA):g}. "
        "Feedback had not settled, or the tip changed; take it again."
    }


def _widest(axis: Array, usable: np.ndarray) -> tuple[float, float] | None:
    ranges = [(float(axis[first]), float(axis[end - 1])) for first, end in runs_of(usable)]
    return max(ranges, key=lambda ends: abs(ends[1] - ends[0]), default=None)
