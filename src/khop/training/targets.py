"""Read a label column: work out its kind, and split its rows. Test rows decide nothing here."""

import dataclasses
import math
import re
import unicodedata
import warnings
from typing import Any, NamedTuple

import pyarrow as pa
import torch
from torch import Tensor

from khop.errors import DGLError, DGLWarning
from khop.tables.cells import GAPS
from khop.training import splits as splitting
from khop.training.columns import as_numbers
from khop.training.labels import (
    MOST_SCORED,
    Classes,
    Label,
    Number,
    Tags,
    by_distinct,
    tags_of,
    word_of,
)
from khop.training.options import Options
from khop.training.report import listed
from khop.training.source import Side
from khop.training.splits import SPLITS, TEST, TRAIN, UNLABELLED, VALIDATION

_MOST_CLASSES, _MOST_TAGS = 10_000, 1000
_NOT_AVAILABLE = ("na", "n/a", "#n/a", "nan", "null")
_VALUE = re.compile(r"[-+]?\d+(\.0*)?|true|false", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_POSITIVE = ("1", "true", "yes", "y", "positive")
# With a larger share for one class, always answering that would look like a good accuracy.
_MOST_BALANCED_SHARE = 2 / 3


class Targets(NamedTuple):
    """A label, with each row's value (M, ...) and split (M,).

    Attributes:
        learns_validation: A finished run may use the validation labels too, as when those rows
            were taken from the user's training rows.
        order: A column, such as a time, by which the user's test rows come after all others.
    """

    label: Label
    values: Tensor
    splits: Tensor
    learns_validation: bool
    order: str | None

    def rows(self, *splits: int) -> Tensor:
        """Return the labelled rows (K,) of some splits."""
        is_wanted = torch.isin(self.splits, torch.tensor(splits, dtype=torch.int8))
        return (is_wanted & self.label.is_given(self.values)).nonzero()[:, 0]

    def known(self) -> Tensor:
        """Return the rows (K,) whose labels the finished run may use."""
        return self.rows(TRAIN, VALIDATION) if self.learns_validation else self.rows(TRAIN)


def read_targets(side: Side, keys: Tensor, options: Options, label: Label | None) -> Targets:
    """Read ``options.label`` as ``label``, or as what it seems to be.

    ``keys`` (M,) are the same in any partition. Rows that share one fall in the same split.
    """
    column = str(options.label)
    if side.kinds[column] == "time":
        raise DGLError(f"The column {column!r} holds times, which cannot be predicted.")
    cells = side.cells(column, torch.arange(side.count))
    given = None if options.split is None else splitting.read_splits(side, options.split)
    seen = cells if given is None else cells.filter((given < TEST).numpy())
    is_new, label = label is None, label or _label_of(column, seen, options)
    values = label.parse(cells)
    if isinstance(label, Tags) and given is not None:
        # Here the split tells a row without tags from one whose tags are unknown.
        values[(given != UNLABELLED) & torch.tensor(cells.is_null().to_numpy(False))] = 0
    is_given = label.is_given(values)
    is_stratified = isinstance(label, Classes) and side.what == "node"
    groups = values.clone() if is_stratified else is_given.long() - 1
    if given is None:
        # A node's split is stored with a run. That of any other row must follow from its key.
        deal = splitting.dealt if side.what == "node" else splitting.drawn
        splits = deal(groups, keys, options.seed, True)
        if is_new and not is_stratified:
            known = dataclasses.replace(options, label_kind=label.kind)
            label = _label_of(column, cells.filter((splits != TEST).numpy()), known)
        found = Targets(label, label.parse(cells), splits, False, None)
    else:
        splits = given.masked_fill(~is_given & (given != TEST), UNLABELLED)
        order, is_carved = _order_of(side, column, splits), not (splits == VALIDATION).any()
        if is_carved and order is not None:
            times = as_numbers(side.columns[order][torch.arange(side.count)])[:, 0]
            splits = splitting.latest_as_validation(splits, times)
        elif is_carved:
            carved = splitting.dealt(
                groups.masked_fill(splits != TRAIN, -1), keys, options.seed, False
            )
            splits = carved.where(splits == TRAIN, splits)
        found = Targets(label, values, splits, is_carved, order)
    _check(side, column, found, needs_test=given is None)
    return found


def _check(side: Side, column: str, targets: Targets, needs_test: bool) -> None:
    label, counts = targets.label, [len(targets.rows(split)) for split in (TRAIN, VALIDATION, TEST)]
    if isinstance(label, Classes):
        if (targets.values[targets.rows(TRAIN, VALIDATION)] == label.outputs).any():
            raise DGLError(f"The column {column!r} has a class that the earlier run did not know.")
        if label.outputs < 2 or (needs_test and not all(counts)):
            raise DGLError(
                f"The column {column!r} has {label.outputs:,} classes among {sum(counts):,} "
                f"labelled {side.what}s. Training needs at least 2 classes, and a class with 4 "
                "rows or more."
            )
    for split, count in enumerate(counts[: 2 + needs_test]):
        if not count:
            raise DGLError(
                f"The column {column!r} has too few labels: none is left for {SPLITS[split]}."
            )


def _order_of(side: Side, label: str, splits: Tensor) -> str | None:
    """Return a column of times or numbers in which test rows come after all training rows."""
    trained, tested = ((splits == split).nonzero()[:, 0] for split in (TRAIN, TEST))
    if min(len(trained), len(tested)) < 10:
        return None
    named = [name for kind in ("time", "number") for name in side.kinds if side.kinds[name] == kind]
    for name in named:
        # A few rows rule most columns out.
        for count in (10, None):
            before, after = (as_numbers(side.columns[name][x[:count]]) for x in (trained, tested))
            if name == label or not before.max() <= after.min():
                break
        else:
            if len(before.unique()) > 3:
                return name
    return None


def choose_metric(targets: Targets, wanted: str | None) -> str:
    """Return the score that decides when to stop: ``wanted``, or the one that suits the label."""
    label, checked = targets.label, targets.values[targets.rows(VALIDATION)]
    if wanted is not None and wanted not in label.metrics:
        raise DGLError(f"For {label.describe()}, --metric is one of {', '.join(label.metrics)}.")
    trivial = label.trivial(targets.values[targets.rows(TRAIN)])
    suited = "average_precision" if isinstance(label, Tags) else label.metrics[0]
    if isinstance(label, Classes) and label.outputs == 2:
        suited = "auc"
    elif isinstance(label, Classes) and trivial.max() > _MOST_BALANCED_SHARE:
        suited = "f1"
    answers = label.kept_for_scores(trivial.expand(len(checked), -1), checked)
    if not math.isnan(label.scores(answers, checked)[wanted or suited]):
        return wanted or suited
    if wanted is not None:
        raise DGLError(
            f"--metric {wanted} needs validation rows on both sides of a class, "
            f"and at most {MOST_SCORED} classes."
        )
    return label.metrics[0]


def _label_of(column: str, cells: pa.Array, options: Options) -> Label:
    distinct, codes = by_distinct(cells)
    kind, unlabelled = options.label_kind, list(options.unlabelled)
    if pa.types.is_nested(cells.type):
        if kind not in (None, "tags"):
            raise DGLError(f"The column {column!r} holds lists, which can only be tags.")
        if pa.types.is_floating(cells.type.value_type) or not pa.types.is_fixed_size_list(
            cells.type
        ):
            return Tags([str(place) for place in range(len(distinct[0]))], True, unlabelled)
        return _tags(column, distinct, unlabelled)
    words = [word_of(cell) for cell in distinct]
    if unknown := [word for word in unlabelled if word_of(word) not in words]:
        raise DGLError(
            f"The column {column!r} has no {unknown[0]!r}, only {listed(sorted(words))}."
        )
    real = [word for word in words if word not in map(word_of, unlabelled)]
    count = int((codes >= 0).sum())
    kind = kind or ("number" if options.metric in Number.metrics else _kind_of(real, count))
    if kind == "tags":
        return _tags(column, distinct, unlabelled)
    if kind == "number":
        return _number(cells, Number(0, 1, options.metric == "rmse", unlabelled))
    if len(real) > min(max(count // 3, 10), _MOST_CLASSES):
        raise DGLError(
            f"The column {column!r} has {len(real):,} values among {count:,} rows, too many for "
            "classes. It seems to hold ids, text or amounts; see --label-kind."
        )
    unlabelled = _with_gaps(words, unlabelled)
    by_word = {
        word: cell for word, cell in zip(words, distinct, strict=True) if word not in unlabelled
    }
    label = Classes(sorted(by_word.values()), 0, unlabelled)
    _warn_of_spellings(sorted(by_word))
    counts = (label.parse(cells) + 1).bincount(minlength=label.outputs + 1)[1:].tolist()
    ranks = [
        (word_of(x).lower() in _POSITIVE, -n) for x, n in zip(label.names, counts, strict=True)
    ]
    return dataclasses.replace(
        label, positive=max(range(len(ranks)), key=ranks.__getitem__, default=0)
    )


def _kind_of(words: list[str], count: int) -> str:
    given = [word for word in words if word.lower() not in GAPS]
    if given and all(map(_NUMBER.fullmatch, given)):
        has_decimals = not all(map(_VALUE.fullmatch, given))
        return (
            "number"
            if has_decimals or len(given) > min(max(count // 3, 10), _MOST_CLASSES)
            else "class"
        )
    # A comma also stands in names, so only tags that recur by themselves or with others tell.
    tags = {tag for word in given for tag in tags_of(word)}
    is_joined = any(re.search(r"[;|]", word) for word in given)
    return "tags" if len(tags) < len(given) or (is_joined and len(tags) == len(given)) else "class"


def _tags(column: str, distinct: list[Any], unlabelled: list[str]) -> Tags:
    names = sorted({tag for cell in distinct if cell not in unlabelled for tag in tags_of(cell)})
    if not 0 < len(names) <= _MOST_TAGS:
        raise DGLError(f"The column {column!r} has {len(names):,} tags, not 1 to {_MOST_TAGS:,}.")
    return Tags(names, False, unlabelled)


def _number(cells: pa.Array, label: Number) -> Number:
    values = label.parse(cells)
    values = values[label.is_given(values)]
    center = float(values.median()) if len(values) else 0.0
    deviations = (values - center).abs()
    scale = float(deviations.square().mean().sqrt() if label.is_squared else deviations.mean())
    return dataclasses.replace(label, center=center, scale=scale if scale > 0 else 1.0)


def _with_gaps(words: list[str], unlabelled: list[str]) -> list[str]:
    unlabelled = [word_of(word) for word in unlabelled]
    doubtful = [word for word in words if word.lower() in _NOT_AVAILABLE and word not in unlabelled]
    # Among numbers "NA" is surely a gap. Among words it may be North America.
    if all(word in doubtful or word in unlabelled or _VALUE.fullmatch(word) for word in words):
        return [*unlabelled, *doubtful]
    if doubtful:
        message = f"{doubtful[0]!r} counts as a class. If it is a gap, name it with --unlabelled."
        warnings.warn(message, DGLWarning, 1)
    return unlabelled


def _warn_of_spellings(classes: list[str]) -> None:
    seen: dict[str, str] = {}
    for word in classes:
        if (first := seen.setdefault(unicodedata.normalize("NFKC", word).casefold(), word)) != word:
            message = f"{first!r} and {word!r} count as two classes. If they are one, respell them."
            warnings.warn(message, DGLWarning, 1)
            return
