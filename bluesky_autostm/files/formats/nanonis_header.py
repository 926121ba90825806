"""What Nanonis's spectra and grids share: the titles of signals, and the settings in the header."""

import re
from typing import NamedTuple

from bluesky_autostm.files.channel import Settings
from bluesky_autostm.files.units import convert, number, standard_unit

Header = dict[str, str]
"""Values by lower-case key."""

_TAG = re.compile(r"\[(bwd|avg|filt|\d+)\]", re.IGNORECASE)
_BACKWARD = re.compile(r"\[bwd\]|[ _](backward|back|bwd)(?![a-z])", re.IGNORECASE)
_UNIT = re.compile(r"(.*?)\s*(?:\(([^()]*)\)|\[([^\[\]]*)\]|[_ ]([mnp]?[av]|[np]m|ns))\s*$", re.IGNORECASE)


class Title(NamedTuple):
    name: str
    unit: str
    backward: bool
    rank: int
    """0 for a plain or averaged signal, 1 for one of several sweeps, and 2 for a filtered copy."""


def split_title(title: str) -> Title:
    """Take apart a title such as "Current [AVG] [bwd] (A)" or "current_back_pA"."""
    title = title[:200]
    tags = [tag.lower() for tag in _TAG.findall(title)]
    plain = " ".join(_TAG.sub("", _BACKWARD.sub("", title)).split())
    parts = _UNIT.match(plain)
    name, unit = (parts[1], parts[2] or parts[3] or parts[4] or "") if parts else (plain, "")
    rank = 2 if "filt" in tags else int(any(tag.isdigit() for tag in tags))
    return Title(name, standard_unit(unit), bool(_BACKWARD.search(title)), rank)


def value_of(header: Header, key: str) -> float | None:
    """A number from the header, or None if it is absent or "N/A"."""
    try:
        return number(header[key])
    except (KeyError, ValueError):
        return None


def sweep_settings(header: Header) -> Settings:
    """The bias and setpoint that set the height, if the operator had them saved."""
    bias_V, setpoint = value_of(header, "bias>bias (v)"), value_of(header, "z-controller>setpoint")
    unit = standard_unit(header.get("z-controller>setpoint unit", "A"))
    return Settings(
        bias_mV=None if bias_V is None else bias_V * 1e3,
        setpoint_pA=None if setpoint is None else convert(setpoint, unit, "pA"),
    )
