"""Which columns become inputs, and in what form."""

import math
import re
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow.compute as pc
import torch
from torch import Tensor

from khop.errors import DGLError, DGLWarning
from khop.tables.naming import normal_name
from khop.training import metrics
from khop.training.columns import as_numbers, as_words
from khop.training.encoder import NAMES, NUMBERS, SENTENCES, TEXT, Encoder
from khop.training.labels import Classes, Label, Number
from khop.training.options import Options
from khop.training.report import listed
from khop.training.source import Side
from khop.training.splits import TRAIN, looks_like_split
from khop.training.summaries import Summary
from khop.training.targets import Targets

GIVES_AWAY = "gives the label away"
_MOST_NAMES, _MOST_SHARES = 1_000_000, 32
# A column with more names than this, many of several words, is text even if they recur.
_MOST_PHRASES, _LEAST_SPACED_SHARE = 1000, 0.3
_ID_NAME = re.compile(r"(^|[\W_])(id|idx|index|key|uuid)$|^(column_0|unnamed: 0)$")
_LEAST_SERIAL = 1 << 24
_SUSPICIOUS, _LEAST_JUDGED = 0.998, 50


class Chosen(NamedTuple):
    """The form of each input column by name, and why each other column is left out."""

    forms: dict[str, str]
    left_out: dict[str, str]


def check_named(title: str, known: list[str], options: Options) -> None:
    """Raise unless the options' lists name ``known`` columns, and agree."""
    for name in (*options.use, *options.ignore, *options.text):
        if normal_name(name) not in known:
            raise DGLError(f"{title} has no column {name!r}; its columns: {listed(known, 30)}.")
    barred = {*map(normal_name, options.ignore), options.label, options.split}
    for flag, names in (("--use", options.use), ("--text", options.text)):
        if clash := sorted({*map(normal_name, names)} & barred):
            raise DGLError(
                f"{flag} names {clash[0]!r}, which is the label, the split or to be ignored."
            )


def check_text(encoders: Sequence[Encoder], options: Options) -> None:
    """Raise if a sentence encoder was named in vain."""
    if options.text_encoder and not any(encoder.sentence_model for encoder in encoders):
        raise DGLError("--text-encoder has no text to read. Name a column of text with --text.")


def _by_name(side: Side, name: str, options: Options, targets: Targets | None) -> str | None:
    """Return a reason to leave a column out that needs no look at its rows."""
    if name in map(side.stored_name, options.ignore):
        return "ignored"
    if name in map(side.stored_name, (*options.use, *options.text)):
        return None
    if side.kinds[name] == "label":
        return "a label"
    if looks_like_split(side, name):
        return "a split"
    if name == (
        options.at if targets is None and side.what == "edge" else targets and targets.order
    ):
        return "it orders the split"
    if side.kinds[name] in ("vector", "set"):
        return None if math.prod(side.columns[name].shape[1:]) else "empty"
    return "named like an id" if _ID_NAME.search(name) else None


def _others(side: Side, options: Options, targets: Targets | None) -> list[str]:
    return [x for x in side.kinds if targets is None or x not in (options.label, options.split)]


def choose_columns(side: Side, sample: Tensor, options: Options, targets: Targets | None) -> Chosen:
    """Judge the columns by the rows ``sample`` (K,). ``targets`` are this side's, if any."""
    chosen, used = Chosen({}, {}), {*map(side.stored_name, (*options.use, *options.text))}
    for name in _others(side, options, targets):
        form = _form_of(side, name, sample, options)
        reason = _by_name(side, name, options, targets)
        if reason is None and name not in used and side.kinds[name] not in ("vector", "set"):
            reason = _by_values(side, name, form, sample, targets)
        if reason is None:
            chosen.forms[name] = form
        else:
            chosen.left_out[name] = reason
    return chosen


def choose_summaries(
    edges: Side, options: Options, targets: Targets | None
) -> tuple[list[Summary], dict[str, str]]:
    """Return the edge columns to sum up at the nodes, and why the others are left out."""
    summaries, left_out = [], {}
    for name in _others(edges, options, targets):
        names, reason = edges.names(name), _by_name(edges, name, options, targets)
        if reason is None and names is not None and len(names) > _MOST_SHARES:
            reason = f"over {_MOST_SHARES} names on edges"
            if targets is None and name in map(edges.stored_name, (*options.use, *options.text)):
                raise DGLError(
                    f"The column {name!r} has {reason}, so only the edge task can use it."
                )
        if reason is None:
            is_named = names is not None or edges.kinds[name] == "boolean"
            words = as_words(names).to_pylist() if is_named else None
            width = math.prod(edges.columns[name].shape[1:])
            summaries.append(Summary(name, edges.kinds[name], width, words))
        else:
            left_out[name] = reason
    return summaries, left_out


def _form_of(side: Side, name: str, sample: Tensor, options: Options) -> str:
    kind, names = side.kinds[name], side.names(name)
    is_text = name in map(side.stored_name, options.text)
    if is_text and (names is None or kind == "set"):
        raise DGLError(f"--text names {name!r}, but that holds {kind}s.")
    if names is None:
        return NAMES if kind == "boolean" else NUMBERS
    if kind == "category" and not is_text:
        codes = side.columns[name][sample]
        distinct = codes[codes >= 0].unique()
        spaced = pc.match_substring_regex(as_words(names.take(distinct.numpy())), r"\S\s+\S")
        is_varied = 3 * len(distinct) > int((codes >= 0).sum()) or len(distinct) > _MOST_PHRASES
        is_text = is_varied and spaced.true_count >= _LEAST_SPACED_SHARE * len(distinct) > 0
    return (SENTENCES if options.text_encoder else TEXT) if is_text else NAMES


def _by_values(
    side: Side, name: str, form: str, sample: Tensor, targets: Targets | None
) -> str | None:
    names = side.names(name)
    if form in (TEXT, SENTENCES):
        return None
    if names is not None and len(names) > _MOST_NAMES:
        return f"over {_MOST_NAMES:,} names"
    values = as_numbers(side.columns[name][sample])[:, 0]
    is_present = values.isfinite() if names is None else values >= 0
    present = values[is_present]
    distinct = len(present.unique())
    if distinct + int(not is_present.all()) < 2:
        return "constant"
    if names is not None and 3 * distinct > len(present):
        return "ids"
    if (
        side.kinds[name] == "number"
        and distinct == len(present) > 1
        and _is_serial(present, side.count)
    ):
        return "ids"
    if targets is None:
        return None
    rows = sample[targets.splits[sample] == TRAIN]
    return GIVES_AWAY if gives_away(side, name, rows, targets.label, targets.values[rows]) else None


def gives_away(side: Side, name: str, rows: Tensor, label: Label, labels: Tensor) -> bool:
    """Say whether a column tells the ``labels`` (K, ...) of ``rows`` (K,). Warn if nearly."""
    values, is_coded = as_numbers(side.columns[name][rows])[:, 0], side.names(name) is not None
    is_present = values >= 0 if is_coded else values.isfinite()
    values, labels = values[is_present], labels[is_present]
    if isinstance(label, Classes) and _tells_class(values, labels):
        return True
    is_judged = not is_coded and len(values) >= _LEAST_JUDGED
    if is_judged and _agreement(values, labels, label) > _SUSPICIOUS:
        warnings.warn(
            f"The column {name!r} alone all but gives the label away. If it is not known before "
            "the label is, leave it out with --ignore.",
            DGLWarning,
            1,
        )
    return False


def _agreement(values: Tensor, labels: Tensor, label: Label) -> float:
    """Return 1 if ``values`` (K,) order the ``labels`` (K,) perfectly, and 0 if not at all."""
    if isinstance(label, Number):
        return abs(float(torch.stack([values.double(), labels]).corrcoef()[0, 1]))
    if isinstance(label, Classes) and label.outputs == 2:
        return abs(2 * metrics.auc(values, labels == 1) - 1)
    return 0


def _is_serial(values: Tensor, count: int) -> bool:
    """Say whether distinct ``values`` (K,) are row numbers, or as large as serial numbers are."""
    is_dense = values.max() - values.min() < count
    return values.equal(values.round()) and bool(is_dense or values.median() > _LEAST_SERIAL)


def _tells_class(values: Tensor, classes: Tensor) -> bool:
    """Say whether all rows that share a value share a class, far too often for chance."""
    codes = values.unique(return_inverse=True)[1]
    if len(classes.unique()) < 2:
        return False
    distinct = int(codes.max()) + 1
    pairs = len((codes * (classes.max() + 1) + classes).unique())
    commonest = float(classes.bincount().max()) / len(classes)
    chance = commonest ** (len(classes) - distinct)
    return pairs == distinct and 3 * distinct <= len(classes) and chance < 1e-6
