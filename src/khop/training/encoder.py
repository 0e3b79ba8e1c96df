"""The fitted scalers and vocabularies of a table's columns. They match by name, on any graph.

A row becomes scaled numbers, in which 0 is typical, and tokens, in which 0 is none.
"""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from khop.training import text
from khop.training.columns import as_numbers, as_words, sample_for
from khop.training.source import Rows, Side

NUMBERS, NAMES, TEXT, SENTENCES = "numbers", "names", "text", "sentences"
DERIVED = "derived"
_MOST_MEMBERS = 256
_MOST_SAMPLED_TEXTS, _MOST_SAMPLED_SENTENCES = 30_000, 256


class Inputs(NamedTuple):
    """What a model gets for K nodes or edges. A row of zeros says nothing.

    Attributes:
        numbers: (K, F).
        tokens: int32 (K, T).
        known: What the known labels say (K, D).
        learnt: The nodes' own embeddings (K, hidden), if there are any.
    """

    numbers: Tensor
    tokens: Tensor
    known: Tensor
    learnt: Tensor | None = None

    def to(self, device: torch.device) -> "Inputs":
        """Return the inputs on ``device``, without waiting for a GPU."""
        return Inputs(*(x if x is None else x.to(device, non_blocking=x.is_cpu) for x in self))  # type: ignore[arg-type]

    def first(self, count: int) -> "Inputs":
        """Return the first ``count`` rows."""
        return Inputs(*(x if x is None else x[:count] for x in self))  # type: ignore[arg-type]


@dataclasses.dataclass(frozen=True)
class Column:
    """One input.

    Attributes:
        kind: The stored column's kind, or ``DERIVED`` for a summary of the nodes' edges.
        form: ``NUMBERS`` and ``SENTENCES`` give ``width`` numbers, and a flag with ``has_gaps``.
            ``NAMES`` and ``TEXT`` give ``width`` tokens.
        vocabulary: The names, or the hashes of n-grams, with their ``weights``.
    """

    name: str
    kind: str
    form: str
    width: int
    center: list[float] = dataclasses.field(default_factory=list)
    scale: list[float] = dataclasses.field(default_factory=list)
    has_gaps: bool = False
    vocabulary: list[Any] = dataclasses.field(default_factory=list)
    weights: list[float] = dataclasses.field(default_factory=list)

    @property
    def is_numeric(self) -> bool:
        """Whether it gives numbers."""
        return self.form in (NUMBERS, SENTENCES)


@dataclasses.dataclass(frozen=True)
class Encoder:
    """The inputs of the nodes or of the edges.

    Attributes:
        sentence_model: The name or folder of the model for ``SENTENCES``.
        is_logarithmic: Numbers are squashed by a logarithm throughout, not just in their tails.
    """

    columns: list[Column]
    sentence_model: str | None = None
    is_logarithmic: bool = False

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Encoder":
        """Undo ``dataclasses.asdict``."""
        return cls(**{**stored, "columns": [Column(**column) for column in stored["columns"]]})

    @functools.cached_property
    def number_owners(self) -> Tensor:
        """The column (F,) that each number comes from."""
        sizes = [(x.width + x.has_gaps) * x.is_numeric for x in self.columns]
        return torch.repeat_interleave(torch.tensor(sizes, dtype=torch.int64))

    @functools.cached_property
    def token_owners(self) -> Tensor:
        """The column (T,) that each token comes from."""
        sizes = [x.width * (not x.is_numeric) for x in self.columns]
        return torch.repeat_interleave(torch.tensor(sizes, dtype=torch.int64))

    @functools.cached_property
    def token_weights(self) -> Tensor:
        """The weight (V,) of each token."""
        own = [x.weights or [1.0] * len(x.vocabulary) for x in self.columns]
        return torch.tensor([0.0, *(weight for weights in own for weight in weights)])

    def first_token(self, place: int) -> int:
        """Return the token of the first word of the column at ``place``."""
        return 1 + sum(len(column.vocabulary) for column in self.columns[:place])

    def squashed(self, scaled: Tensor) -> Tensor:
        """Tame the outliers of ``scaled`` (K, F), in place."""
        if self.is_logarithmic:
            return scaled.copy_(scaled.abs().log1p_().copysign_(scaled))
        return scaled.div_(3).asinh_().mul_(2)

    def unsquashed(self, squashed: Tensor) -> Tensor:
        """Undo ``squashed``, for an encoder that is not logarithmic."""
        return (squashed / 2).sinh_().mul_(3)


def fit_numbers(name: str, kind: str, table: Rows, sample: Tensor) -> Column:
    """Scale by the median and the median deviation. Sparse rows stay sparse."""
    return _scaled(name, kind, NUMBERS, as_numbers(table[sample_for(sample, table.shape)]))


def _scaled(name: str, kind: str, form: str, values: Tensor) -> Column:
    values = values.nan_to_num(math.nan, math.nan, math.nan)
    values = values if len(values) else values.new_zeros(1, values.shape[1])
    center = values.nanmedian(0).values.nan_to_num(0)
    deviations = (values - center).abs_()
    scale = deviations.masked_fill_(deviations == 0, math.nan).nanmedian(0).values.nan_to_num(1)
    has_gaps = bool(values.isnan().any())
    return Column(name, kind, form, values.shape[1], center.tolist(), scale.tolist(), has_gaps)


def _fit_column(side: Side, name: str, form: str, sample: Tensor, model: str | None) -> Column:
    """Fit a stored column on the rows ``sample`` (K,)."""
    kind, table = side.kinds[name], side.columns[name]
    if form == NUMBERS:
        return fit_numbers(name, kind, table, sample)
    words = as_words(side.names(name))
    if form == NAMES:
        width = min(math.prod(table.shape[1:]), _MOST_MEMBERS)
        return Column(name, kind, form, width, vocabulary=words.to_pylist())
    codes = table[sample]
    if form == TEXT:
        texts = words.take(codes[codes >= 0][:_MOST_SAMPLED_TEXTS].numpy()).to_pylist()
        hashes, weights, width = text.common_grams(texts)
        return Column(name, kind, form, width, vocabulary=hashes, weights=weights)
    texts = words.take(codes[codes >= 0][:_MOST_SAMPLED_SENTENCES].numpy()).to_pylist()
    column = _scaled(name, kind, form, text.sentence_vectors(str(model), texts or [""]))
    return dataclasses.replace(column, has_gaps=bool((codes < 0).any()))


def fit_encoder(side: Side, forms: Mapping[str, str], sample: Tensor, model: str | None) -> Encoder:
    """Fit the columns that have ``forms``. ``model`` is the one for sentences."""
    columns = [_fit_column(side, name, form, sample, model) for name, form in forms.items()]
    return Encoder(columns, model if SENTENCES in forms.values() else None)
