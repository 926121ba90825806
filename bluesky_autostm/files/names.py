"""File names from users' text, which stay in their folder and work on every system."""

import re
import unicodedata

_LONGEST_BYTES = 40  # a whole path on Windows has 260 characters
_WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|(com|lpt)\d", re.IGNORECASE)


def safe_name(text: object) -> str:
    """Keep the letters, digits and underscores of `text`, with a hyphen for whatever lay between them."""
    name = re.sub(r"\W+", "-", unicodedata.normalize("NFKC", str(text))).strip("-")
    name = name.encode()[:_LONGEST_BYTES].decode(errors="ignore").rstrip("-") or "unnamed"
    return f"{name}_" if _WINDOWS_DEVICE.fullmatch(name) else name


class DistinctNames:
    """Hands out each name once. Windows and macOS ignore letter case, so this does too."""

    def __init__(self, *taken: str) -> None:
        self._taken = {name.casefold() for name in taken}

    def take(self, stem: str, suffix: str = "") -> str:
        """Return `stem` and `suffix` joined, with "_2", "_3" and so on between them if that is taken."""
        name, number = stem + suffix, 1
        while name.casefold() in self._taken:
            number += 1
            name = f"{stem}_{number}{suffix}"
        self._taken.add(name.casefold())
        return name
