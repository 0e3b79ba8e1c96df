"""What a user chooses about a run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from khop.errors import DGLError

HEADS = 4
# Their meaning does not depend on what was learnt so far, so a resumed run may change them.
CHANGEABLE = ("epochs", "patience")
_RANGES = {
    "hidden": (1, 8192),
    "layers": (1, 16),
    "fanout": (1, 10**6),
    "batch_size": (1, 10**7),
    "learning_rate": (1e-9, 10),
    "epochs": (1, 10**9),
    "patience": (1, 10**9),
    "seed": (0, 2**63 - 1),
}


@dataclass(frozen=True)
class Options:
    """All that decides a run's result. What is ``None`` is worked out from the graph."""

    task: str | None = None
    model: str = "sage"
    label: str | None = None
    unlabelled: list[str] = field(default_factory=list)
    use: list[str] = field(default_factory=list)
    ignore: list[str] = field(default_factory=list)
    embeddings: bool | None = None
    hidden: int = 64
    layers: int = 2
    fanout: int = 10
    batch_size: int | None = None
    learning_rate: float = 0.005
    epochs: int = 50
    patience: int = 5
    seed: int = 0

    def __post_init__(self) -> None:
        for name, (least, most) in _RANGES.items():
            if (value := getattr(self, name)) is not None and not least <= value <= most:
                raise DGLError(f"{flag(name)} must be from {least} to {most:,}, not {value}.")
        if self.model == "gat" and self.hidden % HEADS:
            raise DGLError(f"gat has {HEADS} heads, so --hidden must be a multiple of {HEADS}.")


def flag(name: str) -> str:
    """Return the flag that sets an option."""
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class Invocation:
    """One call of ``khop train``. ``chosen`` has the ``Options`` that the user gave."""

    graph: Path
    out: Path
    chosen: Mapping[str, Any]
    resume: bool = False
    overwrite: bool = False
    cooperative: bool = False
    device: str | None = None
