import numpy as np
import pytest

from bluesky_autostm.optimization import Auto, Tuner
from harness.landscapes import DEVELOPMENT, START, Landscape, run_on_landscape

from .helpers import BOX, best, corner, drive, hill, resistance


def frames(trials):
    return sum(trial["effort"] + 0.03 for trial in trials)


def test_stops_at_the_best_of_every_kind_of_landscape_in_about_a_frame():
    landscapes = [Landscape(kind, 500) for kind in DEVELOPMENT]
    runs = [run_on_landscape(Tuner(**BOX, start=START), landscape, 20) for landscape in landscapes]
    assert sum(not run.ended_well for run in runs) <= 1  # at 95% confidence, one in nine may fall short
    assert min(run.qualities[-1] for run in runs) > 0.85
    assert all(run.confidence >= (0.95 if run.frames[-1] < 1.3 else 0.875) for run in runs)
    assert np.median([run.frames[-1] for run in runs]) < 1.4


@pytest.mark.parametrize("bias_mV", [13, 55, 420])
def test_finds_a_narrow_peak_beside_a_broad_one(bias_mV):
    def quality(setting):
        narrow = np.exp(-0.5 * (np.log(setting["bias_mV"] / bias_mV) / 0.1) ** 2)
        return max(0.75 * hill(150, 600)(setting), narrow * hill(bias_mV, 600, width=1.5)(setting))

    tuner = Tuner(**BOX)
    drive(tuner, quality)
    assert quality(best(tuner)) > 0.88


def test_time_follows_the_noise():
    quiet, loud = (frames(drive(Tuner(**BOX), hill(), noise=noise)) for noise in (0.0075, 0.025))
    assert loud > 1.4 * quiet


def test_a_noisy_search_settles_for_less_confidence_and_says_so():
    tuner, landscape = Tuner(**BOX, start=START), Landscape("ridge", 500, noise=0.1)
    run = run_on_landscape(tuner, landscape, 20)
    assert run.ended_well
    assert run.frames[-1] < 3
    assert 0.875 <= run.confidence < 0.95
    assert "too little" in tuner.stop_reason


def test_repeats_show_that_the_stated_errors_are_too_small():
    tuner, rng = Tuner(**BOX), np.random.default_rng(0)
    scores = rng.normal(2.1, 0.45, 12)  # loud hum
    tuner.ingest([{"bias_mV": 80, "setpoint_pA": 600, "score": s, "score_sd": 0.05} for s in scores])
    ((_, _, outcome),) = tuner.get_best_points()
    assert outcome["score_sd"] == pytest.approx(scores.std() / np.sqrt(12), rel=0.4)


def test_ends_at_a_high_resistance_where_a_lower_one_gains_nothing():
    def plateau(setting):
        return min(1, np.sqrt(200 / resistance(setting)))

    tuner = Tuner(**BOX)
    trials = drive(tuner, plateau)
    assert plateau(best(tuner)) > 0.9
    assert resistance(best(tuner)) > 5 * min(map(resistance, trials))


def test_slow_ramps_shorten_the_path():
    def path_mV(frames_per_mV):
        tuner, biases = Tuner(**BOX), [510]
        for _ in range(22):
            (point,) = tuner.suggest()
            overhead = 0.005 + frames_per_mV * abs(point["bias_mV"] - biases[-1])
            tuner.ingest([point | {"score": hill()(point), "score_sd": 0.05, "overhead": overhead}])
            biases.append(point["bias_mV"])
        return np.abs(np.diff(biases)).sum()

    assert path_mV(1e-3) < 0.75 * path_mV(0)


def test_retuning_after_a_tip_change_takes_about_half_a_frame():
    tuner = Tuner(**BOX)
    drive(tuner, hill())
    tuner.forget_scores()
    assert frames(drive(tuner, hill(90, 500), scale=1.5, seed=1)) < 0.6
    assert hill(90, 500)(best(tuner)) > 0.9


@pytest.mark.parametrize("offset", [-5, 1000])
def test_an_offset_in_the_score_does_not_hide_its_peak(offset):
    tuner = Tuner(**BOX)
    drive(tuner, lambda setting: hill()(setting) + offset)
    assert hill()(best(tuner)) > 0.85


def test_the_scale_of_the_score_changes_nothing():
    tiny, huge = (drive(Tuner(**BOX), hill(), trials=8, scale=scale) for scale in (2.0**-40, 2.0**30))
    assert [(t["bias_mV"], t["setpoint_pA"]) for t in tiny] == [
        (t["bias_mV"], t["setpoint_pA"]) for t in huge
    ]


def test_low_resistance_and_low_bias_are_neared_in_steps():
    trials = drive(Tuner(**BOX), corner)
    lowest = np.minimum.accumulate([resistance(trial) for trial in trials])
    least_bias = np.minimum.accumulate([trial["bias_mV"] for trial in trials])
    assert lowest[-1] == 5
    assert np.all(lowest[:-1] / lowest[1:] <= np.where(lowest[1:] < 100, 4, 10))
    assert np.all(least_bias[:-1] / least_bias[1:] <= 3)


@pytest.mark.parametrize("hazard", ["unstable", "tip_change"])
def test_backs_away_from_low_resistance_for_good(hazard):
    tuner = Tuner(**BOX)
    trials = drive(tuner, corner, hazard=lambda setting: hazard * (resistance(setting) < 20))
    tuner.forget_scores()
    trials += drive(tuner, corner, hazard=lambda setting: hazard * (resistance(setting) < 20))
    harmful = [(k, resistance(trial)) for k, trial in enumerate(trials) if trial["hazard"]]
    assert 1 <= len(harmful) <= 3
    assert all(resistance(later) > ohms for k, ohms in harmful for later in trials[k + 1 :])
    assert 20 <= resistance(best(tuner)) < 32


@pytest.mark.parametrize("hazard", ["z_dive", "unstable"])
def test_trouble_at_a_gap_leaves_low_resistance_open_beyond_it(hazard):
    tuner = Tuner((100, 1500), (20, 500))
    drive(tuner, lambda s: 0.2, trials=1)
    tuner.forbid({"bias_mV": 260, "setpoint_pA": 30}, hazard)
    trials = drive(tuner, hill(500, 400))
    assert min(trial["bias_mV"] for trial in trials) > 260
    assert hill(500, 400)(best(tuner)) > 0.9


def test_a_gap_is_met_few_times_and_the_run_ends_near_its_edge():
    tuner = Tuner(**BOX)
    trials = drive(tuner, lambda s: 3 * corner(s), hazard=lambda s: "z_dive" * (s["bias_mV"] < 100))
    assert sum(bool(trial["hazard"]) for trial in trials) <= 3
    assert 100 <= best(tuner)["bias_mV"] < 125


def test_a_crash_ends_the_run_and_its_region_is_never_recommended():
    tuner = Tuner(**BOX)
    drive(tuner, corner, trials=10)
    tuner.ingest([{"bias_mV": 20, "setpoint_pA": 2000, "hazard": "crash"}])
    assert tuner.stop_reason == "the tip crashed"
    assert resistance(best(tuner)) > 20


def test_stops_when_every_setting_is_forbidden():
    tuner = Tuner((100, 110), (100, 110))
    drive(tuner, corner, hazard=lambda setting: "unstable")
    assert "forbidden" in tuner.stop_reason
    assert tuner.get_best_points() == []


@pytest.mark.parametrize("scale", [0, 3])
def test_gives_up_if_no_signal_ever_shows(scale):
    tuner = Tuner(**BOX)
    trials = drive(tuner, lambda setting: 0, scale=scale)
    assert "no signal" in tuner.stop_reason
    assert tuner.confidence == 0
    assert max(trial["effort"] for trial in trials) == 1
    assert sum(trial["effort"] for trial in trials) < 5


def test_faint_scores_get_longer_scans():
    def mean_effort(height):
        return np.mean(
            [t["effort"] for t in drive(Tuner(**BOX), lambda s: height * hill(width=1.5)(s))][-10:]
        )

    assert mean_effort(0.2) > 1.5 * mean_effort(4)


@pytest.mark.parametrize(("bias_mV", "sign"), [((10, 510), -1), ((-510, 510), 1)])
def test_finds_the_better_polarity(bias_mV, sign):
    tuner = Tuner(bias_mV, (50, 2000), both_polarities=True)

    def quality(setting):
        return hill(150, 900)(setting) if setting["bias_mV"] * sign > 0 else 0.6 * hill(40, 400)(setting)

    assert min(abs(trial["bias_mV"]) for trial in drive(tuner, quality)) >= 10
    assert quality(best(tuner)) > 0.9


def test_tunes_further_axes():
    tuner = Tuner(**BOX, axes={"gain": (5, 500), "x": (-1, 1)}, start={"gain": 10, "x": -0.5})

    def quality(s):
        return hill(width=1.2)(s) * np.exp(-(np.log(s["gain"] / 100) ** 2) / 4 - (s["x"] - 0.4) ** 2)

    trials = drive(tuner, quality)
    assert (trials[0]["gain"], trials[0]["x"]) == (10, -0.5)
    assert quality(best(tuner)) > 0.88


def test_history_leads_to_the_best_sooner():
    quality = hill(25, 150, width=0.4)
    history = drive(Tuner(**BOX), quality, scale=50)
    warm, cold = Tuner(**BOX, history=history), Tuner(**BOX)
    for tuner in (warm, cold):
        drive(tuner, quality, trials=5)
    assert quality(best(warm)) > 0.85 > quality(best(cold))


def test_stale_history_does_not_mislead():
    old, new = hill(25, 150, width=0.5), hill(200, 1200, width=0.6)
    tuner = Tuner(**BOX, history=drive(Tuner(**BOX), old, scale=50))
    drive(tuner, lambda setting: max(0.6 * old(setting), new(setting)))
    assert new(best(tuner)) > 0.9


def test_a_demand_for_less_ends_sooner():
    brief = drive(Tuner(**BOX, policy=Auto(confidence=0.5)), corner)
    assert len(brief) < len(drive(Tuner(**BOX), corner))
    assert frames(drive(Tuner(**BOX, policy=Auto(least_frames=2)), corner)) >= 2


@pytest.mark.parametrize("center", [(30, 200), (220, 900), (200, 110)])
def test_finds_a_small_island_from_a_start_where_nothing_shows(center):
    tuner, quality = Tuner(**BOX), hill(*center, width=0.35)
    drive(tuner, quality)
    assert quality(best(tuner)) > 0.88


def test_crosses_a_band_of_bias_that_the_limits_exclude():
    tuner = Tuner(**BOX, allowed=lambda bias, setpoint: (bias < 60) | (bias > 400))
    drive(tuner, hill(30, 500))
    assert hill(30, 500)(best(tuner)) > 0.9


def test_ends_although_a_region_never_gives_a_frame():
    tuner = Tuner(**BOX)
    drive(tuner, lambda setting: hill()(setting) if setting["bias_mV"] > 25 else np.nan)
    assert hill()(best(tuner)) > 0.9
