import inspect
import os
import sys
from copy import deepcopy

import pytest
from bluesky_queueserver.manager import manager, start_manager
from bluesky_queueserver.manager.profile_ops import (
    existing_plans_and_devices_from_nspace,
    prepare_plan,
)
from ophyd.sim import SynSignal

from bluesky_autostm import StoredRun, open_catalog, plans
from bluesky_autostm.queueserver._launch import main
from tests.neighbors.queue_rig import CLIENT, queue_server

BOX = {"bias_mV": [10, 510], "setpoint_pA": [50, 2000]}
# The names of a device and of plans, which a queue server turns into those objects where it may.
NAMES = {"sample": "stm", "material": "tune", "tip": "track"}


@pytest.fixture(scope="module")
def queue(tmp_path_factory):
    with queue_server(tmp_path_factory.mktemp("queue")) as queue:
        yield queue


def stored(queue, uid):
    return StoredRun(open_catalog(queue.folder / "catalog", create=False)[uid])


def setting(queue):
    now = queue.instrument.status()
    return now.bias_mV, now.setpoint_pA


def test_the_plans_and_the_microscope_are_listed(queue):
    listed = queue.do("plans_allowed", user_group="primary")["plans_allowed"]
    assert set(listed) == {
        "tune",
        "track",
        "condition_tip",
        "measure_spectra",
        "map_spectra",
        "bias_series",
        "find_area",
        "explore",
    }
    assert all(parameter["description"] for plan in listed.values() for parameter in plan["parameters"])
    assert set(queue.do("devices_allowed", user_group="primary")["devices_allowed"]) == {"stm"}


@pytest.mark.parametrize(
    ("plan", "arguments"),
    [
        ("tune", {"bias_mV": [10, 510.5], "policy": "ei_ucb", "start": {"bias_mV": 510}, "budget_s": 600}),
        ("tune", {"policy": {"name": "ei_ucb", "beta": 2}, "axes": {"speed": [10, 50]}, "resume": -1}),
        ("tune", {"objective": "features", "spacing_nm": 1.2, "detectors": ["stm.bias"]}),
        ("track", {"bias_mV": [-510, -10], "duration_s": 3600, "conditioning": True, "resume": "a1b2"}),
        ("condition_tip", {"conditioning": {"max_pulses": 3, "max_mV": 4000.0}}),
        ("find_area", {"overview_nm": 100, "max_blocked": 0.1}),
        ("explore", {"bias_mV": [300, 700], "sweep": {"bias_mV": [-500, 500]}, "duration_s": 9e3, "goal": 5}),
        ("measure_spectra", {"sweep": {"bias_mV": [-500, 500]}, "at": "defects", "per_kind": {"0": 2}}),
        ("measure_spectra", {"sweep": {"bias_mV": [-500, 500]}, "at": [[0, 1.5]], "image": False}),
        ("measure_spectra", {"sweep": {"bias_mV": [-500, 500]}, "at": {"grid": [4, 4]}}),
        ("map_spectra", {"sweep": {"bias_mV": [-500, 500]}, "pixels": [64, 32], "quantity": 150}),
        ("bias_series", {"bias_mV": [300, 100.5, -300], "setpoint_pA": 50}),
    ],
)
def test_good_arguments_are_accepted(queue, plan, arguments):
    assert queue.add(plan, "stm", **arguments)["msg"] == ""


@pytest.mark.parametrize(
    ("plan", "name", "value"),
    [
        ("tune", "stm", "detector"),
        ("tune", "stm", "stm.bias"),
        ("tune", "bias_mV", [10]),
        ("tune", "bias_mV", ["10", "510"]),
        ("tune", "setpoint_pA", [5e-11, 2e-9]),
        ("tune", "policy", "fastest"),
        ("tune", "budget_s", -1),
        ("tune", "bias", [10, 510]),
        ("tune", "catalog", "elsewhere"),
        ("tune", "tip_history", {}),
        ("track", "frames", 2.5),
        ("track", "notify", "mailto://someone"),
        ("condition_tip", "conditioning", "no"),
        ("condition_tip", "sample", 7),
        ("measure_spectra", "at", "vacancies"),
        ("bias_series", "bias_mV", 300),
    ],
)
def test_a_bad_argument_is_refused_by_name_as_it_is_added(queue, plan, name, value):
    reply = queue.add(plan, **{"stm": "stm", name: value})
    assert not reply["success"]
    assert name in reply["msg"].partition("Plan:")[0]


def test_bad_values_fail_their_item_before_anything_moves(queue):
    before = setting(queue)
    queue.start("tune", **BOX | {"bias_mV": [510, 10]})
    result = queue.finish()
    assert (result["exit_status"], result["run_uids"]) == ("failed", [])
    assert "bias_mV" in result["msg"]
    assert setting(queue) == before


@pytest.mark.parametrize(
    ("plan", "arguments"),
    [("condition_tip", {}), ("tune", BOX | {"max_trials": 3}), ("track", {"frames": 2})],
)
def test_a_plan_is_paused_resumed_and_stored_with_its_text_as_text(queue, plan, arguments):
    queue.start_and_hold(plan, **arguments, **NAMES, md={"note": "stm"})
    queue.do("re_pause", option="immediate")
    queue.wait_for("paused")
    paused = queue.instrument.status()
    assert paused.feedback and not paused.scanning
    queue.do("re_resume")
    result = queue.finish()
    assert result["exit_status"] == "completed", result["msg"]
    assert queue.instrument.status().frame_count > paused.frame_count

    run = stored(queue, *result["run_uids"])
    assert (run.start["plan_name"], run.result.outcome) == (plan, "success")
    assert run.start.items() >= (NAMES | {"note": "stm"}).items()
    assert [trial.number for trial in run.trials] == list(range(1, run.result.trials + 1))
    if plan == "tune":
        assert setting(queue) == pytest.approx((run.result.bias_mV, run.result.setpoint_pA))
    assert queue.instrument.violations == []


def test_a_run_that_finds_no_lattice_stops_the_queue(queue):
    queue.start("tune", bias_mV=[1500, 1600], setpoint_pA=[10, 12], max_trials=1)
    result = queue.finish()
    assert result["exit_status"] == "failed"
    assert "no lattice" in result["msg"]


def test_sigterm_leaves_the_microscope_as_the_run_found_it(queue):
    """This ends the server, so it comes last of the tests that use it."""
    before, raster = setting(queue), queue.instrument.raster
    queue.start_and_hold("tune", **BOX, start={"bias_mV": 200, "setpoint_pA": 500})
    assert setting(queue) != before and queue.instrument.raster != raster
    queue.process.terminate()
    queue.process.wait()

    now = queue.instrument.status()
    assert now.feedback and not now.scanning
    assert (setting(queue), queue.instrument.raster) == (pytest.approx(before), raster)
    assert queue.instrument.violations == []


@pytest.fixture
def environment(monkeypatch, tmp_path):
    """A whole configuration, in which RE Manager only says where it would listen."""
    (tmp_path / "limits.toml").write_text("min_resistance_MOhm = 5")
    variables = {
        "AUTOSTM_NANONIS": "127.0.0.1:6501",
        "AUTOSTM_LIMITS": str(tmp_path / "limits.toml"),
        "AUTOSTM_CATALOG": "http://127.0.0.1?api_key=secret",
    }
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(sys, "argv", ["queueserver"])
    monkeypatch.setattr(start_manager, "WatchdogProcess", start_manager.WatchdogProcess)
    monkeypatch.setattr(start_manager, "start_manager", lambda: 0)
    return variables


def test_re_manager_is_given_loopback_addresses(environment):
    assert main() == 0
    for kind in ("CONTROL", "INFO"):
        assert environment[f"QSERVER_ZMQ_{kind}_ADDRESS_FOR_SERVER"].startswith("tcp://127.0.0.1:")


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("AUTOSTM_NANONIS", ""),
        ("AUTOSTM_EPICS", "127.0.0.1:5064/A:SECOND:"),
        ("AUTOSTM_LIMITS", ""),
        ("AUTOSTM_LIMITS", "no-such-file.toml"),
        ("AUTOSTM_CATALOG", ""),
        ("AUTOSTM_BIAS_ON", "both"),
    ],
)
def test_a_missing_or_bad_variable_is_named_and_nothing_starts(environment, variable, value):
    environment[variable] = value
    message = main()
    assert variable in message
    assert "secret" not in message


@pytest.mark.parametrize("name", ["tune", "track", "condition_tip"])
def test_the_bare_plans_serve_in_a_facility_s_own_profile(name):
    namespace = {"stm": SynSignal(name="stm"), name: getattr(plans, name)}
    listed, devices, plan_objects, device_objects = existing_plans_and_devices_from_nspace(nspace=namespace)
    text = {"sample": "stm", "notify": "stm", "md": {"note": "stm"}}
    prepared = prepare_plan(
        {"name": name, "args": ["stm"], "kwargs": deepcopy(text), **CLIENT},
        plans_in_nspace=plan_objects,
        devices_in_nspace=device_objects,
        allowed_plans={"primary": listed},
        allowed_devices={"primary": devices},
    )
    assert (prepared["args"], prepared["kwargs"]) == ([namespace["stm"]], text)


@pytest.mark.parametrize(
    ("module", "code"),
    [
        (start_manager, "wp = WatchdogProcess("),
        (start_manager, "cls_run_engine_worker=RunEngineWorker"),
        (start_manager, "cls_run_engine_manager=RunEngineManager"),
        (start_manager, "_re_worker.kill()"),
        (manager, "timeout=self._comm_to_worker_timeout,"),
        (manager, "self._comm_to_worker_timeout_long ="),
    ],
)
def test_the_queue_servers_internals_are_as_the_launcher_assumes(module, code):
    is_there = code in inspect.getsource(module)
    assert is_there, f"{module.__name__} lost {code!r}. Adapt bluesky_autostm/queueserver/_internals.py."
