"""Real servers and trainers with the environment of DGL's launcher, on a folder that DGL wrote."""

import contextlib
import os
import pathlib
import shutil
import socket
import subprocess
import sys
import threading

import pytest

import hosts
from dgl._legacy import roster
from distributed.launching import ENVIRONMENT, PATIENT, exit_codes, started
from distributed.scenarios import serve_or_train
from khop import DGLError, DGLWarning, distributed

pytestmark = PATIENT
FOLDER = pathlib.Path(__file__).parents[1] / "partition" / "files" / "dgl" / "1.1.3"
PROGRAM = """
import torch, dgl
dgl.distributed.initialize("ip_config.txt")
torch.distributed.init_process_group("gloo")
g = dgl.distributed.DistGraph("g")
total = g.ndata["old"][dgl.distributed.node_split(torch.ones(14), g.get_partition_book())].sum()
torch.distributed.all_reduce(total)
print("sums", int(total), int(g.ndata["old"][:].sum()), g.get_partition_book().partid == g.rank())
"""


@pytest.fixture
def ip_config(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (tmp_path / "ips").write_bytes(f"\ufeff127.0.0.1\t{port}\r\n\r\n".encode())
    return tmp_path / "ips"


@pytest.mark.slow
def test_the_launchers_commands_on_two_hosts(tmp_path):
    if not hosts.available():
        pytest.skip("Hosts cannot be made from network namespaces here")
    shared = "DGL_NUM_SAMPLER=1 DGL_NUM_CLIENT=4 DGL_CONF_PATH=g.json DGL_IP_CONFIG=ip_config.txt"
    with hosts.network(2) as pair, contextlib.ExitStack() as stack:
        servers, trainers = [], []
        for index, host in enumerate(pair):
            home = shutil.copytree(FOLDER, tmp_path / host.name)
            shutil.rmtree(home / f"part{1 - index}")
            (home / "ip_config.txt").write_text("".join(f"{h.address}\n" for h in pair))
            (home / "train.py").write_text(PROGRAM)
            torchrun = f"--nnodes=2 --node_rank={index} --master_addr={pair[0].address}"
            for started_here, variables, runner in (
                (servers, f"DGL_ROLE=server DGL_SERVER_ID={index}", ""),
                (
                    trainers,
                    "DGL_ROLE=client DGL_DIST_MODE=distributed",
                    f"-m torch.distributed.run {torchrun}",
                ),
            ):
                python = f"{shared} DGL_NUM_SERVER=1 {variables} {sys.executable}"
                process = subprocess.Popen(
                    host.command("sh", "-c", f"cd {home}; {python} {runner} train.py"),
                    env=os.environ | ENVIRONMENT,
                    stdout=subprocess.PIPE,
                    text=True,
                )
                stack.callback(process.kill)
                started_here.append(process)
        assert [p.communicate(timeout=400)[0] for p in trainers] == ["sums 91 91 True\n"] * 2
        assert [p.communicate(timeout=200)[0] for p in servers] == [""] * 2
        assert [process.returncode for process in servers + trainers] == [0] * 4
        assert [(host.processes(), host.listening()) for host in pair] == [([], [])] * 2


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "status"), [("exit_client", 0), ("killed", -9)])
def test_servers_give_ranks_and_end_with_the_trainers(ip_config, ending, status):
    arguments = (ip_config, FOLDER / "g.json", ending)
    with started(4, serve_or_train, *arguments, KHOP_SHARE_PARTS="0") as processes:
        assert exit_codes(processes) == [0, 0, status, status]
    assert {path.name for path in ip_config.parent.glob("rank*")} == {"rank0of2", "rank1of2"}


def test_a_server_outlasts_strangers_and_lasts_as_long_as_its_trainer(ip_config, monkeypatch):
    server = distributed.DistGraphServer(0, ip_config, 1, 1, FOLDER / "g.json")
    thread = threading.Thread(target=server.start, daemon=True)
    thread.start()
    address = ("127.0.0.1", int(ip_config.read_text("utf-8-sig").split()[1]))
    for line in (b"GET /\n", b"[]\n", b'{"proof": "0", "server": 1}\n', b"[" * ((1 << 14) + 1)):
        with roster.check_in(address, 60) as stranger, pytest.raises(DGLError, match="greeting"):
            stranger.sendall(line)
            roster.await_reply(stranger, 60)
    monkeypatch.setenv("DGL_DIST_MODE", "distributed")
    distributed.initialize(ip_config)
    assert distributed.DistGraph("g").num_nodes() == 14
    thread.join(1)
    assert thread.is_alive()
    distributed.exit_client()
    thread.join(60)
    assert not thread.is_alive()


def test_nobody_waits_for_ever_for_the_others(ip_config, monkeypatch):
    monkeypatch.setenv("KHOP_TIMEOUT", "0.2")
    for server_id, message in enumerate(["Only 0 of 3 trainers", "did not listen"]):
        with pytest.raises(DGLError, match=message):
            distributed.DistGraphServer(server_id, ip_config, 2, 3, FOLDER / "g.json").start()
    monkeypatch.setenv("DGL_DIST_MODE", "distributed")
    with pytest.raises(DGLError, match="did not listen"):
        distributed.initialize(ip_config)
    monkeypatch.setenv("RANK", "0")
    with pytest.warns(DGLWarning, match="runs without it"):
        distributed.initialize(ip_config)


@pytest.mark.parametrize(
    ("text", "server_id", "message"),
    [("", 0, "no host"), ("a 1 2", 0, "Each line"), ("a 70000", 0, "Each line"), ("a", 1, "below")],
)
def test_bad_arguments(tmp_path, text, server_id, message):
    (tmp_path / "ips").write_text(text)
    with pytest.raises(DGLError, match=message):
        distributed.DistGraphServer(server_id, tmp_path / "ips", 1, 1, FOLDER / "g.json")
