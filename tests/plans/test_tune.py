import math
import subprocess
import sys
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from bluesky import plans as bp
from bluesky.callbacks.best_effort import BestEffortCallback
from databroker.queries import Key
from ophyd.sim import SynAxis

from bluesky_autostm import QualityCallback, StoredRun, catalog_writer, tune
from bluesky_autostm.analysis.frames import lattice_of
from bluesky_autostm.objectives import LatticeScore
from bluesky_autostm.optimization import BetaAnnealing, EiUcb
from harness.bench import bench, small, untouched
from harness.real_scans import arrays
from ophyd_devices.stm import Limits
from sim_ioc.physics import Environment, TrueQuality, sample_from_image

QUIET = {"verbose": False, "decompose": False}
STEADY = Environment(tip_changes_per_hour=0)


def test_tune_stores_everything_and_ends_at_the_best_setting(wired, catalog):
    wired.engine.subscribe(catalog_writer(catalog))
    scan = wired.stm.scan.settings()
    wired.engine(tune(wired.stm, **wired.box, max_trials=4, sample="A", tip="W", md={"shift": "night"}))

    run = StoredRun(catalog[-1])
    result = run.result
    assert result.outcome == "success"
    assert result.score > 3 * result.start_score
    assert wired.setting == pytest.approx((result.bias_mV, result.setpoint_pA), rel=1e-4)
    assert wired.stm.scan.settings() == scan
    assert not wired.instrument.violations
    assert (run.start["sample"], run.start["policy"], run.start["shift"]) == ("A", "auto", "night")
    assert [len(catalog.search(Key("stop.result.score") > share * result.score)) for share in (0.9, 1.1)] == [
        1,
        0,
    ]
    for trial in run.trials:
        assert run.frame(trial.stream, trial.index).bias_mV == pytest.approx(trial.bias_mV, rel=1e-4)
    assert (run.trials[-1].role, run.trials[-1].stream) == ("confirm", "primary")
    assert len(run.atoms()) == pytest.approx((7 / 0.543) ** 2, rel=0.15)


@pytest.mark.parametrize(
    ("policy", "scan_id"), [("ei_ucb", "cu111-createc-1"), ("beta_annealing", "hopg-nid-1")]
)
def test_published_policies_improve_the_image_of_a_real_surface(scans, scan_id, policy):
    sample = sample_from_image(*arrays(scan_id)[:2])
    sample = replace(sample, raster=replace(sample.raster, pixels=128, lines=128))
    with bench(sample=sample, environment=STEADY) as rig:
        rig.engine(tune(rig.stm, **rig.box, policy=policy, max_trials=12, **QUIET))
        assert rig.run.result.outcome == "success"
        assert rig.run.result.score > max(1.5 * rig.run.result.start_score, 1)


def test_the_hum_in_a_real_scan_is_not_tuned_on(scans):
    sample = sample_from_image(*arrays("si111-7x7-sxm-1")[:2])
    with bench(sample=sample, environment=STEADY) as rig:
        rig.engine(tune(rig.stm, **rig.box, max_trials=5, **QUIET))
    spacings_nm = [lattice_of(trial).constants_nm[0] for trial in rig.run.trials if trial.has_lattice]
    assert min(spacings_nm) > 2  # the 7x7 cell; the hum's pattern is far finer


def test_each_trial_records_its_acquisition_and_parameter(lab):
    box = {"bias_mV": (300, 1000), "setpoint_pA": (10, 200)}
    lab.engine(tune(lab.stm, **box, policy=EiUcb(switch=3, ucb_trials=2), **QUIET))
    assert [trial.acquisition for trial in lab.run.trials] == ["start", "ei", "ei", "ucb", "ucb", ""]
    lab.engine(tune(lab.stm, **box, policy=BetaAnnealing(beta=8, decay=0.5, final_beta=1), **QUIET))
    betas = [trial.acquisition_parameter for trial in lab.run.trials if trial.acquisition == "ucb"]
    assert betas[1] == betas[0] / 2


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"bias_mV": (510, 10)}, "bias_mV"),
        ({"bias_mV": (math.nan, 510)}, "bias_mV"),
        ({"bias_mV": (0.01, 0.51)}, "volts"),
        ({"setpoint_pA": (5e-11, 2e-9)}, "pA"),
        ({"bias_mV": (3000, 4000)}, "limits"),
        ({"bias_mV": None}, "ranges"),
        ({"policy": "greedy"}, "auto"),
        ({"objective": "beauty"}, "bragg_pm"),
        ({"start": {"bias_mV": 10, "setpoint_pA": 500}}, "MOhm"),
        ({"budget_s": 5}, "budget_s"),
        ({"budget_s": math.nan}, "budget_s"),
        ({"axes": {"speed": (10, 1e6)}}, "max_speed"),
        ({"axes": {"color": (0, 1)}}, "axis"),
        ({"conditioning": {"max_mV": 9000}}, "max_pulse_mV"),
        ({"conditioning": "yes"}, "True"),
        ({"max_trials": 3.0}, "whole number"),
        ({"conditioning": {"max_pulses": 5.0}}, "whole number"),
        ({"start": (500, 50)}, "bias_mV"),
        ({"axes": {"speed": 50}}, "lowest"),
        ({"resume": True}, "uid"),
        ({"warm_start": True}, "material"),
        ({"resume": "0123abcd"}, "catalog="),
        ({"notify": "nonsense"}, "Apprise"),
        ({"md": {"limits": "none"}}, "limits"),
    ],
)
def test_bad_arguments_are_refused_before_anything_moves(lab, arguments, words):
    before = untouched(lab.instrument)
    with pytest.raises(ValueError, match=words):
        lab.engine(tune(lab.stm, **lab.box | arguments))
    assert untouched(lab.instrument) == before
    assert not lab.run.metadata


def test_only_the_allowed_part_of_the_box_is_searched_and_the_run_says_so():
    with bench(sample=small("graphene"), limits=Limits(min_resistance_MOhm=50)) as rig:
        rig.engine(tune(rig.stm, **rig.box, max_trials=10, **QUIET))
        assert "The limits allow" in rig.run.notices[0].message
        assert all(1e3 * trial.bias_mV / trial.setpoint_pA >= 49.999 for trial in rig.run.trials)


def test_without_a_lattice_it_says_so_and_goes_back_to_the_start():
    with bench(sample=small("terraces")) as rig:
        start = rig.setting
        rig.engine(tune(rig.stm, **rig.box, **QUIET))
        assert rig.run.result.outcome == "no_lattice"
        assert rig.setting == start


def test_an_unknown_gap_is_found_without_a_crash():
    with bench(sample=small("gapped"), environment=STEADY) as rig:
        rig.engine(tune(rig.stm, **rig.box, policy="ei_ucb", **QUIET))
        assert "z_dive" in [trial.hazard for trial in rig.run.trials]
        assert rig.run.result.outcome == "success"
        assert not rig.scope.crashed


@pytest.mark.parametrize("policy", ["auto", "ei_ucb"])
def test_the_budget_is_kept_and_includes_the_confirming_frame(lab, policy):
    budget_s = (1.8 if policy == "auto" else 4) * lab.stm.scan.settings().duration_s
    began_s = lab.scope.time_s
    lab.engine(tune(lab.stm, **lab.box, policy=policy, budget_s=budget_s, **QUIET))
    assert lab.scope.time_s - began_s <= budget_s
    assert "budget" in lab.run.result.reason
    assert lab.run.trials[-1].role == "confirm"


def test_the_other_polarity_is_reached_safely_and_searched_alone(lab):
    lab.engine(tune(lab.stm, (-1000, -200), (10, 200), max_trials=4, **QUIET))
    assert all(trial.bias_mV < 0 for trial in lab.run.trials)
    assert lab.scope.bias_mV < 0
    assert not lab.instrument.violations


def test_further_axes_end_at_their_best_values(lab):
    motor = SynAxis(name="magnet")
    axes = {"speed": (30, 120), "gain": (40, 160), motor: (0, 1)}
    lab.engine(tune(lab.stm, (300, 1000), (10, 200), axes=axes, max_trials=8, **QUIET))
    positions = {"speed": lab.stm.scan.speed.get(), "gain": lab.scope.gain, "magnet": motor.position}
    assert lab.run.result.axes == pytest.approx(positions)
    assert len({trial.axes["speed"] for trial in lab.run.trials}) > 1


def test_a_users_objective_is_what_is_maximized(lab):
    def near_600_mV(frame, quality):
        return 10 / (1 + (np.log(frame.bias_mV / 600) / 0.4) ** 2), 0.05

    lab.engine(tune(lab.stm, (300, 1000), (50, 200), objective=near_600_mV, **QUIET))
    assert lab.scope.bias_mV == pytest.approx(600, rel=0.15)


def test_another_optimizer_is_kept_out_of_a_gap():
    class Stubborn:
        asked = 0

        def suggest(self, num_points):
            self.asked += 1
            return [{"_id": self.asked, "bias_mV": 600 if self.asked % 3 == 1 else 120, "setpoint_pA": 100}]

        def ingest(self, outcomes):
            pass

        def get_best_points(self):
            return [(2, {"bias_mV": 120, "setpoint_pA": 100}, {})]

    with bench(sample=small("gapped"), environment=STEADY) as rig:
        rig.engine(tune(rig.stm, optimizer=Stubborn(), max_trials=5, **QUIET))
        assert [trial.hazard for trial in rig.run.trials].count("z_dive") == 1
        assert rig.setting == pytest.approx((600, 100))


def test_the_published_objective_can_be_maximized(lab):
    lab.engine(tune(lab.stm, (300, 1000), (10, 200), objective="bragg_pm", max_trials=4, **QUIET))
    assert all(trial.objective == trial.bragg_pm > 0 for trial in lab.run.trials)


def test_a_warm_start_begins_near_the_earlier_best(lab, catalog):
    start = lab.setting
    lab.engine(tune(lab.stm, **lab.box, material="SrVO3", max_trials=6, **QUIET), catalog_writer(catalog))
    best = lab.run.result.score
    lab.stm.junction.put(start)
    lab.engine(
        tune(lab.stm, **lab.box, material="SrVO3", catalog=catalog, warm_start=True, max_trials=4, **QUIET)
    )
    assert lab.run.result.score > 0.75 * best
    assert "earlier_best" in [trial.acquisition for trial in lab.run.trials]


def test_the_callback_gives_a_count_and_its_replay_the_same_scores(lab, catalog):
    live, replayed = QualityCallback(), QualityCallback()
    lab.engine.subscribe(catalog_writer(catalog))
    lab.stm.junction.put((300, 150))
    lab.engine(bp.count([lab.stm], 3), live)
    for name, doc in catalog[-1].documents():
        replayed(name, doc)
    assert [scored.index for scored in live.results] == [0, 1, 2]
    assert all(scored.quality.has_lattice for scored in live.results)
    assert [s.quality.score for s in replayed.results] == pytest.approx(
        [s.quality.score for s in live.results]
    )


def test_the_terminal_gets_a_line_a_trial_and_a_summary(lab, capsys):
    lab.engine(tune(lab.stm, **lab.box, max_trials=3, decompose=False))
    printed = capsys.readouterr().out
    assert printed.count(" ± ") == len(lab.run.trials)
    assert all(words in printed for words in ("Start: 1000 mV", "Best: ", "Microscope time: "))


@pytest.mark.parametrize("policy", ["auto", "ei_ucb"])
def test_best_effort_callback_tabulates_the_frames_and_plots_the_scores(lab, capsys, policy):
    best_effort = BestEffortCallback()
    lab.at_trial(1, lambda: lab.instrument.inject("nan_frame"))
    lab.engine(tune(lab.stm, (300, 1000), (10, 200), policy=policy, max_trials=4, **QUIET), best_effort)
    assert "stm_setpoint" in capsys.readouterr().out
    assert "score" in [axes.get_ylabel() for number in plt.get_fignums() for axes in plt.figure(number).axes]
    plt.close("all")


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, bluesky_autostm; sys.exit(bool({'torch', 'tiled', 'matplotlib'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_small_scans_that_cannot_show_the_signal_are_given_up(lab):
    class BlindInStrips(LatticeScore):
        def measure(self, frame, quality):
            return replace(
                super().measure(frame, quality), **{"has_signal": False} if len(frame.z_pm) < 16 else {}
            )

    truth = TrueQuality(lab.scope)
    lab.engine(
        tune(lab.stm, **lab.box, objective=BlindInStrips(), max_trials=20, decompose=False, verbose=False)
    )
    efforts = [trial.effort for trial in lab.run.trials]
    assert min(efforts) < 1 / 20 < min(efforts[-6:])
    assert truth.share(*lab.setting) > 0.7
