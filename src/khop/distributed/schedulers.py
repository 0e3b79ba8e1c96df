"""Ranks that SLURM or Open MPI started get torchrun's variables, so that they form one job."""

import os
import re
import zlib
from collections.abc import Mapping

from khop.errors import DGLError

_LOOPBACK = "127.0.0.1"
# Below the ports that Linux hands out by itself.
_FIRST_PORT, _PORTS = 15_000, 15_000
# SLURM numbers the steps of a batch script and of an interactive shell from here on.
_FIRST_SPECIAL_STEP = 0xFFFFFFF0


def follow_scheduler() -> None:
    """Set those of torchrun's variables that are missing, if a scheduler started several ranks."""
    if "WORLD_SIZE" not in os.environ:
        for name, value in (_open_mpi(os.environ) or _slurm(os.environ)).items():
            os.environ.setdefault(name, value)


def _port(*names: str) -> str:
    return str(_FIRST_PORT + zlib.crc32(" ".join(names).encode()) % _PORTS)


def _need_address(given: Mapping[str, str], launcher: str) -> str:
    if "MASTER_ADDR" not in given:
        raise DGLError(
            f"{launcher} started several ranks, but does not say where rank 0 is. Set MASTER_ADDR "
            "to its host. For separate jobs, set WORLD_SIZE=1."
        )
    return given["MASTER_ADDR"]


def _open_mpi(given: Mapping[str, str]) -> dict[str, str]:
    if (size := given.get("OMPI_COMM_WORLD_SIZE", "1")) == "1":
        return {}
    neighbours = given.get("OMPI_COMM_WORLD_LOCAL_SIZE", "1")
    return {
        "MASTER_ADDR": _LOOPBACK if neighbours == size else _need_address(given, "mpirun"),
        "MASTER_PORT": _port(given.get("PMIX_NAMESPACE", "")),
        "RANK": given.get("OMPI_COMM_WORLD_RANK", ""),
        "LOCAL_RANK": given.get("OMPI_COMM_WORLD_LOCAL_RANK", "0"),
        "LOCAL_WORLD_SIZE": neighbours,
        "WORLD_SIZE": size,
    }


def _slurm(given: Mapping[str, str]) -> dict[str, str]:
    def value(*names: str) -> str:
        return next((given[f"SLURM_{name}"] for name in names if f"SLURM_{name}" in given), "")

    size, step = value("STEP_NUM_TASKS", "NTASKS"), value("STEP_ID", "STEPID")
    # A batch script sees the number of tasks too, but runs alone until it calls srun.
    is_alone = given.get("ENVIRONMENT") == "BATCH"
    if step:
        is_alone = not step.isdecimal() or int(step) >= _FIRST_SPECIAL_STEP
    if is_alone or size in ("", "1") or not value("PROCID"):
        return {}
    hosts = value("STEP_NODELIST", "JOB_NODELIST", "NODELIST")
    is_one_host = value("STEP_NUM_NODES", "NNODES", "JOB_NUM_NODES") == "1"
    # The first of a list such as gpu[07-09,12],cpu3.
    first = re.sub(r"\[(\d+)[^\]]*\]", r"\1", hosts).partition(",")[0]
    counts = [
        count
        for count, times in re.findall(r"(\d+)(?:\(x(\d+)\))?", value("STEP_TASKS_PER_NODE"))
        for _ in range(int(times or 1))
    ]
    node = int(value("NODEID") or 0)
    return {
        "MASTER_ADDR": _LOOPBACK if is_one_host else first or _need_address(given, "srun"),
        "MASTER_PORT": _port(value("JOB_ID", "JOBID"), step),
        "RANK": value("PROCID"),
        "LOCAL_RANK": value("LOCALID") or "0",
        "LOCAL_WORLD_SIZE": size if is_one_host else counts[node] if node < len(counts) else "1",
        "WORLD_SIZE": size,
    }
