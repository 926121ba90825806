"""Text matrices as people and spreadsheets save them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from bluesky_autostm.files import ScanFileError, read_scan

IMAGE = np.random.default_rng(0).normal(0, 900, (6, 8)).round(2)


def matrix(separator=",", cell="{:.2f}", end="\n", image=IMAGE):
    return "".join(separator.join(map(cell.format, row)) + end for row in image)


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "a.csv").write_bytes(text.encode(encoding))
    return read_scan(tmp_path / "a.csv")


FORMS = {
    "spaces": matrix(" ", "{:10.2f}"),
    "comma and space": matrix(", "),
    "tabs, trailing": matrix("\t", end="\t\r\n"),
    "semicolons and decimal commas": matrix(";").replace(".", ","),
    "spaces and decimal commas": matrix(" ").replace(".", ","),
    "quoted decimal commas": matrix(",", '"{:.2f}"').replace(".", ","),
    "byte order mark, old line ends": "\ufeff" + matrix(end="\r"),
    "title and empty rows": "Graphite, 2 nm,,,,,,\n,,,,,,,\n" + matrix(end="\n\n") + ",,,,,,,\n",
    "comment of numbers": "# 8 6 1 2\n" + matrix(),
    "numbered names": ",".join(f"V{n}" for n in range(8)) + "\n" + matrix(),
    "pandas": pd.DataFrame(IMAGE).to_csv(),
    "pandas without index": pd.DataFrame(IMAGE).to_csv(index=False),
    "typographic minus": matrix().replace("-", "\u2212"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_image(tmp_path, form):
    assert_allclose(read(tmp_path, FORMS[form]).z_pm, IMAGE, strict=True)


def test_gwyddions_header_gives_size_and_unit(tmp_path):
    header = "# Channel: Z (Forward)\n# Width: 0.008 \xb5m\n# Height: 6.0 nm\n# Value units: nm\n"
    scan = read(tmp_path, header + matrix("\t"), "latin-1")
    assert scan.size_nm == pytest.approx((8, 6))
    assert_allclose(scan.z_pm, IMAGE * 1e3)


def test_unscanned_rows_saved_by_pandas_stay_in_a_square_frame(tmp_path):
    image = np.vstack([np.full((2, 8), np.nan), IMAGE])
    for stored in (image, image[::-1]):
        text = pd.DataFrame(stored).to_csv(index=False, header=False)
        assert_allclose(read(tmp_path, text).z_pm, stored, strict=True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("about " + matrix(), "'about 113.16' on line 1, column 1"),
        (matrix()[:-20], "values on line 6, and 8 on most"),
        (matrix("\t", "{:,.0f}", image=np.abs(IMAGE) + 1000), "decimals or thousands"),
        (matrix("\t", "{:,.2f}"), "'1,173.60' on line 1"),
        ("bias,current,z,x,y,lia,df,phase\n" + matrix(), "named columns"),
        (matrix(image=np.ones((500, 3))), "table of 3 columns"),
        (matrix(image=np.ones((9, 2))), "spectrum"),
        ("Notes on the day's work\n", "no matrix"),
    ],
)
def test_what_is_ambiguous_or_no_image_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(ScanFileError, match=cause):
        read(tmp_path, text)


def test_utf16_is_named(tmp_path):
    with pytest.raises(ScanFileError, match="UTF-16"):
        read(tmp_path, matrix(), "utf-16")
