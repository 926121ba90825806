import doctest
from pathlib import Path

import pytest

from bluesky_autostm.analysis import lattice, leveling, quality, spectrum, stability
from bluesky_autostm.analysis.diagnosis import finding


@pytest.mark.parametrize("module", [finding, lattice, leveling, quality, spectrum, stability])
def test_docstring_examples_run(module):
    failed, attempted = doctest.testmod(module)
    assert attempted
    assert not failed


def test_the_example_runs():
    failed, attempted = doctest.testfile(
        str(Path(__file__).parents[2] / "docs/explanations/scoring.md"), False
    )
    assert attempted
    assert not failed
