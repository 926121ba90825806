"""Numbers and units as instrument software writes them."""

import re

# Headers are decoded as Latin-1 or as UTF-8, whichever their format mostly uses; the odd
# spellings are what the other encoding's micro and angstrom signs then look like.
_MICRO = ("u", "\u00b5", "\u03bc", "\u00c2\u00b5", "\ufffd", "micro")
_ANGSTROM = ("\u00c5", "\u212b", "\u00c3\u0085", "\u00c3", "\ufffd", "Ang", "angstrom", "Angstrom")
_PREFIXES = {"": 1.0, "m": 1e-3, "n": 1e-9, "p": 1e-12, "f": 1e-15} | dict.fromkeys(_MICRO, 1e-6)
_UNITS = {prefix + base: (factor, base) for prefix, factor in _PREFIXES.items() for base in "mAVs"}
_UNITS |= dict.fromkeys(_ANGSTROM, (1e-10, "m"))
_BY_LOWER_CASE = {unit.lower(): unit for unit in _UNITS}
_QUANTITY = re.compile(r"\s*([-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?)\s*(\S*)")


def to_si(unit: str) -> tuple[float, str]:
    """Split a unit into a factor and an SI unit: "nm" is (1e-9, "m"). Others pass unchanged."""
    return _UNITS.get(unit.strip(), (1.0, unit.strip()))


def split_unit(name: str) -> tuple[str, str]:
    """Split one of this package's names: "lockin_pA" is ("lockin", "pA"), and "kind" is ("kind", "")."""
    if name.endswith("_nm_per_s"):
        return name.removesuffix("_nm_per_s"), "nm/s"
    stem, _, unit = name.rpartition("_")
    return (stem, unit) if stem and (unit in _UNITS or unit in ("nS", "deg", "Hz", "K")) else (name, "")


def standard_unit(unit: str) -> str:
    """Restore the letter case of a unit of bias, current or length that was typed or saved in another."""
    return unit if unit in _UNITS else _BY_LOWER_CASE.get(unit.strip().lower(), unit.strip())


def number(text: str) -> float:
    """Parse a number that has a decimal point or a decimal comma."""
    return float(text.replace(",", "."))


def convert(value: float, unit: str, to: str) -> float | None:
    """Express `value` in another unit, or give None if that measures something else."""
    (factor, base), (target_factor, target_base) = to_si(unit), to_si(to)
    return value * factor / target_factor if base == target_base else None


def quantity(text: str | None, to: str) -> float | None:
    """Parse text such as "0,1 V" into the unit `to`; None if it is absent or of another kind."""
    match = _QUANTITY.match(text or "")
    return convert(number(match[1]), match[2], to) if match else None
