"""Settings that persist, and the ways in which a `Set` command says "leave this one as it is"."""

import math
from collections.abc import Callable
from typing import Any

from .module import Handler

_KEPT = object()
# For each kind of argument: its letter in a layout, and the value that it stands for.
_KINDS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "tri": ("H", lambda code: int(code == 1) if code else _KEPT),  # read back as 0 or 1
    "choice": ("H", lambda code: code - 1 if code else _KEPT),  # read back as one less
    "count": ("i", lambda count: count or _KEPT),
    "short_count": ("H", lambda count: count or _KEPT),
    "index": ("i", lambda index: index if index >= 0 else _KEPT),
    "side": ("H", lambda code: code if code < 2 else _KEPT),  # 0 above, 1 below
    "threshold": ("f", lambda value: _KEPT if math.isnan(value) else value),
    "cutoff": ("f", lambda value: value or _KEPT),
    "f32": ("f", lambda value: value),
    "f64": ("d", lambda value: value),
    "i32": ("i", lambda value: value),
    "u32": ("I", lambda value: value),
    "text": ("s", lambda value: value),
}


class Settings(dict[str, Any]):
    """A module's settings by name."""

    def setter(self, **kinds: str) -> Handler:
        """Return the command that writes these settings, in this order."""

        def write(*arguments: Any) -> None:
            for (name, kind), argument in zip(kinds.items(), arguments, strict=True):
                if (value := _KINDS[kind][1](argument)) is not _KEPT:
                    self[name] = value

        return Handler("".join(_KINDS[kind][0] for kind in kinds.values()), "", write)

    def commands(self, stem: str, **kinds: str) -> dict[str, Handler]:
        """Return a `Set` command, and the `Get` that mirrors it."""
        setter = self.setter(**kinds)
        getter = Handler("", setter.arguments, lambda: tuple(self[name] for name in kinds))
        return {f"{stem}Set": setter, f"{stem}Get": getter}
