"""The tutorial and the notebook, executed."""

import re
from pathlib import Path

import nbformat
from nbclient import NotebookClient

DOCS = Path(__file__).parents[2] / "docs"

LIVE_CELL = """
import bluesky.plans as bp
from bluesky import RunEngine
from bluesky_autostm import LiveView
from harness.rigs import rig
RE, view = RunEngine(), LiveView()
RE.subscribe(view)
"""
COUNT_CELL = """
with rig("direct") as simulated:
    RE(bp.count([simulated.stm]))
assert view.wait(200)
view.close()
"""


def test_the_tutorial_tunes_queries_and_draws_in_under_15_lines(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    code = re.search(r"```python\n(.*?)```", (DOCS / "tutorials/first-run.md").read_text(), re.S)[1]
    assert len([line for line in code.splitlines() if line]) < 15
    names = {}
    try:
        exec(code, names)
        (run,) = names["runs_table"](names["catalog"]).itertuples()
    finally:
        names["stm"].destroy()
        names["catalog"].context.close()
    assert run.outcome == "success"
    assert run.score > run.start_score + 2
    assert "success" in capsys.readouterr().out.splitlines()[-1]
    assert (tmp_path / "tuned.png").stat().st_size > 50_000


def test_the_notebook_runs_and_the_live_view_shows_in_it(simulated, tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOSTM_CATALOG", str(simulated.folder))
    monkeypatch.setenv("PYTHONPATH", str(DOCS.parent))
    notebook = nbformat.read(DOCS / "tutorials/analysis.ipynb", 4)
    notebook.cells += [nbformat.v4.new_code_cell(code) for code in (LIVE_CELL, COUNT_CELL)]
    NotebookClient(notebook, timeout=250, resources={"metadata": {"path": tmp_path}}).execute()

    def pictures(cell):
        return sum("image/png" in output.get("data", ()) for output in cell.get("outputs", ()))

    assert all(
        pictures(cell) for cell in notebook.cells if cell.cell_type == "code" and "_figure(" in cell.source
    )
    assert pictures(notebook.cells[-1]) == 1
    assert {path.name for path in tmp_path.iterdir()} >= {"best.gwy", "trials.csv", "report.html"}
