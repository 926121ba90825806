"""What a report says. test_browser.py checks how it looks."""

import re
from copy import copy
from dataclasses import replace

import pytest

from bluesky_autostm.catalog import catalog_writer, read_night
from bluesky_autostm.cli import main
from bluesky_autostm.model import Notice, Result
from bluesky_autostm.views import report, write_report
from bluesky_autostm.views.report import gallery, optimizer, record
from harness.documents import Run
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


@pytest.mark.parametrize(
    ("name", "leading"),
    [
        ("find_area", ["areas"]),
        ("measure_spectra", ["spectra", "kinds"]),
        ("bias_series", ["biases"]),
        ("map_spectra", ["map"]),
        ("explore", ["night", "kinds", "steps"]),
        ("own", ["spectra", "bad", "heights"]),
    ],
)
def test_what_a_run_holds_chooses_its_first_sections(reports, name, leading):
    shown = [section.name for section in reports(name).sections if section.has_body]
    assert shown[: len(leading)] == leading
    assert "images" not in shown


def test_a_night_opens_with_its_doubt_and_pictures_each_kind_with_its_density_and_peak(reports):
    night = reports("explore")
    kind = read_night(night.run).kinds[0]
    assert night.text.index(night.run.result.doubt[1:]) < night.text.index("The places visited")
    titles = [panel.title for panel in night["night"].panels]
    assert titles == ["The places visited", "The tip's history", "Where the time went"]
    (card,) = night["kinds"].panels
    assert f"{100 * kind.density_per_nm2:.1f} ± " in card.lines[2]
    assert f"peak at {kind.peak_mV:.1f} ± " in card.plot.title
    assert [row[-1] for row in night["kinds"].tables[0].rows] == ["too few to be sure of"] * 2


def test_each_map_says_whether_it_is_measured_or_predicted(reports):
    maps = [panel for panel in reports("map_spectra")["map"].panels if "dI/dV at" in panel.title]
    assert [panel.title.split()[0] for panel in maps[:3]] == ["Measured", "Predicted", "Uncertainty"]
    for panel in maps:
        assert ("predicted" in panel.title.lower()) == ("measured place" in panel.labels)
        assert ("Measured" in panel.title) == ("measured dI/dV" in panel.labels)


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
        ("own", "Good spectra 11 of 13"),
        ("own", "clipped 1 5 lost 1 13"),
        ("own", "1 spectrum that no plan judged"),
        ("own", "The clean surface with each tip"),
        ("own", "Measured dI/dV at 120 mV"),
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

    monkeypatch.setattr(report, "DETAILS", [odd_stream, *report.DETAILS])
    text = text_of(write_report(reports("failed").run, tmp_path / "new" / "report.html").read_text())
    assert re.search('"odd stream" could not be made: no such key.*Microscope time.*Arguments', text)


def test_a_crash_that_belongs_to_no_trial_counts_against_the_tip(catalog, tmp_path):
    run = Run(catalog_writer(catalog))
    run.finish(outcome="crash")
    assert "1 hazard" in text_of(write_report(catalog[run.uid], tmp_path / "crash.html").read_text())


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


def test_the_command_reports_the_night_if_the_latest_run_is_a_step_of_it(catalog, tmp_path, monkeypatch):
    night = Run(write := catalog_writer(catalog), plan_name="explore")
    Run(write, plan_name="find_area", parent_uid=night.uid).stop()
    night.stop()
    monkeypatch.setattr("bluesky_autostm.catalog.open_catalog", lambda *_, **__: catalog)
    for run, title in (([], "explore"), (["-1"], "find_area")):
        assert main(["report", "data", *run, "-o", str(tmp_path / "a.html")]) == 0
        assert f"<h1>{title}</h1>" in (tmp_path / "a.html").read_text()
