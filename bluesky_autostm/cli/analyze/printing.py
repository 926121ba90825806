"""Records on standard output, as a table, JSON lines or CSV. All else goes to standard error."""

import io
import json
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from bluesky_autostm.cli.analyze.one_file import ERROR_KEYS, Record, has_failed, printable
from bluesky_autostm.files import write_csv

_CSV_COLUMNS = (
    *("path", "error", "signal", "pixels", "lines", "width_nm", "height_nm", "bias_mV", "setpoint_pA"),
    *(
        "has_lattice",
        "lattice",
        "a_nm",
        "b_nm",
        "angle_deg",
        "score",
        "score_sd",
        "bragg_pm",
        "peak_variance",
    ),
    *("atoms", "vacancies", "diagnosis", "notes", "outputs", "defects", "searched_nm2"),
    *("spectra", "spectra_are_good", "spectra_faults", "spectra_features"),
)
_TABLE_ROW = "{:<{width}}  {:>13}  {:>8}  {:>8}  {:>14}  {}"
_WIDEST_PATH = 60


def print_records(records: Iterable[Record], paths: Sequence[str], style: str, out: Path | None) -> int:
    """Print each record as it comes, and return how many files failed."""
    failures = 0
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name need not be valid text

    def counted() -> Iterator[Record]:
        nonlocal failures
        for record in records:
            failures += has_failed(record)
            yield record
            sys.stdout.flush()

    if style == "json":
        for record in counted():
            print(json.dumps(record, allow_nan=False))
    elif style == "csv":
        write_csv(sys.stdout, map(_csv_row, counted()), columns=_CSV_COLUMNS)
    else:
        width = min(max(map(len, ["file", *paths])), _WIDEST_PATH)
        print(_TABLE_ROW.format("file", "size/nm", "bias/mV", "set/pA", "score", "diagnosis", width=width))
        for record in counted():
            print(*map(printable, _table_lines(record, width)), sep="\n")

    if out and failures < len(paths):
        print(f"Results are in {out}.", file=sys.stderr)
    if failures:
        print(f"{failures} of {len(paths)} files failed.", file=sys.stderr)
    return failures


def _table_lines(record: Record, width: int) -> Iterator[str]:
    path = record["path"]
    if "error" in record:
        yield f"{path:<{width}}  error: {_cause(record['error'], path)}"
        return
    size = " x ".join(f"{side:.{4 if side < 1e3 else 6}g}" for side in record["size_nm"] or ())
    bias, setpoint = (
        "" if record[key] is None else f"{record[key]:.5g}" for key in ("bias_mV", "setpoint_pA")
    )
    is_image = record["signal"] != "spectra"
    score = f"{record['score']:.2f} +- {record['score_sd']:.2f}" if is_image else ""
    signal = "(current) " if record["signal"] == "current" else ""
    yield _TABLE_ROW.format(path, size, bias, setpoint, score, signal + record["diagnosis"], width=width)
    if spectra := record.get("spectra"):
        yield f"    {_extent(spectra)}" + (f": {spectra['diagnosis']}" if is_image else "")
        yield from (f"    {feature}" for feature in _features(spectra))
    if "atoms" in record:
        yield f"    atoms: {record['atoms']}; vacancies: {record['vacancies']}"
    if "defects" in record:
        by_kind = " + ".join(str(kind["count"]) for kind in record["defect_kinds"])
        counts = f" (by kind: {by_kind})" if len(record["defect_kinds"]) > 1 else ""
        yield f"    defects: {record['defects']} in {record['searched_nm2']:.0f} nm^2{counts}"
    yield from (f"    error: {_cause(record[key], path)}" for key in ERROR_KEYS if key in record)
    yield from (f"    {note}" for note in record["notes"])


def _extent(spectra: Record) -> str:
    count = " x ".join(map(str, spectra["shape"][::-1])) or "1"
    name, unit, ends = ("I-V", "mV", "bias_mV") if "bias_mV" in spectra else ("I-z", "pm", "height_pm")
    low, high = spectra[ends]
    curves = "curve" if count == "1" else "curves"
    return f"{count} {name} {curves} of {spectra['points']} points, {low:.5g} to {high:.5g} {unit}"


def _features(spectra: Record) -> Iterator[str]:
    def measured(feature: Record) -> str:
        decimals = max(0, 1 - math.floor(math.log10(feature["error_mV"] or 1)))
        return f"{feature['bias_mV']:.{decimals}f} +- {feature['error_mV']:.{decimals}f}"

    if gap := spectra.get("gap"):
        peaks = gap["coherence_peaks_mV"]
        between = ", between coherence peaks at {:.3g} and {:.3g} mV".format(*peaks) if peaks else ""
        yield "gap: {:.4g} to {:.4g} mV".format(*gap["edges_mV"]) + between
    if spectra.get("onset"):
        yield f"step in dI/dV: {measured(spectra['onset'])} mV"
    if spectra.get("peaks"):
        yield f"peaks in dI/dV: {', '.join(map(measured, spectra['peaks']))} mV"


def _cause(message: str, path: str) -> str:
    return message.removeprefix(path).lstrip(": ")


def _csv_row(record: Record) -> dict[str, Any]:
    if "error" in record:
        return record
    lattice = record.get("lattice") or {}
    a_nm, b_nm = lattice.get("constants_nm", (None, None))
    width_nm, height_nm = record["size_nm"] or (None, None)
    spectra = record.get("spectra")
    return record | {
        "error": record.get("atoms_error") or record.get("spectra_error"),
        "width_nm": width_nm,
        "height_nm": height_nm,
        "spectra": spectra and _extent(spectra),
        "spectra_are_good": spectra and spectra["is_good"],
        "spectra_faults": spectra and " ".join(spectra["faults"]),
        "spectra_features": spectra and "; ".join(_features(spectra)),
        "lattice": lattice.get("kind"),
        "a_nm": a_nm,
        "b_nm": b_nm,
        "angle_deg": lattice.get("angle_deg"),
        "notes": " ".join(record["notes"]),
        "outputs": " ".join(record["outputs"]),
    }
