"""Where a loader stands, and the random keys that follow from that."""

import contextlib
from collections.abc import Generator, Mapping
from typing import Any

import torch

from khop import rng
from khop.errors import DGLError
from khop.structure.checked import as_count

_VERSION = 1
_FIELDS = ("root", "root_epoch", "epoch", "batch")
# A state may lack these parts of the layout, as those of the first release do.
_OPTIONAL = ("shuffle", "drop_last")


def batch_layout(num_ids: int, batch_size: int, shuffle: bool, drop_last: bool) -> dict[str, int]:
    """Return the part of a layout that every loader of ids has."""
    flags = {"shuffle": int(bool(shuffle)), "drop_last": int(bool(drop_last))}
    return {"num_ids": num_ids, "batch_size": batch_size, **flags}


class Position:
    """A root key, an epoch, and the number of batches handed out in that epoch.

    The root is drawn when it is first needed, and again after each call of ``khop.seed``.
    ``root_epoch`` is the epoch that then counts as the first. A pass is one loop over the loader:
    a whole epoch, or the rest of one. A layout is the settings that cut an epoch into batches.
    """

    def __init__(self, generator: torch.Generator | None = None) -> None:
        self.root = self.root_epoch = self.epoch = self.batch = 0
        self._generator = generator
        self._times_seeded: int | None = None
        # A pass that another has overtaken no longer moves the position.
        self._latest_pass = 0
        self._under_way = self._resuming = self._is_numbered = False

    def begin(self) -> None:
        """Start a pass: the next epoch, or the rest of one that was loaded."""
        if not self._resuming:
            if self._under_way:
                self.finish()
            self._draw_root()
        self._under_way, self._resuming = True, False
        self._latest_pass += 1

    def counted(self, batches: Generator[Any, None, None]) -> Generator[Any, None, None]:
        """Yield the ``batches`` of the pass that has just begun, and move along with them."""

        def count(own_pass: int) -> Generator[Any, None, None]:
            with contextlib.closing(batches):
                for batch in batches:
                    self.batch += own_pass == self._latest_pass
                    yield batch
            if own_pass == self._latest_pass:
                self.finish()

        return count(self._latest_pass)

    def finish(self) -> None:
        """Move to the start of the next epoch."""
        self.epoch, self.batch, self._under_way = self.epoch + 1, 0, False

    def epoch_key(self) -> int:
        """Return the key that this epoch's order and samples derive from."""
        return rng.derive_key(self.root, self.epoch - self.root_epoch)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that of ``epoch``, keeping a loaded place within that very epoch."""
        epoch = as_count(epoch, "epoch")
        self._is_numbered = True
        self._latest_pass += 1
        if not (self._resuming and epoch == self.epoch):
            self.epoch, self.batch, self._under_way, self._resuming = epoch, 0, False, False

    def _draw_root(self) -> None:
        if self._times_seeded != rng.times_seeded():
            self._times_seeded = rng.times_seeded()
            # Seeding again repeats the first pass, unless the caller says which epoch this is.
            self.root_epoch = 0 if self._is_numbered else self.epoch
            if self._generator is None:
                self.root = rng.next_key()
            else:
                self.root = int(torch.randint((1 << 63) - 1, (), generator=self._generator))

    def state_dict(self, layout: Mapping[str, int]) -> dict[str, int]:
        """Return the position as plain integers, with the loader's ``layout``."""
        if not (self._under_way or self._resuming):
            self._draw_root()
        return {**self._fields(), **layout}

    def _fields(self) -> dict[str, int]:
        return {"version": _VERSION, **{name: getattr(self, name) for name in _FIELDS}}

    def load_state_dict(self, state: Mapping[str, Any], layout: Mapping[str, int]) -> None:
        """Go to a saved position. Within an epoch, the layout must be the one that was saved."""
        if state.get("version") != _VERSION:
            raise DGLError(f"Expected a loader state of version 1, not {state.get('version')!r}.")
        values = {name: as_count(state.get(name), name) for name in _FIELDS}
        for name, value in layout.items():
            if values["batch"] and state.get(name, value if name in _OPTIONAL else None) != value:
                raise DGLError(
                    f"The state was saved mid-epoch with {name}={state.get(name)!r}, "
                    f"but this loader has {name}={value}."
                )
        vars(self).update(values)
        self._times_seeded, self._under_way = rng.times_seeded(), False
        self._resuming = self.batch > 0
        self._latest_pass += 1
