"""The connection file: a master's address, its certificate and the cluster's token."""

import os
import socket
import tempfile
from pathlib import Path

import msgspec

from overhand_core.errors import ClusterError
from overhand_core.files.filesystem import durable
from overhand_core.structs import FrozenStruct

VERSION = 1


class Connection(FrozenStruct):
    address: str
    token: str
    certificate: str
    version: int = VERSION

    def __repr__(self) -> str:
        return f"Connection({self.address!r})"  # The token stays out of tracebacks and logs.

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        return (("authorization", f"Bearer {self.token}"),)


def parse(data: bytes, origin: object) -> Connection:
    try:
        connection = msgspec.json.decode(data.decode("utf-8-sig"), type=Connection)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise ClusterError(f"{origin} is not a connection file: {error}.") from None
    if connection.version != VERSION:
        raise ClusterError(f"{origin} is from another release of Overhand.")
    if not (connection.token.isascii() and connection.token.isprintable()):
        raise ClusterError(f"The token in {origin} is damaged.")
    return connection


def read(path: Path) -> Connection:
    try:
        return parse(path.read_bytes(), path)
    except OSError as error:
        raise ClusterError(
            f"The connection file {path} cannot be read: {error.strerror}. "
            "A master writes it as cluster.json in its --state folder."
        ) from None


def write_private(path: Path, contents: msgspec.Struct) -> None:
    """Write JSON that appears whole and that only its owner can ever read."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as file:
        file.write(msgspec.json.format(msgspec.json.encode(contents)) + b"\n")
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)
    durable.sync([path.parent])


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 1 << 16):
        raise ClusterError(f"{address!r} is not an address. Write HOST:PORT.")
    return host.strip("[]"), int(port)


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def bind(host: str, port: int) -> socket.socket:
    """A listening socket, or an error that says why there can be none."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address[:2], family=family)
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        raise ClusterError(f"Cannot listen on {join_address(host, port)}: {reason}.") from None
