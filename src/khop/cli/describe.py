"""Say in a few lines what a graph, a folder of parts or a loaded value holds."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from khop.core import DGLGraph
from khop.partition.folder import Folder
from khop.tables import GraphFolder
from khop.tables.cells import MISSING_TIME
from khop.tables.kinds import Kinds, read_kinds
from khop.training.report import listed

_MOST_ENTRIES, _DEEPEST = 10, 3


def describe_partition(config: Path) -> Iterator[str]:
    """Describe a graph folder or a partition, khop's or DGL's."""
    folder = Folder(config)
    layout, kinds = folder.layout, read_kinds(folder)
    stored = GraphFolder(config.parent) if kinds else None
    if layout.num_parts > 1:
        here = sum(map(folder.has, range(layout.num_parts)))
        yield f"{layout.num_parts} parts, of which {here} are on this host"
    if kinds and stored and kinds.is_database:
        yield from _database(stored, kinds)
        return
    for of_edges, types in ((False, layout.schema.ntypes), (True, layout.schema.etypes)):
        for type_id, entity in enumerate(layout.entities(of_edges)):
            columns = [_array(name, *scheme) for name, scheme in entity.features.items()]
            if kinds and stored:
                own = (kinds.edges if of_edges else kinds.nodes)[type_id]
                columns = [_column(stored, of_edges, type_id, *entry) for entry in own.items()]
            name = types[type_id] if len(types) > 1 else None
            yield _entity(entity.total, of_edges, name, columns)


def _database(stored: GraphFolder, kinds: Kinds) -> Iterator[str]:
    """Draw each table with its links below it."""
    layout = stored._layout
    rows = sum(entity.total for entity in layout.nodes)
    yield f"{len(layout.nodes)} table(s) with {rows:,} rows and {len(layout.edges)} link(s)"
    for type_id, name in enumerate(layout.schema.ntypes):
        count, time = layout.nodes[type_id].total, kinds.times.get(name)
        key = f"key {kinds.keys[name]}" if name in kinds.keys else "no key"
        dated = f"time {time}{_span(stored._folder, type_id, time)}" if time else "no time"
        yield f"{name}: {count:,} rows, {key}, {dated}"
        for (source, link, target), edges in zip(layout.schema.etypes, layout.edges, strict=True):
            if source == name:
                lacking = f" ({count - edges.total:,} rows without)" if edges.total < count else ""
                yield f"  |-- {link} --> {target}{lacking}"
        own = kinds.nodes[type_id].items()
        columns = [_column(stored, False, type_id, *entry) for entry in own if entry[0] != time]
        yield f"  `-- {listed(columns, 30) if columns else 'no other columns'}"


def _span(folder: Folder, type_id: int, time: str) -> str:
    """Say from when to when the rows on this host are, and how many have no time."""
    ends, undated = [], 0
    for part in filter(folder.has, range(folder.layout.num_parts)):
        times = folder.features(part, False, type_id)[time].numpy()
        known = times[times != MISSING_TIME]
        undated += len(times) - len(known)
        ends += [known.min(), known.max()] if len(known) else []
    days = np.sort(np.array(ends, "datetime64[us]")).astype("datetime64[D]")
    span = f" from {days[0]} to {days[-1]}" if ends else ""
    return span + (f" ({undated:,} rows without)" if undated else "")


def describe_value(value: Any, depth: int = 0) -> Iterator[str]:
    """Describe graphs and arrays, also inside containers."""
    if isinstance(value, DGLGraph):
        yield from _graph(value)
    elif hasattr(value, "shape"):
        yield _array("array", value.shape, value.dtype)
    elif isinstance(value, Mapping | list | tuple) and depth < _DEEPEST:
        yield f"{type(value).__name__} of {len(value):,}"
        entries = value.items() if isinstance(value, Mapping) else enumerate(value)
        for (key, entry), _ in zip(entries, range(_MOST_ENTRIES >> depth), strict=False):
            yield "  " + f"{_short(key)}: " + "; ".join(describe_value(entry, depth + 1))
    else:
        yield _short(value)


def _short(value: Any) -> str:
    is_plain = isinstance(value, str | float | None) or (type(value) is int and abs(value) < 2**64)
    return f"{value!s:.80}" if is_plain else type(value).__name__


def _graph(g: DGLGraph) -> Iterator[str]:
    for of_edges, types in ((False, g.ntypes), (True, g.canonical_etypes)):
        for name in types:
            data = (g.edges if of_edges else g.nodes)[name].data
            columns = [_array(key, rows.shape[1:], rows.dtype) for key, rows in data.items()]
            count = g.num_edges(name) if of_edges else g.num_nodes(str(name))
            yield _entity(count, of_edges, name if len(types) > 1 else None, columns)


def _entity(count: int, of_edges: bool, name: Any, columns: list[str]) -> str:
    what = f"{count:,} {'edges' if of_edges else 'nodes'}" + (f" of {name}" if name else "")
    return f"{what} with {listed(columns, 30)}" if columns else what


def _array(name: str, shape: Any, dtype: Any) -> str:
    size = f" {list(shape)}" if shape else ""
    return f"{name} ({str(dtype).removeprefix('torch.')}{size})"


def _column(stored: GraphFolder, of_edges: bool, type_id: int, name: str, kind: str) -> str:
    if kind in ("category", "label", "relation", "set"):
        return f"{name} ({kind}, {len(stored._categories(of_edges, type_id, name)):,} values)"
    shape = stored._layout.entities(of_edges)[type_id].features[name].shape
    return _array(name, shape, kind)
