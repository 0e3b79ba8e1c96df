"""Time one GraphSAGE script under real DistDGL and under khop, on two hosts made from namespaces.

Real DGL partitions a generated graph. Both then train on that folder, started as DGL's launcher
starts them. It takes Linux and root.
"""

import argparse
import contextlib
import os
import pathlib
import re
import statistics
import subprocess
import sys
import tempfile

HERE = pathlib.Path(__file__).absolute().parent
sys.path.insert(0, str(HERE.parent / "tests"))
import slow_link  # noqa: E402

import hosts  # noqa: E402

SCRIPT = HERE / "distdgl_sage.py"


def launch(python, folder, samplers, threads, delay, options):
    """Return each epoch's seconds, the last loss, and the bytes that the hosts sent."""
    shared = {
        "DGLBACKEND": "pytorch",
        "DGL_CONF_PATH": str(folder / "graph.json"),
        "DGL_IP_CONFIG": str(folder / "ip_config.txt"),
        "DGL_GRAPH_FORMAT": "csc",
        "DGL_NUM_CLIENT": str(2 * (1 + samplers)),
        "DGL_NUM_SAMPLER": str(samplers),
        "DGL_NUM_SERVER": "1",
        "OMP_NUM_THREADS": str(threads),
    }
    with (
        hosts.network(2) as pair,
        slow_link.delayed(pair, delay) if delay else contextlib.nullcontext(),
        tempfile.TemporaryFile("w+") as log,
    ):
        (folder / "ip_config.txt").write_text("".join(f"{host.address}\n" for host in pair))
        processes = []
        for index, host in enumerate(pair):
            torchrun = ["-m", "torch.distributed.run", "--nnodes=2", f"--node_rank={index}"]
            torchrun.append(f"--master_addr={pair[0].address}")
            for runner, role in (
                ([], {"DGL_ROLE": "server", "DGL_SERVER_ID": str(index)}),
                (torchrun, {"DGL_ROLE": "client", "DGL_DIST_MODE": "distributed"}),
            ):
                command = host.command(python, *runner, SCRIPT, "train", *options)
                environment = os.environ | shared | role
                processes.append(subprocess.Popen(command, env=environment, stdout=log, stderr=log))
        while (running := [p for p in processes if p.poll() is None]) and not failed(processes):
            with contextlib.suppress(subprocess.TimeoutExpired):
                running[0].wait(1)
        log.seek(0)
        printed, sent = log.read(), sum(host.bytes_sent() for host in pair)
        if failed(processes):
            raise SystemExit(printed)
    seconds, losses = zip(*re.findall(r"epoch ([\d.]+) s, loss (\S+)", printed), strict=True)
    return [*map(float, seconds)], float(losses[-1]), sent


def failed(processes):
    return any(process.returncode for process in processes)


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to the script.")
    parser.add_argument("--peer", required=True, help="a Python that has real DGL")
    parser.add_argument("--samplers", type=int, nargs="*", default=[0, 1], help="DistDGL's")
    parser.add_argument("--threads", type=int, default=max(os.cpu_count() // 2, 1))
    parser.add_argument("--folder", type=pathlib.Path, help="keep and reuse the partition here")
    parser.add_argument("--delay", type=float, default=0, help="ms added to a round trip")
    args, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.folder or pathlib.Path(scratch)).absolute()
        if not (folder / "graph.json").exists():
            command = [args.peer, SCRIPT, "partition", f"--out={folder}", *options]
            subprocess.run(command, check=True, env=os.environ | {"DGLBACKEND": "pytorch"})
        medians = []
        runs = [(f"DistDGL, {n} samplers", args.peer, n, []) for n in args.samplers]
        runs.append(("khop", sys.executable, 0, []))
        runs.append(("khop, the model alone", sys.executable, 0, ["--ready-batches"]))
        for name, python, samplers, own in runs:
            seconds, loss, sent = launch(
                python, folder, samplers, args.threads, args.delay, [*options, *own]
            )
            medians.append(statistics.median(seconds[1:]))
            print(
                f"{name:22} {medians[-1]:6.3f} s an epoch after the first ({seconds[0]:.2f} s), "
                f"loss {loss:.3f}, {sent / len(seconds) / 1e6:,.0f} MB sent an epoch",
                flush=True,
            )
    *theirs, ours, alone = medians
    print(f"The model, with its gradients' exchange, takes {alone / ours:.0%} of khop's epoch")
    if theirs:
        print(f"khop is {min(theirs) / ours:.2f} times as fast as DistDGL at its best")


if __name__ == "__main__":
    main()
