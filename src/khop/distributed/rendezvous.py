"""How ranks find each other, through the key-value store of ``torchrun`` or the process group."""

import datetime
import ipaddress
import json
import os
import secrets
import socket
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch.distributed as dist

from khop.collectives import has_group, own_rank, world_size
from khop.distributed.schedulers import follow_scheduler
from khop.errors import DGLError

_LOOPBACK = "127.0.0.1"
_CALL = "khop/call"
_POLL_SECONDS = 0.02


class Endpoint(NamedTuple):
    """Where a rank listens, the token that it asks for, and whether it speaks TLS."""

    hostname: str
    address: str
    port: int
    token: str
    uses_tls: bool


def rank_and_size() -> tuple[int, int]:
    """Return this process's rank and the number of ranks, with or without a process group."""
    if has_group():
        return own_rank(), world_size()
    follow_scheduler()
    rank, size = os.environ.get("RANK", "0"), os.environ.get("WORLD_SIZE", "1")
    if not (rank.isdecimal() and size.isdecimal() and int(rank) < int(size)):
        raise DGLError(f"RANK must be a number below WORLD_SIZE, but they are {rank} and {size}.")
    return int(rank), int(size)


def open_store(timeout: float) -> Any:
    """Return the process group's store, or else the one that the environment names."""
    if has_group():
        return dist.distributed_c10d._get_default_store()
    try:
        return next(dist.rendezvous("env://", timeout=datetime.timedelta(seconds=timeout)))[0]
    except (ValueError, RuntimeError) as error:
        raise DGLError(f"WORLD_SIZE is set, but the ranks cannot meet: {error}") from None


def own_address(store: Any, size: int) -> str:
    """Return loopback on one host, and else the address from which the store is reached."""
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store
    if os.environ.get("LOCAL_WORLD_SIZE") == str(size) or not isinstance(store, dist.TCPStore):
        return _LOOPBACK
    routes = socket.getaddrinfo(store.host, store.port, type=socket.SOCK_DGRAM)
    family, kind, _, _, target = min(routes, key=lambda route: route[0] != socket.AF_INET)
    # Connecting a datagram socket sends nothing, and only looks up the route.
    with socket.socket(family, kind) as probe:
        probe.connect(target)
        return probe.getsockname()[0]


def meet(store: Any, rank: int, size: int, own: Endpoint, timeout: float) -> list[Endpoint]:
    """Return every rank's endpoint.

    A restarted job finds its earlier keys in the store. So rank 0 issues a fresh call, and the
    others answer whichever call they see until they find their own fresh answer in a roster.
    """
    answer = json.dumps([secrets.token_hex(8), *own])
    if rank:
        roster = _await(lambda: _answer_call(store, rank, answer), lambda: "Rank 0", timeout)
    else:
        roster = _call_roll(store, size, answer, timeout)
    endpoints = [Endpoint(*json.loads(entry)[1:]) for entry in roster]
    local = [ipaddress.ip_address(point.address).is_loopback for point in endpoints]
    if any(local) and (not all(local) or len({point.hostname for point in endpoints}) > 1):
        raise DGLError(
            f"The job spans several hosts, but rank {local.index(True)} found only a loopback "
            "address. Set KHOP_ADDRESS on its host to the address that the others reach."
        )
    for other, point in enumerate(endpoints):
        if point.uses_tls != own.uses_tls or bool(point.token) != bool(own.token):
            raise DGLError(
                f"KHOP_TLS_CERT and KHOP_TOKEN must each be set on all ranks or on none, but "
                f"ranks {rank} and {other} differ."
            )
    return endpoints


def _call_roll(store: Any, size: int, answer: str, timeout: float) -> list[str]:
    call = f"khop/{secrets.token_hex(8)}"
    store.set(f"{call}/0", answer)
    store.set(_CALL, call)
    keys = [f"{call}/{rank}" for rank in range(size)]

    def missing() -> str:
        return f"Ranks {[rank for rank, key in enumerate(keys) if not store.check([key])]}"

    _await(lambda: store.check(keys), missing, timeout)
    roster = [store.get(key).decode() for key in keys]
    store.set(f"{call}/roster", json.dumps(roster))
    return roster


def _answer_call(store: Any, rank: int, answer: str) -> list[str] | None:
    if not store.check([_CALL]):
        return None
    call = store.get(_CALL).decode()
    store.set(f"{call}/{rank}", answer)
    if not store.check([f"{call}/roster"]):
        return None
    roster = json.loads(store.get(f"{call}/roster"))
    return roster if answer in roster else None


def _await(attempt: Callable[[], Any], who: Callable[[], str], timeout: float) -> Any:
    deadline = time.monotonic() + timeout
    while not (result := attempt()):
        if time.monotonic() > deadline:
            raise DGLError(
                f"{who()} did not open the job within {timeout:g} s. "
                "Every rank must create the DistGraph; see also KHOP_TIMEOUT."
            )
        time.sleep(_POLL_SECONDS)
    return result
