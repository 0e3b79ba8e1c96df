"""Boosted trees from features to a label, with LightGBM. Of several ranks, the first grows them."""

import math
import threading
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from khop import rng
from khop.errors import DGLError
from khop.training import team
from khop.training.labels import Classes, Label, Number
from khop.training.splits import TRAIN, VALIDATION
from khop.training.targets import Targets

NAME, MOST_OUTPUTS = "trees", 32
_MOST_ROUNDS, _PATIENCE, _LEAST_GAIN = 2000, 60, 2e-4
# Classes whose loss has fallen to this share are told apart. It would go on falling for ever.
_SOLVED_SHARE = 0.002
# In rows times features times outputs. Past the first, trees grow in larger steps. More than the
# second would take minutes, for little gain.
_SMALL_WORK, _MOST_WORK = 2e7, 1e8
_PIECE_ROWS = 1 << 13
# With so many rows, splits at random guard against nothing, and take several times the rounds.
_MANY_ROWS = 50_000
_SETTINGS = {
    "num_leaves": 24,
    "feature_fraction": 0.4,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "lambda_l2": 3,
    "max_bin": 127,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}
Examples = tuple[Tensor, Tensor]
"""Features (K, W) and labels (K, ...)."""


def _lightgbm() -> Any:
    try:
        import lightgbm
    except (ImportError, OSError) as error:
        raise DGLError(
            f"Trees need LightGBM, which needs OpenMP (libgomp, or libomp on macOS): {error}. "
            "Install that, or name a network with --model."
        ) from None
    return lightgbm


def some_of(items: Tensor, most: int) -> Tensor:
    """Return at most ``most`` of the ids ``items`` (K,), always the same."""
    return items if len(items) <= most else items[rng.random_bits(0, items).topk(most).indices]


class Boosters:
    """The trees of ``label``, once they are grown or restored. ``settings`` go to LightGBM."""

    def __init__(self, label: Label, **settings: Any) -> None:
        self._label, self._settings = label, _SETTINGS | settings
        self._grown: list[Any] = []

    def predict(self, features: Tensor) -> Tensor:
        """Return the answers (B, outputs) for ``features`` (B, W)."""
        if not len(features):
            return torch.zeros(0, self._label.outputs)
        threads = torch.get_num_threads() if len(features) > 100 else 1
        found = [booster.predict(features.numpy(), num_threads=threads) for booster in self._grown]
        answers = torch.tensor(np.column_stack(found), dtype=torch.float32)
        is_binary = isinstance(self._label, Classes) and self._label.outputs == 2
        return torch.cat([1 - answers, answers], 1) if is_binary else answers

    def grow(
        self,
        targets: Targets,
        trained: Callable[[Tensor, Tensor], Examples],
        scored: Callable[[Tensor], Tensor],
        seed: int,
        stop: threading.Event,
    ) -> Tensor:
        """With all ranks, grow the trees. Return, at the first, their validation outcomes.

        If the finished run may use the validation labels, the trees then learn from those too.

        Args:
            trained: From rows (K,) whose labels are known, and which of them (K,) are wanted, to
                examples. All ranks call it together.
            scored: From other rows (B,) to their features (B, W).
        """
        checked = targets.rows(VALIDATION)
        most = int(_MOST_WORK / self._work(scored(checked[:1])))
        checked = checked[: None if team.is_first() else 0]

        def fit(rows: Tensor, check: Examples | None) -> None:
            examples = trained(rows, torch.isin(rows, some_of(rows, most)) & team.is_first())
            team.first_rank_does(NAME, lambda: self._fit(examples, check, seed, stop))
            if team.from_first(NAME, stop.is_set):
                raise KeyboardInterrupt

        some = some_of(checked, most // 2)
        features = torch.cat([scored(rows) for rows in some.split(_PIECE_ROWS)])
        fit(targets.rows(TRAIN), (features, targets.values[some]))
        pieces = [features] if some is checked else map(scored, checked.split(_PIECE_ROWS))
        outcomes = torch.cat([self.predict(piece) for piece in pieces])
        if targets.learns_validation:
            fit(targets.known(), None)
        return outcomes

    def _work(self, features: Tensor) -> int:
        return features.numel() * (self._label.outputs if self._label.outputs > 2 else 1)

    def _fit(
        self, trained: Examples, checked: Examples | None, seed: int, stop: threading.Event
    ) -> None:
        """Fit until the ``checked`` rows gain no more, or without any, as long as last time.

        Once ``stop`` is set it returns soon, with trees that are of no use.
        """
        lightgbm, (features, values) = _lightgbm(), trained
        is_small = self._work(features) < _SMALL_WORK
        # A second fit keeps the settings of the first, whose number of rounds it takes.
        if checked is not None:
            self._settings["learning_rate"] = 0.03 if is_small else 0.1
            self._settings |= {} if len(features) < _MANY_ROWS else {"extra_trees": False}
        settings = self._settings | self._objective()
        settings |= {"min_data_in_leaf": min(20, len(features) // 20 + 1), "seed": seed % 2**31}
        settings["num_threads"] = torch.get_num_threads()

        def heed_stop(state: Any) -> None:
            losses.extend(result[2] for result in state.evaluation_result_list)
            is_solved = losses and losses[-1] < _SOLVED_SHARE * losses[0]
            if stop.is_set() or (is_solved and not isinstance(self._label, Number)):
                raise lightgbm.EarlyStopException(state.iteration, [])

        grown, losses = [], list[float]()
        for place, column in enumerate(self._columns(values)):
            losses.clear()
            data, callbacks, sets = lightgbm.Dataset(features.numpy(), column), [heed_stop], []
            if checked is None:
                rounds = math.ceil(1.1 * self._grown[place].current_iteration())
            else:
                rounds, patience = _MOST_ROUNDS, _PATIENCE if is_small else _PATIENCE // 3
                sets = [data.create_valid(checked[0].numpy(), self._columns(checked[1])[place])]
                callbacks.append(
                    lightgbm.early_stopping(patience, False, False, _LEAST_GAIN * (not is_small))
                )
            grown.append(lightgbm.train(settings, data, rounds, sets, callbacks=callbacks))
        self._grown = grown

    def _objective(self) -> dict[str, Any]:
        label = self._label
        if isinstance(label, Number):
            return {"objective": "l2" if label.is_squared else "l1"}
        if isinstance(label, Classes) and label.outputs > 2:
            return {"objective": "multiclass", "num_class": label.outputs}
        return {"objective": "binary"}

    def _columns(self, values: Tensor) -> list[np.ndarray]:
        values = self._label.scaled(values) if isinstance(self._label, Number) else values
        return [column.float().numpy() for column in values.reshape(len(values), -1).T.contiguous()]

    def to_tensors(self) -> dict[str, Tensor]:
        """Return the trees, as LightGBM's own texts."""
        texts = [bytearray(booster.model_to_string().encode()) for booster in self._grown]
        stored = {"checksums": torch.tensor([zlib.crc32(text) for text in texts])}
        for place, text in enumerate(texts):
            stored[f"booster{place}"] = torch.frombuffer(text, dtype=torch.uint8)
        return stored

    def restore(self, stored: Mapping[str, Tensor]) -> None:
        """Undo ``to_tensors``."""
        for place, checksum in enumerate(stored["checksums"].tolist()):
            # LightGBM may end the process on a text that is damaged.
            if zlib.crc32(text := stored[f"booster{place}"].numpy().tobytes()) != checksum:
                raise DGLError("The run's trees are damaged.")
            self._grown.append(_lightgbm().Booster(model_str=text.decode()))
