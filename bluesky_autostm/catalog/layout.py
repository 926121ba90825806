"""The shape and type of each value in a stream. Tiled fixes them at the first event, and casts silently."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bluesky_autostm.catalog.metadata import plain
from bluesky_autostm.catalog.names import ORIGINAL_NAME, renamed, storable_names

Document = dict[str, Any]

_JSON_TYPES = {"b": "boolean", "i": "integer", "u": "integer", "f": "number"}
_GUESSING_SOURCES = ("SIM:", "PY:", "computed")  # ophyd describes a soft signal by its present value
_LEAST_CHARACTERS = 256  # of each text in an array; the padding compresses to nothing
_ONE_TABLE_KEYS = 500  # TiledWriter splits the table of a stream with more


class Layout:
    """How one stream is stored, decided from its descriptor and the data of its first event."""

    def __init__(self, descriptor: Document, first: Mapping[str, Any]) -> None:
        self._declared = descriptor["data_keys"]
        self._names = storable_names(self._declared)
        self._forms = {
            key: (np.shape(value), _dtype(value, self._declared[key]))
            for key, value in first.items()
            if _is_regular(self._declared[key])
        }
        # True if an event is one row and some arrays, which `streams.StoredStream` can write.
        self.is_simple = len(self._forms) == len(self._declared) <= _ONE_TABLE_KEYS

    def descriptor(self, doc: Document) -> Document:
        """Return the descriptor to store."""
        keys = {key: dict(declared) for key, declared in doc["data_keys"].items()}
        for key, (shape, dtype) in self._forms.items():
            kind = "array" if shape else _JSON_TYPES.get(dtype.kind, "string")
            keys[key] |= {"dtype": kind, "shape": list(shape), "dtype_numpy": dtype.str}
        for key in self._names:
            keys[key][ORIGINAL_NAME] = key
        return renamed(doc | {"data_keys": keys, "name": doc["name"].replace("/", "_")}, self._names)

    def event(self, doc: Document) -> Document:
        """Return the event to store, with copies of its arrays. Raise ValueError if a value does not fit."""
        data = dict(doc["data"])
        for key, (shape, dtype) in self._forms.items():
            if np.shape(data[key]) != shape:
                raise ValueError(f"{key} changed shape from {shape} to {np.shape(data[key])}")
            if 0 in shape:
                del data[key]  # Zarr holds no empty array
            elif not shape and (data[key] is None or dtype.kind == "U"):
                text = None if data[key] is None else str(plain(data[key]))
                data[key] = np.nan if dtype.kind == "f" else text
            elif (value := _exactly(data[key], dtype)) is None:
                raise ValueError(f"{key} changed to a value that its first type, {dtype}, cannot hold")
            else:
                data[key] = value if shape else value.item()
        stamps = {key: float(stamp) for key, stamp in doc["timestamps"].items()}
        return renamed(doc | {"data": data, "timestamps": stamps}, self._names)


def _is_regular(declared: Document) -> bool:
    """External, ragged and structured values go to TiledWriter as they are."""
    structured = "dtype_descr" in declared or not isinstance(declared.get("dtype_numpy", ""), str)
    return not ("external" in declared or None in (declared["shape"] or ()) or structured)


def _dtype(value: Any, declared: Document) -> np.dtype:
    """Choose a type that holds `value`, and whatever is likely to follow it."""
    array = np.asarray(value)
    if not array.ndim:
        if array.dtype.kind not in _JSON_TYPES:
            return np.dtype(float if value is None and declared["dtype"] != "string" else str)
        guessed = declared["source"].startswith(_GUESSING_SOURCES) or "derived_from" in declared
        is_whole = array.dtype.kind == "b" or not guessed or "dtype_numpy" in declared
        wanted = array.dtype if is_whole and declared["dtype"] != "number" else np.dtype(float)
    elif array.dtype.kind in "US" or any(isinstance(item, str) for item in array.flat[:1]):
        kind = "S" if array.dtype.kind == "S" else "U"
        longest = int(np.strings.str_len(array.astype(kind)).max(initial=0))
        return np.dtype(f"{kind}{max(_LEAST_CHARACTERS, 2 * longest)}")
    else:
        wanted = np.dtype(declared.get("dtype_numpy") or declared.get("dtype_str") or float)
    return array.dtype if _exactly(array, wanted) is None else wanted


def _exactly(value: Any, dtype: np.dtype) -> np.ndarray | None:
    """Return a copy of `value` as `dtype`; None if that changes it by more than a float's rounding."""
    original = np.asarray(value)
    if original.dtype.kind == "c" and dtype.kind != "c":
        return None
    if original.dtype.kind == "O" and dtype.kind == "U":
        original = original.astype(str)
    try:
        with np.errstate(invalid="ignore"):
            cast = original.astype(dtype)
    except (TypeError, ValueError, OverflowError):
        return None
    is_rounded = dtype.kind == "f" and original.dtype.kind in "fO"  # a replay has None for NaN
    return cast if original.dtype == dtype or is_rounded or cast.tolist() == original.tolist() else None
