"""Channel Access channels that hold no value of their own: each asks a function when it is read."""

import asyncio
from collections.abc import Callable
from typing import Any

import caproto as ca
import numpy as np

_CHANGED = ca.SubscriptionType.DBE_VALUE | ca.SubscriptionType.DBE_LOG


class Live(ca.ChannelData):
    """A read calls `getter`, and a write calls `putter`. A `slow` putter runs in a thread."""

    def __init__(
        self,
        getter: Callable[[], Any],
        putter: Callable[[Any], object] | None = None,
        *,
        slow: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(value=getter(), **kwargs)
        self._getter, self._putter, self.slow = getter, putter, slow
        self._last = np.asarray(self.value).tobytes()

    def check_access(self, hostname: str, username: str) -> Any:
        return ca.AccessRights.READ | ca.AccessRights.WRITE if self._putter else ca.AccessRights.READ

    async def read(self, data_type: Any) -> Any:
        await self.refresh()
        return await super().read(data_type)

    async def write(self, value: Any, **kwargs: Any) -> None:
        assert self._putter is not None
        value = self.preprocess_value(value)
        if self.slow:
            await asyncio.to_thread(self._putter, value)
        else:
            self._putter(value)

    async def subscribe(self, *args: Any) -> None:
        await self.refresh()
        await super().subscribe(*args)

    async def refresh(self) -> None:
        """Fetch the value, and tell monitors if it has changed."""
        value = self._getter()
        if (content := np.asarray(value).tobytes()) != self._last:
            self._last = content
            await super().write(value, flags=_CHANGED, verify_value=False)


class Double(Live, ca.ChannelDouble):
    """A number, or a waveform of them."""


class Float(Live, ca.ChannelFloat):
    """A float32 waveform."""


class Integer(Live, ca.ChannelInteger):
    """A count, a flag or a command."""


class Choice(Live, ca.ChannelEnum):
    """One of `enum_strings`; the getter gives the string."""


class Text(Live, ca.ChannelChar):
    """A string too long for Channel Access's 40 characters."""
