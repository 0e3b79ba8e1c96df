"""The Long Range Graph Benchmark (Dwivedi et al., 2022): peptides, and images to segment."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from khop.core import DGLGraph
from khop.data.builtin import (
    Indexable,
    LabelledGraphs,
    as_tensor,
    one_of,
    with_name,
)
from khop.data.dataset import Transform
from khop.data.edge_lists import graph_of
from khop.data.sources import SOURCES, Source, dropbox
from khop.errors import DGLError
from khop.io import load_pickle
from khop.io.files import PathLike


class _Peptides(Indexable, LabelledGraphs):
    _kept = ("labels",)
    num_atom_types, num_bond_types = 9, 3

    def __init__(
        self,
        name: str,
        raw_dir: PathLike | None = None,
        force_reload: bool = False,
        verbose: bool = False,
        transform: Transform = None,
        smiles2graph: Callable[[str], dict[str, Any]] | None = None,
    ) -> None:
        self.smiles2graph = smiles2graph
        super().__init__(name, name, (), raw_dir, force_reload, verbose, transform)

    def has_cache(self) -> bool:
        """Say whether there is a cache. A user's ``smiles2graph`` has none, as it may change."""
        return self.smiles2graph is None and super().has_cache()

    def save(self) -> None:
        """Write the cache, unless ``smiles2graph`` was given."""
        if self.smiles2graph is None:
            super().save()

    def get_idx_split(self) -> dict[str, torch.Tensor]:
        """Return the indices (K,) of the graphs under "train", "val" and "test"."""
        source, folder = SOURCES[f"{self.name} split"], Path(self.raw_path)
        source.fetch(source.url(self.name), folder, self.name)
        parts = load_pickle(source.proof_in(folder, self.name))
        return {name: as_tensor(indices) for name, indices in parts.items()}

    def _read(self, folder: Path) -> list[DGLGraph]:
        import pyarrow.csv

        convert, graphs = self.smiles2graph or _converter_of_ogb(), []
        table = pyarrow.csv.read_csv(self._proof)
        self.labels = as_tensor(self._targets(table), torch.float32)
        for molecule in map(convert, table["smiles"].to_pylist()):
            graphs.append(graph_of(np.transpose(molecule["edge_index"]), molecule["num_nodes"]))
            graphs[-1].ndata["feat"] = as_tensor(molecule["node_feat"], torch.int64)
            graphs[-1].edata["feat"] = as_tensor(molecule["edge_feat"], torch.int64)
        return graphs

    def _targets(self, table: Any) -> Any:
        raise NotImplementedError


def _converter_of_ogb() -> Callable[[str], dict[str, Any]]:
    try:
        from ogb.utils.mol import smiles2graph
    except ImportError as error:
        raise ImportError('Peptides need `pip install ogb rdkit`, or a "smiles2graph".') from error
    return smiles2graph


class PeptidesFunctionalDataset(_Peptides):
    """Pairs of a peptide and its functions (10,). Atoms have "feat" (N, 9), and bonds (E, 3).

    Args:
        smiles2graph: Turns a SMILES string into "num_nodes", "edge_index" (2, E), "node_feat" and
            "edge_feat". The default is that of the ``ogb`` package, which needs ``rdkit``.
    """

    __init__ = with_name(_Peptides.__init__, "Peptides-func")
    num_classes = 10

    def _targets(self, table: Any) -> Any:
        return [json.loads(cell) for cell in table["labels"].to_pylist()]


class PeptidesStructuralDataset(_Peptides):
    """Pairs of a peptide and standardised measures (11,) of its shape.

    See ``PeptidesFunctionalDataset``.
    """

    __init__ = with_name(_Peptides.__init__, "Peptides-struc")

    def _targets(self, table: Any) -> Any:
        stems = ("Inertia_mass", "Inertia_valence", "length")
        names = [*(f"{stem}_{axis}" for stem in stems for axis in "abc"), "Spherocity"]
        values = np.stack([table[name].to_numpy() for name in (*names, "Plane_best_fit")], 1)
        return (values - np.nanmean(values, 0)) / np.nanstd(values, 0, ddof=1)


_FORMATS = ("edge_wt_only_coord", "edge_wt_coord_feat", "edge_wt_region_boundary")


class _Segments(Indexable):
    _stem: str
    _keys: dict[int, tuple[str, ...]]
    """For each compactness, the key on Dropbox of each format's archive."""

    def __init__(
        self,
        name: str,
        raw_dir: PathLike | None = None,
        split: str = "train",
        construct_format: str = "edge_wt_region_boundary",
        slic_compactness: int = 30,
        force_reload: bool = False,
        verbose: bool = False,
        transform: Transform = None,
    ) -> None:
        self.split = one_of(split, ("train", "val", "test"), "split")
        self.construct_format = one_of(construct_format, _FORMATS, "construct_format")
        self.slic_compactness = one_of(slic_compactness, self._keys, "slic_compactness")
        key = self._keys[slic_compactness][_FORMATS.index(construct_format)]
        packed = f"{self._stem}_superpixels_{construct_format}"
        source = Source(
            dropbox(key, f"{packed}.zip"),
            f"{packed}/{split}.pickle",
            saved_as=f"{packed}_{slic_compactness}.zip",
            moved_to=f"slic_compactness_{slic_compactness}/{construct_format}/{split}.pickle",
        )
        options = split, construct_format, slic_compactness
        super().__init__(source, name, options, raw_dir, force_reload, verbose, transform)

    def _read(self, folder: Path) -> list[DGLGraph]:
        graphs = []
        for nodes, edges, ends, labels in load_pickle(self._proof):
            graphs.append(g := graph_of(np.asarray(ends).T, len(labels)))
            g.ndata.update(feat=as_tensor(nodes, torch.float32), label=self._classes(labels))
            g.edata["feat"] = as_tensor(edges, torch.float32)
        return graphs

    def _classes(self, labels: Any) -> torch.Tensor:
        return as_tensor(labels)


class VOCSuperpixelsDataset(_Segments):
    """Images of Pascal VOC. Regions have "feat" (N, 14) and "label" (N,); edges "feat" (E, 1 or 2).

    Args:
        split: "train", "val" or "test".
        construct_format: Join regions that touch ("edge_wt_region_boundary"), that are near
            ("edge_wt_only_coord"), or that are near and alike ("edge_wt_coord_feat").
        slic_compactness: 10 or 30; the higher, the more regular the regions.
    """

    __init__ = with_name(_Segments.__init__, "PascalVOC-SP")
    _stem = "voc"
    _keys = {  # noqa: RUF012
        10: ("rk6pfnuh7tq3t37", "2a53nmfp6llqg8y", "6pfz2mccfbkj7r3"),
        30: ("toqulkdpb1jrswk", "xywki8ysj63584d", "8x722ai272wqwl4"),
    }
    num_classes = 21


# COCO numbers its classes up to 90, but leaves these out.
_COCO_CLASSES = np.setdiff1d(np.arange(91), [12, 26, 29, 30, 45, 66, 68, 69, 71, 83])


class COCOSuperpixelsDataset(_Segments):
    """Images of MS COCO, with classes numbered without gaps. See ``VOCSuperpixelsDataset``."""

    __init__ = with_name(_Segments.__init__, "COCO-SP")
    _stem = "coco"
    _keys = {  # noqa: RUF012
        10: ("prqizdep8gk0ndk", "zftoyln1pkcshcg", "fhihfcyx2y978u8"),
        30: ("hrbfkxmc5z9lsaz", "4rfa2d5ij1gfu9b", "r6ihg1f4pmyjjy0"),
    }
    num_classes = len(_COCO_CLASSES)

    def _classes(self, labels: Any) -> torch.Tensor:
        labels = np.asarray(labels)
        if len(unknown := np.setdiff1d(labels, _COCO_CLASSES)):
            raise DGLError(f"COCO has no class {unknown[0]}.")
        return as_tensor(_COCO_CLASSES.searchsorted(labels).astype(labels.dtype))
