"""The three kinds of label. Each knows its values, loss, scores and output columns.

Values are a tensor (M, ...) with a mark for "no label". Answers (K, outputs) are probabilities, or
for a number its scaled value.
"""

import abc
import dataclasses
import math
import re
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor
from torch.nn import functional

from khop.errors import DGLError
from khop.tables.cells import GAPS, is_text
from khop.training import metrics
from khop.training.plot import Chart

MOST_SCORED, _MOST_CURVES = 100, 8
_SEPARATORS = re.compile(r"\s*[;|,]\s*")


def word_of(cell: Any) -> str:
    """Spell a cell so that 1, 1.0 and "1" are one class, in whichever file they stand."""
    if isinstance(cell, bool) or str(cell).lower() in ("true", "false"):
        return str(cell).lower()
    return re.sub(r"^(-?\d+)\.0*$", r"\1", str(cell))


def tags_of(cell: Any) -> list[str]:
    """Return the tags in a text such as "a;b", or in a list."""
    words = _SEPARATORS.split(cell.strip("[] ")) if isinstance(cell, str) else cell
    words = words if isinstance(words, list) else [words]
    return [tag for word in words if word is not None and (tag := word_of(word).strip("'\""))]


def by_distinct(cells: pa.Array) -> tuple[list[Any], Tensor]:
    """Return the distinct cells, and each row's place (K,) among them, or -1 if it is empty."""
    if pa.types.is_nested(cells.type):
        listed = cells.to_pylist()
        return listed, torch.arange(len(listed))
    encoded = cells.dictionary_encode()
    return encoded.dictionary.to_pylist(), torch.tensor(
        encoded.indices.fill_null(-1).to_numpy()
    ).long()


class Label(abc.ABC):
    """What is predicted.

    Attributes:
        names: What the places of an answer stand for.
        metrics: The scores that it has.
    """

    kind: ClassVar[str]
    metrics: ClassVar[tuple[str, ...]]
    names: list[Any]

    @property
    def outputs(self) -> int:
        """The width of an answer."""
        return len(self.names)

    def to_json(self) -> dict[str, Any]:
        """Return what ``label_from_json`` takes."""
        return {"kind": self.kind, **vars(self)}

    @abc.abstractmethod
    def describe(self) -> str:
        """Say in a few words what it is."""

    @abc.abstractmethod
    def parse(self, cells: pa.Array) -> Tensor:
        """Return the values (K, ...) of a table's ``cells`` (K,)."""

    @abc.abstractmethod
    def is_given(self, values: Tensor) -> Tensor:
        """Say which rows (K,) have a label."""

    @abc.abstractmethod
    def vectors(self, values: Tensor) -> Tensor:
        """Return given labels as inputs (K, D)."""

    @abc.abstractmethod
    def losses(self, outputs: Tensor, values: Tensor) -> Tensor:
        """Return a loss (K,) for each row of a network's ``outputs`` (K, outputs)."""

    @abc.abstractmethod
    def answers(self, outputs: Tensor) -> Tensor:
        """Turn a network's ``outputs`` (K, outputs) into answers."""

    @abc.abstractmethod
    def trivial(self, values: Tensor) -> Tensor:
        """Return the best answer (1, outputs) that is the same for all of ``values``."""

    @abc.abstractmethod
    def scores(self, answers: Tensor, values: Tensor) -> dict[str, float]:
        """Return each of ``metrics``, and as "loss" a smooth score of which less is better."""

    @abc.abstractmethod
    def columns(self, answers: Tensor, values: Tensor) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the output's columns that stand before and after the split."""

    @abc.abstractmethod
    def chart(self, answers: Tensor, values: Tensor) -> Chart | None:
        """Return what shows where the answers go wrong."""

    def kept_for_scores(self, answers: Tensor, values: Tensor) -> Tensor:
        """Return as much of ``answers`` (K, outputs) as ``scores`` needs."""
        return answers

    def explained(self, answer: Tensor) -> tuple[int, float, str]:
        """Return the place in ``answer`` (outputs,) to explain, its unit, and what it is."""
        place = int(answer.argmax())
        return place, 1.0, f"the probability of {self.names[place]}"


def _score_columns(names: list[Any], answers: Tensor) -> dict[str, Any]:
    words = pa.array(names).cast(pa.string()).to_pylist() if len(names) <= MOST_SCORED else []
    return {f"score_{word}": answers[:, place].numpy() for place, word in enumerate(words)}


def _precision_and_recall(names: list[Any], answers: Tensor, truth: Tensor) -> Chart:
    """Return the curves of the commonest of ``names``, which are the columns of (K, C)."""
    series = {}
    for place in truth.sum(0).argsort(descending=True)[:_MOST_CURVES].tolist():
        hits, misses = metrics.thresholds(answers[:, place], truth[:, place])
        series[str(names[place])] = hits / hits[-1], hits / (hits + misses)
    return Chart("Precision and recall", "recall", "precision", series)


def _as_array(names: list[Any]) -> pa.Array:
    array = pa.array(names)
    return array.cast(pa.large_string()) if is_text(array) else array


@dataclasses.dataclass
class Classes(Label):
    """One of ``names``. Values (K,) are places there, -1 for none, and C for any other class.

    Attributes:
        positive: Of two classes, the one that precision and recall are about.
        unlabelled: The words that mean: no label.
    """

    names: list[Any]
    positive: int
    unlabelled: list[str]
    kind, metrics = "class", ("accuracy", "auc", "average_precision", "f1")

    def describe(self) -> str:
        return f"{self.outputs} classes"

    def parse(self, cells: pa.Array) -> Tensor:
        places = {word_of(name): place for place, name in enumerate(self.names)}
        places |= dict.fromkeys(map(word_of, self.unlabelled), -1)
        distinct, codes = by_distinct(cells)
        return torch.tensor([*(places.get(word_of(x), self.outputs) for x in distinct), -1])[codes]

    def is_given(self, values: Tensor) -> Tensor:
        return values >= 0

    def vectors(self, values: Tensor) -> Tensor:
        return (values[:, None] == torch.arange(self.outputs)).float()

    def losses(self, outputs: Tensor, values: Tensor) -> Tensor:
        return functional.cross_entropy(outputs, values, reduction="none")

    def answers(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(1)

    def trivial(self, values: Tensor) -> Tensor:
        return values.bincount(minlength=self.outputs)[None] / len(values)

    def kept_for_scores(self, answers: Tensor, values: Tensor) -> Tensor:
        if self.outputs <= MOST_SCORED:
            return answers
        own = functional.pad(answers, (0, 1)).gather(1, values[:, None])
        return torch.cat([answers.argmax(1, keepdim=True), own], 1)

    def scores(self, answers: Tensor, values: Tensor) -> dict[str, float]:
        found = dict.fromkeys(self.metrics, math.nan)
        if self.outputs > MOST_SCORED:
            predicted, own = answers[:, 0].long(), answers[:, 1]
        else:
            predicted, own = (
                answers.argmax(1),
                functional.pad(answers, (0, 1)).gather(1, values[:, None]),
            )
            places = (
                torch.tensor([self.positive]) if self.outputs == 2 else torch.arange(self.outputs)
            )
            for name in ("auc", "average_precision"):
                found[name] = metrics.macro(
                    getattr(metrics, name), answers[:, places], values[:, None] == places
                )
        hits, said, true = (
            x.bincount(minlength=self.outputs + 1)
            for x in (values[predicted == values], predicted, values)
        )
        by_class = 2 * hits / (said + true)
        found["f1"] = float(by_class[self.positive] if self.outputs == 2 else by_class.nanmean())
        found["accuracy"] = int(hits.sum()) / len(values)
        return found | {"loss": float(-own.clamp(min=1e-12).log().mean())}

    def chart(self, answers: Tensor, values: Tensor) -> Chart | None:
        if self.outputs > MOST_SCORED:
            return None
        places = [self.positive] if self.outputs == 2 else [*range(self.outputs)]
        names, truth = [self.names[x] for x in places], values[:, None] == torch.tensor(places)
        return _precision_and_recall(names, answers[:, places], truth)

    def columns(self, answers: Tensor, values: Tensor) -> tuple[dict[str, Any], dict[str, Any]]:
        names, (scores, predicted), known = _as_array(self.names), answers.max(1), values.numpy()
        label = names.take(pa.array(known, mask=(known < 0) | (known >= self.outputs)))
        first = {
            "prediction": names.take(predicted.numpy()),
            "score": scores.numpy(),
            "label": label,
        }
        return first, _score_columns(self.names, answers)


@dataclasses.dataclass
class Number(Label):
    """A number. Values (K,) are float64, and NaN for none. Answers count ``scale`` from ``center``.

    Attributes:
        is_squared: Errors are squared, so the answer is a mean and not a median.
    """

    center: float
    scale: float
    is_squared: bool
    unlabelled: list[str]
    kind, metrics, names = "number", ("mae", "rmse"), ["prediction"]

    def describe(self) -> str:
        return "a number"

    def parse(self, cells: pa.Array) -> Tensor:
        words = [*GAPS, *(word.lower() for word in self.unlabelled)]
        if is_text(cells):
            is_gap = pc.is_in(pc.utf8_lower(cells), pa.array(words, cells.type))
            cells = pc.replace_substring(pc.if_else(is_gap, None, cells), ",", ".")
        try:
            values = torch.tensor(cells.cast(pa.float64(), safe=False).to_numpy(False))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise DGLError(f"The label must be a number in every row: {error}.") from None
        marks = [float(word) for word in self.unlabelled if re.fullmatch(r"[-+]?[\d.]+", word)]
        is_marked = torch.isin(values.float(), torch.tensor(marks)) | values.isinf()
        return values.masked_fill_(is_marked, math.nan)

    def is_given(self, values: Tensor) -> Tensor:
        return ~values.isnan()

    def scaled(self, values: Tensor) -> Tensor:
        """Return ``values`` (K,) as answers (K,)."""
        return ((values - self.center) / self.scale).float()

    def unscaled(self, answers: Tensor) -> Tensor:
        """Return ``answers`` (K, 1) in the label's unit (K,)."""
        return answers[:, 0].double() * self.scale + self.center

    def vectors(self, values: Tensor) -> Tensor:
        scaled = self.scaled(values)
        return torch.stack([(scaled / 3).asinh() * 3, scaled > 0, scaled < 0], 1)

    def losses(self, outputs: Tensor, values: Tensor) -> Tensor:
        errors = outputs[:, 0] - self.scaled(values)
        return errors.square() if self.is_squared else (errors.square() + 1e-4).sqrt()

    def answers(self, outputs: Tensor) -> Tensor:
        return outputs

    def trivial(self, values: Tensor) -> Tensor:
        return self.scaled(values.mean() if self.is_squared else values.median()).view(1, 1)

    def scores(self, answers: Tensor, values: Tensor) -> dict[str, float]:
        errors = self.unscaled(answers) - values
        mae, rmse = float(errors.abs().mean()), float(errors.square().mean().sqrt())
        return {"mae": mae, "rmse": rmse, "loss": rmse if self.is_squared else mae}

    def chart(self, answers: Tensor, values: Tensor) -> Chart:
        predicted = self.unscaled(answers)
        points = {"": (predicted, values - predicted)}
        return Chart("Residuals", "prediction", "label less prediction", points, is_scatter=True)

    def columns(self, answers: Tensor, values: Tensor) -> tuple[dict[str, Any], dict[str, Any]]:
        label = pa.array(values.numpy(), from_pandas=True)
        return {"prediction": self.unscaled(answers).numpy(), "label": label}, {}

    def explained(self, answer: Tensor) -> tuple[int, float, str]:
        return 0, self.scale, "the prediction"


@dataclasses.dataclass
class Tags(Label):
    """Any of ``names``. Values (K, C) are int8: 1 or 0, and all -1 for no label.

    Attributes:
        is_flags: Cells are vectors of 0 and 1, rather than names.
    """

    names: list[str]
    is_flags: bool
    unlabelled: list[str]
    kind, metrics = "tags", ("accuracy", "auc", "average_precision", "f1")

    def describe(self) -> str:
        return f"{self.outputs} tags"

    def parse(self, cells: pa.Array) -> Tensor:
        if self.is_flags:
            flags = np.array(cells.to_pylist(), np.float32).reshape(
                len(cells), -1 if len(cells) else self.outputs
            )
            if flags.shape[1] != self.outputs or not np.isin(flags[~np.isnan(flags)], (0, 1)).all():
                raise DGLError(f"Tags that are a vector must be {self.outputs} of 0 or 1.")
            return torch.from_numpy(
                np.where(np.isnan(flags).any(1, keepdims=True), -1, flags)
            ).char()
        (distinct, codes), places = by_distinct(cells), {x: at for at, x in enumerate(self.names)}
        values = np.zeros((len(distinct) + 1, self.outputs), np.int8)
        for row, cell in zip(values, [*distinct, None], strict=True):
            row[[places[tag] for tag in tags_of(cell) if tag in places]] = 1
            if (
                cell is None
                or cell in self.unlabelled
                or (isinstance(cell, list) and not tags_of(cell))
            ):
                row[:] = -1
        return torch.from_numpy(values)[codes]

    def is_given(self, values: Tensor) -> Tensor:
        return values[:, 0] >= 0

    def vectors(self, values: Tensor) -> Tensor:
        return values.float()

    def losses(self, outputs: Tensor, values: Tensor) -> Tensor:
        each = functional.binary_cross_entropy_with_logits(
            outputs, values.float(), reduction="none"
        )
        return each.mean(1)

    def answers(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def trivial(self, values: Tensor) -> Tensor:
        return values.float().mean(0, keepdim=True)

    def scores(self, answers: Tensor, values: Tensor) -> dict[str, float]:
        truth, said = values > 0, answers > 0.5
        return {
            "accuracy": float((said == truth).double().mean()),
            "auc": metrics.macro(metrics.auc, answers, truth),
            "average_precision": metrics.macro(metrics.average_precision, answers, truth),
            "f1": metrics.macro(metrics.f1, said, truth),
            "loss": float(functional.binary_cross_entropy(answers.clamp(0, 1), truth.to(answers))),
        }

    def chart(self, answers: Tensor, values: Tensor) -> Chart:
        return _precision_and_recall(self.names, answers, values > 0)

    def columns(self, answers: Tensor, values: Tensor) -> tuple[dict[str, Any], dict[str, Any]]:
        def joined(flags: Tensor) -> pa.Array:
            offsets = functional.pad(flags.sum(1).cumsum(0), (1, 0)).numpy()
            tags = pa.array(self.names, pa.string()).take(flags.nonzero()[:, 1].numpy())
            return pc.binary_join(pa.LargeListArray.from_arrays(offsets, tags), ";")

        label = pc.if_else(self.is_given(values).numpy(), joined(values > 0), None)
        first = {"prediction": joined(answers > 0.5), "label": label}
        return first, _score_columns(self.names, answers)


def label_from_json(stored: dict[str, Any]) -> Label:
    """Undo ``Label.to_json``."""
    kind = {kind.kind: kind for kind in (Classes, Number, Tags)}[stored["kind"]]
    return kind(**{name: value for name, value in stored.items() if name != "kind"})
