"""Whatever Bluesky accepts from a signal is read back as it was."""

import bluesky.plan_stubs as bps
import bluesky.plans as bp
import bluesky.preprocessors as bpp
import numpy as np
import pyarrow
import pytest
from bluesky import RunEngine
from hypothesis import given, settings
from hypothesis import strategies as st
from ophyd import Signal
from tiled.adapters.sql import COLUMN_NAME_PATTERN, is_safe_identifier

from bluesky_autostm.catalog import StoredRun, catalog_writer
from bluesky_autostm.catalog.names import storable_names
from harness.documents import Run, frame_data, lattice


def store(catalog, series, stream="primary"):
    """Read a soft signal for each name, as it takes its values in turn."""
    signals = [Signal(name=name, value=0) for name in series]

    @bpp.run_decorator()
    def plan():
        for values in zip(*series.values(), strict=True):
            for signal, value in zip(signals, values, strict=True):
                signal.put(value)
            yield from bps.trigger_and_read(signals, stream)

    RunEngine()(plan(), catalog_writer(catalog))
    return catalog[-1]


def test_later_values_are_kept_whatever_the_first_ones_type(catalog):
    series = {
        "field": [1, 1.5],
        "nanoseconds": [2**60 + 1, 2**60 + 3],
        "shutter": [True, False],
        "label": ["a", "a longer one"],
        "states": [np.array(["ok", "ok"]), np.array(["ramping", "quench"])],
        "position": [[0, 0], [0.5, 1.5]],
        "impedance": [np.array([1, 1j]), np.array([2j, 2])],
    }
    stream = store(catalog, series)["primary"]
    for name, values in series.items():
        assert stream[name].read().tolist() == np.array(values).tolist()


@pytest.mark.parametrize("values", [[4.2, "quench"], [np.array(["ok"]), np.array(["long " * 99])]])
def test_a_value_that_its_stream_cannot_hold_is_kept_apart_and_ends_the_plan(catalog, values):
    with pytest.raises(ValueError, match=r"cryostat changed to a value.*primary_misfit_2"):
        store(catalog, {"cryostat": values})
    stored = [catalog[-1][name]["cryostat"].read()[0].tolist() for name in ("primary", "primary_misfit_2")]
    assert stored == [np.array(value).tolist() for value in values]


def test_names_that_sql_refuses_read_back_as_they_were_given(catalog):
    names = [
        "4K",
        "signal_4K",
        "_x",
        "T (K)",
        "T",
        "t",
        "µ",
        "time",
        "seq_num",
        "rowid",
        "ts_T",
        "internal",
        "x" * 70,
    ]
    series = {name: [number + 0.5, -1.0 - number] for number, name in enumerate(names)}
    run = store(catalog, series | {"3 axes?": [[1.0, 2.0], [3.0, 4.0]]}, "a/b")
    stream, data = run["a_b"], run["a_b"].read()
    for name in ("4K", "time"):
        assert stream[name].read().tolist() == series[name]
    assert {name: data["time_" if name == "time" else name].values.tolist() for name in names} == series
    assert data["3 axes?"].values.tolist() == [[1, 2], [3, 4]]
    *_, last = (doc["data"] for name, doc in run.documents() if name == "event")
    assert last == {name: values[-1] for name, values in series.items()} | {"3 axes?": [3, 4]}


def test_a_microscope_whose_name_begins_with_a_digit_gives_frames(catalog):
    run = Run(catalog_writer(catalog))
    data = frame_data(lattice(1)) | {"stm_lock_in_pA": lattice(2)}
    run.emit("primary", {key.replace("stm", "4K_STM"): value for key, value in data.items()})
    run.stop()
    (frame,) = StoredRun(catalog[-1]).frames()
    np.testing.assert_array_equal([frame.z_pm, frame.channels["lock_in_pA"]], [lattice(1), lattice(2)])


@settings(derandomize=True, deadline=None)
@given(
    st.sets(
        st.text("aA_4µ-(' ts", min_size=1)
        | st.text(st.characters(codec="utf-8", exclude_characters="./"), min_size=1)
    )
)
def test_any_names_become_distinct_columns_that_tiled_accepts(keys):
    names = storable_names({key: {} for key in keys})
    columns = [prefix + names.get(key, key) for key in keys for prefix in ("", "ts_")]
    assert len({column.lower() for column in columns}) == len(columns)
    assert all(is_safe_identifier(column, COLUMN_NAME_PATTERN) for column in columns)


def test_a_column_may_be_empty_for_a_thousand_rows(catalog):
    RunEngine()(bp.count([Signal(name="rare", value=np.nan)]), catalog_writer(catalog))
    table = catalog[-1]["primary"].base["internal"]
    (row,) = table.read().to_dict("records")
    table.append_partition(0, pyarrow.Table.from_pylist([row] * 1100 + [row | {"rare": 0.5}]))
    assert table.read()["rare"].iloc[-1] == 0.5
