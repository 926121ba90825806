import ast
import json
import math
import re
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ophyd_devices.stm import LimitError, Limits, ScanSettings

GAPPED = Limits(excluded_bias_mV=[(-300, 450)], min_resistance_MOhm=50)
FRAME = ScanSettings(10, 10, 0, 0, 0, 64, 64, 50)


@settings(derandomize=True, deadline=None)
@given(st.floats(-2500, 2500), st.floats(-10, 2500))
def test_check_raises_exactly_where_allows_says_no(bias_mV, setpoint_pA):
    if GAPPED.allows(bias_mV, setpoint_pA):
        GAPPED.check(bias_mV, setpoint_pA)
    else:
        with pytest.raises(LimitError):
            GAPPED.check(bias_mV, setpoint_pA)


def test_allows_works_on_arrays():
    bias_mV = np.array([-2001, -300, -299, 0, 449, 450, 2000, math.nan])
    assert GAPPED.allows(bias_mV, 100).tolist() == [False, True, False, False, False, True, True, False]
    assert Limits().allows([[10], [20]], [1000, 1001, 2000]).tolist() == [[True, False, False], [True] * 3]


def test_a_limit_still_holds_its_own_float32_read_back():
    assert Limits(bias_mV=(10.1, 100)).allows(float(np.float32(0.0101)) * 1e3, 100)


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ((0.5, 100), "volts"),
        ((100, 5e-10), "nA or A"),
        ((100, 0.5), "nA or A"),
        ((15, 2000), "at least 20 mV or at most 1500 pA"),
        ((math.nan, 100), "finite number"),
        (("100", 100), "finite number"),
        ((True, 100), "finite number"),
        ((2500, 100), "over the limit"),
    ],
)
def test_a_refusal_names_its_cause(setting, words):
    with pytest.raises(LimitError, match=words):
        Limits().check(*setting)


@pytest.mark.parametrize(
    "fields",
    [
        {"bias_mV": (500, 10)},
        {"bias_mV": (-500, 500)},
        {"bias_mV": (0.01, 2)},
        {"bias_mV": 500},
        {"setpoint_pA": (5e-12, 2e-9)},
        {"setpoint_pA": (0.1, 2)},
        {"excluded_bias_mV": [(-0.3, 0.3)]},
        {"excluded_bias_mV": [(300, -300)]},
        {"excluded_bias_mV": "gap"},
        {"excluded_bias_mV": ""},
        {"min_resistance_MOhm": math.nan},
        {"min_resistance_MOhm": "5"},
        {"ramp_mV_per_s": 0},
        {"z_margin": 5},
    ],
    ids=str,
)
def test_senseless_limits_are_refused(fields):
    with pytest.raises(LimitError, match=next(iter(fields))):
        Limits(**fields)


def test_limits_survive_json():
    assert Limits(**json.loads(json.dumps(asdict(GAPPED)))) == GAPPED


@pytest.mark.parametrize(
    "change",
    [
        {"width_nm": 1e-8},
        {"height_nm": 501},
        {"center_x_nm": 996},
        {"center_y_nm": -994, "angle_deg": 45},
        {"pixels": 64.5},
        {"lines": 4096},
        {"speed_nm_per_s": 0},
        {"speed_nm_per_s": 0.1},
    ],
    ids=str,
)
def test_a_frame_outside_the_limits_is_refused(change):
    Limits().check_scan(replace(FRAME, center_y_nm=-994))
    with pytest.raises(LimitError):
        Limits().check_scan(replace(FRAME, **change))


@pytest.mark.parametrize(
    "text",
    [
        "min_resistance_MOhm = 50\nexcluded_bias_mV = [[-300, 450]]\n",
        "\ufeff# gapped\r\n\r\nMIN_RESISTANCE_MOHM = 50.0\r\nexcluded_bias_mv = [-300, 450]",
        "[Limits]\nmin_resistance_MOhm = 5e1\nexcluded_bias_mV = [[-300, 450],]\n",
    ],
)
def test_a_limits_file_reads_however_it_was_typed(tmp_path, text):
    (tmp_path / "limits.toml").write_bytes(text.encode())
    assert Limits.from_file(tmp_path / "limits.toml") == GAPPED


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("min_resistance = 5", "Use min_resistance_MOhm"),
        ("bias_mV: 10, 500", "not TOML"),
        ("settle_s = 1\nSETTLE_S = 2", "twice"),
        ('settle_s = "1 s"', "limits.toml: settle_s must be a finite number"),
        ("", "holds no limits"),
    ],
)
def test_a_bad_limits_file_names_the_cause(tmp_path, text, words):
    (tmp_path / "limits.toml").write_text(text)
    with pytest.raises(LimitError, match=words):
        Limits.from_file(tmp_path / "limits.toml")


def test_the_docs_give_every_default():
    text = (Path(__file__).parents[2] / "docs/reference/devices.md").read_text()
    rows = dict(re.findall(r"^\| `(\w+)` \| ([\d(][^|]*) \|", text, re.MULTILINE))
    assert {name: ast.literal_eval(value) for name, value in rows.items()} == asdict(Limits())
