"""Which labelled rows are trained on, and which only scored."""

import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from khop import rng
from khop.errors import DGLError
from khop.training.source import Side

SPLITS = ("train", "validation", "test", "unlabelled")
TRAIN, VALIDATION, TEST, UNLABELLED = range(4)

_SPELLINGS = {
    **dict.fromkeys(("train", "training", "tr", "trn"), TRAIN),
    **dict.fromkeys(("validation", "validate", "valid", "val", "va", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing", "te", "tst", "holdout"), TEST),
    **dict.fromkeys(
        ("", "unlabelled", "unlabeled", "predict", "none", "na", "nan", "null"), UNLABELLED
    ),
}
_TURNS = (TRAIN, TRAIN, TEST, VALIDATION, TRAIN, TRAIN, TRAIN, TEST, TRAIN, TRAIN)
_TURNS_WITHOUT_TEST = (TRAIN, VALIDATION, *[TRAIN] * 5)
_LEAST_DRAWN = 100
_STREAM = 1


def _spelled(side: Side, column: str) -> list[int | None]:
    names = side.names(column) if side.kinds[column] != "set" else None
    if names is None or len(names) > len(_SPELLINGS):
        return [None]
    words = pc.utf8_lower(pc.utf8_trim_whitespace(names.cast(pa.string()))).to_pylist()
    return [_SPELLINGS.get(word) for word in words]


def looks_like_split(side: Side, column: str) -> bool:
    """Say whether a column holds just the names of splits, with training among several."""
    found = _spelled(side, column)
    return None not in found and TRAIN in found and (TEST in found or VALIDATION in found)


def read_splits(side: Side, column: str) -> Tensor:
    """Return the split (M,) that a user's column gives each row."""
    if None in (found := _spelled(side, column)):
        cells = side.cells(column, torch.arange(side.count)).drop_null().to_pylist()
        odd = next(cell for cell in cells if str(cell).strip().lower() not in _SPELLINGS)
        raise DGLError(f"The column {column!r} must hold train, validation or test, not {odd!r}.")
    codes = side.columns[column][torch.arange(side.count)].long()
    return torch.tensor([*found, UNLABELLED], dtype=torch.int8)[codes]


def dealt(groups: Tensor, keys: Tensor, seed: int, with_test: bool) -> Tensor:
    """Shuffle each of ``groups`` (M,), and deal its rows out 7 : 1 : 2, or else 6 : 1.

    Rows with equal ``keys`` (M,) stay together, if they are in one group. Group -1 is unlabelled.
    """
    rows = (groups >= 0).nonzero()[:, 0]
    rows = rows[rng.random_bits(rng.derive_key(0, seed, _STREAM), keys[rows]).argsort()]
    ascending, order = groups[rows].sort(stable=True)
    rows = rows[order]
    numbers = (keys[rows].diff(prepend=keys[rows[:1]] - 1) != 0).cumsum(0)
    places = numbers - numbers[torch.searchsorted(ascending, ascending)]
    turns = torch.tensor(_TURNS if with_test else _TURNS_WITHOUT_TEST, dtype=torch.int8)
    splits = torch.full_like(groups, UNLABELLED, dtype=torch.int8)
    splits[rows] = turns[places % len(turns)]
    return splits


def drawn(groups: Tensor, keys: Tensor, seed: int, with_test: bool) -> Tensor:
    """Do as ``dealt``, but unless the rows are few, give each a split by its own key alone."""
    if len(keys[groups >= 0][: 100 * _LEAST_DRAWN].unique()) < _LEAST_DRAWN:
        return dealt(groups, keys, seed, with_test)
    turns = torch.tensor(_TURNS if with_test else _TURNS_WITHOUT_TEST, dtype=torch.int8)
    draws = rng.random_bits(rng.derive_key(0, seed, _STREAM), keys)
    return turns[draws % len(turns)].masked_fill_(groups < 0, UNLABELLED)


def latest_as_validation(splits: Tensor, times: Tensor) -> Tensor:
    """Return ``splits`` (M,) with the latest seventh of the training rows for validation."""
    trained = times[splits == TRAIN]
    cut = trained.kthvalue(max(len(trained) * 6 // 7, 1)).values
    is_late = times > cut if cut < trained.max() else times >= cut
    return splits.masked_fill((splits == TRAIN) & is_late, VALIDATION)


def cuts_by_time(times: Tensor, validation: float, test: float) -> Tensor | None:
    """Return the times (2,) from which about those shares of ``times`` (K,) lie, if any do."""
    distinct, counts = times.unique(return_counts=True)
    if len(distinct) < 3:
        return None
    shares = (counts.cumsum(0) - counts / 2) / len(times)
    last = min(max(int((shares < 1 - test).sum()), 2), len(distinct) - 1)
    return distinct[[min(max(int((shares < 1 - test - validation).sum()), 1), last - 1), last]]
