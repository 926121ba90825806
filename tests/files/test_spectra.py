"""Files of spectra, whole and damaged."""

import contextlib
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bluesky_autostm.cli import main
from bluesky_autostm.files import ScanFileError, TruncatedFileWarning, read_scan, read_spectra
from harness import file_writers as scan_writers
from harness import spectra_writers as writers
from harness.spectra_writers import (
    BIAS_MV,
    CURRENT,
    CURRENT_BACK,
    DECAY,
    DIDV,
    DIDV_BACK,
    GRID,
    HEIGHT_PM,
    WRITERS,
)


def same(values, expected):
    assert_allclose(values, np.asarray(expected, float), rtol=1e-5, atol=1e-4, strict=True)


def places(spectra):
    return spectra.xy_nm @ [1, 1j]


@pytest.mark.parametrize("name", ["a.dat", "a.VERT", "a--1_2.I(V)_mtrx"])
def test_a_spectrum_has_both_directions_its_lockin_place_and_settings(tmp_path, name):
    spectra = read_spectra(WRITERS[name](tmp_path / name))
    same(spectra.bias_mV, BIAS_MV)
    # A record that runs out and back has one reading at its turn.
    turn = slice(-1 if name == "a.VERT" else None)
    for values, expected in zip(
        (spectra.current_pA, spectra.current_back_pA, spectra.didv, spectra.didv_back),
        (CURRENT, CURRENT_BACK, DIDV, DIDV_BACK),
        strict=True,
    ):
        same(values[turn], expected[turn])
    same(spectra.xy_nm, writers.PLACE_NM)
    same([spectra.held_bias_mV, spectra.setpoint_pA], [writers.HELD_MV, writers.SETPOINT_PA])
    assert spectra.height_pm is None and spectra.shape == () and not spectra.lost


@pytest.mark.parametrize("version", ["ParVERT32", "ParVERT30", "Parameter"])
def test_createc_versions_have_their_own_columns(tmp_path, version):
    spectra = read_spectra(writers.vert(tmp_path / "a.vert", version=version, back=False))
    same([spectra.current_pA, spectra.didv], [CURRENT, DIDV])
    assert spectra.current_back_pA is None


def test_heights_of_i_z_curves_rise_away_from_the_sample(tmp_path):
    for path in (
        writers.dat(tmp_path / "z.dat", {"Z rel (m)": HEIGHT_PM / 1e12, "Current (A)": DECAY / 1e12}),
        writers.vert(tmp_path / "z.VERT", of_height=True),
        writers.sm4(tmp_path / "z.sm4", DECAY[None], axis=HEIGHT_PM / 1e12, unit="m"),
    ):
        spectra = read_spectra(path)
        same(spectra.height_pm, HEIGHT_PM)
        assert_allclose(spectra.current_pA, DECAY, atol=0.01)
        assert spectra.bias_mV is None


def test_nanonis_average_comes_before_single_sweeps_and_those_before_filtered_copies(tmp_path):
    columns = {"Bias (V)": BIAS_MV / 1e3, "Current (A) [filt]": 0 * CURRENT, "Input 2 (V)": DIDV}
    columns |= {"Current [00001] (A)": CURRENT / 1e12, "Current [00002] (A)": CURRENT_BACK / 1e12}
    spectra = read_spectra(writers.dat(tmp_path / "a.dat", columns))
    same(spectra.current_pA, [CURRENT, CURRENT_BACK])
    assert spectra.didv_unit == "V" and "Input 2 is taken as dI/dV." in spectra.notes
    same(
        read_spectra(
            writers.dat(tmp_path / "a.dat", columns | {"Current [AVG] (A)": DIDV / 1e12})
        ).current_pA,
        DIDV,
    )


def test_lockin_is_the_one_named_or_the_phase_that_follows_the_current(tmp_path):
    path = writers.dat(tmp_path / "a.dat")
    same(read_spectra(path, lockin="li demod 1 y").didv, DIDV_BACK / 10)
    with pytest.raises(ScanFileError, match="Its signals are Current, LI Demod 1 Y"):
        read_spectra(path, lockin="dI/dV")
    slope = 1 + BIAS_MV / 400
    columns = {"Bias (V)": BIAS_MV, "Current (A)": (BIAS_MV + BIAS_MV**2 / 800) / 1e12, "LIX (V)": DIDV / 100}
    same(read_spectra(writers.dat(path, columns | {"LIY (V)": slope})).didv, slope)
    columns |= {"LIX (V)": slope / 100, "LIY (V)": 0 * slope + 5}  # capacitance
    same(read_spectra(writers.dat(path, columns)).didv, slope / 100)


@pytest.mark.parametrize("form", [{}, {"alternates": True}, {"angle_deg": 130.0, "alternates": True}])
def test_nanonis_grid_has_its_top_row_first(tmp_path, form):
    spectra = read_spectra(writers.grid_3ds(tmp_path / "a.3ds", **form))
    same([spectra.current_pA, spectra.current_back_pA], [GRID, 2 * GRID])
    same(spectra.z_pm, writers.GRID_Z_PM)
    assert_allclose(places(spectra), writers.grid_places_nm(form.get("angle_deg", 0)), atol=1e-4)
    assert spectra.size_nm == pytest.approx(writers.SIZE_NM)


def test_segments_give_the_axis_and_a_stopped_grid_is_nan_above(tmp_path):
    segments = "0.3,0.1,1,1,5,0;0.1,-0.06,1,1,17,0"
    spectra = read_spectra(writers.grid_3ds(tmp_path / "a.3ds", segments=segments, measured=6))
    same(spectra.bias_mV, [300, 250, 200, 150, *range(100, -61, -10)])
    assert np.isfinite(spectra.current_pA[..., 0]).tolist() == [[0] * 4, [1, 1, 0, 0], [1] * 4]
    assert "stopped after 6 of 12" in spectra.notes[0] and not spectra.lost


@pytest.mark.parametrize("flips", [(1, 1), (-1, 1), (1, -1)])
def test_rhk_grid_is_laid_out_by_its_places_with_repeats_averaged(tmp_path, flips):
    order = np.arange(12).reshape(3, 4)[:: flips[0], :: flips[1]].ravel().repeat(2)
    lines = GRID.reshape(12, -1)[order] + np.tile([[1], [-1]], (12, 1))
    path = writers.sm4(
        tmp_path / "a.sm4", lines, places_nm=writers.grid_places_nm().ravel()[order], grid=(3, 4)
    )
    same(read_spectra(path).current_pA, GRID)


def test_rhk_sweeps_that_were_not_reached_are_nan(tmp_path):
    lines = np.array([CURRENT, CURRENT * (BIAS_MV > 100), 0 * CURRENT])
    assert np.isfinite(read_spectra(writers.sm4(tmp_path / "a.sm4", lines)).current_pA).sum(1).tolist() == [
        21,
        8,
        0,
    ]


def test_matrix_grid(tmp_path):
    spectra = read_spectra(writers.matrix(tmp_path / "a--1_1.I(V)_mtrx", as_grid=True))
    same([spectra.current_pA, spectra.current_back_pA], [GRID, 2 * GRID])
    assert (np.diff(places(spectra).real) > 0).all() and (np.diff(places(spectra).imag, axis=0) < 0).all()


FORMS = {
    "decimal commas": lambda text: text.replace(".", ","),
    "semicolons": lambda text: text.replace("\t", ";").replace(".", ","),
    "commas": lambda text: text.replace("\t", ","),
    "title, upper case, empty rows": lambda text: "Sample 3\n" + text.upper().replace("\n", "\n\n"),
    "no last line end": str.rstrip,
    "table alone": lambda text: text.partition("[DATA]\n")[2],
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_as_people_save_it_gives_the_same_spectrum(tmp_path, form):
    path = writers.dat(tmp_path / "a.dat")
    path.write_text(FORMS[form](path.read_text("latin-1")))
    spectra = read_spectra(path)
    same([spectra.bias_mV, spectra.current_back_pA, spectra.didv], [BIAS_MV, CURRENT_BACK, DIDV])
    with pytest.raises(ScanFileError, match="read_spectra"):
        read_scan(path)


@pytest.mark.filterwarnings("ignore::bluesky_autostm.files.TruncatedFileWarning")
@pytest.mark.parametrize("name", WRITERS)
def test_any_cut_gives_true_points_and_says_so_or_a_message(tmp_path, name):
    path = WRITERS[name](tmp_path / name)
    data, whole = path.read_bytes(), read_spectra(path)
    for length in {*range(0, len(data) - 3, len(data) // 25), *range(len(data) - 12, len(data) - 3)}:
        path.write_bytes(data[:length])
        try:
            spectra = read_spectra(path)
        except ScanFileError as error:
            assert str(error).startswith(str(path))
            continue
        assert spectra.lost or spectra.notes or np.array_equal(spectra.current_back_pA, whole.current_back_pA)
        for part, true in (
            (spectra.current_pA, whole.current_pA),
            (spectra.current_back_pA, whole.current_back_pA),
        ):
            if part is not None:
                known = np.isfinite(part[..., :20])
                same(part[..., :20][known], true[..., : known.shape[-1]][known])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", WRITERS)
def test_damage_raises_nothing_but_scan_file_error(tmp_path, name):
    path, rng = WRITERS[name](tmp_path / name), np.random.default_rng(0)
    for target in sorted(tmp_path.iterdir()):
        data = target.read_bytes()
        for _ in range(30):
            damaged = np.frombuffer(data, np.uint8).copy()
            damaged[rng.integers(min(len(data), 700), size=2)] = rng.integers(256, size=2)
            target.write_bytes(damaged)
            with contextlib.suppress(ScanFileError):
                spectra = read_spectra(path)
                assert spectra.current_pA is not None or spectra.didv is not None
        target.write_bytes(data)


def test_a_grid_that_lost_a_byte_keeps_the_places_before_it(tmp_path):
    path = writers.grid_3ds(tmp_path / "a.3ds")
    data = path.read_bytes()
    path.write_bytes(data[:-2000] + data[-1999:])
    with pytest.warns(TruncatedFileWarning, match="8 of 12 places"):
        same(read_spectra(path).current_pA[2], GRID[2])


def test_wrong_files_name_the_cure(tmp_path):
    for name, write in WRITERS.items():
        with pytest.raises(ScanFileError, match=r"not an image\. Open it with read_spectra"):
            read_scan(write(tmp_path / name))
    for name in ("scan.sxm", "scan.dat", "scan--1_2.Z_mtrx", "scan.npy"):
        with pytest.raises(ScanFileError, match=r"not spectra\. Open it with read_scan"):
            read_spectra(scan_writers.WRITERS[name](tmp_path / name))
    with pytest.raises(ScanFileError, match="the limit is"):
        read_spectra(writers.grid_3ds(tmp_path / "a.3ds", dim="30000 x 30000"))
    with pytest.raises(ScanFileError, match="sweep of 'Time"):
        read_spectra(
            writers.dat(tmp_path / "a.dat", {"Time (s)": HEIGHT_PM, "Bias (V)": DIDV, "Current (A)": DIDV})
        )


def test_a_scans_lockin_is_a_grid_of_one_bias(tmp_path):
    channels = {("Z", "m", "forward"): (scan_writers.Z,), ("LI_X", "A", "forward"): (scan_writers.CURRENT,)}
    spectra = read_spectra(scan_writers.sxm(tmp_path / "a.sxm", channels), lockin="LI_X")
    same([spectra.didv[..., 0], spectra.z_pm], [scan_writers.CURRENT, scan_writers.Z])
    same(spectra.bias_mV, [scan_writers.BIAS_MV])


def test_analyze_judges_and_draws_spectra_and_counts_what_it_skips(tmp_path, capsys):
    folder = tmp_path / "data"
    folder.mkdir()
    writers.dat(folder / "a\udcb5.dat")  # as Windows writes a micro sign
    writers.vert(folder / "b.VERT", of_height=True)
    writers.grid_3ds(folder / "c.3ds", measured=6)
    writers.matrix(folder / "d--1_1.I(V)_mtrx")
    for name in ("e.jpg", "f.JPG", "notes"):
        (folder / name).write_text("skipped")
    assert main(["analyze", "--json", "--jobs", "1", str(folder)]) == 0
    out, err = capsys.readouterr()
    single, decay, grid, _ = (
        json.loads(line, parse_constant=pytest.fail)["spectra"] for line in out.splitlines()
    )
    assert single["is_good"] and decay["barrier_eV"] == pytest.approx(4.0, abs=0.01)
    assert grid["shape"] == [3, 4] and "unfinished" in grid["faults"]
    assert "Skipped files of unknown types: 2 .jpg, 1 without a suffix." in err

    for style in ([], ["--csv"]):
        assert main(["analyze", *style, "--jobs", "1", str(folder)]) == 0
        assert "4 x 3 I-V curves of 21 points, -200 to 300 mV" in capsys.readouterr().out
    (folder / "d--1_1.I(V)_mtrx").unlink()
    assert (
        main(
            [
                "analyze",
                "--json",
                "--pictures",
                "--jobs",
                "1",
                "--out",
                str(tmp_path),
                *map(str, folder.glob("[abc]*")),
            ]
        )
        == 0
    )
    assert len(list(tmp_path.glob("*.spectra.png"))) == 3
