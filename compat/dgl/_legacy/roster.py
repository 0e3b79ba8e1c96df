"""The roll call of a job that DGL's launcher started. It carries no data of the graph.

Every process connects to the first server, says in one line of JSON who it is, and holds the
connection for as long as it lives. So the servers notice the end of the trainers, however it comes.
"""

import contextlib
import hashlib
import hmac
import json
import os
import selectors
import socket
import time
from typing import Any

from khop.errors import DGLError

Address = tuple[str, int]
# How long a process waits for one that should have started together with it.
GRACE_SECONDS = 15.0
_MOST_LINE_BYTES = 1 << 14
_MOST_STRANGERS = 512
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 6}


def check_in(address: Address, patience: float) -> socket.socket | None:
    """Connect to the first server, or return ``None`` if it does not listen in time."""
    deadline = time.monotonic() + patience
    while (left := deadline - time.monotonic()) > 0:
        with contextlib.suppress(OSError):
            return _kept_alive(socket.create_connection(address, left))
        time.sleep(0.1)
    return None


def greet(connection: socket.socket, **facts: Any) -> None:
    """Say who this process is: a ``server`` by its id, or a trainer of a job of some ``size``."""
    connection.sendall(json.dumps({"proof": _proof(), **facts}).encode() + b"\n")


def await_reply(connection: socket.socket, timeout: float | None) -> dict[str, Any]:
    """Return the first server's next line. If it reports a failure, or ends, raise."""
    connection.settimeout(timeout)
    try:
        with connection.makefile("rb") as lines:
            reply = dict(json.loads(lines.readline(_MOST_LINE_BYTES)))
    except (OSError, ValueError, TypeError) as error:
        raise DGLError(f"The first server in the ip_config did not answer: {error}") from None
    if "error" in reply:
        raise DGLError(f"The first server in the ip_config says: {reply['error']}")
    return reply


class Roster:
    """The first server's side.

    Args:
        num_clients: DGL's count, which includes each trainer's sampler processes.
        part_config: The path that trainers are told.
    """

    def __init__(self, num_servers: int, num_clients: int, part_config: str) -> None:
        self._num_servers, self._num_clients, self._path = num_servers, num_clients, part_config
        self._selector = selectors.DefaultSelector()
        self._strangers: dict[socket.socket, bytes] = {}
        self._servers: list[socket.socket] = []
        self._trainers: dict[socket.socket, dict[str, Any]] = {}
        self._size, self._present = num_clients, 0

    def hold(self, address: Address, timeout: float) -> None:
        """Listen until all trainers have come and gone. Raise if some never come."""
        try:
            family, _, _, _, target = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0]
            listener = socket.create_server(target, family=family, backlog=_MOST_STRANGERS)
        except OSError as error:
            raise DGLError(f"The first server cannot listen on {address}: {error}") from None
        self._selector.register(listener, selectors.EVENT_READ)
        try:
            self._wait(listener, timeout)
            failure = f"Only {len(self._trainers)} of {self._size} trainers called initialize."
            failed = len(self._trainers) < self._size
            for connection in [*self._servers, *self._trainers]:
                _tell(connection, {"error": failure} if failed else {})
        finally:
            for key in list(self._selector.get_map().values()):
                key.fileobj.close()  # type: ignore[union-attr]
            self._selector.close()
        if failed:
            raise DGLError(failure)

    def _wait(self, listener: socket.socket, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while True:
            have_come = len(self._trainers) >= self._size
            if have_come and not self._present and len(self._servers) >= self._num_servers - 1:
                return
            if time.monotonic() > deadline and not (have_come and self._present):
                return
            were_present = self._present
            for key, _ in self._selector.select(0.5):
                self._accept(listener) if key.fileobj is listener else self._hear(key.fileobj)
            if self._present != were_present:
                patience = timeout if self._present else min(timeout, GRACE_SECONDS)
                deadline = time.monotonic() + patience

    def _accept(self, listener: socket.socket) -> None:
        with contextlib.suppress(OSError):
            connection = _kept_alive(listener.accept()[0])
            connection.setblocking(False)
            self._selector.register(connection, selectors.EVENT_READ)
            self._strangers[connection] = b""
        if len(self._strangers) > _MOST_STRANGERS:
            self._drop(next(iter(self._strangers)))

    def _hear(self, connection: Any) -> None:
        if connection.fileno() < 0:
            return
        try:
            heard = connection.recv(_MOST_LINE_BYTES)
            if heard and connection in self._strangers:
                line = self._strangers[connection] = self._strangers[connection] + heard
                if line.endswith(b"\n") or len(line) > _MOST_LINE_BYTES:
                    self._admit(connection, json.loads(line))
                return
        except (OSError, ValueError, TypeError, KeyError, RecursionError):
            _tell(connection, {"error": "That is no greeting of this job; see KHOP_TOKEN."})
        self._drop(connection)

    def _admit(self, connection: socket.socket, facts: dict[str, Any]) -> None:
        if not hmac.compare_digest(facts["proof"], _proof()):
            raise ValueError
        if "server" in facts:
            self._servers.append(connection)
        else:
            size = facts["size"] or self._num_clients // (1 + abs(facts["samplers"]))
            port, host = facts["port"], connection.getpeername()[0]
            if type(size) is not int or size < 1:
                raise ValueError
            self._size, self._present = size, self._present + 1
            self._trainers[connection] = {"host": host, "port": port, "place": int(facts["place"])}
            if len(self._trainers) == size:
                self._give_ranks()
        del self._strangers[connection]

    def _give_ranks(self) -> None:
        order = sorted(self._trainers, key=lambda trainer: self._trainers[trainer]["place"])
        shared = {**self._trainers[order[0]], "size": self._size, "part_config": self._path}
        for rank, connection in enumerate(order):
            _tell(connection, {**shared, "rank": rank})

    def _drop(self, connection: socket.socket) -> None:
        self._selector.unregister(connection)
        connection.close()
        self._strangers.pop(connection, None)
        self._present -= connection in self._trainers


def _tell(connection: socket.socket, message: dict[str, Any]) -> None:
    with contextlib.suppress(OSError):
        connection.sendall(json.dumps(message).encode() + b"\n")


def _proof() -> str:
    return hashlib.sha256(b"khop roster " + os.fsencode(os.getenv("KHOP_TOKEN", ""))).hexdigest()


def _kept_alive(connection: socket.socket) -> socket.socket:
    """Make a connection fail within two minutes when the other host is gone."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return connection
