"""Notices arrays of two shapes in one stream of events, which storage would pad or cut."""

from .errors import STMError


class StreamShapes:
    """Bluesky describes a stream once, so a shape read but never described went into the wrong stream."""

    def __init__(self, what: str, readable: str) -> None:
        self._what, self._readable = what, readable
        self.described: set[tuple[int, ...]] = set()
        self.read: set[tuple[int, ...]] = set()

    def check(self) -> None:
        if self.described and (undescribed := self.read - self.described):
            self.read.clear()
            raise STMError(
                f"A {self._what} of shape {undescribed.pop()} was recorded in a stream of another shape, and "
                "will not be stored whole. Give each shape its own stream: "
                f"trigger_and_read([{self._readable}], name=...)."
            )

    def clear(self) -> None:
        self.described.clear()
        self.read.clear()
