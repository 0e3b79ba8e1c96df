"""Notice a failed rank, tell the others, and end this process if it does not end by itself.

A rank that waits in a gloo collective asks nobody, so a thread of its own has to. Each rank
watches only the next one, which keeps the cost the same for any number of ranks.
"""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Mapping
from typing import Any

from khop.errors import DGLError

KEY = "watch"
_GRACE_SECONDS = 5.0
_ROLL_CALL_SECONDS = 5.0
_MOST_CHARACTERS = 2000


class Watch:
    """One rank's knowledge of whether the job has failed.

    Attributes:
        failure: Why it has, naming the rank; ``None`` until then.
        is_finished: This rank's program has ended, so the others may soon close their ports.
        is_quiet: The program reports the failure, so it is printed only if that does not end.
    """

    def __init__(self, rank: int, timeout: float) -> None:
        self.failure: str | None = None
        self.is_finished = self.is_quiet = False
        self._rank, self._timeout, self._patience = rank, timeout, min(2.0, timeout / 4)
        self._peers: Mapping[int, Any] = {}
        self._stopped, self._declaring = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._run, name="khop-watch", daemon=True)

    def start(self, peers: Mapping[int, Any]) -> None:
        """Begin to watch. ``peers`` are all other ranks."""
        self._peers = peers
        self._thread.start()

    def stop(self) -> None:
        """Stop watching, and let this process live."""
        self._stopped.set()
        self._thread.join()

    def check(self) -> None:
        """Raise if the job has failed."""
        if self.failure is not None:
            raise DGLError(self.failure)

    def serve_ping(self) -> None:
        """Show that this rank is alive."""

    def serve_failure(self, reason: Any) -> None:
        """Learn that the job has failed. The first reason stands; later ones are its effects."""
        with self._declaring:
            if self.failure is None:
                self.failure = f"The job has failed. {str(reason)[:_MOST_CHARACTERS]}"
                if not self.is_quiet:
                    self._print_failure()

    def _print_failure(self) -> None:
        # Not through `sys.stderr`, whose lock a stuck thread may hold.
        with contextlib.suppress(OSError):
            os.write(2, f"khop, rank {self._rank}: {self.failure}\n".encode())

    def announce(self, reason: str, lost: int | None = None) -> None:
        """Fail the job on every rank that still answers, and name those that do not."""
        if self.failure is not None:
            return
        answering, deadline = [], time.monotonic() + _ROLL_CALL_SECONDS
        for rank, peer in self._peers.items():
            if rank != lost and time.monotonic() < deadline:
                if self._ask(peer, "ping") is None:
                    answering.append(peer)
                else:
                    reason += f" {peer.name} does not answer."
        if self.failure is None:
            self.serve_failure(reason)
            for peer in answering:
                self._ask(peer, "failure", reason)

    def _ask(self, peer: Any, *request: Any) -> DGLError | None:
        try:
            peer.call([KEY, *request], self._patience)
        except DGLError as error:
            return error
        return None

    def _run(self) -> None:
        self._watch((self._rank + 1) % (len(self._peers) + 1))
        # The program gets a moment to see the error and end in its own way.
        if not self._stopped.wait(_GRACE_SECONDS):
            if self.is_quiet:
                self._print_failure()
            threading.Thread(target=sys.stdout.flush, daemon=True).start()
            time.sleep(0.1)
            os._exit(1)

    def _watch(self, rank: int) -> None:
        """Return once the job has failed or this rank has left it."""
        # Silence is added up from short waits, so a job that is suspended whole can go on.
        peer, silence, refusals = self._peers[rank], 0.0, 0
        while not self._stopped.wait(0 if silence else self._patience / 2) and not self.failure:
            error = self._ask(peer, "ping")
            if isinstance(error, TimeoutError):
                silence += self._patience
            else:
                silence, refusals = 0.0, refusals + 1 if error and not self.is_finished else 0
            if silence >= self._timeout:
                self.announce(peer.silence_message(), rank)
            elif refusals > 1:
                self.announce(str(error), rank)
