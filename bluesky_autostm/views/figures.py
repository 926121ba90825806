"""One call for each figure of a stored run. Each takes `catalog[-1]` or a `StoredRun`."""

from math import isfinite

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bluesky_autostm.analysis.frames import assess_frame, decompose_frame, picture
from bluesky_autostm.catalog import StoredRun
from bluesky_autostm.catalog.opening import BlueskyRun
from bluesky_autostm.model import PRIMARY, SURROGATE, TRIALS, Trial
from bluesky_autostm.views import trials as plots
from bluesky_autostm.views.atoms import atoms_figure
from bluesky_autostm.views.image import draw_frame
from bluesky_autostm.views.quality import quality_figure
from bluesky_autostm.views.style import new_figure, say
from bluesky_autostm.views.surrogate import draw_map

Run = BlueskyRun | StoredRun


def summary_figure(run: Run) -> Figure:
    """Draw a run's first image, its last, and the model's map of the score.

    Parameters
    ----------
    run
        A run of a catalog, or a `StoredRun`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> summary_figure(catalog[-1]).savefig("summary.png")  # doctest: +SKIP
    """
    run = StoredRun(run)
    figure, (*images, last) = new_figure(3, panel_inches=(4.5, 4.1))
    pair = before_and_after(run)
    for ax, (name, trial) in zip(images, pair.items(), strict=False):
        draw_trial(ax, run, trial, name)
    for ax in images[len(pair) :]:
        say(ax, "", "No further image." if pair else "No image is stored.")
    if (surface := run.map()) is None:
        plots.draw_progress(last, run.scored, run.notices)
    else:
        draw_map(last, surface, run.trials, run.result)
    return figure


def map_figure(run: Run, index: int = -1) -> Figure:
    """Draw the model's mean and variance over bias and setpoint, with the trials.

    Parameters
    ----------
    run
        A run of a catalog, or a `StoredRun`.
    index
        Which update of the model, from 0; by default, the last.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> map_figure(catalog[-1]).savefig("map.png")  # doctest: +SKIP
    """
    run = StoredRun(run)
    figure, (mean, variance) = new_figure(2, panel_inches=(5, 4.4))
    surface, trials, result = run.map(index), run.trials, run.result
    if surface is not None and index != -1:
        moment = run.rows(SURROGATE)[index]["time"]
        trials, result = trials[: sum(row["time"] <= moment for row in run.rows(TRIALS))], None
    draw_map(mean, surface, trials, result, "mean")
    draw_map(variance, surface, trials, result, "variance")
    return figure


def progress_figure(run: Run) -> Figure:
    """Plot the score against microscope time, with tip changes, pulses and re-tunings.

    Parameters
    ----------
    run
        A run of a catalog, or a `StoredRun`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> progress_figure(catalog[-1]).savefig("progress.png")  # doctest: +SKIP
    """
    run = StoredRun(run)
    figure, (ax,) = new_figure()
    plots.draw_progress(ax, run.scored, run.notices)
    return figure


def objective_figure(run: Run) -> Figure:
    """Plot the objective by trial, with its 5-point mean and the acquisition phases.

    Parameters
    ----------
    run
        A run of a catalog, or a `StoredRun`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> objective_figure(catalog[-1]).savefig("objective.png")  # doctest: +SKIP
    """
    figure, (ax,) = new_figure()
    plots.draw_objective(ax, StoredRun(run).scored)
    return figure


def settings_figure(run: Run) -> Figure:
    """Plot bias, setpoint and any further axes by trial.

    Parameters
    ----------
    run
        A run of a catalog, or a `StoredRun`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> settings_figure(catalog[-1]).savefig("settings.png")  # doctest: +SKIP
    """
    trials = StoredRun(run).scored
    figure, panels = new_figure(len(keys := setting_keys(trials)))
    for ax, key in zip(panels, keys, strict=True):
        plots.draw_setting(ax, trials, key)
    return figure


def histogram_figure(run: Run) -> Figure:
    """Plot how often each bias, setpoint and value of a further axis was tried.

    Parameters
    ----------
    run
        A run of a catalog, or a `StoredRun`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> histogram_figure(catalog[-1]).savefig("histogram.png")  # doctest: +SKIP
    """
    trials = StoredRun(run).scored
    figure, panels = new_figure(len(keys := setting_keys(trials)))
    for ax, key in zip(panels, keys, strict=True):
        plots.draw_histogram(ax, trials, key)
    return figure


def beta_figure(run: Run) -> Figure:
    """Plot the upper confidence bound's beta by trial.

    Parameters
    ----------
    run
        A run of a catalog, or a `StoredRun`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> beta_figure(catalog[-1]).savefig("beta.png")  # doctest: +SKIP
    """
    figure, (ax,) = new_figure()
    plots.draw_beta(ax, StoredRun(run).trials)
    return figure


def stability_figure(run: Run) -> Figure:
    """Plot each frame's Bragg peak against its variance among strips, in two classes if they differ.

    Parameters
    ----------
    run
        A run of a catalog, or a `StoredRun`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> stability_figure(catalog[-1]).savefig("stability.png")  # doctest: +SKIP
    """
    figure, (ax,) = new_figure()
    plots.draw_stability(ax, StoredRun(run).scored)
    return figure


def frame_figure(run: Run, stream: str = PRIMARY, index: int = -1) -> Figure:
    """Draw one frame and its spectrum, scored by the installed version's analysis.

    Parameters
    ----------
    run
        A run of a catalog, or a `StoredRun`.
    stream, index
        Which frame; by default, the last full one.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> frame_figure(catalog[-1]).savefig("frame.png")  # doctest: +SKIP
    """
    frame = StoredRun(run).frame(stream, index)
    image, unit = picture(frame)
    title = f"{frame.bias_mV:.4g} mV, {frame.setpoint_pA:.4g} pA"
    return quality_figure(image, frame.size_nm, assess_frame(frame), unit=unit, title=title)


def decomposition_figure(run: Run, stream: str = PRIMARY, index: int = -1) -> Figure:
    """Draw one frame's atoms, defects, strain and residual. They are found now if none are stored.

    Parameters
    ----------
    run
        A run of a catalog, or a `StoredRun`.
    stream, index
        Which frame; by default, the last full one.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> decomposition_figure(catalog[-1]).savefig("decomposition.png")  # doctest: +SKIP
    """
    run = StoredRun(run)
    frame = run.frame(stream, index)
    image, unit = picture(frame)
    atoms = run.atoms(stream, index)
    return atoms_figure(image, frame.size_nm, decompose_frame(frame) if atoms is None else atoms, unit=unit)


def before_and_after(run: StoredRun) -> dict[str, Trial]:
    """Choose the two images that tell what a run did, and name them; fewer if it has fewer."""
    imaged = [trial for trial in run.scored if trial.index >= 0]
    shown = [trial for trial in imaged if trial.role != "survey"] or imaged
    if not shown:
        return {}
    names, last = ("First", "Last"), shown[-1]
    if run.result and run.result.outcome == "crash":
        names = "First", "Last before the crash"
    elif run.start.get("plan_name") == "condition_tip":
        names = "Before", "After"
    elif run.start.get("plan_name") == "tune":
        names = "Before", "After"
        if not (last.role == "confirm" and run.result and run.result.outcome == "success"):
            clean = [
                t for t in shown if isfinite(t.objective) and not t.hazard and t.tip_epoch == last.tip_epoch
            ]
            if (
                len({trial.objective for trial in clean}) > 1
            ):  # among equals, as with no lattice, none is best
                names, last = ("First", "Best so far"), max(clean, key=lambda trial: trial.objective)
            else:
                names = "First", "Last"
    return {names[1]: last} if last is shown[0] else {names[0]: shown[0], names[1]: last}


def draw_trial(ax: Axes, run: StoredRun, trial: Trial, name: str) -> None:
    """Draw a trial's leveled image under its setting and score."""
    draw_frame(ax, run.frame(trial.stream, trial.index), f"{name}: {caption(trial)}")


def caption(trial: Trial) -> str:
    score = f"score {trial.objective:.2f}" if trial.objective else "no signal"
    score = score if isfinite(trial.objective) else "not scored"
    return f"{trial.bias_mV:.4g} mV, {trial.setpoint_pA:.4g} pA, {score}"


def setting_keys(trials: list[Trial]) -> list[str]:
    return ["bias_mV", "setpoint_pA", *(trials[0].axes if trials else ())]
