from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.colors import to_hex

from bluesky_autostm import views
from bluesky_autostm.catalog import StoredRun, by_plan
from bluesky_autostm.catalog.datasets import map_dataset
from bluesky_autostm.model import Frame
from bluesky_autostm.views.drift import DriftPath, draw_drift
from bluesky_autostm.views.figures import before_and_after
from bluesky_autostm.views.image import draw_frame, on_axes_nm
from bluesky_autostm.views.style import new_figure, spread_by_ratio
from bluesky_autostm.views.surrogate import draw_map
from bluesky_autostm.views.trials import draw_objective, worse_frames
from bluesky_autostm.views.words import summary
from harness.documents import frame_data


@pytest.fixture(scope="module")
def run(simulated):
    """Tuned by the paper's first policy."""
    return StoredRun(simulated[1])


def labeled(ax):
    handles, labels = ax.get_legend_handles_labels()
    return dict(zip(labels, handles, strict=True))


@pytest.mark.parametrize(("width_nm", "text"), [(3, "1 nm"), (0.9, "0.2 nm"), (150, "50 nm")])
def test_an_image_has_a_true_scale_bar_a_color_bar_and_row_0_on_top(width_nm, text):
    _, (ax,) = new_figure()
    artist = views.draw_image(ax, np.arange(12.0).reshape(3, 4), (width_nm, 1), unit="pA")
    (bar,), (words,) = ax.lines, ax.texts
    assert words.get_text() == text
    assert np.ptp(bar.get_xdata()) * width_nm == pytest.approx(float(text.split()[0]))
    assert (ax.get_ylim(), artist.colorbar.ax.get_ylabel()) == ((1, 0), "pA")


def test_the_objective_has_a_5_point_mean_and_shaded_phases(run):
    drawn = labeled(views.objective_figure(run).axes[0])
    scores = [trial.objective for trial in run.trials]
    assert drawn["5-point mean"].get_xydata()[0] == pytest.approx((3, np.mean(scores[:5])))
    for name in ("ei", "ucb"):
        numbers = [trial.number for trial in run.trials if trial.acquisition == name]
        shade = drawn[name.upper()]
        assert (shade.get_x(), shade.get_width()) == (numbers[0] - 0.5, len(numbers))
    assert to_hex(drawn["EI"].get_facecolor()) != to_hex(drawn["UCB"].get_facecolor())


def test_a_lost_frame_is_marked_and_leaves_the_mean_whole(run):
    _, (ax,) = new_figure()
    draw_objective(ax, [replace(t, objective=np.nan) if t.number == 2 else t for t in run.trials])
    assert list(labeled(ax)["no image"].get_xdata()) == [2]
    assert np.isfinite(labeled(ax)["5-point mean"].get_ydata()).all()


def test_the_maps_show_mean_variance_trials_and_the_forbidden_region(run):
    mean, variance = views.map_figure(run).axes
    surface = run.map()
    assert not surface["allowed"].all()
    for ax, values in ((mean, surface["mean"]), (variance, surface["sd"] ** 2)):
        shown = ax.collections[0].get_array().filled(np.nan)
        np.testing.assert_array_equal(shown, values.where(surface["allowed"]))
    assert labeled(mean)["best"].get_xydata().tolist() == [[run.result.bias_mV, run.result.setpoint_pA]]
    assert "forbidden" in [text.get_text() for text in mean.get_legend().get_texts()]
    assert len(labeled(views.map_figure(run, 2).axes[0])["trial"].get_offsets()) == 3


@pytest.mark.parametrize(
    "bias_mV", [np.linspace(-500, -10, 4), np.array([-500, -10, 10, 500]), np.full(4, 50.0)], ids=str
)
def test_a_map_covers_negative_mirrored_and_fixed_biases(bias_mV):
    figure, (ax,) = new_figure()
    draw_map(ax, map_dataset(np.ones((3, 4, 4)), {"bias_mV": bias_mV, "setpoint_pA": [1, 2, 3, 4]}), [])
    figure.draw_without_rendering()
    low, high = ax.get_xlim()
    assert low <= bias_mV.min() <= bias_mV.max() <= high
    assert (low, high) == pytest.approx((bias_mV.min(), bias_mV.max()), rel=0.06)


def test_settings_histograms_beta_and_stability_hold_every_trial(run):
    count = len(run.trials)
    assert list(views.settings_figure(run).axes[1].lines[0].get_ydata()) == [
        t.setpoint_pA for t in run.trials
    ]
    assert [sum(bar.get_height() for bar in ax.patches) for ax in views.histogram_figure(run).axes] == [
        count
    ] * 2
    assert set(views.beta_figure(run).axes[0].lines[0].get_ydata()) == {1}
    assert sum(len(line.get_xdata()) for line in views.stability_figure(run).axes[0].lines) == count


def test_a_run_without_a_lattice_has_no_best_image(simulated):
    blind = StoredRun(simulated[5])
    blind.scored = [replace(trial, score=0.0, objective=0.0) for trial in blind.scored]
    assert list(before_and_after(blind)) == ["First", "Last"]


@pytest.mark.parametrize("values", [(300, 905), (-700, -230), (10, 510), (1, 1e5)])
def test_a_logarithmic_axis_has_ticks_enough_to_read_it(values):
    _, (ax,) = new_figure()
    spread_by_ratio(ax, "y", values)
    assert 2 <= sum(values[0] <= tick <= values[1] for tick in ax.get_yticks()) <= 8


def test_the_terminal_never_claims_certainty(run):
    assert "optimum: over 99%" in summary(replace(run.result, confidence=0.9999))


def test_before_and_after_claim_no_more_than_the_run_did(simulated):
    names = [list(before_and_after(StoredRun(simulated[scan_id]))) for scan_id in (2, 3, 4)]
    assert names == [["Before", "After"], ["First", "Last"], ["First", "Last"]]
    assert "Best so far" in before_and_after(StoredRun(simulated[5]))


@pytest.mark.parametrize(("weak_pm", "worse"), [(9.5, 0), (5.0, 10)])
def test_frames_are_put_in_a_worse_class_only_if_they_are_worse(run, weak_pm, worse):
    rng = np.random.default_rng(0)
    peaks_pm = np.repeat([10, weak_pm], [30, 10]) + rng.normal(0, 0.6, 40)
    trials = [replace(run.trials[0], bragg_pm=pm, peak_variance=rng.uniform(0.002, 0.01)) for pm in peaks_pm]
    assert worse_frames(trials).tolist() == [False] * (40 - worse) + [True] * worse


@pytest.mark.parametrize(("angle_deg", "expected_nm"), [(0, (99.5, -20.75)), (90, (-0.5, -0.75))])
def test_a_position_can_be_read_from_a_frames_axes(angle_deg, expected_nm):
    z_pm = np.random.default_rng(0).normal(size=(24, 24))
    z_pm[4, 6:8] = 50  # 0.7 and 0.45 nm from the corner of a frame 2.4 nm wide
    frame = replace(Frame.from_data(frame_data(z_pm)), center_nm=(100, -20), angle_deg=angle_deg)
    _, (ax,) = new_figure()
    draw_frame(ax, frame)
    x, y = ax.transData.transform(np.subtract(expected_nm, (0.01, 0)))
    assert ax.images[0].get_cursor_data(SimpleNamespace(x=x, y=y)) > 30
    assert on_axes_nm(frame, frame.to_scanner_nm((6.5, 4))) == pytest.approx(expected_nm)
    assert min(len(ax.get_xticks()), len(ax.get_yticks())) >= 3


@pytest.mark.parametrize(("angle_deg", "side"), [(0, "upper right"), (90, "upper left")])
def test_drift_has_its_rate_and_its_direction_in_the_image(run, angle_deg, side):
    times_s = 60.0 * np.arange(1, 6)
    centers_nm = 5 + (0.3 - 0.4j) * np.array([0, 0, 2, 3, 4])  # the second frame is not yet aimed
    scans = [{"scan_center_x": c.real, "scan_center_y": c.imag, "scan_angle": angle_deg} for c in centers_nm]
    trials = [
        replace(run.trials[0], role="track", index=n, microscope_time_s=t) for n, t in enumerate(times_s)
    ]
    path = DriftPath.of(
        SimpleNamespace(trials=trials, rows=lambda _: [], read_backs=lambda _, index: scans[index])
    )
    _, (ax,) = new_figure()
    draw_drift(ax, path)
    assert (ax.get_title("left"), path.direction) == ("Drift: 0.5 nm/min", f"toward the image's {side}")
    assert labeled(ax)["y: -0.4 nm/min"].get_ydata() == pytest.approx([0, -0.8, -1.2, -1.6])


def test_runs_compare_in_one_plot_and_labels_stay_text(simulated):
    runs = simulated.search(by_plan("tune"))
    figure = views.comparison_figure(runs, labels=["$x^$", "b", "c"])
    figure.draw_without_rendering()
    assert labeled(figure.axes[0])["b"].get_ydata()[-1] == max(
        t.score for t in StoredRun(simulated[2]).trials
    )
    with pytest.raises(ValueError, match="1 labels for 3 runs"):
        views.comparison_figure(runs, labels=["a"])
