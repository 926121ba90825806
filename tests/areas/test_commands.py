import pytest

from bluesky_autostm.cli import main
from harness.bench import untouched
from sim_ioc import SimulatedIOC, make_instrument

NIGHT = ["--bias-mV", "300", "700", "--setpoint-pA", "50", "500", "--sweep-mV", "500", "-500"]


@pytest.fixture(scope="module")
def ioc():
    with SimulatedIOC(make_instrument("landscape")) as served:
        yield served


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        (["find-area", "--overview-nm", "100"], ["Overviews   100 nm at", "500 mV and 50 pA"]),
        (["explore", *NIGHT, "--hours", "9", "--goal", "20"], ["after 9.0 h", "20 good", "a bad tip ends"]),
        (["explore", *NIGHT, "--goal", "5", "--conditioning", "--max-pulses", "7"], ["12.0 h", "up to 7,"]),
    ],
)
def test_a_dry_run_describes_the_plan_and_moves_nothing(ioc, tmp_path, capsys, words, shown):
    before = untouched(ioc.instrument)
    assert main([*words, "--epics", ioc.prefix, "--catalog", str(tmp_path / "data"), "--dry-run"]) == 0
    printed = capsys.readouterr().out
    assert [text for text in shown if text not in printed] == []
    assert untouched(ioc.instrument) == before and not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    ("words", "cure"),
    [
        (["explore", "--epics", "X:", *NIGHT], "--hours 12"),
        (["explore", "--epics", "X:", "--hours", "1"], "--bias-mV"),
        (["explore", "--epics", "X:", *NIGHT, "--hours", "1", "--max-pulses", "3"], "Add --conditioning"),
        (["check", "--epics", "X:", "--bias-on", "tip"], "Only --nanonis takes --bias-on"),
        (["demo", "--explore", "--sample", "oxide"], "only --out and --seed"),
    ],
)
def test_mistakes_get_their_cure(capsys, words, cure):
    assert main(words) == 1
    assert cure in capsys.readouterr().err
