"""Tunneling spectra as curves: one by one, side by side, and each kind's mean against the clean surface's."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from bluesky_autostm.analysis.spectra import (
    Conductance,
    calibrate_lockin,
    compare_with_clean,
    differentiate,
    mean_didv,
)
from bluesky_autostm.model import Spectrum, Verdict
from bluesky_autostm.model.verdicts import UNJUDGED
from bluesky_autostm.views.image import add_color_bar, color_limits, image_colors
from bluesky_autostm.views.moment import Judged
from bluesky_autostm.views.style import (
    BLUE,
    COLORED_KINDS,
    INK,
    MUTED,
    ORANGE,
    RED,
    kind_color,
    label,
    legend,
    say,
)
from bluesky_autostm.views.words import counted, fault_names, with_error

BIAS, DIDV = "bias (mV)", "dI/dV (nS)"
MOST_CURVES = 8  # that one plot can tell apart
_BLOCK = 500  # spectra differentiated at once, which bounds the memory


@dataclass(frozen=True, kw_only=True)
class KindMean:
    """The mean spectrum of one kind of defect and that of the clean surface, both with one tip."""

    kind: int
    tip_epoch: int
    count: int
    mean: Conductance
    clean: Conductance | None
    peak_mV: float = np.nan
    peak_error_mV: float = np.nan


def alike(judged: Sequence[Judged]) -> list[list[Judged]]:
    """Group the good spectra that may be averaged: of one known tip, sweep and setting. Largest first."""
    groups = defaultdict(list)
    for each in judged:
        if each.verdict.is_good and each.verdict.tip_epoch >= 0:
            setting = (f"{value:.2g}" for value in (each.spectrum.held_bias_mV, each.spectrum.setpoint_pA))
            groups[each.verdict.tip_epoch, _sweep_of(each.spectrum), *setting].append(each)
    return sorted(groups.values(), key=len, reverse=True)


def kind_means(judged: Sequence[Judged]) -> list[KindMean]:
    """Return a mean for each kind and tip, by kind, and within a kind the best known first."""
    cleans = alike([each for each in judged if each.verdict.role == "clean"])
    means = []
    for kind in sorted({each.verdict.kind for each in judged if each.verdict.role == "defect"}):
        for group in alike([e for e in judged if e.verdict.role == "defect" and e.verdict.kind == kind]):
            epoch, bias_mV = group[0].verdict.tip_epoch, group[0].spectrum.bias_mV
            known: dict[str, Any] = {"kind": kind, "tip_epoch": epoch, "count": len(group)}
            of_tip = [clean for clean in cleans if clean[0].verdict.tip_epoch == epoch]
            if same := next((c for c in of_tip if len(alike([c[0], group[0]])) == 1), None):
                both = compare_with_clean(bias_mV, _currents_pA(group), _currents_pA(same))
                if both.peak:
                    known |= {"peak_mV": both.peak.bias_mV, "peak_error_mV": both.peak.error_mV}
                means.append(KindMean(mean=both.mean, clean=both.clean, **known))
            else:  # a narrowed sweep
                means.append(
                    KindMean(mean=mean_of(group), clean=mean_of(of_tip[0]) if of_tip else None, **known)
                )
    return means


def mean_of(group: Sequence[Judged]) -> Conductance:
    """Return the mean of one group from `alike`."""
    return mean_didv(group[0].spectrum.bias_mV, _currents_pA(group))


def didv_table(spectra: Sequence[Spectrum]) -> tuple[NDArray, NDArray]:
    """Return the rising biases of the widest sweep, and each spectrum's dI/dV there; NaN where not swept."""
    rows_by_sweep = defaultdict(list)
    for row, spectrum in enumerate(spectra):
        # One calibration of the lock-in holds for one modulation.
        rows_by_sweep[_sweep_of(spectrum), f"{spectrum.lockin_mV:.3g}"].append(row)
    bias_mV = np.unique(max((spectra[rows[0]].bias_mV for rows in rows_by_sweep.values()), key=np.ptp))
    table = np.empty((len(spectra), len(bias_mV)))
    blocks = (rows[at : at + _BLOCK] for rows in rows_by_sweep.values() for at in range(0, len(rows), _BLOCK))
    for rows in blocks:
        each = _didv([spectra[row] for row in rows])
        order = np.argsort(each.bias_mV)
        for row, curve in zip(rows, each.didv_nS[:, order], strict=True):
            table[row] = np.interp(bias_mV, each.bias_mV[order], curve, np.nan, np.nan)
    return bias_mV, table


def draw_kind(ax: Axes, kind: KindMean, title: str = "") -> None:
    """Draw a kind's mean against the clean surface's, each with its standard error."""
    draw_mean(ax, kind.mean, kind_color(kind.kind), f"mean of {counted(kind.count, 'spectrum')}")
    if kind.clean:
        draw_mean(ax, kind.clean, MUTED, "clean surface")
    title = title or f"Kind {kind.kind}"
    if np.isfinite(kind.peak_mV):
        ax.axvline(kind.peak_mV, color=INK, linewidth=0.7, linestyle="dashed")
        title += f": peak at {with_error(kind.peak_mV, kind.peak_error_mV)} mV"
    finish(ax, title)


def draw_kinds(ax: Axes, means: Sequence[KindMean]) -> None:
    """Draw the means of all kinds together, with the tip that took most of the spectra."""
    if not means:
        return say(
            ax, "Each kind's mean", "None yet: a spectrum counts once\nthe tip has been checked after it."
        )
    epochs = [mean.tip_epoch for mean in means]
    epoch = np.bincount(epochs, [mean.count for mean in means]).argmax()
    own = {mean.kind: mean for mean in means[::-1] if mean.tip_epoch == epoch}
    for kind in sorted(own)[:COLORED_KINDS]:
        draw_mean(ax, own[kind].mean, kind_color(kind), f"kind {kind}")
    if clean := next((mean.clean for mean in own.values() if mean.clean), None):
        draw_mean(ax, clean, MUTED, "clean surface")
    return finish(ax, "Each kind's mean" + f", {tip_name(int(epoch))}" * (len(set(epochs)) > 1))


def draw_mean(ax: Axes, mean: Conductance, color: Any, name: str) -> None:
    low_nS, high_nS = mean.didv_nS - mean.error_nS, mean.didv_nS + mean.error_nS
    ax.fill_between(mean.bias_mV, low_nS, high_nS, color=color, alpha=0.25, linewidth=0)
    ax.plot(mean.bias_mV, mean.didv_nS, color=color, linewidth=1.3, label=name)


def draw_clean_by_tip(ax: Axes, groups: Sequence[Sequence[Judged]]) -> None:
    """Draw the clean surface's mean for each group from `alike`."""
    for number, group in enumerate(sorted(groups[:MOST_CURVES], key=lambda group: group[0].verdict.number)):
        draw_mean(ax, mean_of(group), f"C{number}", f"{tip_name(group[0].verdict.tip_epoch)} ({len(group)})")
    finish(ax, "The clean surface with each tip")


def draw_curves(ax: Axes, judged: Sequence[Judged], title: str) -> None:
    """Draw a few spectra, each under its name. Bad ones are dashed."""
    if not judged:
        return say(ax, title, "No spectrum yet.")
    try:
        bias_mV, table = didv_table([each.spectrum for each in judged])
    except ValueError:  # a bad sweep may hold no curve at all
        return say(ax, title, "It has no dI/dV to show.")
    has_tips = len({each.verdict.tip_epoch for each in judged}) > 1
    colors = [_color(each.verdict) for each in judged]
    for row, (verdict, spectrum) in enumerate(judged):
        name = target_name(verdict) + f", {tip_name(verdict.tip_epoch)}" * has_tips
        if verdict.number == UNJUDGED.number:
            name = f"at ({spectrum.x_nm:.1f}, {spectrum.y_nm:.1f}) nm"
        elif not verdict.is_good:
            name += f": {fault_names(verdict.faults)}"
        if is_earlier := colors[row] is not None and colors[row] in colors[row + 1 :]:
            name += ", earlier"
        style = {"color": colors[row], "alpha": 0.4 if is_earlier else 1, "linewidth": 1.1, "label": name}
        ax.plot(bias_mV, table[row], "-" if verdict.is_good else "--", **style)
    return finish(ax, title)


def draw_side_by_side(ax: Axes, judged: Sequence[Judged], title: str) -> None:
    """Draw many spectra as the rows of one image, each named by its target. A line parts kinds, and tips."""
    bias_mV, table = didv_table([each.spectrum for each in judged])
    low, high = color_limits(table)
    half_mV = np.ptp(bias_mV) / (len(bias_mV) - 1) / 2
    even = np.searchsorted(bias_mV, np.linspace(bias_mV[0], bias_mV[-1], len(bias_mV)) - half_mV)
    extent = (bias_mV[0] - half_mV, bias_mV[-1] + half_mV, len(table) - 0.5, -0.5)
    style: dict[str, Any] = {"cmap": image_colors("viridis"), "vmin": low, "vmax": high, "aspect": "auto"}
    style |= {"interpolation": "nearest", "interpolation_stage": "data"}  # colors only the rows that show
    artist = ax.imshow(table[:, even], extent=extent, origin="upper", **style)
    kinds, epochs, targets = np.array([(v.kind, v.tip_epoch, v.target) for v, _ in judged]).T
    ax.hlines(np.flatnonzero(np.diff(kinds)) + 0.5, *extent[:2], colors="white", linewidths=1.5)
    if (changes := np.flatnonzero((np.diff(epochs) != 0) & (np.diff(kinds) == 0))).size:
        ax.hlines(changes + 0.5, *extent[:2], colors=RED, linewidths=1.2, label="another tip")
    if by_kind := judged[0].verdict.role == "defect":
        shown = np.unique(kinds)[:COLORED_KINDS]
        ax.set_yticks([np.flatnonzero(kinds == kind).mean() for kind in shown], shown)
    else:
        rows = np.unique(np.linspace(0, len(table) - 1, 5).round().astype(int))
        ax.set_yticks(rows, targets[rows])
    ax.locator_params("x", nbins=4)
    label(ax, title, BIAS, "kind" if by_kind else "point", grid=False)
    add_color_bar(ax, artist, DIDV)
    legend(ax)


def draw_both_directions(ax: Axes, spectrum: Spectrum, title: str) -> None:
    """Draw the current out and back, in which most faults show."""
    ax.plot(spectrum.bias_mV, spectrum.current_pA, color=BLUE, linewidth=1, label="out")
    ax.plot(spectrum.bias_mV, spectrum.current_back_pA, color=ORANGE, linewidth=1, label="back")
    label(ax, title, BIAS, "current (pA)")
    legend(ax)


def finish(ax: Axes, title: str) -> None:
    """Label a plot of dI/dV, and show its zero."""
    ax.set_ylim(bottom=min(ax.dataLim.y0, 0) if np.isfinite(ax.dataLim.y0) else 0)
    ax.margins(x=0)
    ax.locator_params(nbins=5)
    label(ax, title, BIAS, DIDV)
    legend(ax)


def target_name(verdict: Verdict) -> str:
    names = {"defect": f"kind {verdict.kind}", "clean": "clean surface", "point": f"point {verdict.target}"}
    return names[verdict.role]


def tip_name(epoch: int) -> str:
    return f"tip state {epoch}" if epoch >= 0 else "tip in doubt"


def _color(verdict: Verdict) -> Any:
    """Return None, for the next in turn, where the target has no color of its own."""
    return {"defect": kind_color(verdict.kind), "clean": MUTED}.get(verdict.role)


def _sweep_of(spectrum: Spectrum) -> tuple[int, str, str]:
    return len(spectrum.bias_mV), f"{spectrum.bias_mV[0]:.3g}", f"{spectrum.bias_mV[-1]:.3g}"


def _currents_pA(group: Sequence[Judged]) -> NDArray:
    return np.array([(each.spectrum.current_pA + each.spectrum.current_back_pA) / 2 for each in group])


def _didv(spectra: Sequence[Spectrum]) -> Conductance:
    """Return dI/dV of spectra of one sweep: from the lock-in if that was on and follows the current."""
    bias_mV = spectra[0].bias_mV
    out_pA, back_pA = np.array([(each.current_pA, each.current_back_pA) for each in spectra]).swapaxes(0, 1)
    if np.isfinite(lockin_pA := np.array([each.lockin_pA + each.lockin_back_pA for each in spectra])).all():
        with suppress(ValueError):
            return calibrate_lockin(bias_mV, (out_pA + back_pA) / 2, lockin_pA)
    return differentiate(bias_mV, out_pA, back_pA)
