import signal
import subprocess
import sys

import pytest

from bluesky_autostm import StoredRun, open_catalog
from bluesky_autostm.cli import main
from harness.bench import small, untouched
from sim_ioc import SimulatedIOC, make_instrument
from sim_ioc.nanonis import serve

RANGES = ["--bias-mV", "300", "1000", "--setpoint-pA", "10", "200"]


@pytest.fixture(params=["epics", "nanonis"])
def served(request):
    """An instrument, and the options that reach it."""
    instrument = make_instrument(small("oxide"))
    if request.param == "epics":
        with SimulatedIOC(instrument) as ioc:
            yield instrument, ["--epics", ioc.prefix]
    else:
        with serve(instrument, port=0) as server:
            yield instrument, ["--nanonis", server.address]


def test_the_demo_tunes_graphene_and_leaves_a_catalog_and_a_report(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path)]) == 0
    result = StoredRun(open_catalog(tmp_path / "catalog")[-1]).result
    assert result.score > 3 * result.start_score
    assert result.bias_mV / result.setpoint_pA < 0.02
    assert "Microscope time" in capsys.readouterr().out
    assert all((tmp_path / name).stat().st_size > 10_000 for name in ("report.html", "summary.png"))


def test_tune_keeps_to_the_limits_in_a_file(served, tmp_path):
    instrument, address = served
    (tmp_path / "limits.toml").write_text("min_resistance_MOhm = 4000\n")
    files = ["--limits", str(tmp_path / "limits.toml"), "--catalog", str(tmp_path / "data")]
    assert main(["tune", *address, *RANGES, *files, "--budget-s", "80"]) == 0
    run = StoredRun(open_catalog(tmp_path / "data")[-1])
    assert min(1e3 * trial.bias_mV / trial.setpoint_pA for trial in run.trials) >= 3999
    assert instrument.status().bias_mV == pytest.approx(run.result.bias_mV)


def test_a_dry_run_moves_and_writes_nothing(served, tmp_path, capsys):
    instrument, address = served
    before = untouched(instrument)
    assert main(["tune", *address, *RANGES, "--catalog", str(tmp_path / "data"), "--dry-run"]) == 0
    assert "300 to 1000 mV" in capsys.readouterr().out
    assert untouched(instrument) == before
    assert not (tmp_path / "data").exists()


def test_sigterm_stops_the_scan_and_restores_the_setting(tmp_path):
    instrument = make_instrument(small("oxide"), speedup=5)
    with SimulatedIOC(instrument) as ioc:
        command = ["-m", "bluesky_autostm.cli", "tune", "--epics", ioc.prefix, *RANGES, "--catalog", tmp_path]
        with subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE, text=True) as process:
            next(line for line in process.stdout if line.startswith("   2 "))
            process.send_signal(signal.SIGTERM)
            process.communicate(timeout=120)
    now = instrument.status()
    assert process.returncode != 0
    assert (now.scanning, now.feedback, now.bias_mV, now.setpoint_pA) == (False, True, 1000, 10)
