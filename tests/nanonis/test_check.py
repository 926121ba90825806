import json
import time

import numpy as np
import pytest

from bluesky_autostm.cli import main
from bluesky_autostm.files import Scan, write_gwy
from ophyd_devices.stm import LinkLost
from ophyd_devices.stm.nanonis import Conventions, check_nanonis, commissioning
from sim_ioc import simulated_ioc
from sim_ioc.nanonis import QUIRKS, wire

from .bad_ports import BEHAVIORS, bad_port


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    """Runs the command in an empty folder, and returns its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    return lambda *words: (main(["check", *map(str, words)]), *capsys.readouterr())


def problems(findings, level="error"):
    return " ".join(f"{item.topic}: {item.message}" for item in findings if item.level == level)


def test_a_sound_controller_passes_and_the_whole_exchange_is_saved(bench, check, tmp_path):
    b = bench()
    b.instrument.start_scan()
    status, out, _ = check("--nanonis", b.address)
    assert status == 0
    assert "Errors: 0, warnings: 0" in out
    (path,) = tmp_path.iterdir()
    assert path.name in out
    sent = [
        bytes.fromhex(item["sent"]) for item in json.loads(path.read_text())["exchange"] if "sent" in item
    ]
    assert [(request[:32].rstrip(b"\0").decode(), request[40:]) for request in sent] == b.requests


@pytest.mark.parametrize("quirk", QUIRKS)
def test_it_only_reads_and_fails_only_what_is_unsafe(bench, quirk):
    b = bench(quirk)
    b.instrument.start_scan()
    assert bool(problems(check_nanonis(b.address))) == (quirk == "frequency_feedback")
    assert all(name.endswith(("Get", "Scan.FrameDataGrab", "Sim.Dwell")) for name, _ in b.requests)


@pytest.mark.parametrize(
    ("quirk", "words"),
    [
        ("one_port", "only one port"),
        ("safe_tip_off", "safe tip: It is off"),
        ("saturated_drift", "saturated in X"),
        ("missing_modules", "Open that module"),
    ],
)
def test_warnings(bench, quirk, words):
    assert words in problems(check_nanonis(bench(quirk).address), "warning")


def test_limits_beyond_the_preamplifier_fail(bench, check, tmp_path):
    (tmp_path / "limits.toml").write_text("setpoint_pA = [5, 20000]\n")
    status, out, _ = check("--nanonis", bench().address, "--limits", "limits.toml")
    assert status == 1
    assert "saturates at 10000 pA" in out
    assert "NOT READY" in out


@pytest.mark.parametrize(
    ("name", "body", "words"),
    [
        ("ZCtrl.SetpntGet", wire.pack("fIs", [-2.0, 0, ""]), "no tunneling current"),
        ("Signals.NamesGet", wire.pack("SIs", [["Current (A)"], 0, ""]), "no signal named 'Z (m)'"),
        ("Scan.FrameGet", wire.pack("ffIs", [1, 1, 0, ""]), "does not have the layout"),
        ("Scan.BufferGet", wire.pack("Is", [1, "NeedModule"]), "Open that module"),
        ("Scan.StatusGet", wire.pack("IIs", [1, 0, ""]), "Someone is scanning"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors(bench, name, body, words):
    b = bench()
    b.overrides[name] = lambda *_: body
    assert words in problems(check_nanonis(b.address))


@pytest.mark.parametrize("kind", BEHAVIORS)
def test_a_bad_port_ends_in_one_message(check, kind, monkeypatch):
    if kind in ("silent", "dribbles"):
        monkeypatch.setattr(commissioning, "_CALL_S", 0.2)
    with bad_port(kind) as port:
        status, out, err = check("--nanonis", f"127.0.0.1:{port}")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert BEHAVIORS[kind][1] in err
    assert ("exchange is saved" in err) == (kind != "closed")


def test_slow_answers_share_one_deadline(bench):
    b = bench()
    b.server.answer = lambda *request: time.sleep(0.1) or b.true_answer(*request)
    with pytest.raises(LinkLost):
        check_nanonis(b.address, timeout_s=0.5)


def test_findings_survive_a_folder_that_cannot_be_written(bench, check):
    status, out, _ = check("--nanonis", bench().address, "--save", "no/such/folder.json")
    assert status == 0
    assert "could not be saved" in out


@pytest.mark.parametrize(
    ("quirks", "conventions", "words"),
    [
        (["upward_scans"], Conventions(), ""),
        (["unmirrored_backward", "upward_scans"], Conventions(), ""),
        (["upward_scans", "bottom_first"], Conventions(), "arrives upside down. Change `row_order`"),
        (["upward_scans"], Conventions(backward_mirrored=False), "Set `backward_mirrored` to True"),
    ],
)
def test_orientation_is_compared_with_the_saved_file(bench, quirks, conventions, words):
    b = bench(*quirks, "zero_fill")
    b.instrument.inject("partial_frame", at=0.75)
    b.instrument.start_scan()
    frame = b.instrument.frame()
    findings = check_nanonis(b.address, conventions=conventions, saved=(frame.z_pm, frame.retrace_pm))
    assert "an upward frame with 4 unscanned lines of zeros" in problems(findings, "ok")
    assert words in problems(findings) if words else not problems(findings)


def test_the_file_of_another_scan_is_not_accepted(bench, check, tmp_path):
    b = bench()
    b.instrument.start_scan()
    z_pm = b.instrument.frame().z_pm
    write_gwy(tmp_path / "last.gwy", Scan(z_pm=z_pm, size_nm=(3, 3)))
    write_gwy(tmp_path / "other.gwy", Scan(z_pm=np.roll(z_pm, 3, axis=1), size_nm=(3, 3)))
    assert "matches the file" in check("--nanonis", b.address, "--sxm", "last.gwy")[1]
    assert "not the one in the scan buffer" in check("--nanonis", b.address, "--sxm", "other.gwy")[1]


def test_the_same_command_checks_an_ioc(check):
    with simulated_ioc() as ioc:
        assert check("--epics", ioc.prefix)[0] == 0
        ioc.instrument.withdraw()
        status, out, _ = check("--epics", ioc.prefix)
    assert status == 1
    assert "withdrawn" in out
