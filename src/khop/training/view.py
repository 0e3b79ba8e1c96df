"""A graph as a model reads it, and two ways to pass its layers over it: everywhere, or nearby."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from khop import kernels, rng
from khop.core import NID, DGLGraph, contents
from khop.dataloading import NeighborSampler
from khop.distributed import get_num_client
from khop.structure.ids import uploaded, vouched
from khop.training.encoder import Encoder, Inputs
from khop.training.layerwise import Layerwise
from khop.training.messages import MessageGraph
from khop.training.reading import encoded
from khop.training.recipe import TYPE
from khop.training.resident import has_room

Layer = Callable[[DGLGraph, Tensor], Tensor]
Encode = Callable[[Inputs], Tensor]
RowsOf = Callable[[Tensor], Tensor]
"""From nodes (K,) on the host to their rows (K, W) on the model's device."""

_PIECE_ROWS = 1 << 13
_MOST_WHOLE_EDGES = 1 << 25
# The sources, the pairs, both ends of the seed edges, and the types.
_EDGE_BYTES = 4 + 8 + 4 + 4


class Reach(Protocol):
    """Some nodes, with all that their predictions depend on."""

    def apply(self, encode: Encode, layers: Sequence[Layer]) -> RowsOf:
        """Encode the inputs, and pass them through the layers."""

    def known_of(self, nodes: Tensor) -> Tensor:
        """Return what the known labels say (K, D) of ``nodes`` (K,)."""


class View:
    """The ``Reach`` of all nodes. With several ranks, all of them call ``apply`` together.

    Attributes:
        graph: The messages, with the encoded columns as node features.
        is_resident: The graph and those features are held whole on the device.
        known: What the known labels say (N, D), on the device.
        learnt: From nodes (K,) on the device to their embeddings (K, hidden), if there are any.
    """

    def __init__(self, messages: MessageGraph, encoder: Encoder, device: torch.device) -> None:
        self.source, self.messages, self.device = messages.source, messages, device
        both = encoded(encoder, self.source.nodes, messages.summaries)
        self._features: dict[str, Any] = {
            name: x for name, x in zip(Inputs._fields, both, strict=False) if x.shape[1]
        }
        self._is_spread = self.source.graph is not None and get_num_client() > 1
        self.graph: Any = messages.shared if self._is_spread else self._own_graph()
        contents(self.graph).node_frames[0].columns.clear()
        contents(self.graph).node_frames[0].update(self._features)
        self.is_resident = False
        self.known = torch.zeros(self.source.num_nodes, 0, device=device)
        self.learnt: Callable[[Tensor], Tensor] | None = None

    def _own_graph(self) -> Any:
        # To join parts is to copy their edges.
        is_cheap = len(self.source.bounds) == 2 or self.messages.num_edges <= _MOST_WHOLE_EDGES
        return self.messages.local() if is_cheap else self.messages.in_parts()

    def settle(self) -> None:
        """Encode all columns now and hold the graph on the device, if there is room."""
        is_host = self.device.type == "cpu"
        size = 0 if is_host else _EDGE_BYTES * self.messages.num_edges
        size += sum(4 * rows * width for rows, width in (x.shape for x in self._features.values()))
        if not (self.source.is_all_here and has_room(self.device, size)):
            return
        graph = self._own_graph() if is_host else self.messages.local().to(self.device)
        self.graph, self.is_resident = graph, isinstance(graph, DGLGraph)
        contents(graph).node_frames[0].columns.clear()
        if self.is_resident:
            graph.materialize_data().ndata[NID] = vouched(graph.nodes(), graph.num_nodes())
            if TYPE in graph.edata:
                vouched(graph.edata[TYPE], self.messages.recipe.num_types)
        graph.ndata.update({name: x.read().to(self.device) for name, x in self._features.items()})

    def remember(self, known: Tensor, embeddings: Tensor | None, places: Tensor) -> None:
        """Take a run's tables, in which each node stands at ``places`` (N,), or if new at -1."""
        self.known = _rows_at(known, places).to(self.device)
        if embeddings is not None:
            self.use_embeddings(embeddings, places)

    def use_embeddings(self, embeddings: Tensor, places: Tensor) -> None:
        """Take a run's ``embeddings`` (M, hidden), with ``places`` as in ``remember``."""
        self.learnt = lambda nodes: _rows_at(embeddings, places[nodes.cpu()]).to(self.device)

    @contextlib.contextmanager
    def knowing(self, known: Tensor) -> Iterator[None]:
        """Meanwhile, take ``known`` (N, D) for what the known labels say."""
        usual, self.known = self.known, known.to(self.device)
        try:
            yield
        finally:
            self.known = usual

    def sampler(self, fanouts: Sequence[int]) -> NeighborSampler:
        """Return a sampler whose first block has the ``inputs`` of its sources."""
        types = [TYPE] if self.messages.recipe.is_typed else None
        return NeighborSampler(
            fanouts, prefetch_node_feats=[*self._features], prefetch_edge_feats=types
        )

    def inputs(self, columns: Mapping[str, Tensor]) -> Inputs:
        """Return the inputs of the nodes whose ids and features, on the device, are ``columns``."""
        nodes = columns[NID]
        numbers, tokens = (
            columns[name]
            if name in self._features
            else nodes.new_empty((len(nodes), 0), dtype=dtype)
            for name, dtype in (("numbers", torch.float32), ("tokens", torch.int32))
        )
        learnt = None if self.learnt is None else self.learnt(nodes)
        return Inputs(numbers, tokens, kernels.gather_rows(self.known, nodes), learnt)

    def read(self, nodes: Tensor) -> Inputs:
        """Return the inputs of ``nodes`` (K,)."""
        frame = contents(self.graph).node_frames[0].take(uploaded(nodes, self.graph.device), NID)
        return self.inputs({name: frame[name].to(self.device) for name in (NID, *self._features)})

    def known_of(self, nodes: Tensor) -> Tensor:
        """Return what the known labels say (K, D) of ``nodes`` (K,)."""
        return self.known[uploaded(nodes, self.device)]

    def around(self, nodes: Tensor) -> Reach:
        """Return the ``Reach`` of ``nodes`` (K,), however many. All ranks name the same."""
        return _Around(self, nodes)

    @torch.no_grad()
    def apply(self, encode: Encode, layers: Sequence[Layer], nodes: Tensor | None = None) -> RowsOf:
        """Pass all nodes, or at least ``nodes`` (K,), through the layers with all their edges."""
        is_small = self.messages.num_edges <= _MOST_WHOLE_EDGES
        if self._is_spread or self.graph.device != self.device or not is_small:
            passing = Layerwise(self.messages, self.graph, self._is_spread, self.device)
            rows = passing.apply(lambda some: encode(self.read(some)), layers, nodes)
            return lambda some: rows[some].to(self.device)
        count, shape = self.source.num_nodes, encode(self.read(torch.zeros(0).long())).shape[1:]
        table = torch.empty(count, *shape, device=self.device)
        for start in range(0, count, _PIECE_ROWS):
            stop = min(start + _PIECE_ROWS, count)
            table[start:stop] = encode(self.read(torch.arange(start, stop)))
        for layer in layers:
            table = layer(self.graph, table)
        return lambda some: table[some.to(self.device)]


class _Around(NamedTuple):
    view: View
    nodes: Tensor

    def apply(self, encode: Encode, layers: Sequence[Layer]) -> RowsOf:
        return self.view.apply(encode, layers, self.nodes)

    def known_of(self, nodes: Tensor) -> Tensor:
        return self.view.known_of(nodes)


class Surroundings:
    """The ``Reach`` of some ``nodes`` (K,), read with ``fanouts`` from the outermost hop inwards.

    Attributes:
        nodes: The ids (S,) of all that is in reach: first the distinct ones asked for, ascending,
            and then hop by hop.
        counts: How many of those are within 0, 1, ... hops.
        inputs: Their inputs, which a caller may replace.
    """

    def __init__(self, view: View, nodes: Tensor, fanouts: Sequence[int]) -> None:
        self._asked, self._device = nodes.unique(), view.device
        with rng.keyed(0):
            found, _, blocks = NeighborSampler(fanouts).sample(
                view.graph, self._asked.to(view.graph.device)
            )
        self._blocks = [block.to(view.device) for block in blocks]
        self.nodes, self.num_edges = (
            torch.as_tensor(found).cpu(),
            sum(block.num_edges() for block in blocks),
        )
        self.counts = [len(self._asked), *(block.num_src_nodes() for block in blocks[::-1])]
        with torch.no_grad():
            self.inputs = view.read(self.nodes)

    def _places(self, nodes: Tensor) -> Tensor:
        return torch.searchsorted(self._asked, nodes.contiguous()).to(self._device)

    def known_of(self, nodes: Tensor) -> Tensor:
        """Return what the known labels say (K, D) of ``nodes`` (K,)."""
        return self.inputs.known[self._places(nodes)]

    @torch.no_grad()
    def apply(self, encode: Encode, layers: Sequence[Layer]) -> RowsOf:
        """Encode the nodes within as many hops as there are layers, and apply those."""
        table = encode(self.inputs.first(self.counts[len(layers)]))
        for layer, block in zip(
            layers, self._blocks[len(self._blocks) - len(layers) :], strict=True
        ):
            table = layer(block, table)
        return lambda nodes: table[self._places(nodes)]


def _rows_at(table: Tensor, places: Tensor) -> Tensor:
    return table[places].masked_fill_((places < 0)[:, None], 0)
