"""Files that are derived from a graph, and kept in its folder for later runs and predictions.

Each set has a folder, named by a hash of all that it was made from. They can be deleted at any time
when nothing is running.
"""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

FOLDER = ".khop-messages"
_MOST_KEPT = 4


def can_keep(home: Path, name: str) -> bool:
    """Say whether the folder ``home``, which may not exist yet, has or can take a set."""
    return os.access(home if home.exists() else home.parent, os.W_OK) or (home / name).exists()


@contextlib.contextmanager
def drafted(folder: Path) -> Iterator[Path]:
    """Yield a place of its own to write ``folder`` in, since another run may be doing the same."""
    draft = folder.with_name(f"draft-{secrets.token_hex(8)}")
    try:
        yield draft
        try:
            draft.rename(folder)
        except OSError:
            if not folder.exists():
                raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    with contextlib.suppress(OSError):  # Another run may be tidying up too.
        ages = {path: path.stat().st_mtime for path in folder.parent.iterdir()}
        for path in sorted(ages, key=ages.__getitem__)[:-_MOST_KEPT]:
            # A draft may be in use, unless it is a day older than the newest folder.
            if "draft" not in path.name or ages[path] < max(ages.values()) - 86_400:
                shutil.rmtree(path)
