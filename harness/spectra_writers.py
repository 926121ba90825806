"""Small files of spectra in each format, laid out as the instruments lay them out.

Each writer takes values in this project's orientation and units, and applies the format's own.
"""

import struct

import numpy as np

from harness.file_writers import matrix_log, matrix_samples

BIAS_MV = np.linspace(300, -200, 21)
HEIGHT_PM = np.linspace(0, 400, 21)
HELD_MV, SETPOINT_PA, PLACE_NM = 300.0, 150.0, (12.0, -7.0)
_RNG = np.random.default_rng(0)
CURRENT, CURRENT_BACK = (0.5 * BIAS_MV + _RNG.normal(0, 0.3, (2, 21))).round(2)
DIDV, DIDV_BACK = _RNG.uniform(2, 3, (2, 21)).round(2)
DECAY = 400 * np.exp(-0.0205 * HEIGHT_PM)
GRID = (_RNG.uniform(0.4, 0.6, (3, 4, 1)) * BIAS_MV).round() + 1000
GRID_Z_PM = _RNG.uniform(10, 90, (3, 4)).round()
SIZE_NM = (6.0, 4.0)


def grid_places_nm(angle_deg=0.0):
    """Each place of `GRID` as x + iy, in a frame turned counterclockwise."""
    x, y = np.meshgrid(np.linspace(-3, 3, 4), np.linspace(2, -2, 3))
    return (x + 1j * y) * np.exp(1j * np.deg2rad(angle_deg)) + complex(*PLACE_NM)


def dat(path, columns=None):
    """`columns` maps titles to values in the file's units."""
    columns = columns or {
        "Bias calc (V)": BIAS_MV / 1e3,
        "Current (A)": CURRENT / 1e12,
        "LI Demod 1 Y (A)": DIDV_BACK / 1e13,
        "LI Demod 1 X (A)": DIDV / 1e12,
        "LI Demod 1 X [bwd] (A)": DIDV_BACK / 1e12,
        "Current [bwd] (A)": CURRENT_BACK / 1e12,
    }
    header = {
        "Experiment": "bias spectroscopy",
        "User": "",
        "X (m)": f"{PLACE_NM[0]}E-9",
        "Y (m)": f"{PLACE_NM[1]}E-9",
        "Final Z (m)": "N/A",
        "Comment01": "1 2 3 4 at 5 \xb5m",
        "Bias>Bias (V)": f"{HELD_MV}E-3",
        "Bias Spectroscopy>Sweep Start (V)": "300E-3",
        "Bias Spectroscopy>Sweep End (V)": "-200E-3",
        "Bias Spectroscopy>Num Pixel": "21",
        "Z-Controller>Setpoint": f"{SETPOINT_PA}E-12",
        "Z-Controller>Setpoint unit": "A",
    }
    lines = [*(f"{key}\t{value}\t" for key, value in header.items()), "", "[DATA]", "\t".join(columns)]
    lines += ["\t".join(f"{value:.6E}" for value in row) for row in zip(*columns.values(), strict=True)]
    path.write_bytes("\r\n".join([*lines, ""]).encode("latin-1"))
    return path


def grid_3ds(path, *, angle_deg=0.0, alternates=False, measured=12, segments=None, dim="4 x 3"):
    """Rows are stored from the bottom. Nanonis turns its frames clockwise."""
    header = (
        f'Grid dim="{dim}"\r\nGrid settings=1.2E-8;-7E-9;6E-9;4E-9;{-angle_deg}\r\n'
        f'Filetype={"MLS" if segments else "Linear"}\r\nSweep Signal="Bias (V)"\r\n'
        'Fixed parameters="Sweep Start;Sweep End"\r\nExperiment parameters="X (m);Y (m);Z (m)"\r\n'
        "# Parameters (4 byte)=5\r\n"
        f"Segment Start (V), Segment End (V), Settling (s), Integration (s), Steps (xn), Lockin"
        f"={segments}\r\n"
        'Points=21\r\nChannels="Current (A);LIX 1 omega (A);Current [bwd] (A)"\r\n'
        'Comment="two lines\r\nPoints=3"\r\n:HEADER_END:\r\n'
    )
    places, records = grid_places_nm(angle_deg) * 1e-9, []
    for count, row in enumerate((2, 1, 0)):
        for column in range(4)[:: -1 if alternates and count % 2 else 1]:
            place, current = places[row, column], GRID[row, column] * 1e-12
            parameters = [0.3, -0.2, place.real, place.imag, GRID_Z_PM[row, column] * 1e-12]
            records.append([*parameters, *current, *DIDV * 1e-12, *2 * current])
    path.write_bytes(header.encode() + np.array(records[:measured], ">f4").tobytes())
    return path


def vert(path, *, version="ParVERT32", back=True, of_height=False):
    """At gain 8 a count is 0.19 pA. The mask has a channel that no table lists."""
    fields = {
        "DAC-Type": "20bit",
        "GainX / GainX": 10,
        "GainY / GainY": 10,
        "BiasVoltage / BiasVolt.[mV]": HELD_MV,
        "Gainpreamp / GainPre 10^": 10,
        "Scanrotoffx / OffsetX": 1000.0,
        "Scanrotoffy / OffsetY": 0.0,
        "Vertmangain": 8,
        "FBLogIset": 10 * SETPOINT_PA,
        "ZPiezoconst": 8.0,
        "Xpiezoconst": 2**20 / 20_000,
        "YPiezoconst": 2**20 / 20_000,
    }
    bias, z, current, didv = BIAS_MV, 0 * BIAS_MV, CURRENT, DIDV
    if of_height:  # here a positive piezo voltage approaches
        bias, z, current = z + HELD_MV, -HEIGHT_PM / 0.8, DECAY
    elif back:
        pairs = ((bias, bias), (z, z), (current, CURRENT_BACK), (didv, DIDV_BACK))
        bias, z, current, didv = (np.concatenate([out, returned[::-1]]) for out, returned in pairs)
    counts = current * 1e-12 * 1e8 * 2**20 / 20
    columns, mask = {
        "ParVERT32": ((bias, z, 0 * z, counts, didv, z + 7), 3 + 2**20),
        "ParVERT30": ((bias, z, counts, didv), 3),
        "Parameter": ((counts, didv, bias, z, 0 * z), ""),
    }[version]
    header = "\r\n".join([f"[{version}]", *(f"{key}={value}" for key, value in fields.items()), ""])
    lines = ["", "DATA", f"  {len(bias)}  13000  -7000  {mask}"]
    lines += [f"{n}\t" + "".join(f"{v:.7E}\t" for v in row) for n, row in enumerate(np.transpose(columns))]
    path.write_bytes(header.encode().ljust(2000, b"\0") + "\r\n".join([*lines, ""]).encode())
    return path


def sm4(path, lines=None, *, axis=BIAS_MV / 1e3, unit="V", places_nm=None, grid=(0, 0)):
    """One page of currents, in counts of 0.01 pA. By default two sweeps."""
    lines = np.array([CURRENT, CURRENT_BACK]) if lines is None else lines
    places_nm = np.full(len(lines), complex(*PLACE_NM)) if places_nm is None else places_nm
    texts = ["Current", "", "", "", "", "01/02/20", "10:00:00", unit, "", "A", "X", "Y"]
    strings = b"".join(struct.pack("<H", len(text)) + text.encode("utf-16-le") for text in texts)
    places = np.zeros((len(lines), 7), "<f4")
    places[:, 1], places[:, 2] = places_nm.real * 1e-9, places_nm.imag * 1e-9
    values = np.round(lines * 100).astype("<i4").tobytes()
    start = 98 + 56
    header = struct.pack(
        "<HH13I11f4I64x",
        *(180, len(texts), 2, 0, 7, 0, 0, len(axis), len(lines), 0, 0, 0, len(values), 0, 0),
        *(axis[1] - axis[0], 1, 1e-14, 0, axis[0], 0, 0, 0.01, HELD_MV / 1e3, SETPOINT_PA / 1e12, 0),
        *(0, grid[1], grid[0], 2),
    )
    header += struct.pack("<6I", 10, start + 204, len(strings), 8, start + 204 + len(strings), places.nbytes)
    header += strings + places.tobytes()
    data = struct.pack("<H36s5I", 56, "STiMage 005.006 1".encode("utf-16-le"), 1, 1, 12, 0, 0)
    data += struct.pack("<3I4I3I", 1, 70, 16, 1, 1, 0, 0, 2, 98, 32)
    data += struct.pack("<16x4I6I", 1, 0, 2, 6, 3, start, 180, 4, start + len(header), len(values))
    path.write_bytes(data + header + values)
    return path


def matrix(path, *, as_grid=False):
    """A current file and a lock-in's on Aux2, with their log. A grid takes every second pixel of 8 x 6."""
    scanner = {"Points": 8, "Lines": 6, "Width": 6e-9, "Height": 4e-9, "X_Retrace": True, "Y_Retrace": False}
    scanner |= {"Enable_Subgrid": as_grid, "Subgrid_X": 2, "Subgrid_Y": 2, "Subgrid_Match_Mode": 1}
    elements = {
        "XYScanner": [*scanner.items(), ("X_Offset", 10e-9), ("Y_Offset", 0.0)],
        "GapVoltageControl": [("Voltage", HELD_MV / 1e3, "Volt")],
        "Regulator": [("Setpoint_1", SETPOINT_PA / 1e12, "Ampere")],
        "Spectroscopy": [
            *(("Device_1_Start", 0.3, "Volt"), ("Device_1_End", -0.2, "Volt"), ("Device_1_Points", 21)),
            ("Enable_Device_1_Ramp_Reversal", True),
        ],
    }
    signals = [
        ("I(V)", "A", "TFF_Linear1D", {"Factor": 1e14, "Offset": 0.0}),
        ("Aux2(V)", "V", "TFF_Linear1D", {"Factor": 100.0, "Offset": 0.0}),
    ]
    matrix_log(path, elements, signals, mark="MTRX$STS_LOCATION-1,2;2e-009,-7e-009%%a-1-1-0%%")
    current = (
        np.concatenate([GRID, 2 * GRID[..., ::-1]], axis=-1)[::-1]
        if as_grid
        else [*CURRENT, *CURRENT_BACK[::-1]]
    )
    lockin = np.resize([*DIDV, *DIDV_BACK[::-1]], np.size(current))
    for target, values in ((path, current), (path.with_suffix(".Aux2(V)_mtrx"), lockin)):
        matrix_samples(target, np.round(np.ravel(values) * 100))
    return path


WRITERS = {"a.dat": dat, "a.3ds": grid_3ds, "a.VERT": vert, "a.sm4": sm4, "a--1_2.I(V)_mtrx": matrix}
