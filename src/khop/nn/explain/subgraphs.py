"""SubgraphX (Yuan et al., 2021, arXiv:2102.05152): the subgraph of highest Shapley value."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from khop.core import DGLGraph, contents
from khop.errors import DGLError
from khop.nn._messages import per_row
from khop.nn._ranges import check_counts
from khop.nn.explain._typed import ByType, Explainer, all_edges
from khop.nn.explain.search import PruningSearch

_REMEMBERED_COALITIONS = 1 << 14


class SubgraphX(Explainer):
    """Find the small connected subgraph that adds most to a graph classifier's probability.

    A node is taken out of play by zeroing its features. Coalitions come from NumPy's generator.

    Args:
        model: Called as ``model(graph, feat)``. It returns logits (1, classes), and is put in
            evaluation mode.
        num_hops: How far the model sees. Nodes fewer hops from a subgraph join its coalitions.
        coef: The weight of exploration in the tree search.
        high2low: Try removing the nodes of highest degree, not those of lowest.
        num_child: How many removals are tried from each subgraph.
        num_rollouts: How many times the search descends.
        node_min: The most nodes that the answer may have.
        shapley_steps: How many coalitions estimate each Shapley value.
        log: Print a line for each descent.
    """

    def __init__(
        self,
        model: nn.Module,
        num_hops: int,
        coef: float = 10.0,
        high2low: bool = True,
        num_child: int = 12,
        num_rollouts: int = 20,
        node_min: int = 3,
        shapley_steps: int = 100,
        log: bool = False,
    ) -> None:
        super().__init__(model)
        check_counts(self, 0, num_hops=num_hops)
        check_counts(self, 1, num_child=num_child, num_rollouts=num_rollouts)
        check_counts(self, 1, node_min=node_min, shapley_steps=shapley_steps)
        self.num_hops, self.coef, self.high2low, self.log = num_hops, coef, high2low, log
        self.num_child, self.num_rollouts = num_child, num_rollouts
        self.node_min, self.shapley_steps = node_min, shapley_steps

    @torch.no_grad()
    def explain_graph(self, graph: DGLGraph, feat: Any, target_class: int, **kwargs: Any) -> Any:
        """Return the ascending ids of the nodes that best explain ``target_class``.

        ``feat`` is (N, ...), and ``kwargs`` go to the model. A graph of no more than ``node_min``
        nodes is its own explanation.
        """
        features = self._features(graph, feat, ...)
        self.model.eval()
        chosen = np.ones(graph.num_nodes(), bool)
        if len(chosen) > self.node_min:
            worth = self._game(graph, features, target_class, kwargs)
            chosen = np.isin(np.arange(len(chosen)), self._search(_links(graph), worth))
        masks = _by_ntype(graph, chosen)
        return self._shown({t: mask.nonzero()[:, 0].to(graph.idtype) for t, mask in masks.items()})

    def _game(
        self, graph: DGLGraph, features: ByType, target_class: int, kwargs: dict[str, Any]
    ) -> Callable[[np.ndarray], float]:
        """Return the function from the nodes in play (N,) to the class's probability."""

        # Coalitions repeat often, and always do when no neighbour takes part.
        @functools.lru_cache(_REMEMBERED_COALITIONS)
        def worth(bits: bytes) -> float:
            playing = np.unpackbits(np.frombuffer(bits, np.uint8), count=graph.num_nodes())
            masks = _by_ntype(graph, playing.view(bool))
            masked = {ntype: x * per_row(masks[ntype], x) for ntype, x in features.items()}
            logits = self.model(graph, self._shown(masked), **kwargs)
            if not -logits.shape[-1] <= target_class < logits.shape[-1]:
                raise DGLError(
                    f'"target_class" is {target_class}, but there are {logits.shape[-1]} classes.'
                )
            return float(logits.float().softmax(-1)[..., target_class].mean())

        return lambda playing: worth(np.packbits(playing).tobytes())

    def _search(self, links: Any, worth: Callable[[np.ndarray], float]) -> np.ndarray:
        score = functools.partial(self._shapley_value, links, worth)
        search = PruningSearch(
            links, score, self.node_min, self.num_child, self.high2low, self.coef
        )
        for done in range(self.num_rollouts):
            if self.log:
                print(
                    f"Descent {done + 1} of {self.num_rollouts}: {len(search.seen)} subgraphs seen"
                )
            search.roll_out()
        return search.best()

    def _shapley_value(
        self, links: Any, worth: Callable[[np.ndarray], float], nodes: np.ndarray
    ) -> float:
        """Estimate what ``nodes`` add, as one player, to a coalition of their neighbours."""
        inside = np.zeros(links.shape[0], bool)
        inside[nodes] = True
        near = inside
        for _ in range(self.num_hops - 1):
            near = near | (links @ near > 0)
        others = np.flatnonzero(near & ~inside)
        steps, total = self.shapley_steps if len(others) else 1, 0.0
        for _ in range(steps):
            # Players arrive at random times, and the coalition is whoever came before the subgraph.
            arrivals = np.random.random(len(others) + 1)
            playing = ~near
            playing[others] = arrivals[1:] < arrivals[0]
            total += worth(playing | inside) - worth(playing)
        return total / steps


class HeteroSubgraphX(SubgraphX):
    """``SubgraphX`` with the features and the answer in dicts by node type."""

    _typed = True


def _links(graph: DGLGraph) -> Any:
    """Return the CSR array (N, N) that counts the edges, either way, between any two nodes."""
    from scipy.sparse import csr_array

    src, dst = (ends.cpu().numpy() for ends in all_edges(graph))
    directed = csr_array((np.ones(len(src), np.int64), (src, dst)), (graph.num_nodes(),) * 2)
    return directed + directed.T


def _by_ntype(graph: DGLGraph, flags: np.ndarray) -> dict[str, Tensor]:
    parts = torch.from_numpy(flags).to(graph.device).split(list(contents(graph).num_nodes))
    return dict(zip(graph.ntypes, parts, strict=True))
