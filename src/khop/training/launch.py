"""Start the ranks of a run: alone, on this host, or as one of torchrun's."""

import contextlib
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
import time
import types
import warnings
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist

from khop.collectives import has_group
from khop.distributed import exit_client, get_num_client, get_rank
from khop.distributed.context import abandon_job, current_job
from khop.distributed.schedulers import follow_scheduler
from khop.errors import DGLError, DGLWarning
from khop.training import resuming, team
from khop.training.options import MOST_RANKS, Invocation, check_chosen, check_number
from khop.training.report import Report, printable
from khop.training.source import open_imported
from khop.training.train import train

_GRACE_SECONDS, _STATUS_SECONDS = 3, 0.5
GO_ON = "Go on by running the same again, with --resume."


def launch(
    invocation: Invocation, ranks: int | None, display: contextlib.AbstractContextManager[Report]
) -> None:
    """Train, as the first of ``ranks`` processes or as the rank that the environment names.

    The first rank reports to ``display``. A run that is stopped raises KeyboardInterrupt.
    """
    check_chosen(invocation.chosen)
    check_number("ranks", 1 if ranks is None else ranks, 1, MOST_RANKS)
    open_imported(invocation.graph)
    follow_scheduler()
    device, had_group = team.choose_device(invocation.device), has_group()
    with contextlib.ExitStack() as stack:
        stack.callback(_leave_group, had_group)
        stack.callback(abandon_job)
        if "WORLD_SIZE" in os.environ or had_group:
            if ranks not in (None, get_num_client()):
                raise DGLError(f"--ranks is {ranks}, but the launcher started {get_num_client()}.")
            if get_num_client() > 1 and not had_group:
                team.join_group(device)
        elif ranks and ranks > 1:
            resuming.is_resumed(invocation)
            stack.enter_context(_followers(invocation, ranks, device))
        report = Report() if get_rank() else stack.enter_context(display)
        _train_and_leave(invocation, device, report, stack.enter_context(_stop_on_signal(report)))


def _leave_group(is_the_callers: bool) -> None:
    if has_group() and not is_the_callers:
        dist.destroy_process_group()


def _train_and_leave(
    invocation: Invocation, device: torch.device, report: Report, stop: threading.Event
) -> None:
    if get_rank():
        warnings.simplefilter("ignore", DGLWarning)
    job = current_job()
    job.leave_reporting_to_program()
    try:
        train(invocation, device, report, stop)
    except RuntimeError as error:
        # This is how a collective says that another rank is gone.
        if "gloo" not in str(error):
            raise
        raise DGLError(f"{job.find_failure('A rank has ended.')} {GO_ON}") from None
    exit_client()


@contextlib.contextmanager
def _stop_on_signal(report: Report) -> Iterator[threading.Event]:
    """The first Ctrl-C lets the step end and saves it. The second interrupts at once."""
    stop = threading.Event()

    def handle(*_: Any) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()
        report.progress("Saving after this step; Ctrl-C again stops at once")

    with _handling(handle, signal.SIGINT, signal.SIGTERM):
        yield stop


@contextlib.contextmanager
def _handling(handler: Any, *numbers: int) -> Iterator[None]:
    is_allowed = threading.current_thread() is threading.main_thread()
    earlier = {number: signal.signal(number, handler) for number in numbers if is_allowed}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def _followers(invocation: Invocation, size: int, device: torch.device) -> Iterator[None]:
    """Start ranks 1 and up, and join them as rank 0. None outlives the block."""
    context, processes = multiprocessing.get_context("spawn"), []
    with _sharing_the_host(size), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        store = os.path.join(folder, "store")
        ready = [context.Pipe(duplex=False) for _ in range(1, size)]
        try:
            # They inherit this, and learn of a Ctrl-C from rank 0.
            with _handling(signal.SIG_IGN, signal.SIGINT), _without_main_module():
                for rank, (_, sender) in enumerate(ready, 1):
                    arguments = (invocation, rank, size, store, sender)
                    processes.append(context.Process(target=_follow, args=arguments))
                    processes[-1].start()
                    sender.close()
            for rank, (receiver, _) in enumerate(ready, 1):
                try:
                    receiver.recv_bytes()
                except EOFError:
                    raise DGLError(f"Rank {rank} ended as it started.") from None
            team.join_group(device, rank=0, world_size=size, store=dist.FileStore(store, size))
            yield
        except DGLError:
            _name_killed_rank(processes)
            raise
        finally:
            for process in processes:
                process.kill()
                process.join()


@contextlib.contextmanager
def _sharing_the_host(size: int) -> Iterator[None]:
    usual, earlier = torch.get_num_threads(), dict(os.environ)
    torch.set_num_threads(threads := max(usual // size, 1))
    # So that no other host can reach the ranks.
    added = {"GLOO_SOCKET_IFNAME": earlier.get("GLOO_SOCKET_IFNAME", _loopback_interface())}
    os.environ |= (
        added := added | {"LOCAL_WORLD_SIZE": str(size), "OMP_NUM_THREADS": str(threads)}
    )
    try:
        yield
    finally:
        torch.set_num_threads(usual)
        for name in added:
            del os.environ[name]
        os.environ |= {name: earlier[name] for name in added if name in earlier}


@contextlib.contextmanager
def _without_main_module() -> Iterator[None]:
    """A spawned process would run the caller's script again, unless that guards against it."""
    main, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def _loopback_interface() -> str:
    # On Windows, gloo knows an interface by its friendly name, which Python does not list.
    return "Loopback Pseudo-Interface 1" if sys.platform == "win32" else socket.if_indextoname(1)


def _name_killed_rank(processes: list[Any]) -> None:
    # Its connections close a moment before its status is known.
    for rank, process in enumerate(processes, 1):
        process.join(_STATUS_SECONDS / len(processes))
        if (status := process.exitcode) and status < 0:
            raise DGLError(
                f"Rank {rank} was killed by signal {-status}. If memory ran out, use fewer "
                f"--ranks. {GO_ON}"
            ) from None


def _follow(invocation: Invocation, rank: int, size: int, store: str, ready: Any) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    # Windows does not pass ignored signals on.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    os.environ["LOCAL_RANK"] = str(rank)
    device = team.choose_device(invocation.device)
    ready.send_bytes(b"")
    team.join_group(device, rank=rank, world_size=size, store=dist.FileStore(store, size))
    job = current_job()
    try:
        _train_and_leave(invocation, device, Report(), threading.Event())
        _leave_group(False)
    except (DGLError, OSError, KeyboardInterrupt) as error:
        # Nearly always rank 0 has the same error, reports it and ends this process. If a rank is
        # gone, rank 0 says which, but may be waiting for this one to end first.
        deadline = time.monotonic() + _GRACE_SECONDS
        while not job.has_failed() and time.monotonic() < deadline:
            time.sleep(0.05)
        if not job.has_failed():
            line = f"khop, rank {rank}: {printable(str(error))}"
            print(line, file=sys.stderr, flush=True)
        os._exit(1)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
