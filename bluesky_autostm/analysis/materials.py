"""Handbook lattice constants of surfaces, as an STM shows them."""

import re

LATTICE_CONSTANTS_NM = {
    "graphene": 0.246,
    "graphite": 0.246,
    "HOPG": 0.246,
    "hBN": 0.250,
    "Cu(111)": 0.255,
    "Cu(100)": 0.255,
    "Pt(111)": 0.277,
    "Au(111)": 0.288,
    "Ag(111)": 0.289,
    "MoS2": 0.316,
    "NbSe2": 0.344,
    "Pb(111)": 0.350,
    "FeSe": 0.377,
    "BSCCO": 0.383,
    "Bi2Se3": 0.414,
    "Bi2Te3": 0.438,
    "SrVO3": 0.543,
    "Si(111)-7x7": 2.69,
}


def _plain(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())


def handbook_name(material: str | None) -> str:
    """Return the material's key in `LATTICE_CONSTANTS_NM`, or "" if it has none."""
    plain = _plain(material or "")
    return next((name for name in LATTICE_CONSTANTS_NM if plain in (_plain(name), _plain(name) + "001")), "")


def handbook_constant_nm(material: str | None) -> float | None:
    """Return the material's lattice constant, or None if the handbook lacks it."""
    return LATTICE_CONSTANTS_NM.get(handbook_name(material))


def lattice_constant_nm(material: str) -> float:
    """Look up a material's lattice constant.

    Parameters
    ----------
    material
        A key of `LATTICE_CONSTANTS_NM`. Case and punctuation do not matter: "au111" is "Au(111)".

    Returns
    -------
    float
        The constant in nm. An unknown material raises `ValueError`.

    Examples
    --------
    >>> lattice_constant_nm("graphene")
    0.246
    """
    if name := handbook_name(material):
        return LATTICE_CONSTANTS_NM[name]
    raise ValueError(
        f"The material {material!r} is not one of {', '.join(LATTICE_CONSTANTS_NM)}. "
        "Give its lattice constant as spacing_nm, or leave both out."
    )
