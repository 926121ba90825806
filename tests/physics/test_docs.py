import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs/explanations"


@pytest.mark.parametrize("page", ["simulator.md", "drift.md", "features.md"])
def test_the_examples_run(page):
    examples = re.findall(r"```python\n(from .*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert examples
    for example in examples:
        exec(example, {})
