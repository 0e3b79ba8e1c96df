"""What an import learnt beyond the arrays: each column's kind, and a digest of all it wrote."""

import hashlib
import json
import os
from pathlib import Path
from typing import NamedTuple

from khop.errors import DGLError
from khop.partition.folder import Folder
from khop.partition.layout import field

_FILE, _VERSION = "kinds.json", 1


class Kinds(NamedTuple):
    """The kinds of the features by name, for each node type and each relation.

    A partition keeps its graph's ``digest``, so that tells whether two folders hold one graph.
    """

    nodes: list[dict[str, str]]
    edges: list[dict[str, str]]
    digest: str


def digest_of(part: Path) -> str:
    """Hash the arrays, ids and names in the folder of a part."""
    import pooch

    digest = hashlib.sha256()
    for path in sorted(part.glob("*/*")):
        digest.update(bytes.fromhex(pooch.file_hash(path, "sha256")))
    return digest.hexdigest()[:32]


def write_kinds(part_graph: Path, kinds: Kinds) -> None:
    """Store the kinds beside a part's edges."""
    with (part_graph / _FILE).open("x", encoding="utf-8") as file:
        json.dump({"format_version": _VERSION, **kinds._asdict()}, file, indent=2)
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
        if field(stored, "format_version", int) != _VERSION:
            raise DGLError(f"its format version is {stored['format_version']}, not {_VERSION}.")
        nodes, edges = (
            [
                {key: field(kinds, key, str) for key in entity.features}
                for kinds, entity in zip(field(stored, side, list), entities, strict=True)
            ]
            for side, entities in (("nodes", layout.nodes), ("edges", layout.edges))
        )
        return Kinds(nodes, edges, field(stored, "digest", str))
    except (OSError, ValueError, RecursionError, DGLError) as error:
        raise DGLError(f"Cannot read {path}: {error}") from None
