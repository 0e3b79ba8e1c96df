"""A network with the graph that it reads: from nodes to their representations."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from khop import rng
from khop.core import EID, NID, DGLGraph
from khop.dataloading import NeighborSampler
from khop.distributed import DistEmbedding, DistTensor, infer_by_layer
from khop.errors import DGLError
from khop.training.columns import Column, sample_nodes
from khop.training.messages import TYPE, MessageGraph
from khop.training.network import Network
from khop.training.options import Options
from khop.training.resident import ResidentEmbedding, ResidentGraph
from khop.training.source import Source

_DEGREE = Column("degree", False, 1)
_EMBEDDINGS = "node_embeddings"
_PIECE_ROWS = 1 << 13
_INITIAL_SPREAD = 0.1
_STREAM = 3


class Learner:
    """All ranks build it together. ``outputs`` is the width of the network's head.

    Attributes:
        embeddings: A trained row for each node, if the options ask for one.
        resident: The copy of the graph that a GPU samples, once ``settle`` has found room for it.
        resident_rows: The GPU's copy of the embeddings, which is then the one that is trained.
    """

    def __init__(
        self,
        source: Source,
        messages: MessageGraph,
        options: Options,
        columns: Sequence[Column],
        outputs: int,
        device: torch.device,
    ) -> None:
        self.source, self.messages, self.options, self.device = source, messages, options, device
        self._names = [column.name for column in columns]
        torch.manual_seed(options.seed)
        self.network = Network(options, [*columns, _DEGREE], messages.num_types, outputs)
        for column, encoder in zip(columns, self.network.encoders, strict=False):
            if not column.is_coded:
                rows = source.graph.ndata[column.name][sample_nodes(source, column.name)]
                encoder.calibrate(rows)  # type: ignore[operator]
        self.network.encoders[-1].calibrate(messages.degrees)  # type: ignore[operator]
        self.network.to(device)
        self.embeddings = self._new_embeddings() if options.embeddings else None
        self._degrees = messages.degrees.to(device)
        self.resident: ResidentGraph | None = None
        self.resident_rows: ResidentEmbedding | None = None

    def settle(self) -> None:
        """Have the GPU sample, if the graph fits there."""
        self.resident = ResidentGraph.if_room(self.messages, self._names, self.device)

    def sampled_graph(self) -> Any:
        """Return the graph that training batches are sampled from."""
        return self.messages.graph if self.resident is None else self.resident.graph

    def sampler(self) -> NeighborSampler:
        """Return the sampler of the blocks that ``represent`` takes."""
        return NeighborSampler(
            [self.options.fanout] * self.options.layers,
            prefetch_node_feats=self._names,
            prefetch_edge_feats=[TYPE] if self.options.model == "rgcn" else None,
        )

    def represent(self, blocks: Sequence[DGLGraph]) -> Tensor:
        """Return a row (K, hidden) for each of a batch's seeds."""
        inputs = blocks[0].srcdata
        return self.network(blocks, self._encode(inputs[NID], inputs))

    @torch.no_grad()
    def represent_all(self) -> DistTensor:
        """With all ranks, return every node's row (N, hidden), from all of its neighbours."""
        source, graph = self.source, self.messages.graph
        self.network.eval()
        encoded = source.new_tensor((self.options.hidden,), torch.float32)
        for nodes in source.own_nodes(_PIECE_ROWS):
            columns = {name: graph.ndata[name][nodes].to(self.device) for name in self._names}
            encoded[nodes] = self._encode(nodes.to(self.device), columns)
        layers = [functools.partial(self._apply, layer) for layer in self.network.layers]
        return infer_by_layer(graph, layers, encoded, device=self.device)

    def weights(self) -> dict[str, Tensor]:
        """Return all that was learnt. Embeddings (N, hidden) are in the order of the table."""
        weights = {name: value.cpu() for name, value in self.network.state_dict().items()}
        if self.embeddings is not None:
            weights[_EMBEDDINGS] = self.embeddings.weight[self.source.in_table_order()]
        return weights

    def load_weights(self, weights: dict[str, Tensor]) -> None:
        """Take what ``weights`` returned, for this graph in any partition."""
        try:
            if self.embeddings is not None:
                self.embeddings.weight[self.source.in_table_order()] = weights.pop(_EMBEDDINGS)
            self.network.load_state_dict(weights)
        except (KeyError, RuntimeError) as error:
            raise DGLError(f"The weights do not fit the run's options: {error}") from None

    def _encode(self, nodes: Tensor, columns: Mapping[str, Tensor]) -> Tensor:
        h = self.network.encode([*(columns[name] for name in self._names), self._degrees[nodes]])
        if self.resident_rows is not None:
            return h + self.resident_rows(nodes)
        return h if self.embeddings is None else h + self.embeddings(nodes, self.device)

    def _apply(self, layer: torch.nn.Module, block: DGLGraph, h: Tensor) -> Tensor:
        if self.options.model == "rgcn":
            types = self.messages.graph.edata[TYPE][block.edata[EID].cpu()]
            block.edata[TYPE] = types.to(self.device)
        return layer(block, h)

    def _new_embeddings(self) -> DistEmbedding:
        source, width = self.source, self.options.hidden
        table = DistEmbedding(source.num_nodes, width, part_policy=source.graph.ndata.policy)
        key = rng.derive_key(0, self.options.seed, _STREAM)
        for nodes in source.own_nodes(_PIECE_ROWS):
            draws = rng.random_uniform(key, source.rows[nodes, None], torch.arange(width))
            table.weight[nodes] = (2 * draws.float() - 1) * _INITIAL_SPREAD
        source.graph.barrier()
        return table
