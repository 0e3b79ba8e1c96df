"""Start ranks on loopback: under torchrun, or more cheaply as forks of a warm process."""

import contextlib
import multiprocessing
import multiprocessing.connection
import os
import pathlib
import shutil
import subprocess
import sys
import time

import pytest
import torch
import torch.distributed as dist

PROGRAMS = pathlib.Path(__file__).parent / "programs"
ENVIRONMENT = {
    "PYTHONPATH": os.pathsep.join(
        filter(None, [str(PROGRAMS.parents[1]), os.getenv("PYTHONPATH")])
    ),
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
}
# Only a hang should reach these, not a loaded machine that has yet to compile the kernels.
_LIMIT_SECONDS = 800
# What each rank would otherwise spend seconds on importing. Optimisers and DDP import Dynamo.
_PRELOADED = [
    "khop.distributed",
    "khop.graphbolt",
    "khop.kernels.cpu.routing",
    "khop.nn",
    "pytest",
    "torch._dynamo",
]
PATIENT = pytest.mark.timeout(900)


def tls_environment(folder):
    """Make a certificate as the manual does, and return the variables that name it."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    folder.mkdir(exist_ok=True)
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 "
        "-subj /CN=khop -addext subjectAltName=DNS:khop -keyout key.pem -out cert.pem"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return {"KHOP_TLS_CERT": str(folder / "cert.pem"), "KHOP_TLS_KEY": str(folder / "key.pem")}


def torchrun(folder, *arguments, **environment):
    """Run a program on two ranks, and return what it printed."""
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    return run([*command, "--local-addr=127.0.0.1", f"--log-dir={folder}", *arguments], environment)


def run(command, environment=()):
    environment = {**os.environ, **ENVIRONMENT, **dict(environment)}
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(list(map(str, command)), env=environment, **output) as process:
        try:
            printed = process.communicate(timeout=_LIMIT_SECONDS)[0]
        finally:
            process.terminate()
    assert process.returncode == 0, printed
    return printed


@contextlib.contextmanager
def started(size, program, *arguments, **environment):
    """Yield processes that call ``program(rank, *arguments)``. No agent watches over them."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    environment |= ENVIRONMENT | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(store.port),
        "WORLD_SIZE": str(size),
        "TORCHELASTIC_USE_AGENT_STORE": "True",
    }
    ranks = [
        context.Process(target=_rank, args=(rank, environment, program, arguments))
        for rank in range(size)
    ]
    for process in ranks:
        process.start()
    try:
        yield ranks
    finally:
        for process in ranks:
            process.kill()
            process.join()


def run_ranks(size, program, *arguments, **environment):
    """Require that all ranks end well. The first that does not ends the others."""
    with started(size, program, *arguments, **environment) as ranks:
        running = {process.sentinel: process for process in ranks}
        while running and not any(process.exitcode for process in ranks):
            ended = multiprocessing.connection.wait(running, _LIMIT_SECONDS)
            assert ended, "The ranks hang."
            for sentinel in ended:
                running.pop(sentinel).join()
        codes = [process.exitcode for process in ranks]
        assert codes == [0] * size, f"The ranks ended with {codes}."


def exit_codes(ranks):
    """Wait for processes; one that hangs gives ``None``."""
    deadline = time.monotonic() + _LIMIT_SECONDS
    for process in ranks:
        process.join(max(deadline - time.monotonic(), 0))
    return [process.exitcode for process in ranks]


def _rank(rank, environment, program, arguments):
    os.environ.update(environment, RANK=str(rank))
    torch.set_num_threads(1)
    program(rank, *arguments)
