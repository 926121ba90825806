"""Bare arrays: NumPy's `.npy` and `.npz`, and the choice among named arrays that MATLAB's share."""

import math
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from bluesky_autostm.files.channel import Channel, Raw, Settings
from bluesky_autostm.files.limits import check_inflated, check_shape
from bluesky_autostm.files.scan import NO_WHOLE_IMAGE, ScanFileError

MIN_SIDE_PX = 4  # narrower arrays are spectra or lists of points
_SCAN_FIELDS = {
    "z_pm": ("Z", "pm"),
    "retrace_pm": ("Z retrace", "pm"),
    "current_pA": ("Current", "pA"),
    "current_retrace_pA": ("Current retrace", "pA"),
}


def read_npy(path: Path) -> Iterator[Channel]:
    """The one array. Pickled objects are never loaded."""
    with path.open("rb") as file:
        return named_images({"array": _load(file, path.stat().st_size)})


def read_npz(path: Path) -> Iterator[Channel]:
    """Every image in the archive; `trace`, `retrace`, `size_nm` and `Scan`'s field names are understood."""
    variables = {}
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
            check_inflated(sum(member.file_size for member in members))
            for member in members:
                with archive.open(member) as file:
                    variables[member.filename.removesuffix(".npy")] = _load(file, member.file_size)
    except (zipfile.BadZipFile, RuntimeError, OSError) as error:  # damaged or encrypted
        raise ValueError(error) from error
    return named_images(variables)


def is_image_shape(shape: tuple[int, ...]) -> bool:
    """Whether an array of this shape is an image. One past the limit is refused."""
    sides = [side for side in shape if side != 1]
    if len(sides) != 2 or min(sides) < MIN_SIDE_PX:
        return False
    check_shape(*sides)
    return True


def named_images(variables: Mapping[str, Any]) -> Iterator[Channel]:
    """The images among some variables. Fields of structs are named "struct.field"."""
    images = {name: np.squeeze(value) for name, value in variables.items() if _is_image(value)}
    if not images:
        raise ScanFileError(
            f"holds no image: that is a 2-D array of real numbers, at least {MIN_SIDE_PX} pixels a side."
        )
    images = {name: image for name, image in images.items() if not _is_coordinate(image)} or images
    size = np.ravel(variables.get("size_nm", [0])).astype(float)
    settings = Settings(
        width_nm=size[0].item(),
        height_nm=size[-1].item(),
        bias_mV=_scalar(variables.get("bias_mV")),
        setpoint_pA=_scalar(variables.get("setpoint_pA")),
    )
    units = {
        _struct(name): str(np.squeeze(value))
        for name, value in variables.items()
        if name.rpartition(".")[2] == "unit"
    }
    for name, image in images.items():
        title, unit = _SCAN_FIELDS.get(name, (name, units.get(_struct(name), "")))
        yield Channel.titled(title, image, unit, settings)


def _load(file: IO[bytes], size_bytes: int) -> Raw | None:
    """An array, unless its header shows that it is neither an image nor a setting."""
    old = np.lib.format.read_magic(file) == (1, 0)
    try:
        shape, _, dtype = (
            np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        )(file)
    except (SyntaxError, TokenError, TypeError) as error:
        raise ValueError("its header is garbled") from error
    if dtype.hasobject or not (is_image_shape(shape) or math.prod(shape) <= 2):
        return None
    if math.prod(shape) * dtype.itemsize > size_bytes - file.tell():
        raise ScanFileError(NO_WHOLE_IMAGE)
    file.seek(0)
    return np.lib.format.read_array(file, allow_pickle=False)


def _struct(name: str) -> str:
    return name.partition(".")[0] if "." in name else ""


def _is_image(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "fiu" and is_image_shape(value.shape)


def _is_coordinate(image: Raw) -> bool:
    """Whether this is the X or Y of a mesh grid."""
    return bool((image == image[:1]).all() or (image == image[:, :1]).all())


def _scalar(value: Any) -> float | None:
    return None if value is None else float(np.ravel(value)[0])
