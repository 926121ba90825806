import doctest
from pathlib import Path


def test_the_example_runs():
    failed, attempted = doctest.testfile(str(Path(__file__).parents[2] / "docs" / "scoring.md"), False)
    assert attempted
    assert not failed
