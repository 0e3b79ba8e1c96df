"""Turn a graph in DGL's chunked format, a ``metadata.json`` and its files, into a graph folder."""

import contextlib
import json
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
import torch
from torch import Tensor

from khop.core.frame import Scheme
from khop.core.schema import graph_schema
from khop.errors import DGLError
from khop.io.claims import require_room
from khop.partition.layout import etype_from_text, field
from khop.partition.pieces import Progress, unheard
from khop.tables.columns import ArrayColumn
from khop.tables.graph_folder import GraphFolder, claimed_for_graph
from khop.tables.typed import ParquetPart
from khop.tables.writing import Edges, Nodes, write_graph

_METADATA = "metadata.json"
_TELLING_KEYS = re.compile(
    rb'"(node_type|edge_type)"\s*:\s*\[|"num_(nodes|edges)_per_(type|chunk)"'
)
# A database's folder may hold a huge table of that name.
_MOST_SEARCHED_BYTES = 1 << 26
_CSV_BLOCK_BYTES = 1 << 22
_NODE_BYTES = 12
"""The disk that a node takes without features: its id, and where its edges start."""
_MOST_CLASSES = 1 << 20
_MASKS = {
    "train_mask": "train",
    "val_mask": "validation",
    "valid_mask": "validation",
    "test_mask": "test",
}


def find_metadata(path: Path) -> Path | None:
    """Return the JSON file of the chunked graph that ``path`` is or holds, if it is one."""
    path = path / _METADATA if path.is_dir() else path
    if path.suffix.lower() != ".json" or not path.is_file():
        return None
    # Searched and not parsed, so that a damaged file is reported as such. UTF-16 has zeros.
    with path.open("rb") as file:
        text = file.read(_MOST_SEARCHED_BYTES).replace(b"\0", b"")
    return path if _TELLING_KEYS.search(text) else None


def import_chunked(
    out: Path,
    metadata: Path,
    label: str | None = None,
    overwrite: bool = False,
    progress: Progress = unheard,
) -> GraphFolder:
    """Stream the graph that the file ``metadata`` describes into ``out``, atomically, and open it.

    Ids, names and dtypes stay as they are. ``label`` names a node feature to mark as the classes;
    the masks beside it then become one column, "split".
    """
    nodes, edges = _read_metadata(metadata)
    ntypes, etypes = sorted(nodes), sorted(edges, key=etype_from_text)
    schema = graph_schema(ntypes, map(etype_from_text, etypes))
    features = sorted({key for kind in nodes.values() for key in kind.features})
    if label is not None and label not in features:
        raise DGLError(f"The nodes in {metadata} have no feature {label!r}, only {features}.")
    with claimed_for_graph(out, overwrite):
        require_room(out, _NODE_BYTES * sum(kind.count for kind in nodes.values()), "the graph")
        write_graph(
            out,
            schema,
            [_nodes(nodes[ntype], label, progress) for ntype in ntypes],
            [_edges(edges[etype], nodes, progress) for etype in etypes],
            progress,
        )
    return GraphFolder(out)


class _Chunks(NamedTuple):
    """The files that hold one array, one after another. Messages call the array ``title``."""

    title: str
    format: str
    paths: list[Path]
    delimiter: str


class _Type(NamedTuple):
    """What the JSON file says of a node type or, with ``ends``, of a relation."""

    name: str
    count: int  # type: ignore[assignment]
    features: dict[str, _Chunks]
    ends: _Chunks | None = None


def _read_metadata(path: Path) -> tuple[dict[str, _Type], dict[str, _Type]]:
    """Return the node types and the relations by name, once all their files are known to exist."""
    try:
        said = json.loads(path.read_bytes())
        nodes, edges = (_types(said, side, path.parent) for side in ("node", "edge"))
        _require_listed(field(said, "edges", dict), "edges", edges, "edge_type")
        for name, relation in edges.items():
            _require_listed(etype_from_text(name)[::2], name, nodes, "node_type")
            if name not in said["edges"]:
                raise DGLError(f'"edges" gives no files for {name!r}.')
            formats = ("csv", "numpy", "parquet")
            ends = _chunks(said["edges"][name], f"the edges {name!r}", formats, path.parent)
            edges[name] = relation._replace(ends=ends)
    except (OSError, ValueError, RecursionError, DGLError) as error:
        raise DGLError(f"Cannot read {path}: {error}") from None
    return nodes, edges


def _require_listed(names: Any, owner: str, known: Any, key: str) -> None:
    for name in names:
        if name not in known:
            raise DGLError(f'"{owner}" names {name!r}, which "{key}" does not list.')


def _types(said: Any, side: str, folder: Path) -> dict[str, _Type]:
    names = field(said, key := f"{side}_type", list)
    if not names or not all(isinstance(x, str) for x in names) or len({*names}) < len(names):
        raise DGLError(f'"{key}" must list one name or more, each once, not {str(names)[:80]}.')
    data = field(said, f"{side}_data", dict) if said.get(f"{side}_data") else {}
    _require_listed(data, f"{side}_data", names, key)
    types = {}
    for name, count in zip(names, _counts(said, side, len(names)), strict=True):
        features = {
            feature: _chunks(entry, f"{feature!r} of {name!r}", ("numpy", "parquet"), folder)
            for feature, entry in (field(data, name, dict) if name in data else {}).items()
        }
        types[name] = _Type(name, count, features)
    return types


def _counts(said: dict[str, Any], side: str, num_types: int) -> list[int]:
    """Return each type's size. DGL's tools write either key, or both."""
    per_type, per_chunk = f"num_{side}s_per_type", f"num_{side}s_per_chunk"
    found = []
    for key in filter(said.__contains__, (per_type, per_chunk)):
        lists = [[x] if key == per_type else x for x in field(said, key, list)]
        if len(lists) != num_types or not all(map(_are_counts, lists)):
            each = "a count" if key == per_type else "a list of counts"
            raise DGLError(
                f'"{key}" must hold {each} for each of the {num_types} in "{side}_type", '
                f"not {str(said[key])[:80]}."
            )
        found.append([*map(sum, lists)])
    if not found:
        raise DGLError(f'it has neither "{per_type}" nor "{per_chunk}".')
    if found[0] != found[-1]:
        raise DGLError(f'"{per_type}" is {found[0]}, but "{per_chunk}" adds up to {found[-1]}.')
    return found[0]


def _are_counts(values: Any) -> bool:
    return isinstance(values, list) and all(type(x) is int and 0 <= x < 1 << 62 for x in values)


def _chunks(entry: Any, title: str, formats: Sequence[str], folder: Path) -> _Chunks:
    try:
        options, names = dict(field(entry, "format", dict)), field(entry, "data", list)
        if (name := options.pop("name", None)) not in formats:
            raise DGLError(f"the format must be one of {', '.join(formats)}, not {name!r}.")
        delimiter = options.pop("delimiter", " ") if name == "csv" else ""
        if options:
            raise DGLError(f"the format {name} has no option {next(iter(options))!r}.")
        if name == "csv" and not (isinstance(delimiter, str) and len(delimiter.encode()) == 1):
            raise DGLError(f'"delimiter" must be one ASCII character, not {delimiter!r}.')
        for file in names:
            if not isinstance(file, str):
                raise DGLError(f'"data" must list paths, not {str(file)[:80]}.')
            if not (folder / file).is_file():
                raise DGLError(f"there is no file {folder / file}.")
    except DGLError as error:
        raise DGLError(f"for {title}, {error}") from None
    return _Chunks(title, name, [folder / file for file in names], delimiter)


def _nodes(kind: _Type, label: str | None, progress: Progress) -> Nodes:
    columns = _columns(kind, progress)
    if label in columns:
        columns[label] = _classes(columns[label])
        masks = {key: columns[key] for key in _MASKS if key in columns and key != label}
        if "train_mask" in masks and "split" not in columns:
            # Training would take the masks for inputs, and draw a split of its own.
            columns = {key: column for key, column in columns.items() if key not in masks}
            columns["split"] = _split(masks, kind.count)
    return Nodes(pa.array(np.arange(kind.count)), columns)


def _edges(kind: _Type, nodes: dict[str, _Type], progress: Progress) -> Edges:
    chunks, sides = kind.ends, [nodes[ntype] for ntype in etype_from_text(kind.name)[::2]]
    assert chunks is not None

    def ends() -> Iterator[Sequence[np.ndarray]]:
        total = 0
        for path in chunks.paths:
            start = 0
            for pairs in _pieces(chunks, path):
                yield _checked_ends(pairs, sides, path, start)
                start += len(pairs)
            total += start
        _require_rows(chunks, total, kind.count)

    return Edges(kind.count, ends, _columns(kind, progress))


def _checked_ends(
    pairs: np.ndarray, sides: list[_Type], path: Path, start: int
) -> list[np.ndarray]:
    if pairs.shape[1:] != (2,) or pairs.dtype.kind not in "iu":
        raise DGLError(
            f"{path} must hold two integers in each row, a source and a destination, but its "
            f"rows are {pairs.dtype} of shape {pairs.shape[1:]}."
        )
    for ids, side in zip(pairs.T, sides, strict=True):
        if int(ids.min()) < 0 or int(ids.max()) >= side.count:
            at = int(np.argmax((ids < 0) | (ids.astype(np.uint64) >= side.count)))
            raise DGLError(
                f"{path}, edge {start + at + 1:,}: there is no node {ids[at]} among the "
                f"{side.count:,} of {side.name!r}, whose ids count from 0."
            )
    return [np.array(ids, np.int64) for ids in pairs.T]


def _require_rows(chunks: _Chunks, found: int, wanted: int) -> None:
    if found != wanted:
        raise DGLError(
            f"The {len(chunks.paths)} file(s) of {chunks.title} have {found:,} rows, but the "
            f"metadata counts {wanted:,}."
        )


def _columns(kind: _Type, progress: Progress) -> dict[str, Any]:
    return {key: _Feature(chunks, kind.count, progress) for key, chunks in kind.features.items()}


class _Feature:
    """The ``count`` rows of a feature, which stay in their files until they are written."""

    categories = None

    def __init__(self, chunks: _Chunks, count: int, progress: Progress) -> None:
        self.chunks, self._count, self._progress = chunks, count, progress
        counts = [_count_rows(chunks, path) for path in chunks.paths]
        _require_rows(chunks, sum(counts), count)
        self._scheme = None
        if count:
            first = next(piece for path in chunks.paths for piece in _pieces(chunks, path))
            self._scheme = Scheme(first.shape[1:], torch.from_numpy(first).dtype)
        is_boolean = self._scheme is not None and self._scheme.dtype == torch.bool
        is_vector = self._scheme is not None and bool(self._scheme.shape)
        self.kind = "vector" if is_vector else "boolean" if is_boolean else "number"

    def finish(self) -> Scheme | None:
        return self._scheme

    def pieces(self) -> Iterator[Tensor]:
        done = 0
        for path in self.chunks.paths:
            for rows in map(torch.from_numpy, _pieces(self.chunks, path)):
                assert self._scheme is not None
                shape, dtype = self._scheme
                if (rows.shape[1:], rows.dtype) != (shape, dtype):
                    raise DGLError(
                        f"{path} has rows of {rows.dtype} and shape {tuple(rows.shape[1:])}, but "
                        f"{self.chunks.title} began with {dtype} and {shape}."
                    )
                self._progress(f"Reading {self.chunks.title}", done / self._count)
                yield rows
                done += len(rows)


class _Codes(NamedTuple):
    """A column of ``codes`` (N,) that stand for ``categories`` (C,), or with -1 for a gap."""

    kind: str
    codes: np.ndarray
    categories: pa.Array

    def finish(self) -> Scheme:
        return Scheme((), torch.int64)

    def pieces(self) -> Iterator[Tensor]:
        yield torch.from_numpy(self.codes)


def _one_value_each(feature: _Feature) -> np.ndarray:
    if (scheme := feature.finish()) is not None and math.prod(scheme.shape) != 1:
        raise DGLError(
            f"--label needs one value for each node in {feature.chunks.title}, whose rows have "
            f"the shape {scheme.shape}. Give that option to `khop train` instead."
        )
    return np.concatenate([np.empty(0), *(rows.numpy().ravel() for rows in feature.pieces())])


def _classes(feature: _Feature) -> _Codes:
    """Keep each class's number as its code. NaN and negative numbers mark nodes without one."""
    values = _one_value_each(feature)
    values[~(values >= 0)] = -1
    if len(odd := values[(values != values.round()) | (values >= _MOST_CLASSES)]):
        raise DGLError(
            f"--label needs the numbers of classes, but {feature.chunks.title} holds {odd[0]:g}. "
            "To predict an amount, give that option to `khop train` instead."
        )
    codes = values.astype(np.int64)
    return _Codes("label", codes, pa.array(np.arange(codes.max(initial=-1) + 1)))


def _split(masks: dict[str, _Feature], count: int) -> _Codes:
    names, codes = sorted({_MASKS[key] for key in masks}), np.full(count, -1, np.int64)
    for key, mask in masks.items():
        is_member = _one_value_each(mask) != 0
        if len(twice := np.flatnonzero(is_member & (codes >= 0))):
            raise DGLError(
                f"The node {twice[0]} is in {mask.chunks.title} and in another mask, so the masks "
                "make no split. Give --label to `khop train` instead."
            )
        codes[is_member] = names.index(_MASKS[key])
    return _Codes("category", codes, pa.array(names, pa.large_string()))


@contextlib.contextmanager
def _reading(chunks: _Chunks, path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, TypeError, pa.ArrowException) as error:
        form = f"two ids to a line, joined by {chunks.delimiter!r}"
        form = form if chunks.format == "csv" else chunks.format
        raise DGLError(f"Cannot read {path} as {form}: {str(error)[:300]}") from None


def _count_rows(chunks: _Chunks, path: Path) -> int:
    with _reading(chunks, path):
        if chunks.format == "numpy":
            return ArrayColumn(path).count
        return pa.parquet.read_metadata(path).num_rows


def _pieces(chunks: _Chunks, path: Path) -> Iterator[np.ndarray]:
    """Yield the rows (K, ...) of one file, in pieces of a bounded size that are not empty."""
    with _reading(chunks, path):
        if chunks.format == "numpy":
            yield from (piece.numpy() for piece in ArrayColumn(path).pieces())
        elif chunks.format == "parquet":
            yield from _parquet_pieces(path)
        elif path.stat().st_size:
            yield from _csv_pieces(path, chunks.delimiter)


def _csv_pieces(path: Path, delimiter: str) -> Iterator[np.ndarray]:
    names = ["source", "destination"]
    # With threads, Arrow's errors do not name the row.
    reading = pa.csv.ReadOptions(use_threads=False, block_size=_CSV_BLOCK_BYTES, column_names=names)
    parsing = pa.csv.ParseOptions(delimiter=delimiter)
    integers = pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.int64()), null_values=[])
    with pa.csv.open_csv(path, reading, parsing, integers) as batches:
        yield from (_side_by_side(batch.columns) for batch in batches if len(batch))


def _parquet_pieces(path: Path) -> Iterator[np.ndarray]:
    part = ParquetPart(lambda: path.open("rb"))
    # DGL notes the array's shape, since a table has two dimensions.
    noted = (pa.parquet.read_schema(path).metadata or {}).get(b"shape")
    shape = [int(size) for size in re.findall(rb"\d+", noted or b"")]
    for batch in part.batches():
        cells = [x for place, x in enumerate(batch.columns) if place not in part.row_labels]
        rows = _side_by_side(cells)
        if noted and (shape[:1] != [part.count] or math.prod(shape[1:]) != rows[0].size):
            raise ValueError(f"it notes the shape {tuple(shape)}, which its table does not have.")
        yield rows.reshape(len(rows), *shape[1:]) if noted else rows


def _side_by_side(columns: list[Any]) -> np.ndarray:
    """Return columns of numbers (K,) as an array (K, C), or the one column of lists as (K, ...)."""
    arrays = [*map(_numbers, columns)]
    if len(arrays) > 1 and any(array.ndim > 1 for array in arrays):
        raise ValueError("a column of lists must be the only one.")
    return arrays[0].copy() if arrays and arrays[0].ndim > 1 else np.stack(arrays, 1)


def _numbers(cells: Any) -> np.ndarray:
    kind = cells.type
    if cells.null_count and not pa.types.is_floating(kind):
        raise ValueError(f"a column of {kind} has empty cells.")
    if isinstance(cells, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        lengths = pc.list_value_length(cells).unique().to_pylist()
        if len(lengths) > 1:
            raise ValueError(f"its lists have {lengths[0]} and {lengths[1]} values.")
        values = _numbers(cells.flatten())
        return values.reshape(len(cells), sum(lengths), *values.shape[1:])
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)):
        raise ValueError(f"a column holds {kind}, not numbers.")
    return cells.to_numpy(zero_copy_only=False)
