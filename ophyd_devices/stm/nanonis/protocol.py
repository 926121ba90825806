"""Encodes requests and decodes replies, without any I/O. Everything is big-endian and unaligned."""

import re
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import LinkLost, WriteRefused
from .commands import Command

HEADER_BYTES = 40
MAX_FRAME_BYTES = 4 * 4096 * 4096 + 4096
MAX_REPLY_BYTES = 1 << 20  # of any reply but a frame

_HEADER = struct.Struct(">32siH2x")  # name, size of the body, reply wanted
_NUMBERS = {"u16": ">H", "u32": ">I", "i32": ">i", "f32": ">f", "f64": ">d"}
_ENCODING = "latin-1"  # the manual names none; this one hands the operator's text back byte for byte
_MAX_ERROR_BYTES = 4096
_CLOSED_MODULE = re.compile("NeedModule|Cannot access the|Module not available", re.IGNORECASE)


class Refused(WriteRefused):
    """The controller answered with an error."""

    def __init__(self, command: Command, words: str) -> None:
        cure = " Open that module in the Nanonis software." if _CLOSED_MODULE.search(words) else ""
        words = printable(words).rstrip(".") or "no reason given"
        super().__init__(f'The controller refused {command.name}: "{words}".{cure}')


class MalformedReply(LinkLost):
    """A whole reply arrived, but it does not have the layout of its command."""


def printable(text: str) -> str:
    """Put a controller's text on one line, without the control characters that a terminal would obey."""
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text[:500]).split())


def encode_request(command: Command, arguments: Sequence[Any] = ()) -> bytes:
    """Return the header and body of a request."""
    fields = zip(command.arguments.split(), arguments, strict=True)
    body = b"".join(_encode(kind, value) for kind, value in fields)
    return _HEADER.pack(command.name.encode(), len(body), 1) + body


def body_size(command: Command, header: bytes) -> int:
    """Return the size of the body that follows a reply's header, if that header answers `command`."""
    name, size, _ = _HEADER.unpack(header)
    if name.rstrip(b"\0") != command.name.encode():
        raise LinkLost(f"its answer to {command.name} is not the Nanonis protocol: it begins {header[:24]!r}")
    if not 0 <= size <= (MAX_FRAME_BYTES if "f32[][]" in command.returns else MAX_REPLY_BYTES):
        raise LinkLost(f"its answer to {command.name} claims an impossible size of {size} bytes")
    return size


def decode_reply(command: Command, body: bytes) -> list[Any]:
    """Return the values in a reply's body, or raise `Refused` or `MalformedReply`."""
    # A refusal may be the trailer alone. That is tried first, or its status could pass for a value.
    bare = _trailer(body, 0)
    if bare and bare[0] == 1 and bare[1]:
        raise Refused(command, bare[1])
    reader = Reader(body)
    try:
        values = [reader.read(kind) for kind in command.returns.split()]
        trailer = _trailer(body, reader.offset)
    except MalformedReply:
        trailer = None
    if trailer and not trailer[0]:
        return values
    if refusal := trailer or (bare if bare and bare[0] else None):
        raise Refused(command, refusal[1])
    raise MalformedReply(
        f"The controller's {len(body)}-byte answer to {command.name} does not have the layout "
        f"'{command.returns}'. Please report this, with the exchange that `autostm check` saves."
    )


class Reader:
    """Reads values from a reply's body, checking every count against the bytes that remain."""

    def __init__(self, body: bytes) -> None:
        self._body = body
        self.offset = 0

    def read(self, kind: str) -> Any:
        """Return the next value, of one of the types in the command table."""
        match kind:
            case "str":
                return str(self._take(self._count()), _ENCODING)
            case "str[]":
                self._take(4)  # a size in bytes, on which no two implementations agree
                return [self.read("str") for _ in range(self._count())]
            case "i32[]":
                return np.frombuffer(self._take(4 * self._count()), ">i4").tolist()
            case "f32[][]":
                rows, columns = self._count(), self._count()
                values = np.frombuffer(self._take(4 * rows * columns), ">f4")
                return values.reshape((rows, columns) if values.size else (0, 0))
            case "tail":
                return bytes(self._take(_trailer_offset(self._body, self.offset) - self.offset))
        return struct.unpack(_NUMBERS[kind], self._take(struct.calcsize(_NUMBERS[kind])))[0]

    def _count(self) -> int:
        if (count := self.read("i32")) < 0:
            raise MalformedReply("A count is negative.")
        return count

    def _take(self, size: int) -> memoryview:
        if not 0 <= size <= len(self._body) - self.offset:
            raise MalformedReply("The reply ends too soon.")
        self.offset += size
        return memoryview(self._body)[self.offset - size : self.offset]


def _encode(kind: str, value: Any) -> bytes:
    match kind:
        case "str":
            return _encode("i32", len(value)) + value.encode(_ENCODING)
        case "str[]":
            items = b"".join(_encode("str", item) for item in value)
            return struct.pack(">ii", len(items), len(value)) + items
        case "i32[]":
            return struct.pack(f">i{len(value)}i", len(value), *value)
    return struct.pack(_NUMBERS[kind], value)


def _trailer(body: bytes, offset: int) -> tuple[int, str] | None:
    """Return status and text, if an error trailer fills the body exactly from `offset` on."""
    for start in (offset + 12, offset + 8):  # some releases are said to put a code after the status
        if start <= len(body) and struct.unpack_from(">i", body, start - 4)[0] == len(body) - start:
            return struct.unpack_from(">I", body, offset)[0], body[start:].decode(_ENCODING)
    return None


def _trailer_offset(body: bytes, earliest: int) -> int:
    """Find the trailer behind values of unknown length: a refusal's if there is one, else the last bytes."""
    for offset in range(max(earliest, len(body) - _MAX_ERROR_BYTES), len(body) - 8):
        trailer = _trailer(body, offset)
        if trailer and trailer[0] == 1 and trailer[1] and "\0" not in trailer[1]:
            return offset
    return len(body) - 8
