"""This process as one rank of a job: what it serves, whom it asks, and how the job ends.

Barriers use the same connections as reads, not ``torch.distributed``. So they need no process
group, outlast ``destroy_process_group``, and can name a rank that has failed or already ended.
"""

import atexit
import collections
import contextlib
import math
import multiprocessing.util
import os
import secrets
import socket
import sys
import time
import warnings
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from khop.distributed import group, rendezvous, watch
from khop.distributed.rounds import Rounds
from khop.distributed.settings import read_settings
from khop.errors import DGLError, DGLWarning

_Result = TypeVar("_Result")
_ROUNDS = "rounds"
_REQUESTS_PER_PEER = 8
_GRACE_SECONDS = 5.0
STANDING_SERVICES: dict[str, Any] = {}
"""By key, what every job of this process serves from its first moment."""


class Job:
    """One rank. Creating it waits for the others; with one rank there is no server at all.

    A service is an object whose ``serve_NAME`` methods other ranks may call, on any thread.

    Args:
        is_alone: Be a job of one rank, whatever other job this process belongs to.

    Attributes:
        neighbors: The ranks on this host, this one included.
    """

    def __init__(self, is_alone: bool = False) -> None:
        self.settings = read_settings()
        self.rank, self.size = (0, 1) if is_alone else rendezvous.rank_and_size()
        self.neighbors, self.pid, self.is_closed = {self.rank}, os.getpid(), False
        self._rounds = Rounds(self.rank, self.size, min(1.0, self.settings.timeout / 4))
        self._watch = watch.Watch(self.rank, self.settings.timeout)
        self._services: dict[str, Any] = {_ROUNDS: self._rounds, watch.KEY: self._watch}
        self._dropped: collections.deque[str] = collections.deque()
        self._drops: collections.Counter[str] = collections.Counter()
        self._peers: dict[int, Any] = {}
        if self.size > 1:
            self._connect()

    def _connect(self) -> None:
        from khop.distributed.transport import Peer, Server

        address, shared_token, timeout, _, _, tls = self.settings
        store = rendezvous.open_store(timeout)
        address = address or rendezvous.own_address(store, self.size)
        token = shared_token or secrets.token_hex(32)
        self._server = Server(address, token, self._answer, tls)
        published = "" if shared_token else token
        port = self._server.port
        own = rendezvous.Endpoint(socket.gethostname(), address, port, published, tls is not None)
        try:
            endpoints = rendezvous.meet(store, self.rank, self.size, own, timeout)
        except BaseException:
            self._server.stop()
            raise
        # Rank 0 may host the store, which the others may still be reading.
        self._store = store
        for rank, point in enumerate(endpoints):
            if (point.hostname, point.address) == (own.hostname, address):
                self.neighbors.add(rank)
            if rank != self.rank:
                key = shared_token or point.token
                self._peers[rank] = Peer(rank, point.address, point.port, key, timeout, tls)
        self._pool = ThreadPoolExecutor(_REQUESTS_PER_PEER * len(self._peers), "khop-request")
        self._watch.start(self._peers)
        # Registered after the server exists, so it runs before PyArrow's own hook closes that.
        atexit.register(self._at_exit)
        # A rank that multiprocessing forked ends without atexit.
        multiprocessing.util.Finalize(None, self._at_exit, exitpriority=0)

    def check_usable(self) -> None:
        """Raise in a forked process, after the end, or once any rank has failed."""
        if os.getpid() != self.pid:
            raise DGLError(
                "A DistGraph or DistTensor cannot be used in a forked process. Give PyTorch's "
                "DataLoader num_workers=0, or use DistNodeDataLoader, whose workers are threads."
            )
        if self.is_closed:
            raise DGLError("This rank has left the job, so its graphs and tensors are gone.")
        self._watch.check()
        # On every use, since the program may make its process group after the job.
        group.hold()

    def leave_reporting_to_program(self) -> None:
        """Do not print that another rank has failed, since the program will."""
        self._watch.is_quiet = True

    def has_failed(self) -> bool:
        """Say whether this rank knows that the job has failed."""
        return self._watch.failure is not None

    def find_failure(self, reason: str) -> str:
        """Fail the job, and return why it first failed, naming the ranks that do not answer."""
        self._watch.announce(reason)
        return str(self._watch.failure)

    def fresh_key(self, name: str) -> str:
        """Return a service key that all ranks agree on, for use within ``together``."""
        return f"{self._rounds.count}/{name}"

    def offer(self, key: str, service: Any, user: Any) -> None:
        """Serve ``service`` until every rank has let go of its ``user``, and a round has passed."""
        if self._peers:
            self._services[key] = service
            weakref.finalize(user, self._dropped.append, key)

    def ask(self, rank: int, key: str, method: str, *arguments: Any) -> Future[Any]:
        """Start calling ``serve_METHOD(*arguments)`` of another rank's service."""
        return self._pool.submit(self.call, rank, key, method, *arguments)

    def call(self, rank: int, key: str, method: str, *arguments: Any) -> Any:
        """Ask and wait, on this thread. A service must: the pool may be busy waiting for it."""
        return self._peers[rank].call([key, method, *arguments])

    def traffic(self) -> collections.Counter[tuple[str, str]]:
        """Add up ``Peer.traffic`` over all other ranks."""
        return sum((peer.traffic.copy() for peer in self._peers.values()), collections.Counter())

    def ask_all(self, key: str, method: str) -> None:
        """Call a method on every other rank at once, and wait."""
        for reply in [self.ask(rank, key, method) for rank in self._peers]:
            reply.result()

    def service(self, key: str) -> Any:
        """Return what is served as ``key``."""
        found = self._services.get(key, STANDING_SERVICES.get(key))
        if found is None:
            raise DGLError(f"Nothing is served as {key!r}.")
        return found

    def _answer(self, request: Any) -> Any:
        key, method, *arguments = request
        return getattr(self.service(key), f"serve_{method}")(*arguments)

    def all_gather(self, step: str, value: Any = None) -> list[Any]:
        """Wait until every rank has come to ``step``, and return their values by rank.

        There is no time limit for as long as the others answer, since one may work alone for long.
        """
        self.check_usable()
        dropped = [self._dropped.popleft() for _ in range(len(self._dropped))]
        own = [step, value, dropped]
        number, entries = self._rounds.enter(own), {self.rank: own}
        overdue = time.monotonic() + self.settings.timeout
        while waiting := [rank for rank in self._peers if rank not in entries]:
            if time.monotonic() > overdue:
                overdue = math.inf
                warnings.warn(f"Still waiting for ranks {waiting} at {step}.", DGLWarning, 1)
            for rank in waiting:
                if (entry := self._entry_of(rank, number, own)) is not None:
                    entries[rank] = entry
        self._free([key for entry in entries.values() for key in entry[2]])
        for rank, (other, _, _) in entries.items():
            if other != step:
                raise DGLError(f"Rank {self.rank} is at {step}, but rank {rank} is at {other}.")
        return [entries[rank][1] for rank in range(self.size)]

    def _entry_of(self, rank: int, number: int, own: list[Any]) -> Any:
        """Swap entries with a rank, or return ``None`` if it has not come to the round yet."""
        try:
            entry, finished = self._peers[rank].call([_ROUNDS, "round", number, self.rank, own])
        except DGLError:
            # It may have passed the round and then left without waiting.
            if (entry := self._rounds.heard(number, rank)) is None:
                self._watch.check()
                raise
            return entry
        if entry is None:
            self._watch.check()
        if entry is None and finished:
            raise DGLError(f"Rank {rank} has ended, and will never come to {own[0]}.")
        return entry

    def together(self, step: str, work: Callable[[], _Result]) -> _Result:
        """Do ``work`` and wait for the others to do theirs. If it fails anywhere, all raise."""
        self.check_usable()
        try:
            result = work()
        except Exception as error:
            with contextlib.suppress(DGLError):
                self.all_gather(step, str(error) or repr(error))
            raise
        for rank, failure in enumerate(self.all_gather(step)):
            if failure is not None:
                raise DGLError(f"Rank {rank} failed at {step}: {failure}")
        return result

    def _free(self, dropped: list[str]) -> None:
        self._drops.update(dropped)
        for key in dropped:
            if self._drops[key] == self.size:
                del self._services[key], self._drops[key]

    def close(self, wait: bool = True, is_exiting: bool = False) -> None:
        """Stop serving; with ``wait``, once all others have ended, and raise if one has failed."""
        if self.is_closed or os.getpid() != self.pid:
            return
        self.is_closed = True
        try:
            if self._peers:
                self._disconnect(wait, is_exiting)
        finally:
            group.release()

    def _disconnect(self, wait: bool, is_exiting: bool) -> None:
        try:
            self._pool.shutdown(wait=wait, cancel_futures=True)
            self._watch.is_finished = True
            self._rounds.finish()
            if wait:
                self._outlast_others(is_exiting)
        finally:
            self._watch.stop()
            self._server.stop()
            self._services.clear()
        if wait:
            for peer in self._peers.values():
                peer.close()
            self._watch.check()

    def _at_exit(self) -> None:
        error = sys.exc_info()[1] or getattr(sys, "last_value", None)
        is_clean = error is None or (isinstance(error, SystemExit) and not error.code)
        if not is_clean and not self.is_closed and os.getpid() == self.pid:
            self._watch.announce(f"Rank {self.rank} raised {type(error).__name__}: {error!s:.300}")
        try:
            self.close(wait=is_clean, is_exiting=True)
        except DGLError:
            # An exit hook cannot change the status, and after a 0 torchrun waits for a frozen rank.
            with contextlib.suppress(OSError, ValueError):
                sys.stdout.flush()
            os._exit(1)

    def _outlast_others(self, is_exiting: bool) -> None:
        group.hold()
        is_done_with_group = is_exiting or group.is_destroyed()
        leave_at = time.monotonic() + _GRACE_SECONDS if is_done_with_group else math.inf
        for rank in self._peers:
            while self._watch.failure is None and not self._has_ended(rank):
                if time.monotonic() > leave_at:
                    group.leave()
                    leave_at = math.inf

    def _has_ended(self, rank: int) -> bool:
        try:
            return self._peers[rank].call([_ROUNDS, "end"])
        except DGLError as error:
            # A rank that saw all others end has closed its port, which is no failure.
            if isinstance(error, TimeoutError):
                self._watch.announce(str(error), rank)
            return True
