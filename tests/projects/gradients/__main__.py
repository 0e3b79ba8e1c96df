"""Compare the loss and every gradient of published models under real DGL and under khop.

    cd tests/projects && python -m gradients PYTHON_WITH_DGL CHECKOUTS [PROJECT ...] [--fuse]

DGL goes first, and khop takes its weights. The exit status is 1 if a model fails or differs.
"""

import argparse
import contextlib
import io
import os
import pickle
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
from watch import refuse_network

from .recipes import PROJECTS

TOLERANCE = 1e-4


def restore_old_names(dgl):
    """Give DGL 2 the two things of DGL 0.x that some projects use. khop has them itself."""
    dgl.function.copy_src = lambda src, out: dgl.function.copy_u(src, out)
    dgl.function.copy_edge = lambda edge, out: dgl.function.copy_e(edge, out)
    dgl.function.src_mul_edge = lambda src, edge, out: dgl.function.u_mul_e(src, edge, out)
    dgl.DGLGraph.adjacency_matrix = dgl.DGLGraph.adj_external


def fuse_at_any_size():
    from khop.fusion import call, mailbox, rules

    call.FEWEST_EDGES = rules.FEWEST_VALUES = mailbox.FEWEST_VALUES = 1


def measure(project, checkouts, reference):
    """Return each model's weights, loss and gradients. The weights are those of ``reference``."""
    import dgl

    assert dgl.__version__.endswith("khop") == (reference is not None), dgl.__version__
    if reference is None:
        restore_old_names(dgl)
    recipe, *folders = PROJECTS[project]
    sys.path[:0] = [str(checkouts / project / folder) for folder in folders]
    results = {}
    for name, model, loss_of in recipe(checkouts / project, np.random.RandomState(0)):
        weights = dict(model.named_parameters())
        for key, values in weights.items():
            if reference is not None:
                values.data.copy_(torch.from_numpy(reference[name]["weights"][key]))
            elif not values.any():  # Layers that start at zero would hide all gradients before.
                torch.nn.init.normal_(values, std=0.1)
        start = {key: values.detach().numpy().copy() for key, values in weights.items()}
        torch.manual_seed(0)
        (loss := loss_of(model)).backward()
        slopes = {key: x.grad.numpy() for key, x in weights.items() if x.grad is not None}
        results[name] = {"weights": start, "loss": loss.item(), "gradients": slopes}
    return results


def differences(ours, theirs):
    """Return those of the losses and of the gradients, relative to DGL's loss and largest slope."""
    loss = abs(ours["loss"] - theirs["loss"]) / abs(theirs["loss"])
    a, b = ours["gradients"], theirs["gradients"]
    # A weight that has no gradient on one side must have zeros on the other.
    gaps = [np.abs(a.get(key, 0) - b.get(key, 0)).max() for key in a.keys() | b.keys()]
    return loss, np.max(gaps) / np.max([np.abs(slopes).max() for slopes in b.values()])


def run_side(project, checkouts, side, fuse):
    sys.addaudithook(refuse_network)
    if fuse and side == "khop":
        fuse_at_any_size()
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    reference = pickle.loads(Path("dgl").read_bytes()) if side == "khop" else None
    with contextlib.redirect_stdout(io.StringIO()):
        Path(side).write_bytes(pickle.dumps(measure(project, checkouts, reference)))


def compare(project, peer, checkouts, fuse):
    """Print a row for each model, and say whether all agree."""
    with tempfile.TemporaryDirectory() as scratch:
        settings = {"HOME": scratch, "DGLBACKEND": "pytorch", "MATGL_BACKEND": "DGL"}
        env = {**os.environ, **settings, "PYTHONPATH": str(Path(__file__).resolve().parents[1])}
        for side, python in (("dgl", peer), ("khop", sys.executable)):
            command = [python, "-m", __package__, peer, checkouts, project, "--side", side]
            if subprocess.run(command + ["--fuse"] * fuse, cwd=scratch, env=env).returncode:
                print(f"{project} FAILS under {side}")
                return False
        theirs, ours = (pickle.loads(Path(scratch, side).read_bytes()) for side in ("dgl", "khop"))
    verdicts = []
    for name in theirs:
        loss, slopes = differences(ours[name], theirs[name])
        verdicts.append(loss <= TOLERANCE and slopes <= TOLERANCE)
        print(
            f"{project} {name}: loss {theirs[name]['loss']:.6g}, off by {loss:.0e}; "
            f"{len(theirs[name]['gradients'])} gradients, off by {slopes:.0e}",
            "" if verdicts[-1] else "DIFFERS",
            flush=True,
        )
    return all(verdicts)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("peer", type=os.path.abspath)
    parser.add_argument("checkouts", type=lambda path: Path(path).resolve())
    parser.add_argument("projects", nargs="*", default=list(PROJECTS))
    parser.add_argument("--fuse", action="store_true", help="as khop does on larger graphs")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.side:
        return run_side(*args.projects, args.checkouts, args.side, args.fuse)
    verdicts = [compare(project, args.peer, args.checkouts, args.fuse) for project in args.projects]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
