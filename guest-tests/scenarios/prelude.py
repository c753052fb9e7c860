"""What the scenarios' Python has at hand. It imports little, which is slow under emulation."""

import os
from _socket import socket

FINIT_MODULE = {"x86_64": 313, "aarch64": 273}[os.uname().machine]


def libc():
    import ctypes

    return ctypes.CDLL(None)


def copy(source, target):
    with open(source, "rb") as old, open(os.open(target, os.O_CREAT | os.O_WRONLY, 0o755), "wb") as new:
        new.write(old.read())


def connect(port=4444):
    connection = socket()
    connection.connect(("127.0.0.1", port))
    return connection


def download(path):
    connection = connect(8080)
    connection.sendall(b"GET %s HTTP/1.0\r\n\r\n" % path.encode())
    return b"".join(iter(lambda: connection.recv(65536), b"")).split(b"\r\n\r\n", 1)[1]


def resolve(name):
    """Reads an answer that it has sent to itself from port 53."""
    server, client = socket(2, 2), socket(2, 2)
    server.bind(("127.0.0.1", 53))
    client.connect(("127.0.0.1", 53))
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    server.sendto(b"\0\0\x81\x83\0\1\0\0\0\0\0\0" + labels + b"\0\0\1\0\1", client.getsockname())
    client.recv(512)
