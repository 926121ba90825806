"""The analysis of one file, which runs the same here, in another process and on a cluster."""

import hashlib
import multiprocessing
import os
import warnings
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from bluesky_autostm.analysis import (
    Atoms,
    DecompositionError,
    Lattice,
    assess,
    find_atoms,
    lattice_constant_nm,
)
from bluesky_autostm.analysis.defects import find_defects
from bluesky_autostm.cli.analyze.spectra import describe_spectra
from bluesky_autostm.files import (
    Scan,
    ScanFileError,
    TruncatedFileWarning,
    frame_size,
    read_scan,
    read_spectra,
    value_unit,
    write_gwy,
)
from bluesky_autostm.files.export import write_columns
from bluesky_autostm.files.reading import has_spectra_beside_images
from bluesky_autostm.files.scan import HoldsSpectraError, Image

Record = dict[str, Any]
"""What is printed for a file, as strict JSON: `error`, or the settings, `Quality`'s fields and `spectra`."""

ERROR_KEYS = ("error", "atoms_error", "spectra_error")
TAG_DIGITS = 10
_KIND_FIELDS = ("count", "height_pm", "extent_nm", "density_per_nm2", "density_sd_per_nm2")


@dataclass(frozen=True, kw_only=True)
class Options:
    """The command's options, as its help describes them."""

    size_nm: float | tuple[float, ...] | None
    unit: str | None
    index: int
    current: bool
    material: str | None
    spacing_nm: float | None
    pictures: bool
    atoms: bool
    defects: bool
    gwy: bool
    out: Path | None
    lockin: str | None

    def __post_init__(self) -> None:
        if self.size_nm is not None:
            frame_size(self.size_nm)
        if self.unit:
            value_unit(self.unit)
        if self.material:
            lattice_constant_nm(self.material)

    def output_name(self, path: Path) -> str:
        """The start of a file's output names. Namesakes, and other readings of one file, get their own."""
        reading = (
            path.resolve(),
            self.size_nm,
            self.unit,
            self.index,
            self.current,
            self.material,
            self.spacing_nm,
            self.lockin,
        )
        tag = hashlib.sha256(os.fsencode("\0".join(map(str, reading)))).hexdigest()[:TAG_DIGITS]
        return f"{path.name[-60:]}-{tag}"


def analyze_file(path: Path, options: Options) -> Record:
    """Analyze a file and write what was asked for. Whatever goes wrong is returned as `error`."""
    try:
        return _analyze(path, options)
    except ScanFileError as error:
        return {"error": str(error)}
    except ValueError as error:
        return {"error": f"{path}: {error}"}
    except OSError as error:
        return {"error": f"{error.filename or path}: {error.strerror or error}."}
    except Exception as error:  # one file must not end a night's work on an archive
        return {"error": f"{path}: {type(error).__name__}: {error}"}


def has_failed(record: Record) -> bool:
    """Whether anything that was asked for is missing."""
    return any(key in record for key in ERROR_KEYS)


def _analyze(path: Path, options: Options) -> Record:
    try:
        record = _analyze_image(path, options)
    except HoldsSpectraError:
        return _analyze_spectra(path, options)
    if has_spectra_beside_images(path):
        try:
            beside = _analyze_spectra(path, options)
        except ScanFileError as error:
            return record | {"spectra_error": str(error)}
        record |= {
            key: list(dict.fromkeys(record[key] + beside[key])) for key in ("lost", "notes", "outputs")
        }
        record["spectra"] = beside["spectra"]
    return record


def _analyze_spectra(path: Path, options: Options) -> Record:
    spectra = read_spectra(path, lockin=options.lockin)
    record: Record = {
        "signal": "spectra",
        "size_nm": spectra.size_nm and list(spectra.size_nm),
        "bias_mV": spectra.held_bias_mV,
        "setpoint_pA": spectra.setpoint_pA,
        "lost": list(spectra.lost),
        "notes": list(spectra.notes),
        "outputs": [],
    }
    picture = partial(_output, path, options, record, "spectra.png") if options.pictures else None
    found = describe_spectra(spectra, _title(path), picture)
    return record | {"diagnosis": found["diagnosis"], "spectra": found}


def _output(path: Path, options: Options, record: Record, suffix: str) -> Path:
    """Where to write one of a file's outputs, which the record then lists."""
    assert options.out is not None
    record["outputs"].append(str(options.out / f"{options.output_name(path)}.{suffix}"))
    return Path(record["outputs"][-1])


def _title(path: Path) -> str:
    """A file's name as text that can be drawn. One in a Windows code page is not valid UTF-8."""
    return printable(os.fsencode(path.name).decode(errors="replace"))


def printable(text: str) -> str:
    """Names and headers may hold control characters, which a terminal would obey."""
    return "".join(character if character.isprintable() else "?" for character in text)


def _analyze_image(path: Path, options: Options) -> Record:
    scan, size_nm = _read(path, options)
    image, retrace, unit = _signal(path, scan, options.current)
    quality = assess(
        image,
        size_nm,
        retrace,
        material=options.material,
        spacing_nm=options.spacing_nm,
        line_time_s=scan.line_time_s,
    )
    record: Record = {
        "signal": "height" if unit == "pm" else "current",
        "pixels": image.shape[1],
        "lines": image.shape[0],
        "size_nm": list(size_nm),
        "bias_mV": scan.bias_mV,
        "setpoint_pA": scan.setpoint_pA,
        **quality.to_dict(),
        "lost": list(scan.lost),
        "notes": list(scan.notes),
        "outputs": [],
    }
    output = partial(_output, path, options, record)
    if options.gwy:
        write_gwy(output("gwy"), scan)
    if options.pictures:
        from bluesky_autostm.views.quality import quality_figure

        quality_figure(image, size_nm, quality, unit=unit, title=_title(path)).savefig(output("png"))
    if options.defects:
        from bluesky_autostm.views.defects import defects_figure

        defects = find_defects(image, size_nm, retrace)
        write_columns(output("defects.csv"), defects.table())
        defects_figure(defects, unit=unit).savefig(output("defects.png"))
        kinds = [{name: getattr(kind, name) for name in _KIND_FIELDS} for kind in defects.kinds]
        record |= {"defects": len(defects), "defect_kinds": kinds, "searched_nm2": defects.area_nm2}
    if options.atoms:
        from bluesky_autostm.views.atoms import atoms_figure

        try:
            atoms = _find_atoms(image, size_nm, quality.lattice)
        except DecompositionError as error:
            return record | {"atoms_error": f"{path}: {error}"}
        write_columns(output("atoms.csv"), atoms.table())
        atoms_figure(image, size_nm, atoms, unit=unit).savefig(output("atoms.png"))
        record |= {"atoms": len(atoms.xy_px), "vacancies": len(atoms.vacancies_px)}
    return record


def _find_atoms(image: Image, size_nm: tuple[float, float], lattice: Lattice | None) -> Atoms:
    """Find atoms, with a bar of its own if that takes long and this process has the terminal."""
    in_worker = multiprocessing.parent_process() is not None
    with tqdm(desc="atoms", delay=1, leave=False, disable=in_worker or None) as bar:

        def advance(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        return find_atoms(image, size_nm, lattice=lattice, progress=advance)


def _read(path: Path, options: Options) -> tuple[Scan, tuple[float, float]]:
    if path.is_dir() and os.access(path, os.R_OK):
        raise ScanFileError(f"{path} is a folder with no scan file or spectrum in it.")
    warnings.simplefilter("ignore", TruncatedFileWarning)  # the scan's notes say the same
    scan = read_scan(path, unit=options.unit, index=options.index)
    given_nm = frame_size(options.size_nm) if options.size_nm else None
    # One --size serves a whole folder, so it must not overrule the files that know their own.
    size_nm = scan.size_nm or given_nm
    if size_nm is None:
        raise ScanFileError(f"{path} does not state its size. Give it in nm: --size 10, or --size 10x5.")
    notes = list(scan.notes)
    if given_nm and not np.allclose(given_nm, size_nm):
        notes.append("The file states its own size, so --size is not used.")
    if (count := len(scan.image_names)) > 1:
        name = scan.image_names[options.index]
        notes.append(f"This is {name}, --index {options.index} of the file's images 0 to {count - 1}.")
    return replace(scan, size_nm=size_nm, notes=tuple(notes)), size_nm


def _signal(path: Path, scan: Scan, wants_current: bool) -> tuple[Image, Image | None, str]:
    """The image to analyze, its retrace, and their unit."""
    if scan.z_pm is not None and not (wants_current or scan.constant_height):
        if scan.feedback is False and np.nanmin(scan.z_pm) == np.nanmax(scan.z_pm):
            raise ScanFileError(f"{path} was scanned with feedback off, and holds no whole current image.")
        return scan.z_pm, scan.retrace_pm, "pm"
    if scan.current_pA is None:
        raise ScanFileError(
            f"{path} holds no whole current image. Leave out --current, or give a bare array --unit pA."
        )
    sign, retrace = scan.current_sign, scan.current_retrace_pA
    return sign * scan.current_pA, None if retrace is None else sign * retrace, "pA"
