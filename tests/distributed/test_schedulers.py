import os

import pytest

import khop
from khop.distributed import get_num_client, get_rank

TASK = {"SLURM_PROCID": "5", "SLURM_NTASKS": "7", "SLURM_LOCALID": "1", "SLURM_JOB_ID": "31"}
MPI = {"OMPI_COMM_WORLD_SIZE": "4", "OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_LOCAL_SIZE": "4"}


@pytest.fixture
def environment(monkeypatch):
    monkeypatch.setattr(os, "environ", own := {})
    return own


def test_a_task_of_srun_finds_its_rank_and_the_first_host(environment):
    environment |= TASK | {"SLURM_STEP_ID": "0", "SLURM_STEP_NODELIST": "r[2-3]gpu[07-09,12],cpu3"}
    environment |= {"SLURM_STEP_TASKS_PER_NODE": "2(x2),3", "SLURM_NODEID": "2"}
    assert (get_rank(), get_num_client()) == (5, 7)
    found = [environment[name] for name in ("MASTER_ADDR", "LOCAL_RANK", "LOCAL_WORLD_SIZE")]
    assert found == ["r2gpu07", "1", "3"]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (TASK | {"ENVIRONMENT": "BATCH"}, (0, 1)),
        (TASK | {"SLURM_STEP_ID": "4294967290"}, (0, 1)),
        (TASK | {"RANK": "1", "WORLD_SIZE": "2"}, (1, 2)),
        (TASK | MPI, (3, 4)),
    ],
)
def test_the_innermost_launcher_counts(environment, given, expected):
    environment |= given
    assert (get_rank(), get_num_client()) == expected


@pytest.mark.parametrize("given", [TASK, MPI | {"OMPI_COMM_WORLD_LOCAL_SIZE": "2"}])
def test_ranks_that_cannot_meet_are_refused(environment, given):
    environment |= given
    with pytest.raises(khop.DGLError, match="Set MASTER_ADDR"):
        get_rank()
