"""Which member of a batch each node or edge belongs to."""

import itertools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from khop.convert.joining import as_tensor
from khop.core import DGLGraph, Frame, contents
from khop.errors import DGLError
from khop.runtime.watchers import is_transformed
from khop.structure import Relation, index_dtype
from khop.structure.known import values_of
from khop.structure.runs import runs_relation


class Rows(NamedTuple):
    """The nodes or the edges of one type in a batch."""

    graph: DGLGraph
    what: str
    frame: Frame
    sizes: Tensor

    def counts(self) -> list[int]:
        """Return the number of rows of each member."""
        return checked_sizes(self.sizes, self.frame.num_rows, self.what)

    def membership(self) -> Relation:
        """Return the relation whose edge i leads from row i to its member."""
        total, device = self.frame.num_rows, self.sizes.device
        if torch.compiler.is_dynamo_compiling() or is_transformed():
            return runs_relation(self.sizes, total, "The batch sizes")

        def build() -> Relation:
            dtype = index_dtype(total, len(self.sizes))
            indptr = as_tensor([0, *itertools.accumulate(self.counts())], dtype, device)
            rows = torch.arange(total, dtype=dtype, device=device)
            return Relation.from_csc(indptr, rows, None, total)

        # Keyed by value, since callers can change the sizes in place.
        return (
            contents(self.graph)
            .relations[0]
            .cached(("members", total, *values_of(self.sizes)), build)
        )


def node_rows(graph: DGLGraph, ntype: str | None) -> Rows:
    """Return the nodes of one type."""
    frame = contents(graph).node_frames[contents(graph).schema.ntype_id(ntype)]
    return Rows(graph, "node", frame, graph.batch_num_nodes(ntype))


def edge_rows(graph: DGLGraph, etype: Any) -> Rows:
    """Return the edges of one relation."""
    frame = contents(graph).edge_frames[contents(graph).schema.etype_id(etype)]
    return Rows(graph, "edge", frame, graph.batch_num_edges(etype))


def checked_sizes(sizes: Tensor, total: int, what: str) -> list[int]:
    """Return ``sizes`` (B,) as a list, checking that they divide up ``total`` rows."""
    counts = list(values_of(sizes))
    if counts and min(counts) < 0:
        raise DGLError(f"A graph of the batch is said to have {min(counts)} {what}s.")
    if sum(counts) != total:
        raise DGLError(f"The batch's {what} counts sum to {sum(counts)}, but there are {total}.")
    return counts
