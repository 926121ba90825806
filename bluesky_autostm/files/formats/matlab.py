"""MATLAB `.mat`: SciPy reads versions 5 to 7, and h5py version 7.3."""

import io
import math
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bluesky_autostm.files.channel import Channel
from bluesky_autostm.files.formats.arrays import is_image_shape, named_images
from bluesky_autostm.files.limits import check_inflated

_HEADER_BYTES = 128
_ARRAY, _COMPRESSED = 14, 15
_DATA_TYPES = (*range(1, 8), 9, 12, 13, 16, 17, 18)  # numbers, and the three Unicode encodings
_SPARSE, _OPAQUE, _COMPLEX_FLAG = 5, 17, 0x800
# How many data elements follow an array's flags, by its class; the shape and name are among them.
_ELEMENTS = {1: 2, 2: 4, 3: 5, _SPARSE: 5, 16: 2, _OPAQUE: 3} | dict.fromkeys((4, *range(6, 16)), 3)
_TAG_BYTES = 8
_ARRAY_HEADER_BYTES = 512  # holds an array's class, shape and name
_PLAIN_CLASSES = (1, 2, 4, *range(6, 16))  # cell, struct, text, numbers; no object, function or sparse array
_MAX_OTHER_ITEMS = 4096  # settings, units, and lists of images


def read(path: Path) -> Iterator[Channel]:
    """The images among the variables, and within their structs and cells."""
    with path.open("rb") as file:
        is_hdf5 = file.read(_HEADER_BYTES).endswith(b"\0\2IM")
    try:
        variables, cut_short = (_read_hdf5(path), False) if is_hdf5 else _read_classic(path.read_bytes())
    except (
        OSError,
        TypeError,
        RuntimeError,
        MemoryError,
        UnboundLocalError,
    ) as error:  # how both libraries report a damaged file
        raise ValueError(error) from error
    yield from named_images(variables)
    if cut_short:
        yield Channel.unreadable("the last variables")


def _read_classic(data: bytes) -> tuple[dict[str, Any], bool]:
    """Inflate each variable here, because SciPy would do so without a bound."""
    from scipy.io import loadmat

    header = data[:_HEADER_BYTES]
    tag = struct.Struct("<II" if header.endswith(b"IM") else ">II")
    variables: dict[str, Any] = {}
    position, inflated_bytes = _HEADER_BYTES, 0
    while position + _TAG_BYTES <= len(data):
        kind, size = tag.unpack_from(data, position)
        element = data[position : position + _TAG_BYTES + size]
        position += _TAG_BYTES + size
        stream = zlib.decompressobj()
        start = (
            stream.decompress(element[_TAG_BYTES:], _ARRAY_HEADER_BYTES) if kind == _COMPRESSED else element
        )
        if position > len(data):
            break
        if not _may_hold_image(start, tag.format[0]):
            continue
        if kind == _COMPRESSED:
            size = tag.unpack_from(start)[1]
            inflated_bytes += size
            check_inflated(inflated_bytes)
            element = start + stream.decompress(stream.unconsumed_tail, size + 1)
        _check_layout(element, tag.format[0])
        for name, value in loadmat(io.BytesIO(header + element), simplify_cells=True).items():
            if not name.startswith("__"):
                variables.update(_leaves(name, value))
    if position != len(data) and not variables:
        raise EOFError("it ends within its first variable")
    return variables, position != len(data)


def _may_hold_image(start: bytes, byte_order: str) -> bool:
    """Judge a variable by its class and shape, so that a cube of spectra beside an image costs nothing."""
    flags, shape_bytes = struct.unpack_from(f"{byte_order}16xI8xI", start)
    if flags & 0xFF not in _PLAIN_CLASSES:
        return False
    shape = struct.unpack_from(f"{byte_order}{shape_bytes // 4}i", start, 32)
    return is_image_shape(shape) or math.prod(shape) <= _MAX_OTHER_ITEMS


def _check_layout(variable: bytes, byte_order: str) -> None:
    """Walk a variable's tags as SciPy will. It trusts their types, and a wrong one ends the process."""
    pair, position = struct.Struct(f"{byte_order}II"), 0
    while position + _TAG_BYTES <= len(variable):
        kind, size = pair.unpack_from(variable, position)
        position += _TAG_BYTES
        if kind != _ARRAY:
            return  # SciPy has either finished here, or raises
        if size == 0:
            continue
        flags = pair.unpack_from(variable, position + _TAG_BYTES)[0]
        position += 2 * _TAG_BYTES
        array_class = flags & 0xFF
        if array_class not in _ELEMENTS:
            raise ValueError(f"an array has the unknown class {array_class}")
        has_imaginary_part = bool(flags & _COMPLEX_FLAG) and _SPARSE <= array_class < 16
        for number in range(_ELEMENTS[array_class] + has_imaginary_part):
            kind, size = pair.unpack_from(variable, position)
            if kind >> 16:  # up to four bytes of data fit within their tag
                kind, size = kind & 0xFFFF, 0
            if kind not in _DATA_TYPES:
                raise ValueError(f"an array has data of the unknown type {kind}")
            position += _TAG_BYTES
            if number == 0 and array_class != _OPAQUE:
                shape = struct.unpack_from(f"{byte_order}{size // 4}I", variable, position)
                if not 2 <= len(shape) <= 32 or (array_class != _SPARSE and math.prod(shape) > len(variable)):
                    raise ValueError("an array's shape does not fit its data")
            position += size + -size % _TAG_BYTES


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for field, item in value.items():
            yield from _leaves(f"{name}.{field}", item)
    elif isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object):
        for number, item in enumerate(value if isinstance(value, list) else value.flat, start=1):
            yield from _leaves(f"{name}{{{number}}}", item)
    else:
        yield name, value


def _read_hdf5(path: Path) -> dict[str, Any]:
    import h5py

    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visit(names.append)  # follows no link out of the file
        datasets = {
            name.replace("/", "."): item
            for name in names
            if isinstance(item := file[name], h5py.Dataset)
            and item.dtype.kind in "fiu"
            and not (item.external or item.is_virtual)
            and (is_image_shape(item.shape) or item.size <= _MAX_OTHER_ITEMS)
        }
        check_inflated(sum(dataset.nbytes for dataset in datasets.values()))
        return {name: _from_hdf5(dataset) for name, dataset in datasets.items()}


def _from_hdf5(dataset: Any) -> Any:
    values = np.transpose(dataset[()])  # MATLAB stores columns first
    is_text = dataset.attrs.get("MATLAB_class") == b"char"
    return "".join(map(chr, values.flat)) if is_text else values
