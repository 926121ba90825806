"""What a report says. test_browser.py checks how it looks."""

import re
from copy import copy
from dataclasses import replace

import pytest

from bluesky_autostm.cli import main
from bluesky_autostm.model import Notice, Result
from bluesky_autostm.views import report, write_report
from bluesky_autostm.views.report import gallery, optimizer, record
from tests.views.reports import MARKUP, text_of


def test_a_tuning_leads_with_the_outcome_and_the_images_and_shows_every_trial(reports):
    tuned = reports("tune")
    result, trials = tuned.run.result, tuned.run.trials
    outcome = tuned.text[: tuned.text.index("Before:")]
    for fact in (f"{result.bias_mV:.4g} mV", f"{result.score:.2f}", result.reason[1:], "Microscope time"):
        assert fact in outcome
    shown = [section.name for section in tuned.sections if section.has_body]
    assert shown == ["images", "defects", "atoms", "optimizer", "trials", "record"]
    assert tuned.page.count('alt="Image of trial') == len(trials)
    assert all(trial.diagnosis in tuned.text for trial in trials)
    assert set(re.findall(r'<\w+ [^>]*(?:src|href)="(\w+):', tuned.page)) == {"data"}


def test_the_counts_of_trials_add_up(reports):
    assert "It took 5 trials" in (text := reports("tune").text)
    assert "6 trials: 5 to search, 1 to confirm" in text


def test_terms_are_explained_where_they_are_used_and_only_there(reports):
    tuned, counted = (set(re.findall(r"<dfn>(.*?)\.</dfn>", reports(n).page)) for n in ("tune", "count"))
    assert {"Score", "GP", "Short scan", "Forbidden"} <= tuned
    assert "Score" in counted
    assert not counted & {"GP", "Forbidden", "UCB"}


def test_arguments_and_limits_are_in_words_with_their_units(reports):
    text = reports("tune").text
    for words in ("bias 10 to 510 mV", "ramp 1000 mV/s ramp 10000 pA/s", "budget not set", "warm start no"):
        assert words in text
    assert not re.search(r'[{}\[\]]|"\w+":|null|None|\bnan\b', text)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("track", "Final setting"),
        ("count", "these were computed for this report"),
        ("killed", "Unfinished No end is recorded"),
        ("failed", "Failed The IOC is gone."),
        ("failed", "No image is stored"),
        ("crash", "CHECK THE MICROSCOPE; the tip crashed"),
        ("crash", "Crashed in trial 2 12.5 mV, 50 pA"),
        ("crash", "1 pulse, 1 hazard"),
        ("crash", MARKUP),
    ],
)
def test_other_runs_and_endings_say_what_happened(reports, name, words):
    assert words in reports(name).text


@pytest.mark.parametrize(
    ("bias_mV", "setpoint_pA", "gain", "words"),
    [
        (100, 300, 50, ""),
        (500, 300, 50, "bias, 500 mV, is at the high end .* A wider range may"),
        (-10.2, 300, 50, "bias, -10.2 mV, is at the low end .* The limits allow no more"),
        (100, 1000, 50, "setpoint, 1000 pA, is at the high end .* 50 to 1000 pA. The limits"),
        (100, 300, 20.5, "gain, 20.5, is at the low end"),
        (16, 780, 50, "lowest junction resistance"),
    ],
)
def test_a_best_setting_at_an_edge_is_pointed_out(bias_mV, setpoint_pA, gain, words):
    start = {
        "plan_args": {"bias_mV": [10, 510], "setpoint_pA": [50, 2000], "axes": {"gain": [20, 100]}},
        "limits": {"bias_mV": [10, 2000], "setpoint_pA": [5, 1000], "min_resistance_MOhm": 20},
    }
    best = Result(outcome="success", reason="", bias_mV=bias_mV, setpoint_pA=setpoint_pA, axes={"gain": gain})
    said = list(optimizer.edges(best, start))
    assert len(said) == bool(words)
    assert re.search(words, "".join(said))


def test_a_long_run_pictures_a_spread_with_its_hazards_and_sums_up_the_rest(reports, monkeypatch):
    monkeypatch.setattr(gallery, "MOST_CARDS", 6)
    run = copy(reports("track").run)
    run.trials = run.scored = [
        replace(run.trials[n // 4000], number=n + 1, hazard="unstable" * (n == 76), tip_epoch=n // 7000)
        for n in range(10_000)
    ]
    run.notices = [Notice(kind="info", message=f"No. {n}.", microscope_time_s=n) for n in range(5000)]
    (section,) = gallery.trials(run)
    assert [card.title for card in section.panels] == [f"Trial {n}" for n in (1, 77, 5001, 10_000)]
    spans = [[int(end) for end in row[0].split(" to ")] for row in section.tables[0].rows]
    assert [number for first, last in spans for number in range(first, last + 1)] == list(range(1, 10_001))
    assert 7001 in dict(spans)
    assert section.tables[0].rows[0][-1] == "1 unstable"
    text = text_of(report.render(run, [section, *record.record(run)]))
    assert "4,970 more notices" in text
    assert len(text) < 10_000


def test_a_section_that_fails_is_named_at_the_top_and_the_rest_is_written(reports, tmp_path, monkeypatch):
    def odd_stream(run):
        raise ValueError("no such key")

    monkeypatch.setattr(report, "DETAILS", [odd_stream, record.record])
    text = text_of(write_report(reports("failed").run, tmp_path / "new" / "report.html").read_text())
    assert re.search('"odd stream" could not be made: no such key.*Microscope time.*Arguments', text)


def test_the_command_finds_a_run_or_says_what_there_is(simulated, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report, "sections", lambda run: [*record.record(run)])
    uid = simulated[4].start["uid"]
    assert main(["report", str(simulated.folder), "-2"]) == 0
    assert uid in (tmp_path / f"report-{uid[:8]}.html").read_text()
    assert main(["report", str(simulated.folder), "99"]) == 1
    assert main(["report", "typo"]) == 1
    assert re.search(f"no run 99.*{uid[:8]}.*\n.*no catalog in", capsys.readouterr().err)

    (tmp_path / "catalog").symlink_to(simulated.folder)  # as in the demo's folder
    assert main(["report", str(tmp_path), "-2", "-o", "a.html"]) == 0
    assert uid in (tmp_path / "a.html").read_text()
