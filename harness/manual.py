"""The manual's examples, as code to run."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def examples(page):
    """Return the Python blocks of a page, given by its path from the project's root."""
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def series_plan():
    """Return the plan of "Write your own plan"."""
    names = {}
    exec(examples("docs/how-to/own-plan.md")[0], names)
    return names["series"]
