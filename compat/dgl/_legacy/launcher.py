"""Jobs with the environment of DGL's launcher, which starts each script as servers too.

The trainers serve the parts themselves. So a server loads nothing, and only lasts as long as the
job and gives ranks to trainers that ``torchrun`` did not start.
"""

import contextlib
import os
import socket
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dgl._legacy import roster
from khop.collectives import has_group
from khop.distributed import rendezvous
from khop.distributed.settings import read_settings
from khop.errors import DGLError, DGLWarning
from khop.partition.folder import Folder
from khop.structure.checked import as_count

_DEFAULT_PORT = 30050


class Server:
    """What ``khop.distributed.DistGraphServer`` does; it has the same first arguments."""

    def __init__(
        self,
        server_id: int,
        ip_config: str | os.PathLike[str],
        num_servers: int,
        num_clients: int,
        part_config: str | os.PathLike[str],
    ) -> None:
        self._hosts, self._id = _read_hosts(ip_config), as_count(server_id, "server_id")
        self._count = len(self._hosts) * as_count(num_servers, "num_servers")
        self._num_clients = as_count(num_clients, "num_clients")
        if self._id >= self._count or not self._num_clients:
            raise DGLError(
                f'"server_id" must be below the {self._count} servers, and "num_clients" at '
                f"least 1; got {server_id} and {num_clients}."
            )
        Folder(part_config)
        self._part_config = os.path.abspath(part_config)

    def start(self) -> None:
        """Return when the trainers have ended. Raise if they do not all come."""
        first, timeout = self._hosts[0], read_settings().timeout
        if not self._id:
            roster.Roster(self._count, self._num_clients, self._part_config).hold(first, timeout)
            return
        connection = roster.check_in(first, timeout)
        if connection is None:
            raise DGLError(f"The first server, {first}, did not listen within {timeout:g} s.")
        with connection:
            roster.greet(connection, server=self._id)
            roster.await_reply(connection, None)


class Membership:
    """This trainer's place on the roster. It ends with the process, or with ``leave``."""

    def __init__(self) -> None:
        self._undo, self._has_joined = contextlib.ExitStack(), False

    def join(self, ip_config: Any) -> None:
        """Check in with the first server, and learn this process's rank if it has none."""
        if self._has_joined:
            return
        ip_config = os.environ.get("DGL_IP_CONFIG") or ip_config
        has_rank = "RANK" in os.environ or has_group()
        if not ip_config or (has_rank and not os.path.exists(ip_config)):
            return
        hosts, timeout = _read_hosts(ip_config), read_settings().timeout
        patience = min(timeout, roster.GRACE_SECONDS) if has_rank else timeout
        connection = roster.check_in(hosts[0], patience)
        if connection is None:
            absent = f"The first server, {hosts[0]}, did not listen within {patience:g} s"
            if not has_rank:
                raise DGLError(f"{absent}. Start it, or start the trainers with torchrun.")
            warnings.warn(f"{absent}. The job runs without it.", DGLWarning, 4)
        else:
            with contextlib.ExitStack() as undo:
                _greet(undo.enter_context(connection), hosts, has_rank)
                if not has_rank:
                    _adopt(roster.await_reply(connection, timeout), undo)
                self._undo = undo.pop_all()
        self._has_joined = True

    def leave(self) -> None:
        """Let the servers end, and forget the rank that they gave."""
        self._undo.close()
        self._has_joined = False


def serve() -> None:
    """Be the server that the environment describes until the job ends, and then exit."""
    for name in ("DGL_IP_CONFIG", "DGL_CONF_PATH"):
        if not os.environ.get(name):
            raise DGLError(f"DGL_ROLE is 'server', so {name} must be set.")
    server_id, per_host, clients = map(
        _count, ("DGL_SERVER_ID", "DGL_NUM_SERVER", "DGL_NUM_CLIENT")
    )
    hosts, part_config = os.environ["DGL_IP_CONFIG"], os.environ["DGL_CONF_PATH"]
    Server(server_id, hosts, per_host, clients, part_config).start()
    sys.exit()


def _count(name: str, default: str = "") -> int:
    text = os.environ.get(name) or default
    if not text.isdecimal():
        raise DGLError(f"{name} must be a whole number, not {text!r}.")
    return int(text)


def _read_hosts(ip_config: Any) -> list[roster.Address]:
    try:
        lines = Path(ip_config).read_text("utf-8-sig").splitlines()
    except (OSError, TypeError, ValueError) as error:
        raise DGLError(f"Cannot read the ip_config {ip_config!r}: {error}") from None
    hosts = []
    for host, *rest in filter(None, (line.partition("#")[0].split() for line in lines)):
        port = " ".join(rest) or str(_DEFAULT_PORT)
        if not (port.isdecimal() and 0 < int(port) < 1 << 16) or host in ("0.0.0.0", "::"):
            raise DGLError(
                f"Each line of {ip_config} must be a host's address and perhaps a port, "
                f"not {' '.join([host, *rest])!r}."
            )
        hosts.append((host, int(port)))
    if not hosts:
        raise DGLError(f"{ip_config} names no host.")
    return hosts


def _greet(connection: socket.socket, hosts: Sequence[roster.Address], has_rank: bool) -> None:
    own, names = connection.getsockname()[0], [host for host, _ in hosts]
    # A port that is free here, in case this trainer becomes rank 0 and hosts the rendezvous.
    with socket.socket(connection.family) as probe:
        probe.bind((own, 0))
        port = probe.getsockname()[1]
    roster.greet(
        connection,
        size=rendezvous.rank_and_size()[1] if has_rank else None,
        samplers=_count("DGL_NUM_SAMPLER", "0"),
        place=names.index(own) if own in names else len(names),
        port=port,
    )


def _adopt(reply: dict[str, Any], undo: contextlib.ExitStack) -> None:
    """Set what ``torchrun`` would have set."""
    keys = {
        "RANK": "rank",
        "WORLD_SIZE": "size",
        "MASTER_ADDR": "host",
        "MASTER_PORT": "port",
        "DGL_CONF_PATH": "part_config",
    }
    if not all(key in reply for key in keys.values()):
        raise DGLError("The job has ended, or already has all of its trainers.")
    for name, key in keys.items():
        if name not in os.environ:
            os.environ[name] = str(reply[key])
            undo.callback(os.environ.pop, name, None)
