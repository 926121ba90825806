import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGES = ("bluesky_autostm", "ophyd_devices/stm", "sim_ioc")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy to build in, since setuptools packs whatever an earlier build left in the checkout."""
    copy = tmp_path_factory.mktemp("source")
    for package in ("bluesky_autostm", "ophyd_devices", "sim_ioc"):
        shutil.copytree(ROOT / package, copy / package, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.fixture(scope="module")
def shipped(source):
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True)
    (wheel,) = (source / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        return {name for name in archive.namelist() if ".dist-info/" not in name}


def test_the_wheel_holds_every_file_of_the_packages_and_no_other(source, shipped):
    files = (path for package in PACKAGES for path in (source / package).rglob("*") if path.is_file())
    assert shipped == {path.relative_to(source).as_posix() for path in files}


def test_each_package_is_marked_as_typed(shipped):
    assert shipped >= {f"{package}/py.typed" for package in PACKAGES}


def test_the_other_ophyd_devices_distribution_keeps_its_own_file(shipped):
    assert "ophyd_devices/__init__.py" not in shipped
