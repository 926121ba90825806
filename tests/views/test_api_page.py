"""docs/reference/api.md, held against the code."""

import re
from importlib import import_module
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "reference/api.md").read_text()
NAMES = {
    module: re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| ([^|]*)", table, re.M)))
    for module, table in re.findall(r"^## `([\w.]+)`\n(.*?)(?=^## |\Z)", PAGE, re.M | re.S)
}


@pytest.mark.parametrize("module", NAMES)
def test_every_listed_name_imports(module):
    assert NAMES[module]
    assert [name for name in NAMES[module] if not hasattr(import_module(module), name)] == []


@pytest.mark.parametrize("module", sorted(NAMES.keys() - {"bluesky_autostm.blop", "bluesky_autostm.model"}))
def test_every_public_name_is_listed(module):
    assert set(NAMES[module]) == set(import_module(module).__all__)
