"""Keep a sum precise however many terms it has.

A float32 sum of a million equal terms is 1% off, and at 17 million it stops growing. So terms go
to ``total``, which every ``RUN`` steps is moved to ``earlier``. The sum is ``earlier + total``.
"""

from typing import Any

from khop.kernels.cpu._jit import inline
from khop.kernels.cpu._lanes import where

RUN = 512


@inline
def carried(earlier: Any, total: Any, step: int) -> Any:
    """Return both parts before a row's term ``step``. What rounding drops stays in ``total``."""
    if (step + 1) % RUN:
        return earlier, total
    return carry(earlier, total)


@inline
def carry(earlier: Any, total: Any) -> Any:
    """Return both parts after a run."""
    moved = earlier + total
    # An infinite sum has no remainder.
    return moved, where(moved - moved == 0, total - (moved - earlier), 0)
