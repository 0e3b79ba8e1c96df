"""A job that torchrun restarts must not find the last attempt's keys in its store."""

import socket
import sys

import pytest
import torch.distributed as dist

from distributed.attempts import attempt, only_first_rank_uses_khop, with_store
from distributed.launching import PATIENT, PROGRAMS, run, run_ranks
from partitioned import plain_graph, write_parts

pytestmark = PATIENT


@pytest.mark.parametrize("scheme", ["env", "tcp"])
def test_each_attempt_has_keys_of_its_own_whatever_the_hosts_have_counted(scheme):
    store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    settings = {"TORCHELASTIC_MAX_RESTARTS": "1", "TORCHELASTIC_RESTART_COUNT": "0"}
    for _ in range(2):
        run_ranks(2, with_store, store.port, attempt, scheme, **settings)


@pytest.mark.parametrize("restarts", [0, 1])
def test_ranks_wait_for_each_other_only_if_they_may_restart(restarts):
    run_ranks(2, only_first_rank_uses_khop, restarts, TORCHELASTIC_MAX_RESTARTS=str(restarts))


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "when"), [("static", "after"), ("c10d", "before")])
def test_torchrun_restarts_a_program(tmp_path, backend, when):
    write_parts(plain_graph(), "plain", 2, tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    meeting = [f"--rdzv-backend={backend}", f"--rdzv-endpoint=127.0.0.1:{port}"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--local-addr=127.0.0.1", *meeting]
    options = ["--nproc-per-node=2", "--max-restarts=1", f"--log-dir={tmp_path / 'logs'}"]
    printed = run([*torchrun, *options, PROGRAMS / "restarted.py", tmp_path, when])
    assert printed.count("Attempt 1 counts 300 nodes.") == 2
