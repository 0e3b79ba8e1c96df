"""Check that wheels alone satisfy both distributions on each platform and Python.

pip evaluates markers for the running interpreter whatever ``--platform`` says, so uv resolves. It
reads only the wheels' metadata.
"""

import itertools
import os
import pathlib
import subprocess
import sys

from uv import find_uv_bin

ROOT = pathlib.Path(__file__).parents[1]
PLATFORMS = (
    "x86_64-manylinux_2_28",
    "aarch64-manylinux_2_28",
    "aarch64-apple-darwin",
    "x86_64-pc-windows-msvc",
)
PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")
_SHOWN = ("torch==", "numba==", "pymetis==")


def resolves(platform: str, python: str) -> bool:
    """Print the main versions that a platform gets, or why it gets none."""
    command = [find_uv_bin(), "pip", "compile", "--quiet", "--no-annotate", "--only-binary=:all:"]
    command += [f"--python-platform={platform}", f"--python-version={python}"]
    # The editable khop is what the `dgl` distribution asks for.
    result = subprocess.run(
        [*command, "--no-binary=khop", "--no-binary=dgl", "-"],
        input="-e .\n-e ./compat\n",
        cwd=ROOT,
        env={"MACOSX_DEPLOYMENT_TARGET": "14.0", **os.environ},
        capture_output=True,
        text=True,
    )
    found = [line for line in result.stdout.splitlines() if line.startswith(_SHOWN)]
    print(f"{platform:24}{python:6}", *([result.stderr] if result.returncode else found))
    return not result.returncode


if __name__ == "__main__":
    outcomes = [resolves(*target) for target in itertools.product(PLATFORMS, PYTHONS)]
    sys.exit(not all(outcomes))
