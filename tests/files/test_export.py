import csv

import gwyfile
import numpy as np
import pytest
from numpy.testing import assert_allclose

from bluesky_autostm.cli import main
from bluesky_autostm.files import Scan, read_scan, write_csv, write_gwy
from harness.file_writers import CURRENT, Z_BACK, Z, sxm


def test_gwyddion_file_holds_si_units_and_no_nan_and_reads_back_whole(tmp_path):
    z_pm = np.where(Z > 450, np.nan, Z).astype(np.float32)
    scan = Scan(
        z_pm=z_pm, retrace_pm=Z_BACK, current_pA=CURRENT, size_nm=(6, 4), bias_mV=-3.0, feedback=False
    )
    write_gwy(tmp_path / "a.gwy", scan)

    field = gwyfile.util.get_datafields(gwyfile.load(str(tmp_path / "a.gwy")))["Z (Forward)"]
    assert (field.xreal, field.yreal) == pytest.approx((6e-9, 4e-9), rel=1e-9, abs=0)
    assert np.isfinite(field.data).all()
    assert_allclose(field.data[Z <= 450], Z[Z <= 450] * 1e-12)

    again = read_scan(tmp_path / "a.gwy")
    for name in ("z_pm", "retrace_pm", "current_pA"):
        assert_allclose(getattr(again, name), getattr(scan, name))
    assert (again.bias_mV, again.setpoint_pA, again.feedback) == (-3, None, False)


def test_gwyddion_file_keeps_the_lock_in_and_other_signals_of_a_vendors_file(tmp_path):
    channels = {("Z", "m", "both"): (Z, Z_BACK), ("LI_Demod_1_X", "A", "both"): (CURRENT, -CURRENT)}
    channels |= {("Current", "A", "forward"): (2 * CURRENT,), ("Input_3", "V", "forward"): (1e9 * Z,)}
    source = sxm(tmp_path / "a.sxm", channels)
    assert main(["analyze", str(source), "--gwy", "--out", str(tmp_path / "out")]) == 0

    (written,) = (tmp_path / "out").glob("*.gwy")
    fields = gwyfile.util.get_datafields(gwyfile.load(str(written)))
    assert len(fields) == 6
    assert_allclose(fields["LI_Demod_1_X (Backward)"].data, -CURRENT * 1e-12, rtol=1e-6)
    assert_allclose(fields["Input_3 (Forward)"].data, Z * 1e-3, rtol=1e-6)
    assert fields["Input_3 (Forward)"].si_unit_z.unitstr == "V"
    assert_allclose(read_scan(written).current_pA, 2 * CURRENT, rtol=1e-6)


def test_gwyddion_file_needs_a_size(tmp_path):
    with pytest.raises(ValueError, match="size"):
        write_gwy(tmp_path / "a.gwy", Scan(z_pm=Z))


@pytest.mark.parametrize("text", ["=1+1", "+1+1", "-1+1", "@SUM(A1)", " =1+1", "\t=1", "\r=1"])
def test_text_never_becomes_a_formula(tmp_path, text):
    write_csv(tmp_path / "a.csv", [{text: np.str_(text)}])
    with (tmp_path / "a.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [[f"'{text}"], [f"'{text}"]]


def test_numbers_stay_numbers_and_gaps_stay_empty(tmp_path):
    write_csv(tmp_path / "a.csv", [{"bias": np.float64(-1.5), "score": np.nan}, {"bias": -2, "note": "a;=1"}])
    assert (tmp_path / "a.csv").read_text() == '"bias","score","note"\n-1.5,"",""\n-2,"","a;=1"\n'


def test_a_single_unscanned_pixel_reads_back_as_one(tmp_path):
    z_pm = np.random.default_rng(0).normal(size=(16, 16))
    z_pm[4, 5] = np.nan
    write_gwy(tmp_path / "scan.gwy", Scan(z_pm=z_pm, size_nm=(2, 2)))
    assert_allclose(read_scan(tmp_path / "scan.gwy").z_pm, z_pm, rtol=1e-6)
