import struct
import tracemalloc

import numpy as np
import pytest

from ophyd_devices.stm import LinkLost
from ophyd_devices.stm.nanonis import commands
from ophyd_devices.stm.nanonis.conventions import MILLI, PICO, from_si, unscanned_lines
from ophyd_devices.stm.nanonis.protocol import (
    MalformedReply,
    Refused,
    body_size,
    decode_reply,
    encode_request,
)
from sim_ioc.nanonis import wire

TABLE = [item for item in vars(commands).values() if isinstance(item, commands.Command)]
LAYOUTS = list({command.returns: command for command in TABLE}.values())  # one command for each kind of reply
EXAMPLES = {
    "u16": ("H", 1),
    "u32": ("I", 1),
    "i32": ("i", 3),
    "f32": ("f", 0.25),
    "f64": ("d", 0.25),
    "str": ("s", "Z (m)"),
    "str[]": ("S", ["a", "", "bcd"]),
    "i32[]": ("v", [0, 30]),
    "f32[][]": ("m", np.ones((3, 4))),
    "tail": ("S", ["Bias"]),
}


def values_of(command):
    return b"".join(wire.pack(EXAMPLES[kind][0], [EXAMPLES[kind][1]]) for kind in command.returns.split())


def test_the_manuals_example():
    assert encode_request(commands.BIAS_GET) == b"Bias.Get".ljust(32, b"\0") + bytes.fromhex(
        "0000000000010000"
    )
    assert decode_reply(commands.BIAS_GET, bytes.fromhex("3DCCCCCD") + bytes(8)) == [np.float32(0.1)]


@pytest.mark.parametrize("code", [b"", bytes(4), b"\0\0\0\7"], ids=["manual", "code 0", "code 7"])
@pytest.mark.parametrize("with_values", [True, False])
def test_a_refusal_never_passes_for_a_value(code, with_values):
    for command in LAYOUTS:
        for length in range(1, 40):
            trailer = b"\0\0\0\1" + code + struct.pack(">i", length) + b"x" * length
            with pytest.raises(Refused, match=f'"{"x" * length}"'):
                decode_reply(command, values_of(command) * with_values + trailer)


def test_a_refusal_without_words_is_still_one():
    for command in LAYOUTS:
        for values in (b"", values_of(command)):
            with pytest.raises(Refused):
                decode_reply(command, values + b"\0\0\0\1" + bytes(4))


@pytest.mark.parametrize("trailer", [bytes(8), bytes(12)])
def test_every_reply_decodes_with_either_trailer(trailer):
    for command in LAYOUTS:
        values = decode_reply(command, values_of(command) + trailer)
        for kind, value in zip(command.returns.split(), values, strict=True):
            assert kind == "tail" or np.array_equal(value, EXAMPLES[kind][1])


@pytest.mark.parametrize("size", [0, 8, 10, 18])
def test_a_list_of_texts_goes_by_its_count(size):
    body = struct.pack(">iii1si1s", size, 2, 1, b"a", 1, b"\xb5") + bytes(8)
    assert decode_reply(commands.SIGNALS_GET, body) == [["a", "\N{MICRO SIGN}"]]


def test_a_refusal_cannot_steer_the_terminal():
    with pytest.raises(Refused, match=r'"no \[2J way"'):
        decode_reply(commands.BIAS_SET, wire.pack("Is", [1, "no\x1b[2J\r\nway"]))


def test_only_a_frame_may_be_large():
    def header(command, size):
        return struct.pack(">32si4x", command.name.encode(), size)

    assert body_size(commands.GRAB, header(commands.GRAB, 1 << 26)) == 1 << 26
    for command, size in [(commands.BIAS_GET, 1 << 26), (commands.GRAB, 1 << 30), (commands.GRAB, -1)]:
        with pytest.raises(LinkLost, match="impossible size"):
            body_size(command, header(command, size))


def mutate(body, rng):
    body, at = bytearray(body), int(rng.integers(len(body) + 1))
    match rng.integers(5):
        case 0:
            del body[at:]
        case 1:
            body[at:at] = rng.bytes(rng.integers(1, 9))
        case 2:
            body[at : at + 1] = rng.bytes(1)
        case 3:  # counts sit on multiples of four, until the first text
            count = rng.choice([0, 1, -1, 2**31 - 1, -(2**31), 2**16, 2**30])
            body[at // 4 * 4 : at // 4 * 4 + 4] = struct.pack(">i", count)
        case 4:
            body = bytearray(rng.bytes(rng.integers(64)))
    return bytes(body)


def test_fuzzed_replies_give_only_clean_errors_and_no_large_allocation():
    rng, outcomes = np.random.default_rng(0), set()
    tracemalloc.start()
    try:
        for command in LAYOUTS:
            for _ in range(500):
                body = values_of(command) + wire.pack("Is", [(0, ""), (1, "No.")][rng.integers(2)])
                for _ in range(rng.integers(1, 4)):
                    body = mutate(body, rng)
                try:
                    outcomes.add(type(decode_reply(command, body)))
                except (Refused, MalformedReply) as error:
                    outcomes.add(type(error))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert outcomes == {list, Refused, MalformedReply}
    assert peak_bytes < 2_000_000


def test_a_frame_of_no_pixels_cannot_claim_two_billion_lines():
    body = wire.pack("siiI", ["Z (m)", 2**31 - 1, 0, 0]) + bytes(8)
    assert decode_reply(commands.GRAB, body)[1].shape == (0, 0)


def test_single_precision_reads_back_as_typed_and_returns_to_the_same_bits():
    assert (from_si(np.float32(0.1), MILLI), from_si(np.float32(5e-11), PICO)) == (100, 50)
    for value in np.random.default_rng(0).normal(0, 1e-9, 200).astype(np.float32):
        assert np.float32(from_si(value, PICO) / 1e12) == value


def test_zeros_and_nan_are_unscanned_but_a_height_of_zero_is_not():
    z_m = np.ones((5, 32), np.float32)
    z_m[0, 5:9], z_m[1, 16:], z_m[2, :16], z_m[3], z_m[4, 31] = 0, 0, 0, 0, np.nan
    assert unscanned_lines(z_m).tolist() == [False, True, True, True, True]
