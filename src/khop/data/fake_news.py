"""How true and false news spread on Twitter (Dou et al., 2021)."""

from pathlib import Path

import numpy as np

from khop.core import DGLGraph
from khop.data.builtin import (
    LabelledGraphs,
    Uncached,
    as_tensor,
    one_of,
)
from khop.data.dataset import Transform
from khop.data.edge_lists import graph_of, member_graphs
from khop.data.splits import mask_of
from khop.data.text_files import read_ids
from khop.io.files import PathLike


class FakeNewsDataset(Uncached, LabelledGraphs):
    """Pairs of a story's tree of users and its label ().

    Args:
        name: "gossipcop" or "politifact".
        feature_name: "bert", "content", "profile" or "spacy".

    Attributes:
        feature: The features (N, D) of all trees' nodes. A tree's ``NID`` gives its rows.
        train_mask: The graphs (G,) to train on; likewise ``val_mask`` and ``test_mask``.
    """

    num_classes = 2

    def __init__(
        self,
        name: str,
        feature_name: str,
        raw_dir: PathLike | None = None,
        transform: Transform = None,
    ) -> None:
        kinds = ("bert", "content", "profile", "spacy")
        self.feature_name = one_of(feature_name, kinds, "feature_name")
        source = one_of(name, ("gossipcop", "politifact"), "name")
        super().__init__(source, name, (), raw_dir, False, False, transform)

    def _read(self, folder: Path) -> list[DGLGraph]:
        import scipy.sparse

        self.labels = as_tensor(np.load(folder / "graph_labels.npy"))
        self.num_graphs = len(self.labels)
        self.train_mask, self.val_mask, self.test_mask = (
            mask_of(np.load(folder / f"{part}_idx.npy"), self.num_graphs)
            for part in ("train", "val", "test")
        )
        features = scipy.sparse.load_npz(folder / f"new_{self.feature_name}_feature.npz")
        self.feature, story = as_tensor(features), np.load(folder / "node_graph_id.npy")
        g = graph_of(read_ids(folder / "A.txt", ",", 2), len(story))
        return member_graphs(g, story.astype(np.int64), self.num_graphs)
