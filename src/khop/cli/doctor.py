"""``khop doctor``: devices, back ends, and whether ``import dgl`` gives khop."""

import importlib.metadata
import importlib.util
import platform
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.distributed as dist

from khop import __version__, convert, ops
from khop.cli.console import show
from khop.cutting.assign import WITHOUT_METIS, method_in_memory
from khop.errors import DGLError
from khop.kernels.dispatch import triton_problem


def check_installation() -> None:
    """Print what works, and raise if something does not."""
    versions = ", ".join(f"{name} {_version(name)}" for name in ("torch", "numba", "pyarrow"))
    show(f"khop {__version__} on Python {platform.python_version()}, with {versions}")
    show(f"CPU: {platform.system()} {platform.machine()}, {torch.get_num_threads()} thread(s)")
    show(f"Partitioning: {'METIS' if method_in_memory() == 'metis' else WITHOUT_METIS}")
    problems = [*_check_kernels("cpu"), *_check_gpus(), *_check_clusters(), *_check_dgl()]
    if problems:
        raise DGLError(" ".join(problems))
    show("No problem found.")


def _version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def _check_kernels(device: str) -> Iterator[str]:
    try:
        g = convert.graph(([0, 1, 2], [1, 2, 1]), device=device)
        sums = ops.copy_u_sum(g, torch.tensor([[1.0], [2.0], [4.0]], device=device))
    except Exception as error:  # A broken compiler or driver can raise anything.
        yield f"The kernels fail on {device}: {error!r:.300}."
        return
    if sums.flatten().tolist() == [0, 5, 2]:
        show(f"Kernels on {device}: working")
    else:
        yield f"The kernels give a wrong result on {device}."


def _check_gpus() -> Iterator[str]:
    if not torch.cuda.is_available():
        show(
            f"GPU: none found; PyTorch is built {'with' if torch.version.cuda else 'without'} CUDA"
        )
        return
    show(f"Triton: {_version('triton') or 'not installed'}")
    for index in range(torch.cuda.device_count()):
        card = torch.cuda.get_device_properties(index)
        show(f"GPU {index}: {card.name}, {card.total_memory / 2**30:.0f} GiB")
        if (problem := triton_problem(torch.device("cuda", index))) is None:
            yield from _check_kernels(f"cuda:{index}")
        else:
            yield f"{problem}. So GPU {index} runs plain PyTorch, which is far slower."


def _check_clusters() -> Iterator[str]:
    found = {
        "gloo": dist.is_available() and dist.is_gloo_available(),
        "NCCL": dist.is_available() and dist.is_nccl_available(),
        "Arrow Flight": importlib.util.find_spec("pyarrow._flight") is not None,
    }
    show("Between ranks: " + ", ".join(f"{k} {'yes' if v else 'no'}" for k, v in found.items()))
    if not (found["gloo"] and found["Arrow Flight"]):
        yield "Several ranks need PyTorch with gloo and PyArrow with Flight."


def _check_dgl() -> Iterator[str]:
    """Look at the files only: importing a real DGL may crash."""
    spec = importlib.util.find_spec("dgl")
    if spec is None or spec.origin is None:
        show("import dgl: not available; khop's `dgl` distribution provides it")
        return
    folder = Path(spec.origin).parent
    if (folder / "_aliases.py").exists() and not (folder / "_ffi" / "base.py").exists():
        show("import dgl: gives khop")
    else:
        yield (
            f"`import dgl` finds another DGL, in {folder}. Uninstall or move that, "
            "and then install khop's `dgl` distribution."
        )
