"""What a user chooses about a run."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from khop.errors import DGLError

HEADS = 4
BASELINES = ("trees", "popularity", "knn", "linear")
LINK_METRICS = ("mrr", "recall", "precision", "ndcg")
MOST_RANKS = 256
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
    "top": (1, 10**9),
    "days": (1e-6, 10**5),
    "seed": (0, 2**63 - 1),
}
_CHOICES = {
    "task": ("node", "edge", "link"),
    "model": ("auto", "sage", "gat", "rgcn", *BASELINES),
    "label_kind": ("class", "number", "tags"),
    "metric": ("accuracy", "auc", "average_precision", "f1", "mae", "rmse", *LINK_METRICS),
}
_OF_THE_NETWORK = ("embeddings", "hidden", "layers", "fanout", "batch_size", "learning_rate")


@dataclass(frozen=True)
class Options:
    """All that decides a run's result. What is ``None`` is worked out from the graph."""

    task: str | None = None
    model: str = "auto"
    label: str | None = None
    label_kind: str | None = None
    split: str | None = None
    metric: str | None = None
    of: str | None = None
    src: str | None = None
    at: str | None = None
    until: str | None = None
    days: float | None = None
    top: int = 10
    unlabelled: list[str] = field(default_factory=list)
    use: list[str] = field(default_factory=list)
    ignore: list[str] = field(default_factory=list)
    text: list[str] = field(default_factory=list)
    text_encoder: str | None = None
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
            if (value := getattr(self, name)) is not None:
                check_number(name, value, least, most)
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise DGLError(f"{flag(name)} must be one of {', '.join(choices)}, not {value!r}.")
        if self.model == "gat" and self.hidden % HEADS:
            raise DGLError(f"gat has {HEADS} heads, so --hidden must be a multiple of {HEADS}.")


def check_number(name: str, value: Any, least: float, most: float) -> None:
    """Raise unless ``value`` is in range, and whole if ``least`` is."""
    is_whole = isinstance(least, int)
    is_number = isinstance(value, numbers.Integral if is_whole else numbers.Real)
    if not (is_number and least <= value <= most):
        kind = "" if is_number or not is_whole else "a whole number "
        raise DGLError(f"{flag(name)} must be {kind}from {least} to {most:,}, not {value!r}.")


def check_chosen(chosen: Mapping[str, Any]) -> None:
    """Raise unless a user's own choices fit together."""
    if (model := Options(**chosen).model) in BASELINES:
        for name in (*_OF_THE_NETWORK, *CHANGEABLE):
            if name in chosen:
                raise DGLError(f"{flag(name)} is for a network, but --model is {model}.")


def refuse(chosen: Mapping[str, Any], names: Sequence[str], owner: str) -> None:
    """Raise if one of the options ``names`` is chosen, which belong to ``owner``."""
    for name in names:
        if chosen.get(name) not in (None, False, []):
            raise DGLError(f"{flag(name)} belongs to {owner}.")


def flag(name: str) -> str:
    """Return the flag that sets an option."""
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class Invocation:
    """One call of ``khop train``. ``chosen`` has the ``Options`` that the user gave.

    ``title`` is what messages call the graph, if not by its path. ``targets`` is a table.
    """

    graph: Path
    out: Path
    chosen: Mapping[str, Any]
    resume: bool = False
    overwrite: bool = False
    cooperative: bool = False
    device: str | None = None
    start_from: Path | None = None
    title: str | None = None
    targets: Any = None
    reading: dict[str, dict[str, Any]] = field(default_factory=dict)
