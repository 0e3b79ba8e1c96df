"""Wikipedia articles on computer science (Mernyei and Cangea, 2020), as one JSON file."""

import json
from pathlib import Path

import numpy as np
import torch

from khop.core import DGLGraph
from khop.data.builtin import (
    OneGraph,
    as_tensor,
    localized,
)
from khop.data.dataset import Transform
from khop.data.edge_lists import graph_of
from khop.io.files import PathLike
from khop.transforms import to_bidirected


class WikiCSDataset(OneGraph):
    """An undirected graph with "feat" (N, 300), "label" (N,) and "test_mask" (N,).

    "train_mask", "val_mask" and "stopping_mask" (N, 20) hold twenty splits of the other nodes.
    """

    num_classes = 10

    def __init__(
        self,
        raw_dir: PathLike | None = None,
        force_reload: bool = False,
        verbose: bool = False,
        transform: Transform = None,
    ) -> None:
        super().__init__("wikics", "wiki_cs", (), raw_dir, force_reload, verbose, transform)

    def _read(self, folder: Path) -> list[DGLGraph]:
        parts = json.loads(self._proof.read_bytes())
        links = [(page, other) for page, others in enumerate(parts["links"]) for other in others]
        g = to_bidirected(graph_of(np.array(links), len(parts["labels"])))
        g.ndata["feat"] = as_tensor(parts["features"], torch.float32)
        g.ndata["label"] = as_tensor(parts["labels"], torch.int64)
        for name in ("train_mask", "val_mask", "stopping_mask"):
            g.ndata[name] = as_tensor(np.transpose(parts[f"{name}s"]), torch.bool)
        g.ndata["test_mask"] = as_tensor(parts["test_mask"], torch.bool)
        return [localized(g)]
