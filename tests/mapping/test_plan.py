"""`map_spectra` on the simulator, with drift, and into a catalog on disk."""

from dataclasses import replace

import numpy as np
import pytest

from bluesky_autostm import catalog_writer, map_spectra, open_catalog
from bluesky_autostm.catalog import StoredRun
from bluesky_autostm.cli import main
from bluesky_autostm.model import Sweep
from harness.bench import bench, small, untouched
from harness.in_memory import MemoryRun
from harness.map_truth import MapWatcher
from sim_ioc import SimulatedIOC, make_instrument
from sim_ioc.physics import Environment

SWEEP = Sweep(bias_mV=(500, -500), points=41, lockin_mV=15)
PIXELS = (32, 24)


def drifting():
    environment = Environment(drift_nm_per_min=0.1, tip_changes_per_hour=0.0)
    return bench(sample=small("dopants"), environment=environment)


def after_spectrum(rig, number, action):
    def watch(name, doc):
        if "position_error_nm" in doc["data"] and doc["data"].get("number") == number:
            action()

    return rig.engine.subscribe(watch, "event")


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    """A map that is cut short after 20 spectra, and the run that carries it on."""
    catalog = open_catalog(tmp_path_factory.mktemp("maps") / "catalog")
    with drifting() as rig:
        listening = rig.engine.subscribe(first := MemoryRun())
        watcher, token = MapWatcher(rig), after_spectrum(rig, 20, lambda: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            watcher.run(SWEEP, PIXELS)
        rig.engine.unsubscribe(listening)
        rig.engine.subscribe(catalog_writer(catalog))
        rig.engine.unsubscribe(token)
        rig.instrument.dwell(300)
        result = watcher.run(resume=first, target_error=0.35)
        yield StoredRun(first), StoredRun(catalog[result.uid]), result, watcher.error(SWEEP)
    catalog.context.close()


def test_a_resumed_map_is_in_register_and_measures_no_place_twice(resumed):
    first, second, result, error = resumed
    assert result.outcome == "success"
    assert error < 0.35
    before, after = first.spectral_map(), second.spectral_map()
    assert before.outcome == "unfinished"
    assert 8 < before.measured.sum() < after.measured.sum() < 0.2 * after.measured.size
    assert after.measured.values[before.measured.values].all()
    assert not np.isin(second.spectra().target, np.flatnonzero(before.measured)).any()


def test_measured_and_predicted_values_are_stored_apart(resumed):
    stored = resumed[1].spectral_map()
    assert stored.predicted_didv_nS.shape == (24, 32, 41)
    assert np.isfinite(stored.predicted_didv_nS).all()
    assert (stored.predicted_sd_nS > 0).all()
    assert (stored.measured_didv_nS.notnull().all("bias_mV") == stored.measured).all()
    assert resumed[1].rows("map_previews")


def test_a_new_tip_begins_the_map_anew_and_the_budget_holds():
    with drifting() as rig:

        def change_tip():
            states = replace(rig.scope.tip.states, resonances=((150.0, 50.0, 2.0),))
            rig.scope.tip = replace(rig.scope.tip, states=states)

        after_spectrum(rig, 8, change_tip)
        watcher, budget_s = MapWatcher(rig), rig.instrument.raster.duration_s * 1.1 + 80
        result = watcher.run(SWEEP, PIXELS, budget_s=budget_s, quantity=150, goal="maximum")
        assert rig.instrument.time_s <= budget_s
    verdicts = [row for row in rig.run.streams["verdicts"] if row["role"] == "point" and row["is_good"]]
    assert result.outcome == "inconclusive"
    assert watcher.stored.tip_epoch == 1
    assert set(np.flatnonzero(watcher.stored.measured)) == {v["target"] for v in verdicts if v["tip_epoch"]}
    assert result.found["largest"] == np.nanmax(watcher.stored.measured_quantity)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"pixels": (64, 0.5)}, "columns, rows"),
        ({"pixels": 2000}, "512 x 512"),
        ({"target_error": "25%"}, "such as 0.25"),
        ({"quantity": "gap"}, "gap_mV"),
        ({"quantity": 900}, "from -500 to 500 mV"),
        ({"goal": "maximum"}, "needs a quantity"),
        ({"budget_s": 20}, "Allow more seconds"),
    ],
)
def test_a_bad_argument_is_refused_before_anything_moves(options, words):
    with drifting() as rig:
        before = untouched(rig.instrument)
        with pytest.raises(ValueError, match=words):
            rig.engine(map_spectra(rig.stm, SWEEP, **options))
        assert untouched(rig.instrument) == before


def test_the_command_describes_a_dry_run(capsys):
    with SimulatedIOC(make_instrument(small("dopants"))) as ioc:
        options = ["--sweep-mV", "-500", "500", "--pixels", "48", "32", "--quantity", "150", "--dry-run"]
        assert main(["map", "--epics", ioc.prefix, *options]) == 0
    assert "48 x 32 places" in capsys.readouterr().out
