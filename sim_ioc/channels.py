"""Channel Access channels that hold no value of their own: each asks a function when it is read."""

import asyncio
from collections.abc import Callable
from typing import Any

import caproto as ca
import numpy as np


class Live(ca.ChannelData):
    """Reads call `getter`, and writes call `putter`: in a thread, if it is `slow`."""

    def __init__(
        self,
        getter: Callable[[], Any],
        putter: Callable[[Any], object] | None = None,
        *,
        slow: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(value=getter(), **kwargs)
        self._getter, self._putter, self._slow = getter, putter, slow
        self._published: Any = None

    def check_access(self, hostname: str, username: str) -> Any:
        return ca.AccessRights.READ | ca.AccessRights.WRITE if self._putter else ca.AccessRights.READ

    async def read(self, data_type: Any) -> Any:
        self._fetch()
        return await super().read(data_type)

    async def write(self, value: Any, **kwargs: Any) -> None:
        assert self._putter is not None
        value = self.preprocess_value(value)
        if self._slow:
            await asyncio.to_thread(self._putter, value)
        else:
            self._putter(value)

    async def subscribe(self, *args: Any) -> None:
        await self.refresh()
        await super().subscribe(*args)

    async def refresh(self) -> None:
        """Tell monitors of a change."""
        value = np.asarray(self._fetch())
        if value.tobytes() != self._published:
            self._published = value.tobytes()
            await self.publish(ca.SubscriptionType.DBE_VALUE | ca.SubscriptionType.DBE_LOG)

    def _fetch(self) -> Any:
        self._data.update(value=self._getter(), timestamp=ca.TimeStamp.now())
        return self._data["value"]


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
