import math
from dataclasses import replace

import pytest

from bluesky_autostm import Conditioning, condition_tip, track, tune
from harness.bench import bench, small
from sim_ioc.physics import Environment

QUIET = {"verbose": False, "decompose": False}
STEADY = Environment(tip_changes_per_hour=0)


def record_pulses(rig):
    """Return a list that gets each pulse's bias, and its distance from the imaged area."""
    pulses, pulse = [], rig.instrument.pulse

    def spy(bias_mV, duration_s):
        pulses.append(
            (bias_mV, math.hypot(rig.instrument.raster.center_x_nm, rig.instrument.raster.center_y_nm))
        )
        pulse(bias_mV, duration_s)

    rig.instrument.pulse = spy
    return pulses


def blunten(rig):
    rig.scope.tip = replace(rig.scope.tip, radius_nm=1.2)


@pytest.mark.parametrize("kind", ["epics", "nanonis"])
def test_a_blunt_tip_is_pulsed_gently_first_and_far_away_until_it_is_good(kind):
    with bench(kind, small("oxide"), tip="blunt", environment=STEADY) as rig:
        rig.stm.junction.put((300, 150))
        pulses, scan = record_pulses(rig), rig.stm.scan.settings()
        rig.engine(condition_tip(rig.stm, verbose=False))
        sizes_mV = [abs(bias_mV) for bias_mV, _ in pulses]
        assert (rig.run.result.outcome, rig.scope.tip.radius_nm < 0.3) == ("success", True)
        assert sizes_mV == sorted(sizes_mV)
        assert sizes_mV[0] == pytest.approx(2500)
        assert min(distance_nm for _, distance_nm in pulses) > 100
        assert rig.stm.scan.settings() == scan
        assert rig.setting == pytest.approx((300, 150))
        assert not rig.instrument.violations


@pytest.mark.parametrize("sample", ["graphene", "oxide"])
def test_a_good_tip_at_a_poor_setting_is_not_pulsed(sample):
    with bench(sample=sample, environment=STEADY) as rig:
        pulses = record_pulses(rig)
        rig.engine(condition_tip(rig.stm, verbose=False))
        assert rig.run.trials[0].score < Conditioning().good_score
        assert (rig.run.result.outcome, pulses) == ("success", [])


@pytest.mark.parametrize(
    ("bound", "words"), [({"max_pulses": 3}, "3 pulses"), ({"max_time_s": 100}, "no time")]
)
def test_conditioning_is_bounded(bound, words):
    too_weak = {"first_mV": 500, "max_mV": 800}
    with bench(sample=small("oxide"), tip="blunt", environment=STEADY) as rig:
        rig.stm.junction.put((300, 150))
        pulses = record_pulses(rig)
        rig.engine(condition_tip(rig.stm, too_weak | bound, verbose=False))
        assert words in rig.run.result.reason
        assert 1 <= len(pulses) <= 4  # a round takes some 25 s
        assert max(abs(bias_mV) for bias_mV, _ in pulses) <= 800


@pytest.mark.parametrize("conditioning", [False, True])
def test_a_tip_that_turns_blunt_unseen_is_caught_and_pulsed_only_by_consent(conditioning):
    with bench(sample=small("oxide"), environment=STEADY) as rig:
        start, pulses = rig.setting, record_pulses(rig)
        rig.at_trial(5, lambda: blunten(rig))
        rig.engine(tune(rig.stm, **rig.box, conditioning=conditioning, **QUIET))
        result = rig.run.result
        assert result.tip_changes >= 1
        assert bool(pulses) == conditioning
        if conditioning:
            assert (result.outcome, result.score > 3) == ("success", True)
        else:
            assert (result.outcome, rig.setting) == ("needs_conditioning", start)
            assert "conditioning=True" in result.reason


@pytest.mark.parametrize("max_trials", [1, 2, 3])
def test_a_search_that_was_cut_short_does_not_blame_the_tip(max_trials):
    with bench(environment=STEADY) as rig:
        rig.engine(tune(rig.stm, **rig.box, conditioning=True, max_trials=max_trials, **QUIET))
        assert rig.run.result.pulses == 0


def test_a_frame_too_coarse_for_atoms_does_not_blame_the_tip():
    with bench(sample=small("graphene"), environment=STEADY) as rig:
        rig.stm.scan.size.put((50, 50))
        rig.stm.scan.speed.put(200)
        with pytest.raises(ValueError, match="Shrink the frame"):
            rig.engine(condition_tip(rig.stm))
        rig.engine(track(rig.stm, frames=3, conditioning=True, verbose=False))
        assert (rig.run.result.outcome, rig.run.result.pulses) == ("success", 0)
        rig.engine(tune(rig.stm, **rig.box, conditioning=True, **QUIET))
        assert rig.run.result.pulses == 0


@pytest.mark.parametrize(
    "flaw", [{"second_weight": 0.8, "second_offset_nm": (1.5, 1.0)}, {"hop_pm": 60, "hops_Hz": 20}]
)
def test_a_double_or_unstable_tip_is_mended(flaw):
    with bench(sample="gapped", environment=STEADY) as rig:
        rig.scope.tip = replace(rig.scope.tip, **flaw)
        rig.engine(tune(rig.stm, **rig.box, conditioning=True, **QUIET))
        assert rig.run.result.outcome == "success"
        assert rig.run.result.pulses > 0
        assert rig.run.result.score > 3
