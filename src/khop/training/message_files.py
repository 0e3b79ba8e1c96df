"""Derive the graph of messages, and keep it for later runs and predictions."""

import contextlib
import dataclasses
import hashlib
import itertools
import json
import socket
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

from khop.core.frame import Scheme
from khop.distributed.context import current_job
from khop.io.claims import require_room, writing
from khop.io.scratch import Spool
from khop.partition.arrays import save_array
from khop.partition.folder import FolderWriter
from khop.partition.incident import Incident, incident_edges
from khop.partition.layout import Entity
from khop.training import kept
from khop.training.linking import Linker, Messages
from khop.training.recipe import Recipe
from khop.training.source import Source

NAME, HELD_OUT = "messages", "held_out.npy"
_VERSION = 1


class _Part:
    """A part's messages, which wait in ``scratch`` until the sizes of all parts are known."""

    def __init__(self, scratch: IO[bytes], like: Messages, pieces: Iterable[Messages]) -> None:
        self._scratch, self.num_edges, self._num_held = scratch, 0, 0
        self._senders, self._held_out = Spool(scratch), Spool(scratch)
        self._columns = {name: Spool(scratch) for name in like.edge_columns}
        self._summaries = [Spool(scratch) for _ in like.summaries]
        spools = [self._senders, self._held_out, *self._columns.values(), *self._summaries]
        for piece in pieces:
            arrays = [piece.senders, piece.held_out, *piece.edge_columns.values(), *piece.summaries]
            for spool, values in zip(spools, arrays, strict=True):
                spool.add(values.numpy())
            self.num_edges += len(piece.senders)
            self._num_held += len(piece.held_out)

    def move_to(self, writer: FolderWriter, part: int) -> None:
        def read(spool: Spool) -> Iterator[Tensor]:
            return map(torch.from_numpy, spool)

        files, done = writer.edge_files(part, 0, 0), 0
        files.indptr.append(torch.zeros(1))
        for senders, degrees in zip(read(self._senders), read(self._summaries[0]), strict=True):
            files.sources.append(senders)
            files.indptr.append(degrees[:, 0].cumsum(0) + done)
            done += len(senders)
        for file in files:
            file.finish()
        for name, spool in self._columns.items():
            writer.write_feature(part, True, 0, name, read(spool))
        for place, spool in enumerate(self._summaries):
            writer.write_feature(part, False, 0, str(place), read(spool))
        path = writer.folder(part, "part_graph") / HELD_OUT
        save_array(path, (self._num_held, 3), torch.int64, read(self._held_out))
        self._scratch.close()


class _Ranks:
    """The ranks that share ``source``, or this process alone."""

    def __init__(self, source: Source) -> None:
        self._job = None if source.graph is None else current_job()
        self.is_first = self._job is None or not self._job.rank

    def gather(self, work: Callable[[], Any]) -> list[Any]:
        if self._job is None:
            return [work()]
        return self._job.all_gather("linking", self._job.together("linking", work))

    def first(self, work: Callable[[], Any]) -> Any:
        return self.gather(lambda: work() if self.is_first else None)[0]


def kept_messages(source: Source, recipe: Recipe, spare: Path) -> Path:
    """Return the folder of the messages, which are derived if nobody has done so."""
    ranks, beside = _Ranks(source), (source.path / kept.FOLDER).resolve()
    places = ranks.gather(lambda: [socket.gethostname(), str(beside), source.is_all_here])
    is_common = all(place == [*places[0][:2], True] for place in places)
    digest = hashlib.sha256(json.dumps([_VERSION, source.digest, source.bounds, recipe]).encode())
    digest.update(b"" if len(source.bounds) == 2 else source.rows.numpy().tobytes())
    name = digest.hexdigest()[:24]

    def find() -> tuple[bool, bool]:
        is_beside = is_common and kept.can_keep(beside, name)
        return is_beside, ((beside if is_beside else spare / kept.FOLDER) / name).exists()

    is_beside, exists = ranks.first(find)
    folder = (beside if is_beside else spare / kept.FOLDER) / name
    if not exists:
        _write(source, recipe, folder, ranks)
    return folder


def _write(source: Source, recipe: Recipe, folder: Path, ranks: _Ranks) -> None:
    if recipe.seed is not None:
        _ = source.keys
    linker, nothing = Linker(source, recipe), torch.empty(3, 0, dtype=torch.int64)
    like, home = linker.messages(Incident(0, 0, nothing, nothing)), folder.parent
    parts: dict[int, _Part] = {}

    def derive_own() -> dict[str, int]:
        require_room(home, _bytes_needed(source, like), "the edges in both directions")
        home.mkdir(parents=True, exist_ok=True)
        for part in source.own_parts:
            scratch = stack.enter_context(tempfile.TemporaryFile(dir=home))  # noqa: SIM115
            parts[part] = _Part(scratch, like, _derive(linker, part, home))
        return {str(number): part.num_edges for number, part in parts.items()}

    def write_own() -> None:
        writer.join(root)
        for done, (number, part) in enumerate(parts.items()):
            source.report.progress("Storing the edges in both directions", done / len(parts))
            part.move_to(writer, number)

    with contextlib.ExitStack() as stack:
        found = ranks.gather(writing(home.parent)(derive_own))
        sizes = {int(number): size for own in found for number, size in own.items()}
        bounds = (0, *itertools.accumulate(sizes[part] for part in sorted(sizes)))
        schemes = [
            {str(key): Scheme(tuple(x.shape[1:]), x.dtype) for key, x in columns}
            for columns in (enumerate(like.summaries), like.edge_columns.items())
        ]
        nodes, edges = Entity(source.bounds, schemes[0]), Entity(bounds, schemes[1])
        layout = source.folder.layout
        layout = dataclasses.replace(layout, name=NAME, nodes=(nodes,), edges=(edges,))
        draft = ranks.first(lambda: stack.enter_context(kept.drafted(folder)).name)
        writer = FolderWriter(folder.with_name(draft), layout)
        with contextlib.ExitStack() as opened:
            root = ranks.first(lambda: opened.enter_context(writer).root_name)
            ranks.gather(writing(home.parent)(write_own))
            ranks.first(writer.commit)
        ranks.first(stack.close)


def _bytes_needed(source: Source, like: Messages) -> int:
    """Count two messages for each edge, and the scratch files of one part."""
    layout = source.folder.layout
    of_edge = sum(x.dtype.itemsize for x in (like.senders, *like.edge_columns.values()))
    of_node = sum(x.dtype.itemsize * x.shape[1] for x in like.summaries)
    sizes = [
        2 * of_edge * layout.edges[0].size(part) + of_node * layout.nodes[0].size(part)
        for part in range(layout.num_parts)
    ]
    return sum(sizes) + max(sizes)


def _derive(linker: Linker, part: int, home: Path) -> Iterator[Messages]:
    source = linker.source
    own = list(source.own_parts)

    def progress(done: float) -> None:
        source.report.progress("Linking both directions", (own.index(part) + done) / len(own))

    with tempfile.TemporaryFile(dir=home) as scratch:
        edges = incident_edges(source.folder, part, linker.recipe.reads_columns, scratch, progress)
        yield from map(linker.messages, edges)
