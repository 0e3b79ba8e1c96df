"""Requests that a program defines itself. Every rank is a server, whose id is its rank.

Only a service's number and a state of plain data travel. The receiver builds an object of the
class that it has itself registered under that number, so nothing is unpickled.
"""

import collections
import threading
from typing import Any

import numpy as np
import torch

from khop.core import DGLGraph
from khop.distributed import wire
from khop.distributed.context import current_job, open_partitions
from khop.distributed.job import STANDING_SERVICES, Job
from khop.distributed.opened import OpenPartition
from khop.errors import DGLError
from khop.partition import GraphPartitionBook
from khop.structure.checked import as_count

_KEY = "dgl.rpc"
_CONTAINERS = {"dict": dict, "list": list, "tuple": tuple}


class _Message:
    def __getstate__(self) -> Any:
        """Return plain data: numbers, strings, tensors, arrays, and lists, tuples and dicts."""
        return vars(self)

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state)

    @property
    def service_id(self) -> int:
        """The number that this class was registered under."""
        for number, classes in _classes.items():
            if type(self) in classes:
                return number
        raise DGLError(f"{type(self).__name__} has not been given to register_service.")


class Request(_Message):
    """A message that a server answers. Subclasses define ``process_request``."""

    def process_request(self, server_state: Any) -> "Response | None":
        """Run on the server, whose ``graph`` and ``partition_book`` are in ``server_state``."""
        raise NotImplementedError


class Response(_Message):
    """The answer to a ``Request``."""


_classes: dict[int, tuple[type[Request], type[Response] | None]] = {}
_answers: collections.deque[Response] = collections.deque()
_one_at_a_time = threading.RLock()


def register_service(
    service_id: int, req_cls: type[Request], res_cls: type[Response] | None = None
) -> None:
    """Let ranks send ``req_cls`` and answer with ``res_cls``. All call this before they meet."""
    _classes[as_count(service_id, "service_id")] = (req_cls, res_cls)


def send_request(target: int, request: Request) -> None:
    """Have the rank ``target`` process a request. ``recv_response`` gives its answer.

    It returns once the request is processed, so requests take effect in order, and after all of
    this rank's earlier writes.
    """
    job, number = current_job(), request.service_id
    if as_count(target, "target") >= job.size:
        raise DGLError(f'"target" is {target}, but the job has {job.size} servers.')
    reply = _ask(job, int(target), number, _to_plain(request.__getstate__()))
    kind = _classes[number][1]
    if kind is not None and reply:
        _answers.append(_restored(kind, reply[0]))


def recv_response(timeout: int = 0) -> Response | None:
    """Return the oldest answer that has not been taken.

    If none is due, that is an error, or ``None`` if a ``timeout`` was given.
    """
    if not _answers and not timeout:
        raise DGLError("No response is due: every request so far has been answered.")
    return _answers.popleft() if _answers else None


def _ask(job: Job, rank: int, number: int, state: Any) -> list[Any]:
    if rank != job.rank:
        return job.call(rank, _KEY, "request", number, state)
    # Copies, as another rank would get.
    reply = _Server().serve_request(number, wire.unpack(wire.pack(state)))
    return wire.decode(*wire.encode(reply))


class _Server:
    """Answers requests, and is the ``server_state`` that they see."""

    def serve_request(self, number: Any, state: Any) -> list[Any]:
        if as_count(number, "service_id") not in _classes:
            raise DGLError(f"This rank has registered no service {number}.")
        with _one_at_a_time:
            response = _restored(_classes[number][0], state).process_request(self)
        if response is not None and type(response) is not _classes[number][1]:
            raise DGLError(f"The service {number} is not registered to answer with {response!r}.")
        return [] if response is None else [_to_plain(response.__getstate__())]

    @property
    def graph(self) -> DGLGraph | None:
        return self._latest().home_graph

    @property
    def partition_book(self) -> GraphPartitionBook:
        return self._latest().book

    def _latest(self) -> OpenPartition:
        if not open_partitions():
            raise DGLError("This rank has no DistGraph open.")
        return open_partitions()[0]


STANDING_SERVICES[_KEY] = _Server()


def _restored(kind: type[Any], state: Any) -> Any:
    message = object.__new__(kind)
    message.__setstate__(_from_plain(state))
    return message


def _to_plain(value: Any) -> Any:
    """Return what JSON keeps as it is. Each container becomes a list that starts with its kind."""
    if isinstance(value, dict):
        return ["dict", *map(_to_plain, value.items())]
    if isinstance(value, list | tuple):
        return ["list" if isinstance(value, list) else "tuple", *map(_to_plain, value)]
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        return ["array", torch.from_numpy(value.copy())]
    return value.item() if isinstance(value, np.generic) else value


def _from_plain(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    kind, *entries = value
    return entries[0].numpy() if kind == "array" else _CONTAINERS[kind](map(_from_plain, entries))
