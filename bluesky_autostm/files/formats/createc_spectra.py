"""Createc `.VERT`. Parsed here because the createc package leaves counts, and drops some channels."""

import re
from itertools import pairwise
from pathlib import Path

import numpy as np

from bluesky_autostm.analysis.spectra.curves import fold, split_passes
from bluesky_autostm.files.channel import Settings
from bluesky_autostm.files.formats import createc, rows
from bluesky_autostm.files.limits import check_spectra
from bluesky_autostm.files.recording import Recording, Signal
from bluesky_autostm.files.spectra import Values
from bluesky_autostm.files.units import number

_SIGNALS = dict(enumerate(("Current", "dI/dV", "d2I/dV2", "ADC0", "ADC1", "ADC2", "ADC3")))
_SIGNALS |= {10: "dI/dV quadrature", 11: "d2I/dV2 quadrature", 12: "Topography"}
_MOST_HEADER_LINES = 20_000
_OLD_COLUMNS = ("index", "Current", "dI/dV", "bias", "z")  # before version 3, the columns were fixed


def read(path: Path) -> Recording | None:
    """A ramp of the bias or of the height, which may hold, and may run out and back."""
    if not createc.is_spectrum(path):
        return None
    lines = path.read_text(encoding="latin-1").replace("\0", "").split("\n")
    filled = [n for n, line in enumerate(lines[:_MOST_HEADER_LINES]) if line.strip(rows.PADDING)]
    # What is left of an older header may stand before the marker.
    starts = [
        (marker, summary)
        for marker, summary in pairwise(filled)
        if lines[marker].strip(rows.PADDING).upper().endswith("DATA") and rows.is_row(lines[summary], 3)
    ]
    if not starts:
        raise EOFError("it ends within its header")
    marker, summary = starts[0]
    header = createc.read_header(
        "\n".join(line.strip(rows.PADDING) for line in lines[:marker]).encode("latin-1")
    )
    planned, x, y, *rest = map(int, re.findall(r"-?\d+", lines[summary])[:4])
    check_spectra(1, planned)
    table, is_cut = rows.read_columns(lines, summary + 1)
    table = table[:, : np.flatnonzero(np.isfinite(table).any(axis=0))[-1] + 1]
    if (np.diff(table[:, 0]) != 1).any():
        raise ValueError("its rows are not numbered one by one")
    columns = dict(zip(_names(rest, table.shape[1]), table.T, strict=False))
    missing = planned - len(table)

    if rest and "dac-type" not in header:  # only the oldest files leave it out
        raise KeyError("DAC-Type")
    volts_per_count = createc.volts_per_count(header)
    bias_mV = columns.pop("bias")
    # The piezo's voltage is in mV, and its constant in angstrom a volt.
    height_pm = columns.pop("z") * number(header.get("zpiezoconst", "nan")) / 10
    signals = {name: values for name, values in columns.items() if name not in ("index", "x")}
    notes = []
    is_height_sweep = np.ptp(bias_mV) == 0 and np.ptp(height_pm) > 0
    if is_height_sweep:
        height_pm = _retracting(height_pm, signals.get("Current"))
        notes.append("The sign of the heights is taken from the current, which falls as the tip retracts.")
    elif np.ptp(height_pm) > 0:
        notes.append(f"The height changed by {np.ptp(height_pm):.3g} pm during the sweep.")
    axis, forward, backward = height_pm if is_height_sweep else bias_mV, np.array([*signals.values()]), None
    passes = len(split_passes(axis))
    if passes > 1:
        axis, forward, backward = fold(axis, forward)
        if passes > 2 or backward is None:
            notes.append(
                f"The ramp has {passes} stretches. Those over its whole range are averaged by direction."
            )
    if missing > 0 and backward is not None:
        backward[:, 0] = np.nan  # the way back did not get there
    elif missing > 0:
        # The axis of the lost points is not stored, and stays unknown.
        axis, forward = np.append(axis, np.nan), np.column_stack([forward, np.full(len(forward), np.nan)])

    amperes_per_count = volts_per_count / 10 ** number(header.get("vertmangain") or header["gainpreamp"])
    return Recording(
        axis=axis,
        axis_unit="pm" if is_height_sweep else "mV",
        signals=[
            Signal(
                name=name,
                unit="A" if name == "Current" else "counts",
                raw=values[None],
                backward=curves is backward,
                scale=amperes_per_count if name == "Current" else 1.0,
            )
            for curves in (forward, backward)
            if curves is not None
            for name, values in zip(signals, curves, strict=True)
        ],
        settings=Settings(
            bias_mV=number(header.get("biasvoltage", "nan")), setpoint_pA=createc.setpoint_pA(header)
        ),
        xy_nm=_place_nm(header, x, y),
        lost=(f"the last {missing} points",) if missing > 0 else ("the last points",) * is_cut,
        notes=tuple(notes),
    )


def _names(mask: list[int], width: int) -> list[str]:
    if not mask:
        return list(_OLD_COLUMNS)
    signals = [_SIGNALS.get(bit, f"Signal {bit}") for bit in range(32) if mask[0] >> bit & 1]
    outputs = width - len(signals)
    if outputs not in (3, 4):  # version 3.2 may add the X output
        raise ValueError(f"its rows have {width} values for {len(signals)} channels")
    return ["index", "bias", "z", "x"][:outputs] + signals


def _retracting(height_pm: Values, current: Values | None) -> Values:
    rises = current is not None and np.cov(height_pm, abs(np.nan_to_num(current)))[0, 1] > 0
    return -height_pm if rises else height_pm


def _place_nm(header: dict[str, str], *counts: int) -> Values | None:
    try:
        nm_per_count = [number(header[f"gain{a}"]) * number(header[f"{a}piezoconst"]) / 10 for a in "xy"]
        offsets = [number(header[f"scanrotoff{axis}"]) for axis in "xy"]
    except KeyError:
        return None
    return (np.subtract(counts, offsets) * nm_per_count * createc.volts_per_count(header))[None]
