"""Boosted trees on each node's inputs and on aggregates over its neighbours, with LightGBM."""

import math
import threading
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from khop import ops
from khop.core import DGLGraph
from khop.errors import DGLError
from khop.training.encoder import NAMES, Encoder, Inputs
from khop.training.labels import Classes, Label, Number
from khop.training.network import Answering, bags
from khop.training.view import Reach, RowsOf

MOST_OUTPUTS = 32
_MOST_KEPT, _NUMBER_AXES, _MOST_FLAGS, _TOKEN_AXES = 256, 48, 48, 32
# Only so many inputs also give their least and their most among the neighbours.
_MOST_EXTREMES = 48
_MOST_ROUNDS, _PATIENCE = 2000, 60
# Past this many rows times features times outputs, trees grow in larger steps.
_SMALL_WORK = 2e7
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


def _lightgbm() -> Any:
    try:
        import lightgbm
    except (ImportError, OSError) as error:
        raise DGLError(
            f"Trees need LightGBM, which needs OpenMP (libgomp, or libomp on macOS): {error}. "
            "Install that, or name a network with --model."
        ) from None
    return lightgbm


def fit_projection(encoder: Encoder, sample: Inputs) -> list[Tensor]:
    """Choose how inputs become a few hundred numbers: the numbers kept, and two bases.

    Vectors and texts go to their principal axes. The commonest names get a flag each.
    """
    numbers, tokens, owners = sample.numbers.cpu(), sample.tokens.cpu(), encoder.number_owners
    is_kept = (owners.bincount()[owners] <= _NUMBER_AXES) | (len(owners) <= _MOST_KEPT // 2)
    is_kept &= is_kept.cumsum(0) <= _MOST_KEPT
    counts = tokens.flatten().long().bincount(minlength=len(encoder.token_weights))
    names = [
        False,
        *(x.form == NAMES and x.kind != "set" for x in encoder.columns for _ in x.vocabulary),
    ]
    shares = counts * torch.tensor(names)
    flagged = shares.topk(min(_MOST_FLAGS, int(shares.count_nonzero()))).indices
    weights = encoder.token_weights.index_fill(0, flagged, 0)[tokens]
    rows, places = weights.nonzero(as_tuple=True)
    scaled = torch.nn.functional.normalize(weights)[rows, places]
    where, size = torch.stack([rows, tokens[rows, places]]), (len(tokens), len(counts))
    words = torch.sparse_coo_tensor(where, scaled, size, check_invariants=False)
    flags = (torch.arange(len(counts))[:, None] == flagged).float()
    return [
        is_kept.nonzero()[:, 0],
        _axes(numbers * ~is_kept, _NUMBER_AXES * bool((~is_kept).any())),
        torch.cat([flags, _axes(words, _TOKEN_AXES * bool(len(rows)))], 1),
    ]


def _axes(matrix: Tensor, count: int) -> Tensor:
    if not count:
        return torch.zeros(matrix.shape[1], 0)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        return torch.svd_lowrank(matrix, min(count, *matrix.shape), 4)[2].contiguous()


def projected(encoder: Encoder, projection: Sequence[Tensor], inputs: Inputs) -> Tensor:
    """Return the ``inputs`` of K nodes or edges as numbers (K, W)."""
    device = inputs.numbers.device
    kept, number_basis, token_basis = (part.to(device) for part in projection)
    parts = [inputs.numbers[:, kept], inputs.numbers @ number_basis]
    if token_basis.shape[1]:
        tables = encoder.token_weights.to(device), encoder.token_owners.to(device)
        parts.append(bags(encoder, *tables, inputs.tokens, token_basis))
    return torch.cat(parts, 1)


def _two_hops(reach: Reach, encode: Any, extremes: int) -> RowsOf:
    """Return each node's values, their means over two hops, and last the extremes of a few."""

    def first(block: DGLGraph, x: Tensor) -> Tensor:
        parts = [x[: block.num_dst_nodes()], ops.copy_u_mean(block, x)]
        if extremes:
            some = x[:, :extremes].contiguous()
            parts += [ops.copy_u_max(block, some), ops.copy_u_min(block, some)]
        return torch.cat(parts, 1).nan_to_num_(0, 0, 0)

    def second(block: DGLGraph, h: Tensor) -> Tensor:
        width = _width_before(h.shape[1], extremes)
        farther = ops.copy_u_mean(block, h[:, width : 2 * width].contiguous())
        own = h[: block.num_dst_nodes()]
        return torch.cat([own[:, : 2 * width], farther, own[:, 2 * width :]], 1)

    return reach.apply(encode, [first, second])


def _width_before(width: int, extremes: int) -> int:
    return width // 4 if width <= 4 * extremes else width // 2 - extremes


class Trees:
    """A model of ``label``. It answers once it has ``boosters``.

    Args:
        encoders: Of the nodes, and of the items if those have inputs of their own.
        projections: For each encoder, what ``fit_projection`` returned.
        reads_known: The nodes' known labels are aggregated too.
    """

    name, hops = "trees", 2

    def __init__(
        self,
        label: Label,
        encoders: Sequence[Encoder],
        projections: Sequence[Sequence[Tensor]],
        reads_known: bool,
    ) -> None:
        self._label, self._encoders, self._projections = label, encoders, projections
        self._reads_known = reads_known
        self.boosters: list[Any] = []

    def data_rows(self, reach: Reach) -> RowsOf:
        """Return the features that depend on no label."""
        return _two_hops(
            reach, lambda x: projected(self._encoders[0], self._projections[0], x), _MOST_EXTREMES
        )

    def label_rows(self, reach: Reach) -> RowsOf:
        """Return, for each of two hops, the mean of the known labels and the share that is known."""
        if not self._reads_known:
            return lambda nodes: torch.zeros(len(nodes), 0)
        rows_of = _two_hops(reach, lambda inputs: inputs.known, 0)

        def ratios(nodes: Tensor) -> Tensor:
            means = rows_of(nodes).unflatten(1, (3, -1))[:, 1:]
            return torch.cat([means[..., :-1] / means[..., -1:], means[..., -1:]], 2).flatten(1)

        return ratios

    def features(self, data: RowsOf, labels: RowsOf, ends: Tensor, own: Inputs | None) -> Tensor:
        """Return the features (B, W) of the items whose nodes are ``ends`` (B, k)."""
        parts = [rows(nodes.contiguous()) for rows in (data, labels) for nodes in ends.T]
        if own is not None:
            parts += [projected(self._encoders[1], self._projections[1], own), own.known]
        return torch.cat([part.cpu() for part in parts], 1)

    def answering(self, reach: Reach) -> Answering:
        """Return what answers for the items whose nodes are in ``reach``."""
        data, labels = self.data_rows(reach), self.label_rows(reach)
        return lambda ends, own: self.predict(self.features(data, labels, ends, own))

    def predict(self, features: Tensor) -> Tensor:
        """Return the answers (B, outputs) for ``features`` (B, W)."""
        if not len(features):
            return torch.zeros(0, self._label.outputs)
        threads = torch.get_num_threads() if len(features) > 100 else 1
        found = [
            booster.predict(features.numpy(), num_threads=threads) for booster in self.boosters
        ]
        answers = torch.tensor(np.column_stack(found), dtype=torch.float32)
        is_binary = isinstance(self._label, Classes) and self._label.outputs == 2
        return torch.cat([1 - answers, answers], 1) if is_binary else answers

    def fit(
        self,
        features: Tensor,
        values: Tensor,
        checked: tuple[Tensor, Tensor] | None,
        seed: int,
        stop: threading.Event,
    ) -> None:
        """Fit until the ``checked`` rows gain no more, or without any, as long as last time.

        Once ``stop`` is set it returns soon, with trees that are of no use.
        """
        lightgbm, label = _lightgbm(), self._label
        is_small = features.numel() * (label.outputs if label.outputs > 2 else 1) < _SMALL_WORK
        settings = _SETTINGS | self._objective()
        settings |= {"learning_rate": 0.03 if is_small else 0.1, "seed": seed % 2**31}
        settings |= {
            "min_data_in_leaf": min(20, len(features) // 20 + 1),
            "num_threads": torch.get_num_threads(),
        }

        def heed_stop(_: Any) -> None:
            if stop.is_set():
                raise lightgbm.EarlyStopException(0, [])

        boosters = []
        for place, column in enumerate(self._columns(values)):
            data, more = (
                lightgbm.Dataset(features.numpy(), column),
                dict[str, Any](callbacks=[heed_stop]),
            )
            if checked is None:
                rounds = math.ceil(1.1 * self.boosters[place].current_iteration())
            else:
                rounds = _MOST_ROUNDS
                more["valid_sets"] = [
                    data.create_valid(checked[0].numpy(), self._columns(checked[1])[place])
                ]
                more["callbacks"].append(
                    lightgbm.early_stopping(
                        _PATIENCE if is_small else _PATIENCE // 3, verbose=False
                    )
                )
            boosters.append(lightgbm.train(settings, data, rounds, **more))
        self.boosters = boosters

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
        """Return all that was fitted. Each booster is LightGBM's own text."""
        texts = [booster.model_to_string().encode() for booster in self.boosters]
        stored = {
            f"booster{at}": torch.frombuffer(bytearray(x), dtype=torch.uint8)
            for at, x in enumerate(texts)
        }
        stored["checksums"] = torch.tensor([zlib.crc32(text) for text in texts])
        for side, projection in enumerate(self._projections):
            stored |= {
                f"projection{side}.{at}": part.contiguous() for at, part in enumerate(projection)
            }
        return stored

    @classmethod
    def from_tensors(
        cls, label: Label, encoders: Sequence[Encoder], stored: dict[str, Tensor], reads_known: bool
    ) -> "Trees":
        """Undo ``to_tensors``."""
        projections = [
            [stored[f"projection{side}.{at}"] for at in range(3)] for side in range(len(encoders))
        ]
        trees = cls(label, encoders, projections, reads_known)
        for place, checksum in enumerate(stored["checksums"].tolist()):
            # LightGBM may end the process on a text that is damaged.
            if zlib.crc32(text := stored[f"booster{place}"].numpy().tobytes()) != checksum:
                raise DGLError("The run's trees are damaged.")
            trees.boosters.append(_lightgbm().Booster(model_str=text.decode()))
        return trees
