"""Build both wheels, install them outside the checkout, and train with them."""

import os
import pathlib
import shutil
import subprocess
import sys
import tempfile
import venv

ROOT = pathlib.Path(__file__).parents[1]
_WHERE = "import sys, dgl, khop; assert all(m.__file__.startswith(sys.prefix) for m in (dgl, khop))"


def check(folder: pathlib.Path) -> None:
    """Raise unless the wheels work in ``folder``, which is empty."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["NUMBA_CACHE_DIR"] = str(cache := folder / "kernels")
    scripts = folder / "venv" / ("Scripts" if os.name == "nt" else "bin")
    python, khop = scripts / "python", scripts / "khop"

    def run(*command: object) -> None:
        print("$", *command, flush=True)
        subprocess.run(list(map(str, command)), cwd=folder, env=environment, check=True)

    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", ROOT, ROOT / "compat")
    venv.create(folder / "venv", with_pip=True)
    options = ["--quiet", "--no-compile", "--only-binary=:all:", "-c", ROOT / "constraints.txt"]
    run(python, "-m", "pip", "install", *options, *sorted(folder.glob("*-py3-none-any.whl")))
    run(python, "-c", _WHERE)
    shutil.copytree(ROOT / "examples", folder / "examples")

    run(khop, "compile")
    compiled = set(cache.rglob("*.nbc"))
    run(python, "examples/citations.py", "--dataset=generated", "--model=gcn", "--epochs=20")
    if missed := set(cache.rglob("*.nbc")) - compiled:
        sys.exit(f"`khop compile` missed kernels of a plain GCN: {sorted(p.name for p in missed)}")
    run(python, "examples/demo.py", "--nodes=1800")
    run(khop, "doctor")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        check(pathlib.Path(temporary).resolve())
