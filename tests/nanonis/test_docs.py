import re
from pathlib import Path

import pytest

from sim_ioc.nanonis import QUIRKS

DOCS = Path(__file__).parents[2] / "docs"


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / "how-to/first-hour.md").read_text(), re.DOTALL)


def test_the_first_hours_steps_run(bench, tmp_path, monkeypatch):
    b, names = bench(), {}
    monkeypatch.chdir(tmp_path)
    Path("limits.toml").write_text(*blocks("toml"))
    exec("\n".join(blocks("python")).replace("nanonis-pc:6501,6502", b.address), names)
    assert names["z_pm"] == pytest.approx(b.instrument.frame().z_pm)
    assert b.instrument.violations == []


def test_every_quirk_is_listed():
    page = (DOCS / "reference/nanonis.md").read_text()
    assert [name for name, words in QUIRKS.items() if f"| `{name}` | {words} |" not in page] == []
