import os
import signal
import subprocess
from importlib.util import find_spec
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from bluesky_autostm import LiveView
from bluesky_autostm.views.live_panels import draw_moment
from bluesky_autostm.views.style import Sheet
from harness.documents import Run


@pytest.fixture(autouse=True)
def no_display(monkeypatch):
    monkeypatch.setattr("sys.platform", "linux")
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def qt(monkeypatch):
    if not find_spec("PySide6"):
        (pytest.fail if os.environ.get("AUTOSTM_REQUIRE_TOOLS") else pytest.skip)("Qt is not installed")
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen")


def test_without_a_display_it_starts_nothing_and_says_nothing(monkeypatch, caplog, capsys):
    monkeypatch.setattr(subprocess, "Popen", None)
    run = Run(view := LiveView())
    run.trial(), run.finish()
    assert (view.png, caplog.text, capsys.readouterr()) == (None, "", ("", ""))


def test_a_qt_window_follows_the_run_and_a_frozen_or_dead_one_holds_nothing_up(
    qt, simulated, tmp_path, caplog
):
    view = LiveView(tmp_path / "live.png")
    try:
        for name, doc in simulated[2].documents():
            view(name, doc)
        assert view.wait(200)
        assert caplog.text == ""
        assert (tmp_path / "live.png").read_bytes() == view.png
        pixels = np.asarray(Image.open(BytesIO(view.png)).convert("RGB"), int)
        colored = np.ptp(pixels, axis=2) > 40
        assert colored[:400, :500].mean() > 0.3  # the image
        assert colored[420:, :500].mean() > 0.2  # the map

        view._painter.send_signal(signal.SIGSTOP)
        run = Run(view)
        for _ in range(5):  # far more than a pipe holds
            run.trial(256)
        assert not view.wait(0.01)
        view._painter.kill()
        assert not view.wait(200)
        run.trial(), run.finish()
        assert "the run goes on" in caplog.text
    finally:
        view.close()


def test_the_picture_pairs_the_latest_image_with_its_own_trial(tmp_path, monkeypatch):
    monkeypatch.setattr(LiveView, "_start_painter", lambda _: None)
    run = Run(view := LiveView(tmp_path / "live.png"))
    run.trial(score=1.0)
    run.trial(score=2.0, peaks_per_nm="[[2.5, 0], [0, 2.5]]")
    run.trial(score=np.nan, index=-1)
    draw_moment(figure := Sheet(), view._moment)
    image, spectrum, surface, progress = figure.axes
    assert image.get_title("left") == "Trial 2: 20 mV, 100 pA, score 2.00"
    assert len(spectrum.collections[0].get_offsets()) == 4
    assert surface.collections[0].get_array().max() == 3
    assert progress.get_legend_handles_labels()[1] == ["full frame", "no image"]
