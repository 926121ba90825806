"""The server's side of the protocol. It shares no code with the client, so that they cannot share a mistake.

A layout is a string of `struct` letters, and of s (text), S (texts), T (texts without their count),
v (integers), w (floats) and m (a matrix).
"""

import io
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

HEADER = struct.Struct(">32siHH")  # name, size of the body, reply wanted, unused
_BLANKS = {"s": "", "S": (), "T": (), "v": (), "w": (), "m": np.empty((0, 0))}


def pack(layout: str, values: Sequence[Any]) -> bytes:
    return b"".join(_pack(letter, value) for letter, value in zip(layout, values, strict=True))


def blank(layout: str) -> bytes:
    """Return the zeros that stand in for the values of a refused command."""
    return pack(layout, [_BLANKS.get(letter, 0) for letter in layout])


def unpack(layout: str, body: bytes) -> list[Any]:
    """Return the arguments of a request, which must fill its body exactly."""
    stream = io.BytesIO(body)
    values = [_unpack(letter, stream) for letter in layout]
    if stream.read(1):
        raise ValueError("The request has more arguments than this command takes.")
    return values


def _pack(letter: str, value: Any) -> bytes:
    if letter == "s":
        return pack("i", [len(value)]) + value.encode("latin-1", "replace")
    if letter in "ST":
        texts = pack("s" * len(value), value)
        return pack("i", [len(texts)]) + (pack("i", [len(value)]) if letter == "S" else b"") + texts
    if letter == "w":
        return pack("i" + "f" * len(value), [len(value), *value])
    if letter == "v":
        return pack("i" * (1 + len(value)), [len(value), *value])
    if letter == "m":
        return pack("ii", value.shape) + value.astype(">f4").tobytes()
    return struct.pack(">" + letter, value)


def _unpack(letter: str, stream: io.BytesIO) -> Any:
    if letter == "s":
        return _read(stream, _unpack("I", stream)).decode("latin-1")
    if letter == "S":
        _read(stream, 4)  # clients disagree on this size
    if letter in "Sv":
        return [_unpack("s" if letter == "S" else "i", stream) for _ in range(_unpack("I", stream))]
    return struct.unpack(">" + letter, _read(stream, struct.calcsize(">" + letter)))[0]


def _read(stream: io.BytesIO, size: int) -> bytes:
    if len(data := stream.read(size)) < size:
        raise ValueError("The request has fewer arguments than this command takes.")
    return data
