"""The stage that reads features."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor
from torch.utils.data import functional_datapipe

from khop.collectives import Steps
from khop.graphbolt.cooperation import route_of
from khop.graphbolt.errors import CheckError
from khop.graphbolt.minibatch import MiniBatch
from khop.graphbolt.names import etype_tuple_to_str
from khop.graphbolt.stages import MiniBatchTransformer
from khop.sampling.routes import from_owners


@functional_datapipe("fetch_feature")
class FeatureFetcher(MiniBatchTransformer):
    """The stage ``.fetch_feature(store, ...)``: rows for the input nodes and each layer's edges.

    Args:
        node_feature_keys: Names of features, or with types a dict of them by node type.
        edge_feature_keys: Likewise, by relation.
        overlap_fetch: Let a loader read ahead. With ``False``, rows are read only when the loop
            asks for their batch, and so show every update up to then.
        cooperative: After a cooperative sampler, send the node features that this rank has read to
            the ranks whose first layer needs them.
    """

    thread_safe = True

    def __init__(
        self,
        datapipe: Any,
        feature_store: Any,
        node_feature_keys: Any = None,
        edge_feature_keys: Any = None,
        overlap_fetch: bool = True,
        cooperative: bool = False,
    ) -> None:
        super().__init__(datapipe, self._fetch)
        self.feature_store, self._parts = feature_store, (feature_store,)
        self.node_feature_keys, self.edge_feature_keys = node_feature_keys, edge_feature_keys
        self._may_run_ahead = bool(overlap_fetch)
        self._cooperates = bool(cooperative)

    def _steps(self, batch: MiniBatch) -> Steps[MiniBatch]:
        route_of(batch)
        return _send_features(self._process(batch))

    def _fetch(self, batch: MiniBatch) -> MiniBatch:
        nodes, edges = self.node_feature_keys, self.edge_feature_keys
        batch.set_node_features(self._rows("node", nodes, batch.node_ids()))
        layers = range(batch.num_layers())
        batch.set_edge_features(
            [self._rows("edge", edges, batch.edge_ids(layer)) if edges else {} for layer in layers]
        )
        return batch

    def _rows(self, domain: str, keys: Any, ids: Any) -> dict[Any, Tensor]:
        if not keys or ids is None:
            return {}
        if isinstance(keys, str) or isinstance(keys, Mapping) != isinstance(ids, Mapping):
            wanted = "a dict of names by type" if isinstance(ids, Mapping) else "a list of names"
            raise CheckError(f'For this graph "{domain}_feature_keys" must be {wanted}: {keys!r}.')
        if not isinstance(ids, Mapping):
            return {name: self._read(domain, None, name, ids) for name in keys}
        keys, ids = _by_string(keys), _by_string(ids)
        return {
            (kind, name): self._read(domain, kind, name, own)
            for kind, own in ids.items()
            for name in keys.get(kind, ())
            if own is not None
        }

    def _read(self, domain: str, kind: str | None, name: str, ids: Tensor) -> Tensor:
        return self.feature_store.read(domain, kind, name, ids)


def _send_features(batch: MiniBatch) -> Steps[MiniBatch]:
    route, keys = route_of(batch.sampled_subgraphs[0]), sorted(batch.node_features)
    chosen = [route[key[0] if isinstance(key, tuple) else next(iter(route))] for key in keys]
    arrived = yield from from_owners(chosen, [batch.node_features[key] for key in keys])
    batch.node_features.update(zip(keys, arrived, strict=True))
    return batch


def _by_string(table: Mapping[Any, Any]) -> dict[str, Any]:
    return {etype_tuple_to_str(k) if isinstance(k, tuple) else k: v for k, v in table.items()}
