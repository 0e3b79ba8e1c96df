"""What an import learnt beyond the arrays: each column's kind, and a digest of all it wrote."""

import hashlib
import json
import os
from pathlib import Path
from typing import NamedTuple

from khop.errors import DGLError
from khop.partition.folder import Folder
from khop.partition.layout import field

_FILE = "kinds.json"
# A plain graph keeps the first version, which every khop reads.
_GRAPH_VERSION, _DATABASE_VERSION = 1, 2


class Kinds(NamedTuple):
    """The kinds of the features by name, for each node type and each relation.

    A partition keeps its graph's ``digest``, so that tells whether two folders hold one graph.

    Attributes:
        times: For each dated table of a database, the feature that holds its rows' times.
        keys: For each table with a key, the column that its ids came from.
        from_schema: Whether a schema described the tables, even one with no key and no time.
    """

    nodes: list[dict[str, str]]
    edges: list[dict[str, str]]
    digest: str
    times: dict[str, str] = {}  # noqa: RUF012
    keys: dict[str, str] = {}  # noqa: RUF012
    from_schema: bool = False

    @property
    def is_database(self) -> bool:
        """Whether the nodes are the rows of tables, and the edges their links."""
        return self.from_schema or bool(self.times or self.keys)


def digest_of(part: Path, kinds: Kinds) -> str:
    """Hash the arrays, ids and names in the folder of a part, and a database's times and keys."""
    import pooch

    digest = hashlib.sha256()
    for path in sorted(part.glob("*/*")):
        digest.update(bytes.fromhex(pooch.file_hash(path, "sha256")))
    if kinds.is_database:
        digest.update(json.dumps([kinds.times, kinds.keys], sort_keys=True).encode())
    return digest.hexdigest()[:32]


def write_kinds(part_graph: Path, kinds: Kinds) -> None:
    """Store the kinds beside a part's edges."""
    stored = {"nodes": kinds.nodes, "edges": kinds.edges, "digest": kinds.digest}
    roles = {"times": kinds.times, "keys": kinds.keys} if kinds.is_database else {}
    version = _DATABASE_VERSION if kinds.is_database else _GRAPH_VERSION
    with (part_graph / _FILE).open("x", encoding="utf-8") as file:
        json.dump({"format_version": version, **stored, **roles}, file, indent=2)
        file.flush()
        os.fsync(file.fileno())


def read_kinds(folder: Folder) -> Kinds | None:
    """Return the kinds from any part on this host, or ``None`` if no import wrote any."""
    layout = folder.layout
    path = folder.path(next(filter(folder.has, range(layout.num_parts)), 0), "part_graph") / _FILE
    if not path.exists():
        return None
    try:
        stored = json.loads(path.read_bytes())
        version = field(stored, "format_version", int)
        if version not in (_GRAPH_VERSION, _DATABASE_VERSION):
            raise DGLError(
                f"its format version is {version}, not {_GRAPH_VERSION} or {_DATABASE_VERSION}."
            )
        nodes, edges = (
            [
                {key: field(kinds, key, str) for key in entity.features}
                for kinds, entity in zip(field(stored, side, list), entities, strict=True)
            ]
            for side, entities in (("nodes", layout.nodes), ("edges", layout.edges))
        )
        kinds = Kinds(nodes, edges, field(stored, "digest", str))
        if version == _GRAPH_VERSION:
            return kinds
        times, keys = (
            {ntype: field(stored[role], ntype, str) for ntype in field(stored, role, dict)}
            for role in ("times", "keys")
        )
        for ntype, name in times.items():
            if nodes[layout.schema.ntype_id(ntype)].get(name) != "time":
                raise DGLError(f"{ntype!r} has no times named {name!r}.")
        return kinds._replace(times=times, keys=keys, from_schema=True)
    except (OSError, ValueError, RecursionError, DGLError) as error:
        raise DGLError(f"Cannot read {path}: {error}") from None
