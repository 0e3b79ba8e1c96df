"""Knowledge graphs that come as tab-separated triples."""

from pathlib import Path

import numpy as np
import torch

from khop.core import DGLGraph
from khop.data.builtin import OneGraph, as_tensor, with_name
from khop.data.dataset import Transform
from khop.data.edge_lists import graph_of
from khop.data.splits import MASKS
from khop.data.text_files import read_rows
from khop.io.files import PathLike

_SPLITS = ("train", "valid", "test")


class KnowledgeGraphDataset(OneGraph):
    """All triples as one graph, with each edge's relation in "etype" (E,).

    "train_edge_mask", "valid_edge_mask" and "test_edge_mask" (E,) mark the triples of each split;
    "train_mask", "val_mask" and "test_mask" mark their reverses too.

    Args:
        reverse: Add the reverse of each edge, with ``num_rels`` added to its relation.
    """

    _kept = ("num_nodes", "num_rels")

    def __init__(
        self,
        name: str,
        reverse: bool = True,
        raw_dir: PathLike | None = None,
        force_reload: bool = False,
        verbose: bool = True,
        transform: Transform = None,
    ) -> None:
        self.reverse = reverse
        super().__init__("knowledge", name, reverse, raw_dir, force_reload, verbose, transform)

    def _read(self, folder: Path) -> list[DGLGraph]:
        entities, relations = (
            {word: int(number) for number, word in read_rows(folder / f"{name}.dict", 2)}
            for name in ("entities", "relations")
        )
        self.num_nodes, self.num_rels = len(entities), len(relations)
        rows = np.array(
            [
                (entities[head], entities[tail], relations[relation], split)
                for split, name in enumerate(_SPLITS)
                for head, relation, tail in read_rows(folder / f"{name}.txt", 3)
            ]
        )
        # Each relation's edges stand together, in the order of its first mention.
        _, first, group = np.unique(rows[:, 2], return_index=True, return_inverse=True)
        rows, stated = rows[np.argsort(first[group], kind="stable")], len(rows)
        if self.reverse:
            rows = np.vstack([rows, rows[:, [1, 0, 2, 3]] + [0, 0, self.num_rels, 0]])
        g = graph_of(rows[:, :2], self.num_nodes)
        for split, (name, mask) in enumerate(zip(_SPLITS, MASKS, strict=True)):
            g.edata[mask] = as_tensor(rows[:, 3] == split)
            g.edata[f"{name}_edge_mask"] = g.edata[mask] & (torch.arange(len(rows)) < stated)
        g.edata["etype"] = as_tensor(rows[:, 2])
        g.ndata["ntype"] = torch.zeros(self.num_nodes, dtype=torch.int64)
        return [g]


class FB15k237Dataset(KnowledgeGraphDataset):
    """Freebase without inverse relations (Toutanova and Chen, 2015)."""

    __init__ = with_name(KnowledgeGraphDataset.__init__, "FB15k-237")


class FB15kDataset(KnowledgeGraphDataset):
    """A part of Freebase (Bordes et al., 2013). See ``KnowledgeGraphDataset``."""

    __init__ = with_name(KnowledgeGraphDataset.__init__, "FB15k")


class WN18Dataset(KnowledgeGraphDataset):
    """A part of WordNet (Bordes et al., 2013). See ``KnowledgeGraphDataset``."""

    __init__ = with_name(KnowledgeGraphDataset.__init__, "wn18")
