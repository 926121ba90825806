"""The spectra of one file: the curves, dI/dV with its features, and where they were taken."""

import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bluesky_autostm.analysis.spectra import Barrier
from bluesky_autostm.analysis.spectra.barrier import DECAY_PER_PM
from bluesky_autostm.analysis.spectra.survey import Survey
from bluesky_autostm.files.spectra import Spectra, Values
from bluesky_autostm.views.image import draw_image
from bluesky_autostm.views.style import BLUE, GRID, INK, MUTED, ORANGE, RED, label, legend, new_figure, say

_MOST_CURVES = 24
_MOST_PEAKS = 4
_CHARACTERS_PER_PANEL = 75


def spectra_file_figure(
    spectra: Spectra, judged: np.ndarray, result: Survey | Barrier | None, *, title: str, diagnosis: str
) -> Figure:
    """Draw a file's spectra. `result` is the analysis of those whose flat indices are `judged`."""
    axis = spectra.height_pm if spectra.bias_mV is None else spectra.bias_mV
    assert axis is not None
    has_curves = len(axis) > 1
    is_grid = len(spectra.shape) == 2 and min(spectra.shape) > 1
    has_places = (
        not is_grid
        and spectra.xy_nm is not None
        and np.nanstd(spectra.xy_nm.reshape(-1, 2), axis=0).max() > 1e-3
    )
    has_heights = is_grid and spectra.z_pm is not None and np.nanstd(spectra.z_pm) > 1e-3
    count = int(2 * has_curves + is_grid + has_heights + has_places)
    columns = 2 if count == 4 else max(count, 1)
    figure, axes = new_figure(columns, 2 if count == 4 else 1, (5.0, 4.3))
    panels = iter(axes)
    if has_curves:
        _draw_currents(next(panels), spectra, axis, judged, result)
        if spectra.bias_mV is None:
            _draw_decay(next(panels), spectra, axis, judged, result)
        else:
            _draw_didv(next(panels), spectra, axis, judged, result)
    if has_heights:
        assert spectra.z_pm is not None
        draw_image(
            next(panels), _without_tilt(spectra.z_pm), _size_nm(spectra), title="Height, without its tilt"
        )
    if is_grid:
        _draw_map(next(panels), spectra, axis, judged)
    if has_places:
        _draw_places(next(panels), spectra, judged, result)
    lines = [title, *textwrap.wrap(diagnosis, columns * _CHARACTERS_PER_PANEL)]
    figure.suptitle("\n".join(lines), x=0.01, ha="left", fontsize=9, color=INK, parse_math=False)
    return figure


def _rows(signal: Values | None, chosen: np.ndarray) -> Values | None:
    return None if signal is None else signal.reshape(-1, signal.shape[-1])[chosen]


def _shown(count: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, _MOST_CURVES).astype(int))


def _is_sound(result: Survey | Barrier | None, count: int) -> np.ndarray:
    return np.array(
        [one.is_good for one in result.quality.each] if isinstance(result, Survey) else [True] * count
    )


def _axis_name(spectra: Spectra) -> str:
    return "Height (pm), away from the sample" if spectra.bias_mV is None else "Bias (mV)"


def _draw_currents(
    ax: Axes, spectra: Spectra, axis: Values, judged: np.ndarray, result: Survey | Barrier | None
) -> None:
    shown = _shown(len(judged))
    forward, backward = (
        _rows(signal, judged[shown]) for signal in (spectra.current_pA, spectra.current_back_pA)
    )
    if forward is None:
        say(ax, "Current", "The current was not saved.")
        return
    is_swept = np.nanmax(axis) > np.nanmin(axis)
    x = axis if is_swept else np.arange(len(axis))
    is_single = len(judged) == 1
    is_faulty = ~_is_sound(result, len(judged))[shown] & (not is_single)
    groups = [("forward", BLUE, forward[~is_faulty])]
    if backward is not None:
        groups.append(("backward", ORANGE, backward[~is_faulty]))
    groups.append(("with a fault", RED, forward[is_faulty]))
    for name, color, curves in groups:
        if len(curves):
            lines = ax.plot(x, curves.T, color=color, linewidth=1.1 if is_single else 0.6, alpha=0.85)
            lines[0].set_label(name)
    title = "Current" if len(shown) == len(judged) else f"Current, of {len(shown)} spectra"
    label(ax, title, _axis_name(spectra) if is_swept else f"Point, at {axis[0]:g} mV", "Current (pA)")
    legend(ax)


def _draw_didv(
    ax: Axes, spectra: Spectra, axis: Values, judged: np.ndarray, result: Survey | Barrier | None
) -> None:
    if not isinstance(result, Survey) or result.derivative is None:
        lockin = _rows(spectra.didv, judged[_shown(len(judged))])
        if lockin is None or np.nanmax(axis) == np.nanmin(axis):
            say(ax, "dI/dV", "There is no whole sweep to differentiate.")
        else:
            ax.plot(axis, lockin.T, color=ORANGE, linewidth=0.8)
            label(ax, "Lock-in, not calibrated", "Bias (mV)", f"Signal ({spectra.didv_unit})")
        return
    for name, color, didv in (
        ("derivative", BLUE, result.derivative),
        ("lock-in, calibrated", ORANGE, result.lockin),
    ):
        if didv is not None:
            bias, value, error = didv.ascending()
            ax.fill_between(bias, value - error, value + error, color=color, alpha=0.2, linewidth=0)
            ax.plot(bias, value, color=color, linewidth=1.1, label=name)
    if gap := result.gap:
        ax.axvspan(
            *gap.edges_mV, color=GRID, zorder=0, label="gap, {:.4g} to {:.4g} mV".format(*gap.edges_mV)
        )
    if onset := result.onset:
        ax.axvline(
            onset.bias_mV, color=MUTED, linestyle="--", linewidth=0.8, label=f"step, {onset.bias_mV:.4g} mV"
        )
    for peak in result.peaks[:_MOST_PEAKS]:
        bias, value, _ = (result.lockin or result.derivative).ascending()
        top = peak.bias_mV, float(np.interp(peak.bias_mV, bias, value))
        ax.annotate(
            f"{peak.bias_mV:.4g}",
            top,
            (0, 14),
            textcoords="offset points",
            ha="center",
            fontsize=8,
            color=INK,
            arrowprops={"arrowstyle": "-", "color": MUTED, "linewidth": 0.6},
        )
    ax.margins(y=0.12)
    sound = int(_is_sound(result, len(judged)).sum())
    of_what = "" if len(judged) == 1 else f", mean of {sound} sound" if sound else ", mean"
    label(ax, f"dI/dV{of_what}, smoothed over {result.derivative.width_mV:.3g} mV", "Bias (mV)", "dI/dV (nS)")
    legend(ax)


def _draw_decay(
    ax: Axes, spectra: Spectra, axis: Values, judged: np.ndarray, result: Survey | Barrier | None
) -> None:
    curves = _rows(spectra.current_pA, judged[_shown(len(judged))])
    if curves is None or not np.nan_to_num(curves).any():
        say(ax, "Decay", "There is no current to fit.")
        return
    sizes = np.where(curves == 0, np.nan, abs(curves))
    ax.semilogy(axis, sizes.T, color=BLUE, linewidth=0.6 if len(curves) > 1 else 1.1)
    if isinstance(result, Barrier) and result.is_good:
        limits, closest = ax.get_ylim(), np.nanargmin(axis)
        decay = np.exp(-DECAY_PER_PM * np.sqrt(result.barrier_eV) * (axis - axis[closest]))
        name = f"barrier of {result.barrier_eV:.2f} eV"
        ax.plot(
            axis, np.nanmean(sizes[:, closest]) * decay, color=INK, linestyle="--", linewidth=1, label=name
        )
        ax.set_ylim(limits)
    ax.yaxis.set_major_formatter("{x:g}")
    ax.tick_params(which="minor", left=False, labelleft=False)
    label(ax, "Decay", _axis_name(spectra), "Size of the current (pA)")
    legend(ax)


def _size_nm(spectra: Spectra) -> tuple[float, float]:
    return spectra.size_nm or (float(spectra.shape[1]), float(spectra.shape[0]))


def _without_tilt(z_pm: Values) -> Values:
    known = np.isfinite(z_pm)
    plane = np.stack([np.ones(z_pm.shape), *np.indices(z_pm.shape)], axis=-1)
    return z_pm - plane @ np.linalg.lstsq(plane[known], z_pm[known])[0]


def _draw_map(ax: Axes, spectra: Spectra, axis: Values, judged: np.ndarray) -> None:
    """The slice of the grid in which places differ most."""
    is_lockin = spectra.didv is not None and spectra.bias_mV is not None
    grid = spectra.didv if is_lockin or spectra.current_pA is None else spectra.current_pA
    assert grid is not None
    point = int(np.ma.masked_invalid(grid.reshape(-1, len(axis))[judged]).std(axis=0).argmax())
    name, unit = ("Lock-in", spectra.didv_unit or "") if grid is spectra.didv else ("Current", "pA")
    title = f"{name} at {axis[point]:.4g} {'pm' if spectra.bias_mV is None else 'mV'}"
    draw_image(ax, grid[..., point], _size_nm(spectra), unit=unit, title=title, cmap="viridis")


def _draw_places(ax: Axes, spectra: Spectra, judged: np.ndarray, result: Survey | Barrier | None) -> None:
    assert spectra.xy_nm is not None
    places, is_sound = spectra.xy_nm.reshape(-1, 2)[judged], _is_sound(result, len(judged))
    for name, color, chosen in (("spectrum", BLUE, is_sound), ("with a fault", RED, ~is_sound)):
        if chosen.any():
            ax.plot(*places[chosen].T, ".", color=color, markersize=4, label=name)
    ax.set_aspect("equal", adjustable="datalim")
    label(ax, "Places", "x (nm)", "y (nm)", grid=False)
    legend(ax)
