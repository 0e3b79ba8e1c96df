"""The switch for fusion."""

import contextlib
import os

from khop.errors import DGLError

_VARIABLE = os.environ.get("KHOP_FUSE") or "1"
if _VARIABLE not in ("0", "1"):
    raise DGLError(f"KHOP_FUSE must be 0 or 1, not {_VARIABLE!r}.")
_enabled = _VARIABLE == "1"


def is_enabled() -> bool:
    """Say whether message functions are fused. They are, unless ``KHOP_FUSE`` is 0."""
    return _enabled


def set_enabled(enabled: bool) -> contextlib.AbstractContextManager[object]:
    """Turn fusion on or off in all threads, for good or for the length of a ``with`` block.

    Example:
        >>> with khop.fusion.set_enabled(False):
        ...     khop.fusion.is_enabled()
        False
    """
    if not isinstance(enabled, bool):
        raise DGLError(f"set_enabled takes True or False, not {enabled!r}.")
    block = contextlib.ExitStack()
    block.callback(_set, _enabled)
    _set(enabled)
    return block


def _set(enabled: bool) -> None:
    global _enabled
    _enabled = enabled
