import re
from pathlib import Path

import pytest

from bluesky_autostm import catalog_writer

ROOT = Path(__file__).parents[2]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    *sorted((ROOT / "docs").rglob("*.md")),
    *(ROOT / "docs").rglob("*.ipynb"),
]


def first_example(page):
    return re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


def test_the_example_of_every_plan_runs(lab, catalog):
    outcomes = []

    def run(plan):  # storing is slow, and the later examples read only the first run
        lab.engine(plan, [] if outcomes else [catalog_writer(catalog)])
        outcomes.append(lab.run.result.outcome)

    exec(first_example("docs/reference/plans.md"), {"RE": run, "stm": lab.stm, "catalog": catalog})
    assert outcomes == 7 * ["success"]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []
