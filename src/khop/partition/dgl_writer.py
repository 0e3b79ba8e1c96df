"""Write a partition as DGL lays it out, for programs that read or replace its files.

The files belong in ``part0``, ``part1`` and so on, whatever the graph's name, so they cannot all
appear in one step. They are written elsewhere and then moved. Meanwhile the JSON file names the
other place, and a reader that misses a file there looks in ``partN``; see ``moved_path``.
"""

import contextlib
import itertools
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from torch import Tensor

from khop.io import save_graphs
from khop.io.claims import claimed
from khop.io.files import replacing
from khop.io.stream import Writer
from khop.io.tensor_files import begin_tensors
from khop.partition import dgl_parts
from khop.partition.book import GraphPartitionBook
from khop.partition.folder import FolderWriter, fresh_root, map_edges
from khop.partition.load import assemble_part

_FILES = {
    "part_graph": "graph.dgl",
    "node_feats": "node_feat.dgl",
    "edge_feats": "edge_feat.dgl",
    dgl_parts.ARRAYS: "khop_edges",
}
_IN_PLACE = re.compile(r"part\d+/\w[\w.-]*")
_KHOP_ONLY = ("format_version", "node_features", "edge_features")


class DglFolderWriter(FolderWriter):
    """Writes DGL's three files for each part, and beside them khop's arrays of edges."""

    def _start_part(self, part: int) -> None:
        self.folder(part, dgl_parts.ARRAYS).mkdir(parents=True)
        for of_edges in (False, True):
            count = sum(len(entity.features) for entity in self.layout.entities(of_edges))
            with self._feature_path(part, of_edges).open("xb") as file:
                begin_tensors(file, count)

    def join(self, root_name: str) -> None:
        """Name the files of every part within the folder ``root_name``."""
        for part in range(self.layout.num_parts):
            paths = {key: f"{root_name}/part{part}/{name}" for key, name in _FILES.items()}
            self._config[f"part-{part}"] = paths

    def _edge_path(self, part: int, type_id: int, role: str) -> Path:
        return self.folder(part, dgl_parts.ARRAYS) / f"{type_id}.{role}.npy"

    def _feature_path(self, part: int, of_edges: bool) -> Path:
        return self.folder(part, "edge_feats" if of_edges else "node_feats")

    def write_feature(
        self, part: int, of_edges: bool, type_id: int, key: str, pieces: Iterable[Tensor]
    ) -> None:
        """Append one part's rows of a feature, given as consecutive ``pieces`` (K, ...)."""
        entity = self.layout.entities(of_edges)[type_id]
        row_shape, dtype = entity.features[key]
        with self._feature_path(part, of_edges).open("ab") as file:
            writer = Writer(file)
            writer.text(f"{self.layout.type_names(of_edges)[type_id]}/{key}")
            writer.tensor_in_pieces((entity.size(part), *row_shape), dtype, pieces)

    def commit(self) -> None:
        """Finish the parts and put them in place. A graph that is there moves out of the way."""
        for part in range(self.layout.num_parts):
            self._finish_part(part)
        config = {key: value for key, value in self._config.items() if key not in _KHOP_ONLY}
        config[dgl_parts.ARRAYS_VERSION_KEY] = dgl_parts.ARRAYS_VERSION
        home = self._config_path.parent
        with claimed(home / "part0", wait=True):
            for path in sorted(home.glob("*.json")):
                _make_way(path)
            _save(self._config_path, config)
            in_place = _with_paths(config, lambda path: path.partition("/")[2])
            _move(_paths(in_place), self._root, home)
            _save(self._config_path, in_place)

    def _finish_part(self, part: int) -> None:
        layout, arrays = self.layout, self.folder(part, dgl_parts.ARRAYS)
        edges = [map_edges(layout, arrays, part, etype) for etype in range(len(layout.edges))]
        graph = assemble_part(GraphPartitionBook(layout, part), edges)
        save_graphs(self.folder(part, "part_graph"), [graph])
        for of_edges in (False, True):
            with self._feature_path(part, of_edges).open("r+b") as file:
                os.fsync(file.fileno())


def _make_way(config_path: Path) -> None:
    """If this is a partition with files in ``partN``, move them to a folder of its own."""
    home = config_path.parent
    try:
        config = json.loads(config_path.read_bytes())
        named = _paths(config) if config["graph_name"] == config_path.stem else []
        # After a move that was cut short, some files are not where the JSON file says.
        found = {path: dgl_parts.moved_path(home, path) for path in named}
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return
    moving = {
        path: place
        for path, place in found.items()
        if _IN_PLACE.fullmatch(place) and (home / place).exists()
    }
    if moving:
        root = fresh_root(config_path)
        renamed = {path: f"{root.name}/{place}" for path, place in moving.items()}
        _save(config_path, _with_paths(config, lambda path: renamed.get(path, path)))
        _move(set(moving.values()), home, root)


def _part_keys(config: dict[str, Any]) -> Iterator[str]:
    return itertools.takewhile(config.__contains__, map("part-{}".format, itertools.count()))


def _paths(config: dict[str, Any]) -> list[str]:
    return [path for key in _part_keys(config) for path in config[key].values()]


def _with_paths(config: dict[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    keys = _part_keys(config)
    return config | {key: {role: change(at) for role, at in config[key].items()} for key in keys}


def _move(paths: Iterable[str], source: Path, target: Path) -> None:
    for old, new in ((source / path, target / path) for path in sorted(paths)):
        new.parent.mkdir(exist_ok=True)
        if new.is_dir():
            shutil.rmtree(new)
        # Not a bare rename, since `partN` may be a link to another disk.
        shutil.move(old, new)
        with contextlib.suppress(OSError):
            old.parent.rmdir()


def _save(path: Path, config: dict[str, Any]) -> None:
    with replacing(path) as file:
        file.write(json.dumps(config, indent=2).encode())
