"""Storing signals whose names Bluesky accepts and Tiled's SQL tables do not, such as `4K_stage`."""

import re
from collections.abc import Mapping
from typing import Any

from bluesky_autostm.model import ROWS

ORIGINAL_NAME = "original_name"  # in the data key of a signal that is stored under another name

_RESERVED = ("time", "seq_num", "rowid", ROWS)
_FORBIDDEN = re.compile(r"""['"`;\\%()=+\x00-\x1f]|--""")
_LONGEST_BYTES = 60  # SQL allows 63, and a timestamp's column begins with "ts_"


def storable_names(data_keys: Mapping[str, Any]) -> dict[str, str]:
    """Return the name to store under, for each key that needs another. SQL ignores case."""
    taken, names = set(_RESERVED), {}
    for key in sorted(data_keys, key=lambda key: _legal(key) != key):  # legal names are served first
        name, number = _legal(key), 1
        while name.lower() in taken:
            name = _cut(_legal(key), _LONGEST_BYTES - 5) + (f"_{number}" if number > 1 else "_")
            number += 1
        taken.add(name.lower())
        if name != key and "external" not in data_keys[key]:
            names[key] = name
    return names


def original_names(data_keys: Mapping[str, Any]) -> dict[str, str]:
    """Return the name that Bluesky gave, for each key of a stored stream that has another."""
    return {key: declared[ORIGINAL_NAME] for key, declared in data_keys.items() if ORIGINAL_NAME in declared}


def renamed(doc: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    """Return a descriptor or an event with its keys renamed."""
    doc = dict(doc)
    for part in doc.keys() & {"data_keys", "data", "timestamps", "filled"}:
        doc[part] = {names.get(key, key): value for key, value in doc[part].items()}
    if devices := doc.get("object_keys"):
        doc["object_keys"] = {name: [names.get(key, key) for key in keys] for name, keys in devices.items()}
    return doc


def _legal(key: str) -> str:
    name = _FORBIDDEN.sub("_", key)
    return _cut(name if re.match("(?!ts_)[a-z]", name, re.I | re.A) else f"signal_{name}", _LONGEST_BYTES)


def _cut(name: str, size_bytes: int) -> str:
    return name.encode()[:size_bytes].decode(errors="ignore")
