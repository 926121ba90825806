import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from bluesky_autostm.catalog import StoredRun, catalog_writer
from bluesky_autostm.cli import main
from bluesky_autostm.model import NOTICES, TRIALS, Notice, Trial
from bluesky_autostm.views import report, write_report
from harness.documents import Run, frame_data

MARKUP = "<img src=x onerror=alert(1)></title><script>$x^$" + "w" * 200

# Loads the report at a desktop's and a phone's width, and writes down what the browser made of it.
PROBE = """<iframe src="report.html" width="1280"></iframe><iframe src="report.html" width="360"></iframe>
<script>onload = () => document.body.innerText = JSON.stringify([...document.querySelectorAll("iframe")].map(
  ({contentDocument: page}) => ({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    broken: [...page.images].filter(image => !image.naturalWidth || image.height < 20).length,
    images: page.images.length,
    scripts: page.scripts.length,
    sections: [...page.querySelectorAll("section")].map(section => section.id),
    title: page.querySelector("h1").textContent,
  })))</script>"""


def text_of(path):
    page = re.sub(r"<style>.*?</style>|<[^>]*>", " ", path.read_text(), flags=re.S)
    return " ".join(html.unescape(page).split())


@pytest.fixture(scope="module")
def tuned(simulated, tmp_path_factory):
    run = StoredRun(simulated[2])
    run.start["sample"] = MARKUP
    return run, write_report(run, tmp_path_factory.mktemp("report") / "report.html")


def test_the_report_leads_with_the_outcome_and_shows_every_trial(tuned):
    run, path = tuned
    page, text = path.read_text(), text_of(path)
    outcome = text[: text.index("Figures")]
    for fact in (
        f"{run.result.bias_mV:.4g} mV",
        f"{run.result.score:.2f}",
        run.result.reason[1:],
        "Microscope time",
    ):
        assert fact in outcome
    assert page.count('alt="Image of trial') == len(run.trials)
    assert all(trial.diagnosis in text for trial in run.trials)
    assert "could not be drawn" not in text
    assert set(re.findall(r'<\w+ [^>]*(?:src|href)="(\w+):', page)) == {"data"}


def test_chromium_shows_it_whole_at_desktop_and_phone_widths(tuned):
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("AUTOSTM_REQUIRE_TOOLS") else pytest.skip)("Chromium is not installed")
    run, path = tuned
    (probe := path.with_name("probe.html")).write_text(PROBE)
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    options = [
        "--headless",
        "--no-sandbox",
        "--allow-file-access-from-files",
        f"--user-data-dir={path.parent}",
    ]
    dom = subprocess.run(
        [chromium, *options, *offline, "--dump-dom", probe.as_uri()], capture_output=True, timeout=200
    )
    desktop, phone = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom.stdout.decode(), re.S)[1]))
    assert desktop == phone
    assert desktop.pop("images") > len(run.trials) + 8
    assert desktop == {
        "overflow": 0,
        "broken": 0,
        "scripts": 0,
        "sections": ["outcome", "figures", "defects", "atoms", "trials", "record"],
        "title": f"tune on {MARKUP}",
    }


@pytest.mark.parametrize(
    ("scan_id", "words"),
    [(3, "Final setting"), (4, "these were computed for this report"), (5, "Unfinished No end is recorded")],
)
def test_track_count_and_killed_runs_have_reports(simulated, tmp_path, scan_id, words):
    text = text_of(write_report(simulated[scan_id], tmp_path / "new" / "report.html"))
    assert words in text
    assert "could not be drawn" not in text


def test_a_run_that_failed_before_any_frame_says_why(catalog, tmp_path):
    Run(catalog_writer(catalog)).stop(exit_status="fail", reason="the IOC is gone")
    text = text_of(write_report(catalog[-1], tmp_path / "report.html"))
    assert "Failed The IOC is gone." in text
    assert "No image is stored" in text


def test_lost_and_blank_frames_and_an_unsafe_ending_are_shown(catalog, tmp_path):
    run = Run(catalog_writer(catalog), plan_name="condition_tip")
    run.emit("primary", frame_data(np.full((32, 32), np.nan, "f4")))
    lost = {"role": "trial", "bias_mV": 10.0, "setpoint_pA": 50.0, "effort": 1.0, "microscope_time_s": 9.0}
    run.emit(TRIALS, Trial(number=1, stream="primary", index=0, **lost).to_data())
    run.emit(TRIALS, Trial(number=2, hazard="crash", diagnosis=MARKUP, **lost).to_data())
    run.emit(NOTICES, Notice(kind="pulse", message="Pulsed once.", microscope_time_s=5.0).to_data())
    run.finish(outcome="crash", safe=False, bias_mV=np.nan, left_as="unknown")
    text = text_of(write_report(catalog[-1], tmp_path / "report.html"))
    for words in ("CHECK THE MICROSCOPE; the tip crashed", "1 pulse, 1 hazard", "No image", MARKUP):
        assert words in text


def test_a_long_run_pictures_a_spread_with_its_hazards_and_lists_the_rest(catalog, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "MOST_THUMBNAILS", 6)
    monkeypatch.setattr(report, "_panels", lambda *_: [])
    run = Run(catalog_writer(catalog), plan_name="track")
    for number in range(1, 10):
        run.trial(hazard="unstable" * (number == 4))
    run.finish()
    page = write_report(catalog[-1], tmp_path / "report.html").read_text()
    assert re.findall(r'alt="Image of trial (\d+)', page) == ["1", "4", "5", "9"]
    assert page.count("<tr><td>") == 9


def test_the_command_finds_a_run_or_says_what_there_is(simulated, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report, "_panels", lambda *_: [])
    uid = simulated[4].start["uid"]
    assert main(["report", str(simulated.folder), "-2"]) == 0
    assert uid in (tmp_path / f"report-{uid[:8]}.html").read_text()
    assert main(["report", str(simulated.folder), "99"]) == 1
    assert main(["report", "typo"]) == 1
    assert re.search(f"no run 99.*{uid[:8]}.*\n.*no catalog in", capsys.readouterr().err)


def test_the_command_takes_the_demos_folder_for_its_catalog(simulated, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "_panels", lambda *_: [])
    (tmp_path / "catalog").symlink_to(simulated.folder)
    assert main(["report", str(tmp_path), "-2", "-o", str(tmp_path / "a.html")]) == 0
    assert simulated[4].start["uid"] in (tmp_path / "a.html").read_text()
