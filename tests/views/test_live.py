import os
import pickle
import signal
import subprocess
from importlib.util import find_spec
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from bluesky_autostm import LiveView, Notifier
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


@pytest.fixture
def titles(tmp_path, monkeypatch):
    """Replay documents, and return the titles of the panels that the view then has."""
    monkeypatch.setattr(LiveView, "_start_painter", lambda _: None)
    view = LiveView(tmp_path / "live.png")

    def after(documents):
        for name, doc in documents:
            view(name, doc)
        draw_moment(figure := Sheet(), pickle.loads(pickle.dumps(view._moment)))
        return [figure.get_suptitle(), *(ax.get_title("left") for ax in figure.axes)]

    return after


def test_a_night_keeps_its_map_and_its_tip_beside_each_step(explored, titles):
    night, search, _, spectra = (list(explored[uid].documents()) for uid in list(explored.emitted)[:4])
    assert "The places visited" in titles([*night[:1], *search])
    subject, places, _, visited, means, _, tip = titles(spectra)
    assert (subject, places) == ("explore on simulated landscape: measure_spectra", "4 good spectra of 4")
    assert (visited, means, tip) == ("The places visited", "Each kind's mean", "The tip's history")
    assert titles(night[1:])[0].endswith("in doubt, though it finished")


def test_a_map_is_shown_as_predicted_with_its_uncertainty(explored, titles):
    _, predicted, uncertain, *_ = titles(explored[-2].documents())
    assert (predicted, uncertain) == (
        "Predicted dI/dV at 150 mV",
        "Uncertainty of the predicted dI/dV at 150 mV",
    )


def test_a_night_sends_one_message_and_its_steps_none():
    texts = []
    night = Run(notifier := Notifier(texts.append), plan_name="explore")
    Run(notifier, parent_uid=night.uid).finish(outcome="fault")
    night.finish()
    notifier.wait()
    assert [text.splitlines()[0] for text in texts] == ["explore: finished"]
