"""A node classification data set of ``khop.data`` or OGB, in GraphBolt's form."""

from collections.abc import Mapping
from typing import Any

from khop.core import contents
from khop.errors import DGLError
from khop.graphbolt.datasets import Dataset, OnDiskTask, all_nodes_of
from khop.graphbolt.features import TorchBasedFeature
from khop.graphbolt.fusing import from_dglgraph
from khop.graphbolt.items import HeteroItemSet, ItemSet
from khop.graphbolt.names import etype_tuple_to_str
from khop.graphbolt.stores import BasicFeatureStore


class LegacyDataset(Dataset):
    """A data set of one graph with node labels. With types, it needs OGB's ``get_idx_split``."""

    def __init__(self, legacy: Any) -> None:
        from khop.data import AsNodePredDataset

        if len(legacy) != 1:
            raise DGLError(f"The data set must have one graph, not {len(legacy)}.")
        g, labels = legacy[0] if isinstance(legacy[0], tuple) else (legacy[0], None)
        if untyped := g.is_homogeneous:
            legacy = AsNodePredDataset(legacy)
            g, labels = legacy[0], legacy[0].ndata["label"]
            splits = [legacy.train_idx, legacy.val_idx, legacy.test_idx]
        elif hasattr(legacy, "get_idx_split"):
            splits = [legacy.get_idx_split()[name] for name in ("train", "valid", "test")]
        else:
            raise DGLError("A data set with types needs a get_idx_split() method, as OGB's have.")
        facts = {"name": "node_classification", "num_classes": legacy.num_classes}
        self.tasks = [OnDiskTask(facts, *(_labelled(ids, labels) for ids in splits))]
        self.graph = from_dglgraph(
            g, untyped, include_original_edge_id=any(contents(g).edge_frames)
        )
        self.dataset_name, self.all_nodes_set = legacy.name, all_nodes_of(self.graph)
        self.feature = BasicFeatureStore({})
        for domain, kinds, frames in (
            ("node", g.ntypes, contents(g).node_frames),
            ("edge", map(etype_tuple_to_str, g.canonical_etypes), contents(g).edge_frames),
        ):
            for kind, frame in zip(kinds, frames, strict=True):
                for name, rows in frame.items():
                    table = TorchBasedFeature(rows if rows.ndim > 1 else rows[:, None])
                    self.feature[domain, None if untyped else kind, name] = table


def _labelled(ids: Any, labels: Any) -> Any:
    if isinstance(ids, Mapping):
        return HeteroItemSet({kind: _labelled(own, labels[kind]) for kind, own in ids.items()})
    return ItemSet((ids, labels[ids]), ("seeds", "labels"))
