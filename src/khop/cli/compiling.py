"""``khop compile``."""

import os
import time

from khop.cli.console import Display, show
from khop.errors import DGLError


def compile_() -> None:
    """Compile the common CPU kernels now, so that later runs start at once.

    Run it while building a container image. The kernels are for this processor's model, unless
    NUMBA_CPU_NAME and NUMBA_CPU_FEATURES name another, and NUMBA_CACHE_DIR chooses their folder.
    """
    from numba.core import event

    from khop.cli import rehearsal
    from khop.kernels.cpu._jit import cache_folder

    folder = cache_folder()
    if folder is None or not os.access(folder, os.W_OK):
        raise DGLError("No folder for the kernels can be written; name one in NUMBA_CACHE_DIR.")
    start = time.monotonic()
    with Display("Compiling") as display, event.install_recorder("numba:compile") as recorder:
        for step, action in rehearsal.STEPS.items():
            display.progress(f"Compiling for {step}")
            action()
    did = (
        f"Compiled in {time.monotonic() - start:.0f} s" if recorder.buffer else "Nothing to compile"
    )
    show(f"{did}. The kernels are in {folder}")
