"""A Tiled server over HTTP, configured as the manual says."""

import logging
import os
import re
import secrets
import socket
import subprocess
import sys
import time
import traceback
from pathlib import Path

import numpy as np
import pytest

from bluesky_autostm import AtomsCallback
from bluesky_autostm.catalog import (
    CatalogError,
    StoredRun,
    by_score,
    by_tip,
    catalog_writer,
    open_catalog,
    runs_table,
)
from bluesky_autostm.cli import main
from harness.documents import Run, lattice

KEY = secrets.token_hex(32)
MANUAL = Path(__file__).parents[2] / "docs/reference/catalog.md"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("server")
    (home / "arrays").mkdir()
    (config,) = re.findall(r"```yaml\n(.*?)```", MANUAL.read_text(), re.S)
    (home / "config.yml").write_text(config.replace("/srv/stm", str(home)))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "tiled", "serve", "config", home / "config.yml"]
    with (home / "log").open("w") as log:
        process = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port)],
            env=os.environ | {"TILED_SINGLE_USER_API_KEY": KEY},
            stdout=log,
            stderr=log,
        )
    process.url, process.log = f"http://127.0.0.1:{port}", home / "log"
    try:
        while "Uvicorn running" not in process.log.read_text():
            assert process.poll() is None, process.log.read_text()
            time.sleep(0.1)
        yield process
    finally:
        process.kill()
        process.wait()


@pytest.fixture(autouse=True)
def key_reaches_no_log(caplog, capsys, server, monkeypatch):
    monkeypatch.delenv("TILED_API_KEY", raising=False)
    caplog.set_level(logging.DEBUG)
    yield
    logged = " ".join(record.getMessage() for record in caplog.get_records("call"))
    requests = server.log.read_text().partition("Uvicorn running")[2]  # Tiled's own banner shows its key
    assert KEY not in logged + str(capsys.readouterr()) + requests


def test_writing_queries_atoms_and_the_report_work_as_in_a_folder(server, tmp_path):
    url = f"{server.url}/?api_key={KEY}"
    catalog = open_catalog(url)
    write, atoms = catalog_writer(catalog), AtomsCallback(catalog)
    run = Run(lambda *document: (write(*document), atoms(*document)), tip="W-1", note=f"stored at {url}")
    run.trial(48), run.trial(48), run.finish(score=3.0)

    assert atoms.failures == {}
    assert list(runs_table(catalog.search(by_tip("W-1")).search(by_score(2))).index) == [run.uid]
    stored = StoredRun(catalog[-1])
    np.testing.assert_array_equal(stored.frame().z_pm, lattice(2, 48))
    assert len(stored.atoms()) == 36
    assert KEY not in str(list(catalog[-1].documents())) + repr(catalog) + catalog.uri

    assert main(["report", url, "--out", str(tmp_path / "report.html")]) == 0
    page = (tmp_path / "report.html").read_text()
    assert "api_key=***" in page
    assert KEY not in page


def test_the_key_may_come_from_the_environment(server, monkeypatch):
    monkeypatch.setenv("TILED_API_KEY", f"{KEY}\n")
    assert len(open_catalog(server.url)) == 1


@pytest.mark.parametrize(
    "location",
    [
        "http://{address}",
        "http://{address}?api_key={key}00",
        "http://{address}/api/v1/metadata/nowhere?api_key={key}",
        "http://{address}?api_key={key}%0A0",
        "http://user:{key}@{address}",
        "htp://{address}?api_key={key}",
        "http:/{address}?api_key={key}",
        "{address}/?api_key={key}",
        "{address}/api_key={key}",
        "http://{address}/&api_key={key}",
        "http://{address}api_key={key}",
        "http://{address}/%3Fapi_key%3D{key}",
        "http://{address}/key={key}",
        "http://{address}/api/v1/metadata/{key}",
    ],
)
def test_a_wrong_key_or_url_is_refused_without_showing_the_key(server, location, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with pytest.raises((CatalogError, ValueError), match=r"key|http://") as refusal:
        open_catalog(location.format(address=server.url.removeprefix("http://"), key=KEY))
    assert KEY not in "".join(traceback.format_exception(refusal.value))
    assert not any(tmp_path.iterdir())


def test_a_dead_server_ends_the_run_without_tileds_long_retries(server, monkeypatch):
    monkeypatch.setattr("bluesky_autostm.catalog.server._PATIENCE_S", 0.05)
    catalog = open_catalog(server.url, api_key=KEY)
    run = Run(catalog_writer(catalog))
    run.trial()
    assert len(StoredRun(catalog[run.uid]).trials) == 1
    server.kill()
    server.wait()
    attempts = []
    catalog.context.http_client.event_hooks["request"].append(attempts.append)
    with pytest.raises(CatalogError, match="is not working") as failure:
        run.trial(), run.finish()
    assert len(attempts) <= 2
    assert KEY not in "".join(traceback.format_exception(failure.value))
    run.finish(outcome="fault")
    with pytest.raises(CatalogError, match="that the Tiled server runs"):
        open_catalog(server.url, api_key=KEY)
