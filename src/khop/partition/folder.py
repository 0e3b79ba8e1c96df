"""The partition folder: its writer and its reader. ``docs/partitions.md`` gives the format.

A graph in one part is the same folder. Files are untrusted, so a part is checked as it is opened.
"""

import contextlib
import functools
import itertools
import json
import math
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import torch
from torch import Tensor
from typing_extensions import Self

from khop.errors import DGLError
from khop.io.claims import claimed
from khop.io.files import mapped
from khop.partition import dgl_parts
from khop.partition.arrays import ArrayFile, map_array, save_array
from khop.partition.layout import Layout, field, layout_from_json, layout_to_json
from khop.structure import Relation, check_range, index_dtype
from khop.structure.checked import checked_relation

_FOLDERS = {"part_graph": "graph", "node_feats": "node_feats", "edge_feats": "edge_feats"}
_WRITTEN = re.compile(r"part\d+|draft\.json|\.DS_Store")


class PartEdges(NamedTuple):
    """One relation in one part. Ids count within their type and over all parts, unless local."""

    owned: Relation
    """The edges into the part's own nodes, in CSC, with local destinations and local edge ids."""
    halo: Tensor
    """Sources, destinations and ids (3, H) of the copies of other parts' edges."""


class EdgeFiles(NamedTuple):
    """The arrays of ``PartEdges`` while they are written. The halo has three lanes."""

    indptr: ArrayFile
    sources: ArrayFile
    halo: ArrayFile
    eids: ArrayFile


def stored_bytes(layout: Layout, ids_per_edge: float) -> float:
    """Return the size of a partition's features, and of so many ids for each of its edges."""
    features = sum(
        entity.total * math.prod(shape) * dtype.itemsize
        for entity in (*layout.nodes, *layout.edges)
        for shape, dtype in entity.features.values()
    )
    widths = [_id_dtypes(layout, 0, type_id)[0].itemsize for type_id in range(len(layout.edges))]
    return features + ids_per_edge * sum(
        x.total * y for x, y in zip(layout.edges, widths, strict=True)
    )


class FolderWriter:
    """Writes a partition. Until ``commit``, readers see the earlier one of that name, or none.

    Use it in a ``with`` block, which refuses a second writer. It removes what was written unless
    that was committed, and what earlier writers have left.
    """

    def __init__(self, out_path: str | os.PathLike[str], layout: Layout) -> None:
        name = layout.name
        if not isinstance(name, str) or not name or set(name) & set("/\\\0"):
            raise DGLError(f'"graph_name" must be usable as a file name, but is {name!r}.')
        self.layout, self._config = layout, layout_to_json(layout)
        self._config_path = Path(out_path) / f"{name}.json"

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            stack.enter_context(claimed(self._config_path))
            self._root = fresh_root(self._config_path)
            stack.callback(self._remove_unused)
            self._remove_unused(but=self._root)
            self.join(self._root.name)
            for part in range(self.layout.num_parts):
                self._start_part(part)
            self._stack = stack.pop_all()
        return self

    def _start_part(self, part: int) -> None:
        for key in _FOLDERS:
            self.folder(part, key).mkdir(parents=True)

    @property
    def root_name(self) -> str:
        """The folder of the arrays, which other processes need to ``join``."""
        return self._root.name

    def join(self, root_name: str) -> None:
        """Write parts of a partition that another process has begun, and will commit."""
        for part in range(self.layout.num_parts):
            paths = {key: f"{root_name}/part{part}/{name}" for key, name in _FOLDERS.items()}
            self._config[f"part-{part}"] = paths

    def __exit__(self, *exception: Any) -> None:
        self._stack.__exit__(*exception)

    def write_edges(self, part: int, type_id: int, edges: PartEdges) -> None:
        """Write one relation of one part."""
        owned_dtype, halo_dtype = _id_dtypes(self.layout, part, type_id)
        indptr, sources, eids = edges.owned.csc()
        arrays = {
            "indptr": indptr,
            "sources": sources,
            "eids": sources[:0] if eids is None else eids,
        }
        for role, array in {**arrays, "halo": edges.halo}.items():
            path = self._edge_path(part, type_id, role)
            save_array(path, array.shape, halo_dtype if role == "halo" else owned_dtype, [array])

    def edge_files(
        self, part: int, type_id: int, halo_size: int, has_ids: bool = False
    ) -> EdgeFiles:
        """Start a relation's files. Without ``has_ids``, edges come in the order of their ids."""
        layout, (dtype, halo_dtype) = self.layout, _id_dtypes(self.layout, part, type_id)
        rows = layout.nodes[layout.schema.ends[type_id][1]].size(part)
        path = functools.partial(self._edge_path, part, type_id)
        count = layout.edges[type_id].size(part)
        return EdgeFiles(
            ArrayFile(path("indptr"), [rows + 1], dtype),
            ArrayFile(path("sources"), [count], dtype),
            ArrayFile(path("halo"), [3, halo_size], halo_dtype, lanes=3),
            ArrayFile(path("eids"), [count * has_ids], dtype),
        )

    def _edge_path(self, part: int, type_id: int, role: str) -> Path:
        return self.folder(part, "part_graph") / f"{type_id}.{role}.npy"

    def write_feature(
        self, part: int, of_edges: bool, type_id: int, key: str, pieces: Iterable[Tensor]
    ) -> None:
        """Write one part's rows of a feature, given as consecutive ``pieces`` (K, ...)."""
        array = self.feature_file(part, of_edges, type_id, key)
        for piece in pieces:
            array.append(piece)
        array.finish()

    def feature_file(self, part: int, of_edges: bool, type_id: int, key: str) -> ArrayFile:
        """Start the file of one part's rows of a feature."""
        entity = self.layout.entities(of_edges)[type_id]
        scheme, index = entity.features[key], list(entity.features).index(key)
        path = self.folder(part, _feature_key(of_edges)) / f"{type_id}.{index}.npy"
        return ArrayFile(path, (entity.size(part), *scheme.shape), scheme.dtype)

    def commit(self) -> None:
        """Put the JSON file in place. The replaced arrays are removed as the block ends."""
        draft = self._root / "draft.json"
        with draft.open("w", encoding="utf-8") as file:
            json.dump(self._config, file, indent=2)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._config_path)

    def folder(self, part: int, key: str) -> Path:
        """Return where the "part_graph", "node_feats" or "edge_feats" of a part are written."""
        return self._config_path.parent / self._config[f"part-{part}"][key]

    def _remove_unused(self, but: Path | None = None) -> None:
        """Remove this name's folders of arrays that no JSON file beside them refers to."""
        home, pattern = self._config_path.parent, re.escape(self.layout.name) + r"\.parts\d+"
        for root in list(home.iterdir()):
            with contextlib.suppress(OSError):
                if (
                    re.fullmatch(pattern, root.name)
                    and root != but
                    and all(_WRITTEN.fullmatch(path.name) for path in root.iterdir())
                    and not any(_refers_to(config, root) for config in home.glob("*.json"))
                ):
                    shutil.rmtree(root)


def fresh_root(config_path: Path) -> Path:
    """Make a new folder beside a JSON file, for the parts that it is to name."""
    for number in itertools.count():
        root = config_path.with_name(f"{config_path.stem}.parts{number}")
        with contextlib.suppress(FileExistsError):
            root.mkdir()
            break
    return root


def _refers_to(config: Path, root: Path) -> bool:
    """Search the text, so that a renamed file, or one of a later version, keeps its arrays."""
    spellings = [json.dumps(f"{root.name}/", ensure_ascii=plain)[1:-1] for plain in (True, False)]
    with contextlib.suppress(DGLError), mapped(config) as text:
        return any(text.find(os.fsencode(one)) >= 0 for one in spellings)
    return False


class Folder:
    """A partition on disk, named by its JSON file. Any of its parts may be absent.

    Attributes:
        is_from_dgl: It has DGL's layout, in which each part is three files, not three folders.
    """

    def __init__(self, part_config: str | os.PathLike[str]) -> None:
        if not isinstance(part_config, str | os.PathLike):
            raise DGLError(f'"part_config" must be the path of a JSON file, not {part_config!r}.')
        self._root = Path(part_config).absolute().parent
        try:
            config = json.loads(Path(part_config).read_bytes())
            self.is_from_dgl = isinstance(config, dict) and "format_version" not in config
            config = dgl_parts.modern_config(config) if self.is_from_dgl else config
            self.layout = layout_from_json(config)
            self._paths = [self._part_paths(config, part) for part in range(self.layout.num_parts)]
            if self.is_from_dgl:
                self.layout = dgl_parts.with_features(self.layout, self._feature_files())
        except (OSError, ValueError, RecursionError, DGLError) as error:
            raise DGLError(f"Cannot open the partition {part_config}: {error}") from None
        self._converted: dict[tuple[int, int], tuple[Relation, Tensor]] = {}

    def _part_paths(self, config: dict[str, Any], part: int) -> dict[str, str]:
        entry = field(config, f"part-{part}", dict)
        if "part_graph" not in entry and "part_graph_graphbolt" in entry:
            raise DGLError(
                "its graphs are only in GraphBolt's files; write it without use_graphbolt."
            )
        paths = {key: field(entry, key, str) for key in _FOLDERS}
        if self.is_from_dgl:
            if config.get(dgl_parts.ARRAYS_VERSION_KEY) == dgl_parts.ARRAYS_VERSION:
                paths[dgl_parts.ARRAYS] = field(entry, dgl_parts.ARRAYS, str)
            paths = {key: dgl_parts.moved_path(self._root, path) for key, path in paths.items()}
        for path in paths.values():
            pure = PurePosixPath(path)
            if pure.is_absolute() or ".." in pure.parts or "\0" in path:
                raise DGLError(f"the path {path!r} leads out of the folder.")
        return paths

    def _feature_files(self) -> list[tuple[Path, Path]]:
        present = filter(self.has, range(self.layout.num_parts))
        return [(self.path(part, "node_feats"), self.path(part, "edge_feats")) for part in present]

    def path(self, part: int, key: str) -> Path:
        """Return a part's "part_graph", "node_feats" or "edge_feats"."""
        return self._root / self._paths[part][key]

    def has(self, part: int) -> bool:
        """Say whether a part is on this host's disk."""
        return self.path(part, "part_graph").exists()

    def edges(self, part: int, type_id: int) -> PartEdges:
        """Map and check one relation of one part."""
        key = dgl_parts.ARRAYS if self.is_from_dgl else "part_graph"
        # Tools that copy DGL's parts to the hosts know only its three files.
        if self.is_from_dgl and not (key in self._paths[part] and self.path(part, key).exists()):
            return self._edges_from_dgl(part, type_id)
        return map_edges(self.layout, self.path(part, key), part, type_id)

    def _edges_from_dgl(self, part: int, type_id: int) -> PartEdges:
        # One file holds all relations, and callers ask for one after the other.
        if (part, type_id) not in self._converted:
            relations = dgl_parts.read_edges(self.layout, self.path(part, "part_graph"), part)
            self._converted = {(part, index): edges for index, edges in enumerate(relations)}
        return PartEdges(*self._converted.pop((part, type_id)))

    def features(self, part: int, of_edges: bool, type_id: int) -> dict[str, Tensor]:
        """Map one part's rows (K, ...) of each feature of a node type or a relation."""
        entity = self.layout.entities(of_edges)[type_id]
        folder = self.path(part, _feature_key(of_edges))
        if self.is_from_dgl:
            return dgl_parts.map_features(self.layout, folder, part, of_edges, type_id)
        return {
            key: map_array(folder / f"{type_id}.{index}.npy", (entity.size(part), *shape), dtype)
            for index, (key, (shape, dtype)) in enumerate(entity.features.items())
        }


def map_edges(layout: Layout, arrays: Path, part: int, type_id: int) -> PartEdges:
    """Map and check one relation of one part, from the folder of its ``arrays``."""
    stem = arrays / str(type_id)
    src, dst = (layout.nodes[end] for end in layout.schema.ends[type_id])
    edges, (dtype, halo_dtype) = layout.edges[type_id], _id_dtypes(layout, part, type_id)
    indptr = map_array(stem.with_suffix(".indptr.npy"), [dst.size(part) + 1], dtype)
    sources = map_array(stem.with_suffix(".sources.npy"), [edges.size(part)], dtype)
    eids = map_array(stem.with_suffix(".eids.npy"), [None], dtype)
    halo = map_array(stem.with_suffix(".halo.npy"), [3, None], halo_dtype)
    try:
        for row, entity in zip(halo, (src, dst, edges), strict=True):
            check_range(row, entity.total, "halo")
        order = eids if len(eids) else None
        owned = checked_relation(
            "csc", indptr, sources, order, src.total, dst.size(part), copy=False
        )
    except DGLError as error:
        raise DGLError(f"{stem}.*.npy is damaged: {error}") from None
    return PartEdges(owned, halo)


def _feature_key(of_edges: bool) -> str:
    return "edge_feats" if of_edges else "node_feats"


def _id_dtypes(layout: Layout, part: int, type_id: int) -> tuple[torch.dtype, torch.dtype]:
    """Return the dtypes of owned edges, as a ``Relation`` holds them, and of the halo."""
    src, dst = (layout.nodes[end] for end in layout.schema.ends[type_id])
    edges = layout.edges[type_id]
    return (
        index_dtype(src.total, dst.size(part), edges.size(part)),
        index_dtype(src.total, dst.total, edges.total),
    )
