"""Ranks under torchrun on two hosts, each of which has only its own parts on disk."""

import contextlib
import re
import shutil
import subprocess
import sys
import types

import pytest

import hosts
from distributed.checks import CHECKS, write_graphs
from distributed.launching import ENVIRONMENT, PATIENT, PROGRAMS, tls_environment
from distributed.named_checks import Outcomes, selected

pytestmark = [PATIENT, pytest.mark.slow]


def run_on_hosts(folder, ranks_per_host, restarts, program):
    """Return each host's exit code and output, once nothing of the job is left.

    ``program(name)`` gives the script for the host of that name, and its arguments.
    """
    if not hosts.available():
        pytest.skip("Hosts cannot be made from network namespaces here")
    settings = {**ENVIRONMENT, **tls_environment(folder), "KHOP_TOKEN": "sécret"}
    settings |= {"GLOO_SOCKET_IFNAME": hosts.INTERFACE, "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "1"}
    with contextlib.ExitStack() as stack, hosts.network(2) as machines:
        agents = []
        for index, (host, ranks) in enumerate(zip(machines, ranks_per_host, strict=True)):
            if restarts:
                meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=host0:29400"]
            else:
                meeting = ["--master-addr=host0", f"--node-rank={index}"]
            command = host.command(
                *[f"{name}={value}" for name, value in settings.items()],
                *[sys.executable, "-m", "torch.distributed.run", "--nnodes=2", *meeting],
                *[f"--nproc-per-node={ranks}", f"--max-restarts={restarts}"],
                *[f"--log-dir={folder}/logs", *program(host.name)],
            )
            log = stack.enter_context((folder / f"{host.name}.log").open("w"))
            agents.append(stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log)))
        codes = [agent.wait(800) for agent in agents]
        for host in machines:
            assert host.processes() == host.listening() == host.shared_memory() == []
    printed = [(folder / f"{host.name}.log").read_text() for host in machines]
    print(*printed, file=sys.stderr)
    return types.SimpleNamespace(folder=folder, codes=codes, printed=printed)


def resilient(folder, faults):
    return lambda _: [PROGRAMS / "resilient.py", folder, *faults]


def write_hosts_folders(folder):
    write_graphs(folder / "all")
    for name, lacking in (("host0", "part[!024]"), ("host1", "part[024]")):
        shutil.copytree(folder / "all", folder / name, ignore=shutil.ignore_patterns(lacking))
    return folder


@pytest.fixture(scope="module")
def checked(request, tmp_path_factory):
    folder = write_hosts_folders(tmp_path_factory.mktemp("checked"))

    def launch(records):
        script = PROGRAMS / "checked.py"
        job = run_on_hosts(folder, (2, 1), 0, lambda name: [script, folder / name, records])
        assert job.codes == [0, 0], job.printed

    return Outcomes(selected(request, test_three_ranks_on_two_hosts), 3, launch)


@pytest.mark.parametrize("check", CHECKS)
def test_three_ranks_on_two_hosts(checked, check):
    checked.require(check)


@pytest.fixture(scope="module")
def restarted(tmp_path_factory):
    """Three ranks train. Rank 2 is killed, and later rank 1 is stopped."""
    folder = write_hosts_folders(tmp_path_factory.mktemp("restarted"))
    return run_on_hosts(folder, (2, 1), 2, resilient(folder, ["SIGKILL:2", "SIGSTOP:1"]))


def test_training_resumes_and_ends_as_an_unbroken_run_does(restarted):
    assert restarted.codes == [0, 0]
    assert re.findall(r"Rank 0 starts at step (\d+)", restarted.printed[0]) == ["0", "2", "4"]
    assert len(re.findall(r"Rank \d is done", "".join(restarted.printed))) == 3


def test_a_killed_and_a_stopped_rank_are_named_on_the_other_host(restarted):
    first, second = restarted.printed
    assert re.search(r"khop, rank [01]: The job has failed.*Rank 2 at 10\.0\.0\.2", first)
    assert re.search(r"khop, rank 2: The job has failed.*Rank 1 at \S+ was silent for 8 s", second)


def test_ranks_listen_only_on_the_interface_of_the_job(restarted):
    for index, printed in enumerate(restarted.printed):
        ports = re.findall(
            r"'\[?(?:::ffff:)?(\S+?)\]?:\d+'", "".join(re.findall("listens.*", printed))
        )
        assert set(ports) == {f"10.0.0.{index + 1}"}


def test_fewer_ranks_resume_and_fail_when_a_host_is_cut_off(restarted):
    program = resilient(restarted.folder, ["none"] * 3 + ["CUT:1"])
    job = run_on_hosts(restarted.folder, (1, 1), 0, program)
    assert job.codes == [1, 1]
    assert re.search(r"Rank 0 starts at step [1-9]", job.printed[0])
    assert re.search(r"The job has failed\. Rank 1 at \S+ was silent for 8 s", job.printed[0])


def test_no_link_is_cut_on_a_host_that_the_tests_did_not_label():
    if not hosts.available():
        pytest.skip("Hosts cannot be made from network namespaces here")
    with hosts.network(1) as (host,):
        host.run(f"ip link set dev {hosts.INTERFACE} alias another")
        program = [sys.executable, "-c", "import hosts; hosts.cut_off_own_host()"]
        command = host.command(f"PYTHONPATH={ENVIRONMENT['PYTHONPATH']}", *program)
        assert "its link stays up" in subprocess.run(command, capture_output=True, text=True).stderr
        assert hosts.INTERFACE in host.run("ip link show up")
