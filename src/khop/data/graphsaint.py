"""Node classification graphs in the files of GraphSAINT (Zeng et al., 2020)."""

import json
from pathlib import Path

import numpy as np
import torch

from khop.convert import from_scipy
from khop.core import DGLGraph
from khop.data.builtin import (
    OneGraph,
    as_tensor,
    checked_matrix,
    localized,
    with_name,
)
from khop.data.dataset import Transform
from khop.data.splits import MASKS, mask_of
from khop.io.files import PathLike


class _SaintFiles(OneGraph):
    def __init__(
        self,
        name: str,
        raw_dir: PathLike | None = None,
        force_reload: bool = False,
        verbose: bool = False,
        transform: Transform = None,
        reorder: bool = False,
    ) -> None:
        self._reorder = reorder
        super().__init__("graphsaint", name, reorder, raw_dir, force_reload, verbose, transform)

    def _read(self, folder: Path) -> list[DGLGraph]:
        import scipy.sparse

        g = from_scipy(checked_matrix(scipy.sparse.load_npz(folder / "adj_full.npz")))
        classes, roles = (
            json.loads((folder / f"{stem}.json").read_bytes()) for stem in ("class_map", "role")
        )
        known = torch.from_numpy(np.array(list(classes.values()), np.int64))
        unknown = known.new_full((g.num_nodes(), *known.shape[1:]), -1)
        g.ndata["feat"] = as_tensor(np.load(folder / "feats.npy"), torch.float32)
        g.ndata["label"] = unknown.index_copy(0, torch.tensor(list(map(int, classes))), known)
        for name, role in zip(MASKS, ("tr", "va", "te"), strict=True):
            g.ndata[name] = mask_of(roles[role], g.num_nodes())
        return [localized(g) if self._reorder else g]


class FlickrDataset(_SaintFiles):
    """Images that share properties, with "feat" (N, 500), "label" (N,) and the three masks (N,).

    Args:
        reorder: Renumber the nodes so that neighbours have close ids.
    """

    __init__ = with_name(_SaintFiles.__init__, "flickr")
    num_classes = 7


class YelpDataset(_SaintFiles):
    """Friends on Yelp, with "feat" (N, 300), "label" (N, 100) and the three masks (N,).

    Args:
        reorder: Renumber the nodes so that neighbours have close ids.
    """

    __init__ = with_name(_SaintFiles.__init__, "yelp")
    num_classes = 100
