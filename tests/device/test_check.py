from dataclasses import replace

import pytest

from bluesky_autostm.cli import main
from sim_ioc import SimulatedIOC, make_instrument
from sim_ioc.nanonis import serve


@pytest.mark.parametrize("option", ["--epics", "--nanonis"])
def test_a_check_measures_the_junction_only_when_allowed(option, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    instrument = make_instrument(lab="air")
    with (SimulatedIOC if option == "--epics" else serve)(instrument) as server:
        command = ["check", option, server.prefix if option == "--epics" else server.address]
        assert main(command) == 0
        assert "barrier" not in capsys.readouterr().out
        assert main([*command, "--measure"]) == 0
        assert "as in air" in capsys.readouterr().out
        assert instrument.status().setpoint_pA == pytest.approx(50)
        instrument.withdraw()
        assert main([*command, "--measure"]) == 1
        assert "Nothing, because of the errors" in capsys.readouterr().out


def test_a_check_finds_a_z_of_the_wrong_sign(capsys):
    instrument = make_instrument()
    status = instrument.status
    instrument.status = lambda: replace(status(), z_pm=-status().z_pm)
    with SimulatedIOC(instrument) as ioc:
        assert main(["check", "--epics", ioc.prefix, "--measure"]) == 1
    assert "wrong sign" in capsys.readouterr().out
