"""Small files of each format, laid out as the instruments lay them out.

Each writer takes images in this project's orientation and units, and applies the format's own.
"""

import struct
import zlib

import numpy as np
from gwyfile.objects import GwyContainer, GwyDataField

SIZE_NM = (6.0, 4.0)
BIAS_MV, SETPOINT_PA = -250.0, 120.0


def images(shape=(12, 16), seed=0):
    """Height, its retrace, current and its retrace: no two alike, and none symmetric."""
    rng = np.random.default_rng(seed)
    return [rng.uniform(10, 500, shape).round() for _ in range(4)]


Z, Z_BACK, CURRENT, CURRENT_BACK = images()


def sxm(path, channels=None, *, up=False, feedback=True, pixels=None, size_nm=SIZE_NM):
    """`channels` maps (name, unit, direction) to its images."""
    channels = channels or {
        ("Z", "m", "both"): (Z, Z_BACK),
        ("Current", "A", "both"): (CURRENT, CURRENT_BACK),
    }
    rows, columns = pixels or next(iter(channels.values()))[0].shape
    table = "".join(f"\t{n}\t{a}\t{b}\t{c}\t1E+0\t0E+0\n" for n, (a, b, c) in enumerate(channels))
    header = (
        ":NANONIS_VERSION:\n2\n:SCANIT_TYPE:\n  FLOAT  MSBFIRST\n"
        f":SCAN_PIXELS:\n  {columns}  {rows}\n:SCAN_TIME:\n  2.5E-1  1.0E-1\n"
        f":SCAN_RANGE:\n  {size_nm[0]}E-9  {size_nm[1]}E-9\n:SCAN_DIR:\n{'up' if up else 'down'}\n"
        f":BIAS:\n  {BIAS_MV}E-3\n:Z-CONTROLLER:\n\tName\ton\tSetpoint\n"
        f"\tlog Current\t{int(feedback)}\t{SETPOINT_PA}E-12 A\n:COMMENT:\nnote: 4 \xb5m away\n\n"
        f":DATA_INFO:\n\tChannel\tName\tUnit\tDirection\tCalibration\tOffset\n{table}\n:SCANIT_END:\n\n\n\x1a\x04"
    )
    body = b"".join(
        (image[:: -1 if up else 1, :: -1 if n or direction == "backward" else 1] * 1e-12)
        .astype(">f4")
        .tobytes()
        for (_, _, direction), pair in channels.items()
        for n, image in enumerate(pair)
    )
    path.write_bytes(header.encode("latin-1") + body)
    return path


def createc(path, planes=(Z, CURRENT, Z_BACK, CURRENT_BACK), *, version="Paramco32", spare=64, **changes):
    """The calibration makes one count 1 pm and 1 pA with a 20-bit converter, and 16 with a 16-bit one."""
    rows, columns = planes[0].shape
    counts_per_volt = 2**19 / 10
    fields = {
        "DAC-Type": "20bit",
        "Num.X / Num.X": columns,
        "Num.Y / Num.Y": rows,
        "Delta X / Delta X [Dac]": 30,
        "Delta Y / Delta Y [Dac]": 20,
        "GainX / GainX": 10,
        "GainY / GainY": 10,
        "GainZ / GainZ": 3,
        "BiasVoltage / BiasVolt.[mV]": BIAS_MV,
        "Gainpreamp / GainPre 10^": 12 - np.log10(counts_per_volt),
        "Chan(1,2,4) / Chan(1,2,4)": 2,
        "CHMode / CHMode": 0,
        "Channels / Channels": len(planes),
        "Channelselectval / Channelselectval": 3,
        "FBLogIset": SETPOINT_PA * 1e3 / counts_per_volt,  # in mV from the preamplifier
        "Length x[A]": SIZE_NM[0] * 10,
        "Length y[A]": SIZE_NM[1] * 10,
        "ZPiezoconst": counts_per_volt / 300,
        "Xpiezoconst": 40,
        "YPiezoconst": 50,
    }
    fields = {key: changes.get(key.split(" / ")[0], value) for key, value in fields.items()}
    lines = [f"[{version}]", *(f"{key}={value}" for key, value in fields.items() if value is not None), ""]
    dtype = "<i2" if version == "Parameter" else "<f4"
    body = np.concatenate([[0], *map(np.ravel, planes), np.zeros(spare)]).astype(dtype).tobytes()
    header = "\r\n".join(lines).encode().ljust(16379, b"\0") + b"\nDATA"
    path.write_bytes(header + (zlib.compress(body) if version == "Paramco32" else body))
    return path


def nid(path, *, bits=16, encoding="latin-1", pixels=None):
    """A spectroscopy group comes first, then current and height in each direction."""
    rows, columns = pixels or Z.shape
    blocks = [
        (0, 0, "Spec forward", "V", "Tip Current", "A", CURRENT),
        (1, 0, "Scan forward", "m", "Tip Current", "A", CURRENT),
        (1, 1, "Scan forward", "m", "Z-Axis", "m", Z),
        (2, 0, "Scan backward", "m", "Tip Current", "A", CURRENT_BACK),
        (2, 1, "Scan backward", "m", "Z-Axis", "m", Z_BACK),
    ]
    header = "[DataSet]\nVersion=2\nGroupCount=3\n"
    header += "".join(f"Gr{g}-Name={blocks[2 * g][2]}\nGr{g}-ID=0\nGr{g}-Count=2\n" for g in range(3))
    header += "".join(f"Gr{g}-Ch{c}=DataSet-{g}:{c}\n" for g, c, *_ in blocks)
    header += "\n[DataSet-Info]\nTime/Line=0,25 s\nSet point=0,00012\xb5A\nTip voltage=-250mV\n"
    for g, c, frame, axis_unit, name, unit, _ in blocks:
        header += (
            f"\n[DataSet-{g}:{c}]\nVersion=2\nPoints={columns}\nLines={rows}\nFrame={frame}\n"
            f"Dim0Name=X*\nDim0Unit={axis_unit}\nDim0Range={SIZE_NM[0]}e-009\nDim0Min=0\n"
            f"Dim1Name=Y*\nDim1Unit=m\nDim1Range={SIZE_NM[1]}e-009\nDim1Min=0\n"
            f"Dim2Name={name}\nDim2Unit={unit}\nDim2Range={2**bits}e-012\nDim2Min={-(2 ** (bits - 1))}e-012\n"
            f"SaveMode=Binary\nSaveBits={bits}\nSaveSign=Signed\nSaveOrder=Intel\n"
        )
    body = b"".join(block[-1][::-1].astype(f"<i{bits // 8}").tobytes() for block in blocks)
    path.write_bytes((header + "\n\n#!").replace("\n", "\r\n").encode(encoding) + body)
    return path


def wsxm(path, *, sample_type="double", channel="Topography", unit="nm", pixels=None):
    rows, columns = pixels or Z.shape
    header = (
        "WSxM file copyright Nanotec Electronica\nSxM Image file\nImage header size: ####\n\n[Control]\n\n"
        f"    Set Point: 0.12 nA\n    Topography Bias: -250 mV\n    X Amplitude: {SIZE_NM[0] / 1e3} \xb5m\n"
        f"    Y Amplitude: {SIZE_NM[1] * 10} \xc5\n\n[General Info]\n\n    Acquisition channel: {channel}\n"
        f"    Image Data Type: {sample_type}\n    Number of columns: {columns}\n    Number of rows: {rows}\n"
        f"    Z Amplitude: {np.ptp(Z) / 1e3} {unit}\n\n[Header end]\n"
    ).replace("\n", "\r\n")
    dtype = {"double": "<f8", "simple": "<f4", "short": "<i2"}[sample_type]
    values = (Z * 7 if sample_type == "short" else Z / 1e3)[::-1, ::-1].astype(dtype)
    path.write_bytes(header.replace("####", f"{len(header):4}").encode("latin-1") + values.tobytes())
    return path


def mul(path, frames=(Z,), *, film=False, pixels=None, mode=0):
    data = b"" if film else struct.pack("<hi", 1, 3).ljust(384, b"\0")
    for number, frame in enumerate(frames, start=1):
        rows, columns = pixels or frame.shape
        body = (frame[::-1] * -1).astype("<i2").tobytes() + bytes(128)  # and a block of point spectra
        label = np.zeros(64, "<i2")
        label[:11] = number, 1 + len(body) // 128, columns, rows, 0, 2020, 1, 2, 3, 4, 5
        label[11:20] = 60, 40, 0, 0, 27, 0, 900, 819, 12
        label[43:45] = mode, 1
        data += label.tobytes() + body
    path.write_bytes(data)
    return path


MUL_PM_PER_COUNT = 27 * 100 / 1.36 / 2000


def iso(path, channels=(("Z (Forward)", "m", Z),), *, mode=None, pixels=None):
    rows, columns = pixels or Z.shape
    line = dict.fromkeys(range(1, 129), "")
    line |= {1: "ISO/TC 201 SPM data transfer format", 2: "general information", 16: "scan information"}
    line |= {8: mode or ("MAP_SC" if len(channels) == 1 else "MAP_MC"), 17: "REGULAR MAPPING"}
    line |= {20: "X", 21: "left to right", 22: "Y", 23: "top to bottom", 24: columns, 25: rows}
    line |= {26: "nm", 27: "nm", 28: SIZE_NM[0], 29: SIZE_NM[1], 40: "tip biased", 41: -BIAS_MV / 1e3}
    line |= {69: channels[0][0], 70: channels[0][1], 94: len(channels), 128: "end of header"}
    for n, (name, unit, _) in enumerate(channels):
        line[95 + 3 * n], line[96 + 3 * n] = name, unit
    values = zip(*(image.ravel() * 1e-12 for *_, image in channels), strict=True)
    body = [",".join(f"{value:.7e}" for value in pixel) for pixel in values]
    path.write_text("\n".join([*map(str, line.values()), *body, "end of experiment\n"]))
    return path


def gwy(path, channels=(("Z (Forward)", "m", Z), ("Z (Backward)", "m", Z_BACK)), **extra):
    container = GwyContainer()
    for n, (title, unit, image) in enumerate(channels):
        container[f"/{n}/data"] = GwyDataField(
            image * 1e-12, xreal=SIZE_NM[0] * 1e-9, yreal=SIZE_NM[1] * 1e-9, si_unit_xy="m", si_unit_z=unit
        )
        if title:
            container[f"/{n}/data/title"] = title
    container.update(extra)
    container.tofile(str(path))
    return path


def gsf(path, *, title="a = b", unit="m", pixels=None):
    rows, columns = pixels or Z.shape
    header = (
        f"Gwyddion Simple Field 1.0\nXRes = {columns}\nYRes = {rows}\nXReal = {SIZE_NM[0]}e-9\n"
        f"YReal = {SIZE_NM[1]}e-9\nXYUnits = m\nZUnits = {unit}\nTitle = {title}\n"
    ).encode()
    path.write_bytes(header + bytes(4 - len(header) % 4) + (Z * 1e-12).astype("<f4").tobytes())
    return path


SM4_PAGES = (
    ("LIA Current", "A", 0, Z),
    ("Current", "A", 1, CURRENT_BACK),
    ("Current", "A", 0, CURRENT),
    ("Topography", "m", 1, Z_BACK),
    ("Topography", "m", 0, Z),
    ("Current", "A", None, Z),
)


def sm4(path, pages=SM4_PAGES, *, x_sign=-1, y_sign=-1, pixels=None):
    """Pages are (label, unit, direction, image); a direction of None makes one of spectra."""
    data = struct.pack("<H36s5I", 56, "STiMage 005.006 1".encode("utf-16-le"), len(pages), 1, 12, 0, 0)
    data += struct.pack("<3I", 1, 70, 16) + struct.pack("<4I", len(pages), 1, 0, 0)
    data += struct.pack("<3I", 2, 98, 32 * len(pages))
    body, position = b"", len(data) + 56 * len(pages)
    for label, unit, direction, image in pages:
        rows, columns = pixels or image.shape
        texts = [label, "", "", "", "", "01/02/20", "10:00:00", "m", "m", unit, "X", "Y"]
        strings = b"".join(struct.pack("<H", len(text)) + text.encode("utf-16-le") for text in texts)
        values = (3 - image[::-y_sign, ::x_sign]).astype("<i4").tobytes()
        steps = x_sign * SIZE_NM[0] * 1e-9 / columns, y_sign * SIZE_NM[1] * 1e-9 / rows
        page_type = 1 if unit == "m" else 2
        header = struct.pack(
            "<HH13I11f4I64x",
            *(180, len(texts), page_type, 0, 0, 0, 0, columns, rows, 0, direction or 0, 0, len(values), 0, 0),
            *(*steps, -1e-12, 0, 0, 0, 3e-12, 0.25 / columns, BIAS_MV / 1e3, SETPOINT_PA / 1e12, 0),
            *(0, 0, 0, 1),
        )
        header += struct.pack("<3I", 10, position + 192, len(strings)) + strings
        data += struct.pack("<16x4I", direction is None, 0, 2, 6)
        data += struct.pack("<6I", 3, position, 180, 4, position + len(header), len(values))
        body += header + values
        position += len(header) + len(values)
    path.write_bytes(data + body)
    return path


def matrix(path, passes=((Z, Z_BACK),), *, recorded=None, pixels=None, zoom=1):
    """An image, its current file, and their log."""
    rows, columns = pixels or Z.shape
    elements = {
        "XYScanner": [
            *(("Points", columns), ("Lines", rows), ("Width", 1e-7), ("Height", SIZE_NM[1] * 1e-9)),
            *(("X_Retrace", len(passes[0]) == 2), ("Y_Retrace", len(passes) == 2)),
            *(("Raster_Time", 0.25 / columns), ("X_Offset", 0.0), ("Y_Offset", 0.0), ("Zoom", zoom)),
        ],
        "GapVoltageControl": [("Voltage", BIAS_MV / 1e3, "Volt")],
        "Regulator": [("Setpoint_1", SETPOINT_PA / 1e12, "Ampere")],
    }
    multilinear = {"NeutralFactor": 1e12, "Offset": 0.0, "PreFactor": 4.0, "PreOffset": -1.0, "Raw_1": 1.0}
    signals = [
        ("Z", "m", "TFF_Linear1D", {"Factor": 1e12, "Offset": 5.0}),
        ("I", "A", "TFF_MultiLinear1D", multilinear),
    ]
    matrix_log(path, elements, signals)
    samples = _in_scanning_order(passes)
    for target, counts in ((path, samples + 5), (path.with_suffix(".I_mtrx"), samples * 4)):
        matrix_samples(target, counts, recorded)
    return path


def _block(tag, content, time=bytes(8)):
    return tag + struct.pack("<I", len(content)) + time + content


def matrix_samples(path, counts, recorded=None):
    kept = counts[:recorded].astype("<i4")
    content = _block(b"CSED", struct.pack("<20xII28x", counts.size, kept.size), b"")
    content += _block(b"ATAD", kept.tobytes(), b"")
    path.write_bytes(b"ONTMATRX0101" + _block(b"TLKB", bytes(4) + content))


def matrix_log(path, elements, signals, mark="MTRX$SAMPLE_NAME-"):
    """The log of the file at `path`, in two parts, in which the width changes before and after that file."""

    def text(value):
        return struct.pack("<I", len(value)) + value.encode("utf-16-le")

    def value(item):
        tag, layout = {bool: (b"LOOB", "<I"), int: (b"GNOL", "<i"), float: (b"BUOD", "<d")}[type(item)]
        return tag + struct.pack(layout, item)

    def parameter(name, item, unit="--"):
        return text(name) + text(unit) + bytes(4) + value(item)

    def change(name, item):
        return _block(b"DOMP", bytes(4) + text("XYScanner") + parameter(name, item))

    parameters = struct.pack("<4xI", len(elements)) + b"".join(
        text(element) + struct.pack("<I", len(items)) + b"".join(parameter(*item) for item in items)
        for element, items in elements.items()
    )
    names, transfers = struct.pack("<8xII", 0, len(signals)), b""
    for n, (name, unit, function, terms) in enumerate(signals):
        names += struct.pack("<4xI8x", n) + text(name) + text(unit)
        transfers += struct.pack("<4xI", n) + text(function) + text(unit) + struct.pack("<I", len(terms))
        transfers += b"".join(text(key) + value(term) for key, term in terms.items())
    setup = bytes(4) + _block(b"TCID", names + bytes(4), b"") + _block(b"REFX", transfers, b"")
    stored = _block(b"KRAM", text(mark)) + _block(b"FERB", bytes(4) + text(path.name))
    parts = [
        _block(b"APEE", parameters) + _block(b"YSCC", setup),
        change("Width", SIZE_NM[0] * 1e-9) + stored + change("Width", 5e-8),
    ]
    for n, part in enumerate(parts, start=1):
        path.with_name(f"{path.name.rpartition('--')[0]}_{n:04d}.mtrx").write_bytes(b"ONTMATRX0101" + part)


def scala(path):
    """A parameter file, and heights in both directions, in files that it lists in another letter case."""
    channels = ""
    for direction, suffix, image in (("Forward", ".tf0", Z), ("Backward", ".tb0", Z_BACK)):
        fields = (direction, -1000, 1000, -1.0, 1.0, 0.001, "nm", f"{path.stem}{suffix}".upper())
        channels += "Topographic Channel : Z ;Channel\n" + "".join(f"    {item} ;x\n" for item in fields)
        path.with_suffix(suffix).write_bytes(image[::-1].astype(">i2").tobytes())
    path.write_text(
        ";\n;   Omicron SPM Control.\n;\nVGAP Contact : TIP\n"
        f"Field X Size in nm : {SIZE_NM[0]} ;[nm]\nField Y Size in nm : {SIZE_NM[1]} ;[nm]\n"
        f"Image Size in X : {Z.shape[1]}\nImage Size in Y : {Z.shape[0]}\n{channels}"
        f"Gap Voltage : {-BIAS_MV / 1e3} ;[V]\nFeedback Set : {SETPOINT_PA / 1e3} ;[nA]\n"
    )
    return path


def bcr(path, *, kind="bcrf", pixels=None):
    rows, columns = pixels or Z.shape
    header = (
        f"fileformat = {kind}\n% a comment\nheadersize = 2048\nxpixels = {columns}\nypixels = {rows}\n"
        f"xlength = {SIZE_NM[0]}\nylength = {SIZE_NM[1]}\nintelmode = {int('bcrf' in kind)}\nbit2nm = 0.001\n"
    ).ljust(2048)
    values = (Z / 1e3).astype("<f4") if "bcrf" in kind else Z.astype(">i2")
    path.write_bytes(header.encode("utf-16-le" if "unicode" in kind else "ascii") + values.tobytes())
    return path


def flat(path, passes=((Z, Z_BACK),), *, pixels=None, recorded=None):
    """`passes` holds the upward pass and perhaps the downward one, each with or without its retrace."""

    def text(*items):
        return b"".join(struct.pack("<I", len(item)) + item.encode("utf-16-le") for item in items)

    def axis(name, points, directions, length_nm):
        pitch_m = length_nm * 1e-9 / points
        return text(name, "", "m") + struct.pack("<I16xdII", points * directions, pitch_m, directions - 1, 0)

    rows, columns = pixels or Z.shape
    samples = (_in_scanning_order(passes) + 5)[:recorded].astype("<i4")
    content = b"FLAT0100" + struct.pack("<I", 2)
    content += axis("X", columns, len(passes[0]), SIZE_NM[0]) + axis("Y", rows, len(passes), SIZE_NM[1])
    content += text("Z", "TFF_Linear1D", "m") + struct.pack("<I", 2)
    content += text("Factor") + struct.pack("<d", 1e12) + text("Offset") + struct.pack("<d", 5)
    content += struct.pack("<IIQ", 1, 3, 0) + text("comment")
    content += struct.pack("<II", np.size(passes), samples.size)
    content += samples.tobytes() + bytes(4) + text(*9 * ["about"]) + struct.pack("<8xI", 2)
    for element, name, unit, value in (
        ("GapVoltageControl", "Voltage", "Volt", BIAS_MV / 1e3),
        ("Regulator", "Setpoint_1", "Ampere", SETPOINT_PA / 1e12),
    ):
        content += text(element) + struct.pack("<I", 1) + text(name) + bytes(4) + text(unit, str(value))
    path.write_bytes(content)
    return path


def _in_scanning_order(passes):
    return np.ravel(
        [
            np.stack([image[:, :: -1 if n else 1] for n, image in enumerate(pair)], axis=1)[
                :: 1 if down else -1
            ]
            for down, pair in enumerate(passes)
        ]
    )


def npy(path, image=Z):
    with path.open("wb") as file:
        np.save(file, image)
    return path


def npz(path):
    with path.open("wb") as file:
        np.savez_compressed(file, trace=Z, retrace=Z_BACK, size_nm=SIZE_NM)
    return path


def mat(path, variables=None, compress=True):
    from scipy.io import savemat

    savemat(path, variables or {"z": Z}, appendmat=False, do_compression=compress)
    return path


def text_matrix(path):
    np.savetxt(path, Z)
    return path


WRITERS = {
    "scan.sxm": sxm,
    "scan.dat": createc,
    "scan.nid": nid,
    "scan.top": wsxm,
    "scan.mul": mul,
    "scan.spm": iso,
    "scan.gwy": gwy,
    "scan.gsf": gsf,
    "scan.sm4": sm4,
    "scan--1_2.Z_mtrx": matrix,
    "scan.Z_flat": flat,
    "scan.par": scala,
    "scan.bcrf": bcr,
    "scan.npy": npy,
    "scan.npz": npz,
    "scan.mat": mat,
    "scan.txt": text_matrix,
}
