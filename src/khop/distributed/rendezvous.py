"""How ranks find each other, through the key-value store of ``torchrun`` or the process group."""

import datetime
import functools
import ipaddress
import json
import os
import secrets
import socket
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch.distributed as dist

from khop.collectives import has_group, own_rank, world_size
from khop.distributed.schedulers import follow_scheduler
from khop.errors import DGLError

_LOOPBACK = "127.0.0.1"
_CALL = "khop/call"
_POLL_SECONDS = 0.02
# By the number of ranks that agreed on it: what this attempt's keys in torchrun's store begin with.
_prefixes: dict[int, str] = {}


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


def separate_attempts() -> None:
    """If torchrun may restart this job, keep the last attempt's keys from ``init_process_group``.

    torchrun's store outlives the ranks, and every attempt uses the same keys in it. So a rank that
    is early takes the address of a dead one for its peer's.
    """
    shares_store = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
    if shares_store and os.environ.get("TORCHELASTIC_MAX_RESTARTS", "0") != "0":
        # `register_rendezvous_handler` refuses a scheme that has a handler.
        from torch.distributed.rendezvous import _rendezvous_handlers as handlers

        for scheme in ("env", "tcp"):
            handlers[scheme] = functools.partial(_in_own_attempt, handlers[scheme])


def _in_own_attempt(handler: Any, url: str, **options: Any) -> Iterator[tuple[Any, int, int]]:
    for store, rank, size in handler(url, **options):
        # Hosts count their restarts differently, so TORCHELASTIC_RESTART_COUNT is no prefix.
        if size > 1 and size not in _prefixes:
            calls, timeout = dist.PrefixStore(f"khop/{size}", store), store.timeout.total_seconds()
            need = "import khop before init_process_group, under one --max-restarts"
            _prefixes[size] = _roster(calls, rank, size, [], timeout, need)[0][0]
        yield dist.PrefixStore(_prefixes[size], store) if size > 1 else store, rank, size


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
    """Return every rank's endpoint."""
    roster = _roster(
        store, rank, size, [*own], timeout, "create the DistGraph; see also KHOP_TIMEOUT"
    )
    endpoints = [Endpoint(*entry[1:]) for entry in roster]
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


def _roster(
    store: Any, rank: int, size: int, own: list[Any], timeout: float, need: str
) -> list[list[Any]]:
    """Return each rank's ``own``, after a random word. ``need`` is what an absent rank left undone.

    A restarted job finds its earlier keys in the store. So rank 0 issues a fresh call, and the
    others answer whichever call they see until they find their own fresh answer in a roster.
    """
    answer = json.dumps([secrets.token_hex(8), *own])
    wait = functools.partial(_await, timeout=timeout, need=need)
    if rank:
        roster = wait(lambda: _answer_call(store, rank, answer), lambda: "Rank 0")
    else:
        roster = _call_roll(store, size, answer, wait)
    return [json.loads(entry) for entry in roster]


def _call_roll(store: Any, size: int, answer: str, wait: Callable[..., Any]) -> list[str]:
    call = f"khop/{secrets.token_hex(8)}"
    store.set(f"{call}/0", answer)
    store.set(_CALL, call)
    keys = [f"{call}/{rank}" for rank in range(size)]

    def missing() -> str:
        return f"Ranks {[rank for rank, key in enumerate(keys) if not store.check([key])]}"

    wait(lambda: store.check(keys), missing)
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


def _await(attempt: Callable[[], Any], who: Callable[[], str], timeout: float, need: str) -> Any:
    deadline = time.monotonic() + timeout
    while not (result := attempt()):
        if time.monotonic() > deadline:
            raise DGLError(
                f"{who()} did not open the job within {timeout:g} s. Every rank must {need}."
            )
        time.sleep(_POLL_SECONDS)
    return result
