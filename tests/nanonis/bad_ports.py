"""Loopback ports that are no Nanonis."""

import socket
import struct
import threading
import time
from contextlib import contextmanager, suppress


def _silent(connection):
    while connection.recv(1024):
        pass


def _hangs_up(connection):
    connection.recv(1024)


def _hangs_up_in_mid_reply(connection):
    connection.sendall(connection.recv(1024)[:32] + struct.pack(">i4xf", 12, 0.1))


def _dribbles(connection):
    connection.sendall(connection.recv(1024)[:32] + struct.pack(">i4x", 100_000))
    while True:
        connection.sendall(b"\0")
        time.sleep(0.02)


def _speaks_http(connection):
    connection.recv(1024)
    connection.sendall(b"HTTP/1.1 400 Bad Request\r\nContent-Type: text/html\r\n\r\n\x1b[2J")


def _floods(connection):
    while True:
        connection.sendall(bytes(range(256)) * 256)


def _claims_gigabytes(connection):
    connection.sendall(connection.recv(1024)[:32] + struct.pack(">i4x", 2**31 - 1))
    _silent(connection)


def _echoes(connection):
    while request := connection.recv(1024):
        connection.sendall(request)


BEHAVIORS = {  # and the words that name each
    "closed": (None, "cannot connect"),
    "silent": (_silent, "no whole answer"),
    "hangs up": (_hangs_up, "hung up"),
    "hangs up in mid-reply": (_hangs_up_in_mid_reply, "hung up"),
    "dribbles": (_dribbles, "no whole answer"),
    "speaks HTTP": (_speaks_http, "not the Nanonis protocol"),
    "floods": (_floods, "not the Nanonis protocol"),
    "claims gigabytes": (_claims_gigabytes, "impossible size"),
    "echoes": (_echoes, "does not have the layout"),
}


@contextmanager
def bad_port(kind):
    behave = BEHAVIORS[kind][0]

    def listen():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as connection, suppress(OSError):
                    behave(connection)

    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))  # held even when closed to clients, so that nothing else takes it
        if behave:
            listener.listen()
            threading.Thread(target=listen, daemon=True).start()
        try:
            yield listener.getsockname()[1]
        finally:
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)
