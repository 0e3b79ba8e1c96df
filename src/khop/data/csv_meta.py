"""Read the ``meta.yaml`` that lists the files of a ``CSVDataset``."""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

from khop.errors import DGLError, DGLWarning
from khop.io.yaml_files import refuse_repeated_keys

_NEEDED = object()
_FILE = {"file_name": _NEEDED, "graph_id_field": "graph_id"}
_NODES = {**_FILE, "ntype": "_V", "node_id_field": "node_id"}
_EDGES = {**_FILE, "etype": ["_V", "_E", "_V"], "src_id_field": "src_id", "dst_id_field": "dst_id"}
_TOP = {
    "version": "1.0.0",
    "dataset_name": _NEEDED,
    "separator": None,
    "node_data": _NEEDED,
    "edge_data": _NEEDED,
    "graph_data": None,
}
_NOT_TEXT = ("node_data", "edge_data", "graph_data", "etype")


class Meta(NamedTuple):
    """The checked contents, with defaults filled in. Files are listed by their type."""

    name: str
    separator: str | None
    nodes: dict[str, dict[str, Any]]
    edges: dict[tuple[str, str, str], dict[str, Any]]
    graphs: dict[str, Any] | None

    def file_names(self) -> list[str]:
        """Return the name of each table."""
        entries = (*self.nodes.values(), *self.edges.values(), self.graphs)
        return [entry["file_name"] for entry in entries if entry]


def read_meta(path: Path) -> Meta:
    """Return the contents of a ``meta.yaml``."""
    import yaml

    try:
        text = path.read_bytes()
        refuse_repeated_keys(yaml.compose(text, yaml.SafeLoader))
        return _checked(_entry(yaml.safe_load(text), _TOP, "the file"))
    except (OSError, ValueError, RecursionError, yaml.YAMLError, DGLError) as error:
        raise DGLError(f"Cannot read {path}: {error}") from None


def _checked(top: dict[str, Any]) -> Meta:
    if top["version"] != _TOP["version"]:
        raise DGLError(f'"version" must be {_TOP["version"]}, not {top["version"]!r}.')
    nodes = _by_type(top["node_data"], _NODES, "node_data", "ntype")
    edges = _by_type(top["edge_data"], _EDGES, "edge_data", "etype")
    for etype in edges:
        if not {etype[0], etype[2]} <= nodes.keys():
            raise DGLError(f"the relation {etype} joins types other than {list(nodes)}.")
    graphs = None if top["graph_data"] is None else _entry(top["graph_data"], _FILE, "graph_data")
    separator = {r"\s+": "whitespace", r"\t": "\t"}.get(top["separator"], top["separator"])
    return Meta(top["dataset_name"], separator, nodes, edges, graphs)


def _by_type(entries: Any, fields: dict[str, Any], where: str, key: str) -> dict[Any, Any]:
    if not isinstance(entries, list) or not entries:
        raise DGLError(f'"{where}" must be a list of files, each after a dash.')
    found = {}
    for entry in (_entry(entry, fields, where) for entry in entries):
        name = entry[key]
        if key == "etype":
            if not isinstance(name, list) or [type(part) for part in name] != [str] * 3:
                raise DGLError('"etype" must be three names: [source, relation, destination].')
            name = tuple(name)
        if name in found:
            raise DGLError(f'"{where}" has two files of the type {name!r}.')
        found[name] = entry
    return found


def _entry(given: Any, fields: dict[str, Any], where: str) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise DGLError(f"{where} must hold keys and values, such as {list(fields)}.")
    if unknown := [key for key in given if key not in fields]:
        message = f"meta.yaml: {unknown} in {where} mean nothing; the keys are {list(fields)}."
        warnings.warn(message, DGLWarning, stacklevel=2)
    entry = {key: fields[key] if given.get(key) is None else given[key] for key in fields}
    for key, value in entry.items():
        if value is _NEEDED:
            raise DGLError(f'{where} lacks "{key}".')
        if key not in _NOT_TEXT and not isinstance(value, str | None):
            raise DGLError(f'"{key}" must be text, not a {type(value).__name__}; put it in quotes.')
    return entry
