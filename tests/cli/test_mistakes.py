"""What the commands say to a careless user."""

import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest

from bluesky_autostm.cli import main
from tests.files.test_analyze import lattice, scan_file


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("bare.npy", lattice())


def test_no_command_lists_the_commands_and_version_is_the_packages(capsys):
    assert main([]) == 2
    assert "score scan files" in capsys.readouterr().err
    assert main(["--version"]) == 0
    assert version("bluesky-autostm") in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["demo", "--surface", "absent.sxm"], "demo: absent.sxm: No such file or directory.\n"),
        (["demo", "--surface", "bare.npy"], "--size 10x5"),
        (["demo", "--surface", "bare.npy", "--size", "900x300"], "bare.npy is 900 nm across"),
        (["demo", "--sample", "Oxide", "--size-nm", "3"], "--size belongs to --surface"),
        (["tune", "--epics", "SIM:STM:"], "Give the ranges"),
        (["analyze", "bare.npy", "--size-nm", "0"], "The size is 0.0."),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(words, message, capsys, tmp_path):
    assert main(words) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["bare.npy"]


@pytest.mark.parametrize("command", [["demo"], ["analyze", "bare.npy"]])
@pytest.mark.parametrize(("out", "message"), [("bare.npy/a", "bare.npy is a file"), ("a.CSV", "like a file")])
def test_a_file_is_refused_as_the_output_folder(command, out, message, capsys):
    with pytest.raises(SystemExit):
        main([*command, "--out", out])
    assert message in capsys.readouterr().err


def test_a_tilde_that_the_shell_left_means_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert main(["analyze", "bare.npy", "--size", "3", "--gwy", "--out=~/results"]) == 0
    assert len(list(tmp_path.glob("home/results/*.gwy"))) == 1


def test_analyze_ends_quietly_when_its_reader_leaves(tmp_path):
    command = [sys.executable, "-m", "bluesky_autostm.cli", "analyze", scan_file(tmp_path / "a.sxm")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
