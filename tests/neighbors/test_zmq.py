import json
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from bluesky import plans as bp
from bluesky.callbacks.zmq import Publisher
from PIL import Image

from bluesky_autostm import StoredRun, open_catalog, tune
from harness.bench import bench, small
from tests.neighbors.processes import PATIENCE_S, free_port, running, until


def join_in_mid_run(lab, publisher, folder):
    """Publish the end of a run until it is heard: 0MQ drops whatever comes before a subscriber."""
    documents = []
    lab.engine(bp.count([lab.stm]), lambda *pair: documents.append(pair))
    _, descriptor, event, stop = documents

    def is_heard():
        publisher(*descriptor)
        publisher(*event)
        return (folder / "listening").exists()

    until(is_heard, "the listener hears an event")
    publisher(*stop)


def test_the_callbacks_work_in_another_process_that_joined_in_mid_run(tmp_path, capfd):
    addresses = [f"127.0.0.1:{free_port()}" for _ in ("in", "out")]
    command = [sys.executable, "-m", "tests.neighbors.listener", *addresses]
    variables = {
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "QT_QPA_PLATFORM": "",
        "DISPLAY": "",
        "WAYLAND_DISPLAY": "",
    }
    with (
        running(command, tmp_path, variables) as listener,
        bench(sample=small("graphene")) as lab,
        closing(Publisher(addresses[0])) as publisher,
    ):
        join_in_mid_run(lab, publisher, tmp_path)
        lab.engine.subscribe(publisher)
        box = {"bias_mV": (10, 40), "setpoint_pA": (1000, 2000)}
        (uid,) = lab.engine(
            tune(lab.stm, **box, max_trials=3, sample="flake", decompose=False, verbose=False)
        )
        assert listener.wait(PATIENCE_S) == 0
    printed, complaints = capfd.readouterr()

    trials, last = lab.run.trials, lab.run.trials[-1]
    run = StoredRun(open_catalog(tmp_path / "catalog", create=False)[uid])
    assert [trial.score for trial in run.trials] == [trial.score for trial in trials]
    assert (run.result.outcome, run.result.score) == ("success", lab.run.result.score)
    assert np.allclose(run.frame().z_pm, lab.instrument.frame().z_pm)

    scores = json.loads((tmp_path / "scores.json").read_text())
    assert [scores[f"{t.stream} {t.index}"] for t in trials] == pytest.approx([t.score for t in trials])
    cells = np.prod(run.frame().size_nm) / (0.246**2 * np.sqrt(3) / 2)
    assert 0.9 * cells < len(run.atoms(last.stream, last.index)) < 2.2 * cells
    message = (tmp_path / "message.txt").read_text()
    assert "tune on flake" in message and uid in message
    assert all(f"score {trial.score:5.2f}" in printed for trial in trials)
    assert np.std(Image.open(tmp_path / "live.png")) > 10
    assert "Traceback" not in complaints
