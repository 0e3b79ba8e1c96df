"""The job that this process belongs to, and the graphs that it has open."""

import os
from typing import Any

from khop.distributed import rendezvous
from khop.distributed.job import Job
from khop.distributed.launcher import follow_launcher, leave_launcher
from khop.distributed.opened import OpenPartition
from khop.distributed.settings import read_settings
from khop.errors import DGLError

_job: Job | None = None
# By graph name, the latest last. DGL's API finds a graph by its name, or by its number of nodes.
_partitions: dict[str, OpenPartition] = {}

# Not in `initialize`, which some programs call only after `init_process_group`.
rendezvous.separate_attempts()


def initialize(
    ip_config: Any = None,
    max_queue_size: Any = None,
    net_type: Any = None,
    num_worker_threads: int = 1,
    use_graphbolt: bool = False,
) -> None:
    """Check the job's environment. The ranks meet when they open their first ``DistGraph``.

    Under DGL's launcher, a process whose ``DGL_ROLE`` is "server" waits here for the end of the job
    and exits. Elsewhere ``ip_config`` need not exist. The other arguments are hints without effect.
    """
    read_settings()
    follow_launcher(ip_config)
    rendezvous.rank_and_size()


def exit_client() -> None:
    """Leave the job, once every rank has ended or called this. It happens by itself at exit.

    If a rank has failed, this leaves and then raises.
    """
    global _job
    try:
        if _job is not None:
            _job.close()
    finally:
        _job = None
        _partitions.clear()
        leave_launcher()


def abandon_job() -> None:
    """Leave the job without waiting for the other ranks, as after an error."""
    if _job is not None:
        _job.close(wait=False)
    exit_client()


def get_rank() -> int:
    """Return this process's rank; 0 when it runs alone."""
    return _job.rank if _job is not None and _job.size > 1 else rendezvous.rank_and_size()[0]


def get_num_client() -> int:
    """Count the ranks."""
    return _job.size if _job is not None and _job.size > 1 else rendezvous.rank_and_size()[1]


def open_partition(name: str, part_config: Any) -> OpenPartition:
    """Open a graph with all other ranks, or without a path return the one open under ``name``."""
    job = current_job()
    if part_config is None and name in _partitions:
        return _partitions[name]
    if part_config is None:
        part_config = os.environ.get("DGL_CONF_PATH")
    if part_config is None:
        raise DGLError(f'Give the JSON file of {name!r} as "part_config", or in DGL_CONF_PATH.')
    partition = OpenPartition(job, name, part_config)
    _partitions.pop(name, None)
    _partitions[name] = partition
    # A quicker rank's first request may ask this one for its latest graph.
    job.all_gather("DistGraph()")
    return partition


def forget_partitions() -> None:
    """Find no graph or tensor by its name any more. Those that are in use keep working."""
    _partitions.clear()


def open_partitions() -> list[OpenPartition]:
    """List the open graphs, the latest first."""
    return list(reversed(_partitions.values()))


def current_job() -> Job:
    """Return this process's job. The first call waits for the other ranks."""
    global _job
    follow_launcher(None)
    # A process that has worked alone may still join a job, or fork the ranks of one.
    was_alone = _job is not None and _job.size == 1
    if _job is None or (was_alone and (_job.pid != os.getpid() or get_num_client() > 1)):
        _partitions.clear()
        _job = Job()
    _job.check_usable()
    return _job
