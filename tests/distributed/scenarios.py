"""Programs for the ranks that ``launching.started`` forks, which cannot import a test module."""

import multiprocessing
import os
import signal
import sys
import time
import weakref

import pytest
import torch
import torch.distributed as dist

from distributed.checks import CHECKS, open_graph
from distributed.named_checks import run_checks
from khop import DGLError, distributed
from khop.distributed import DistGraph, DistTensor, job, load_checkpoint, save_checkpoint, watch


def _each_rank_keeps_its_own_values(graphs):
    g, folder = open_graph(graphs, "plain"), graphs["plain"].config.parent.with_name("own values")
    save_checkpoint(folder, {"own": g.rank(), "same": [torch.ones(2)]})
    load_checkpoint(folder, state := {"own": None, "same": None})
    assert (state["own"], state["same"][0].tolist()) == (g.rank(), [1, 1])
    for use in (save_checkpoint, load_checkpoint):
        with pytest.raises(DGLError, match="must share|different checkpoints"):
            use(folder / "apart" if g.rank() else folder, state)
    with pytest.raises(DGLError, match="cannot hold"):
        save_checkpoint(folder, {"own": print if g.rank() else 0})
    assert load_checkpoint(folder, state)


def _errors_reach_every_rank(graphs):
    g, config = open_graph(graphs, "plain"), graphs["plain"].config
    rank = g.rank()
    with pytest.raises(DGLError, match="absent.json"):
        DistGraph("plain", part_config=config if rank else config.with_name("absent.json"))
    with pytest.raises(DGLError, match="init_func"):
        DistTensor((300,), torch.float32, init_func=None if rank else lambda shape, dtype: 0)
    with pytest.raises(DGLError, match=r"is at barrier"):
        g.barrier() if rank else DistTensor((300,), torch.float32)
    g.barrier()


def _bad_requests_are_refused(graphs):
    """Go round the caller's own checks, so that the owner's are all that is left."""
    g = open_graph(graphs, "plain")
    rank, partition, key = g.rank(), g._partition, g.ndata["features"]._feature.shards.key
    other = next(owner for owner in [*partition.placement.owners, 1] if owner != rank)
    pick = {"etype": 0, "seeds": torch.tensor([0]), "fanout": 2, "key": 0}
    huge = {"fanout": 10**9, "replace": True}
    for message, *request in (
        ("id 300", key, "read", torch.tensor([300])),
        ("id -1", key, "read", torch.tensor([-1])),
        ("belongs to rank", key, "read", torch.arange(300)),
        ("Expected rows", key, "write", torch.tensor([0]), torch.ones(1, 7)),
        ("reader 9", key, "read", torch.tensor([0]), 9),
        ("exceed", key, "read", torch.zeros(2_000_000, dtype=torch.int32)),
        ("round 10000000", "rounds", "round", 10**7, rank, None),
        ("exceed", partition.picker.key, "pick", [[{**pick, **huge}, None]]),
        ("Nothing is served", "absent", "read"),
        ("serve_close", key, "close"),
        ("id 300", partition.picker.key, "pick", [[{**pick, "seeds": [300]}, None]]),
        ("no relation 1", partition.picker.key, "pick", [[{**pick, "etype": 1}, None]]),
        ("fanout", partition.picker.key, "pick", [[{**pick, "fanout": -5}, None]]),
    ):
        with pytest.raises(DGLError, match=f"Rank {other} at 127.0.0.1.*{message}"):
            partition.job.ask(other, *request).result()
    g.barrier()


def _a_fork_is_refused(graphs):
    arguments = (open_graph(graphs, "plain"), graphs["plain"].config)
    child = multiprocessing.get_context("fork").Process(target=_use_in_fork, args=arguments)
    child.start()
    child.join()
    assert child.exitcode == 0


def _use_in_fork(g, config):
    for use in (
        lambda: g.ndata["labels"][[0]],
        lambda: g.sample_neighbors([0], 1),
        lambda: DistGraph("plain", part_config=config),
        g.barrier,
    ):
        with pytest.raises(DGLError, match="forked"):
            use()


CHECKS_OF_SEVERAL_RANKS = CHECKS | {
    "own_values_in_a_checkpoint": _each_rank_keeps_its_own_values,
    "errors_reach_every_rank": _errors_reach_every_rank,
    "bad_requests": _bad_requests_are_refused,
    "forks": _a_fork_is_refused,
}


def some_fail(rank, records):
    checks = dict.fromkeys(["first", "between", "last"], lambda: None)
    checks["raises"] = lambda: 1 / (rank - 1)
    checks["crashes"] = lambda: rank or os.kill(os.getpid(), signal.SIGKILL)
    run_checks(checks, records)


def one_outlasts_the_others(rank, config, expected):
    g = DistGraph("plain", part_config=config)
    if rank == 0:
        with pytest.raises(DGLError, match=r"Rank \d has ended"):
            g.barrier()
        time.sleep(1.5)
        assert g.ndata["test_mask"][:].tolist() == expected


def _shorten_timeout(config, seconds):
    """Run a first job with the usual timeout, so that the short one is not spent on imports."""
    DistGraph("plain", part_config=config).ndata["labels"][:]
    distributed.exit_client()
    os.environ["KHOP_TIMEOUT"] = str(seconds)


def one_fails(rank, config, how):
    watch._GRACE_SECONDS = 200
    if how == "SIGSTOP":
        _shorten_timeout(config, 8)
    g = DistGraph("plain", part_config=config)
    g.barrier()
    if rank == 1:
        if how == "raise":
            raise RuntimeError("This rank fails on purpose.")
        os.kill(os.getpid(), getattr(signal, how))
    with pytest.raises(DGLError, match="Rank 1"):
        g.barrier()
    with pytest.raises(DGLError, match="Rank 1"):
        for _ in range(1000):
            g.ndata["labels"][:]
    sys.exit(7)


def one_freezes_at_the_end(rank, config, ending):
    _shorten_timeout(config, 8)
    DistGraph("plain", part_config=config).barrier()
    if rank == 1:
        time.sleep(1)
        os.kill(os.getpid(), signal.SIGSTOP)
    if ending == "exit_client":
        with pytest.raises(DGLError, match="Rank 1 .* was silent"):
            distributed.exit_client()
        sys.exit(7)


def destroy_the_group(_, config):
    g = DistGraph("plain", part_config=config)
    dist.init_process_group("gloo")
    handle = weakref.ref(dist.group.WORLD)
    g.barrier()
    dist.destroy_process_group()
    assert handle() is not None
    distributed.exit_client()
    assert handle() is None


def one_skips_a_collective(rank, config, ending):
    job._GRACE_SECONDS = 0.1
    dist.init_process_group("gloo")
    g = DistGraph("plain", part_config=config)
    if rank == 0:
        with pytest.raises(RuntimeError):
            dist.all_reduce(torch.ones(1))
        assert len(g.ndata["labels"][:]) == 300
    elif ending == "exit_client":
        dist.destroy_process_group()
        distributed.exit_client()


def one_never_comes(rank, config):
    if rank != 1:
        with pytest.raises(DGLError, match=r"Ranks \[1" if rank == 0 else "Rank 0"):
            DistGraph("plain", part_config=config)


def one_has_a_token(rank, config):
    os.environ["KHOP_TOKEN"] = "secret" * rank
    with pytest.raises(DGLError, match="all ranks or on none"):
        DistGraph("plain", part_config=config)


def all_vanish_after_a_barrier(rank, config):
    DistGraph("plain", part_config=config).barrier()
    os._exit(0)


def serve_or_train(index, ip_config, config, ending):
    """Two servers, and two trainers that know neither their ranks nor the partition."""
    for name in (
        "RANK",
        "WORLD_SIZE",
        "MASTER_ADDR",
        "MASTER_PORT",
        "TORCHELASTIC_USE_AGENT_STORE",
    ):
        del os.environ[name]
    if index < 2:
        distributed.DistGraphServer(index, ip_config, 2, 2, config).start()
        return
    os.environ["DGL_DIST_MODE"] = "distributed"
    distributed.initialize(ip_config)
    rank = distributed.get_rank()
    (ip_config.parent / f"rank{rank}of{distributed.get_num_client()}").touch()
    if ending == "killed":
        os.kill(os.getpid(), 9)
    assert sorted(distributed.DistGraph("g").ndata["old"][:].tolist()) == [*range(14)]
    distributed.exit_client()
    assert "RANK" not in os.environ


def compare_rows(rank, tensor, expected):
    assert torch.equal(tensor[:], expected)
