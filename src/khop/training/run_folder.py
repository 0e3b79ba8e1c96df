"""The folder of a run. ``docs/command-line.md`` gives its format."""

import contextlib
import dataclasses
import json
import math
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet
import safetensors.torch
from torch import Tensor

from khop.errors import DGLError
from khop.io.claims import claimed
from khop.io.files import replacing
from khop.partition.layout import field
from khop.training.encoder import Encoder
from khop.training.labels import label_from_json
from khop.training.options import Options
from khop.training.plan import Plan, Relations
from khop.training.source import Source
from khop.training.summaries import Summary

MANIFEST, METRICS, PLOT, REPORT = "run.json", "metrics.json", "curves.png", "report.html"
WEIGHTS, TREES, NODES = "weights.safetensors", "trees.safetensors", "nodes.safetensors"
EMBEDDINGS = "node_embeddings"
_ENCODERS, _IDS, _CHECKPOINT = "encoders.json", "ids", "checkpoint"
_SETTINGS, _SPLITS = "baselines.json", "splits.parquet"
_RESULTS = (METRICS, PLOT, REPORT)
_LEARNT = (WEIGHTS, TREES, NODES, _IDS, _CHECKPOINT, _SETTINGS, _SPLITS)
_VERSION = 2


class RunFolder:
    """Reads and writes a run's files, each atomically. A run is finished once it has metrics."""

    def __init__(self, path: Path) -> None:
        self.path, self.checkpoint = path, path / _CHECKPOINT

    def exists(self) -> bool:
        """Say whether the folder holds a run."""
        return (self.path / MANIFEST).exists()

    def has(self, name: str) -> bool:
        """Say whether one of the run's files is there."""
        return (self.path / name).exists()

    def claimed(self) -> contextlib.AbstractContextManager[bool]:
        """Keep other runs out of the folder, for the length of a ``with`` block."""
        if not self.exists():
            self.check_free()
        return claimed(self.path / MANIFEST)

    def check_free(self) -> None:
        """Raise if the folder, which holds no run, has files that one would replace."""
        if self.path.exists() and not self.path.is_dir():
            raise DGLError(f"{self.path} is a file, but a run needs a folder.")
        for name in (*_RESULTS, *_LEARNT):
            if self.has(name):
                raise DGLError(f"{self.path / name} is not from a run. Choose another --out.")

    def begin(self, plan: Plan, is_fresh: bool) -> None:
        """Mark the run as unfinished, and if ``is_fresh`` drop all that it has learnt."""
        for name in (*_RESULTS, *(_LEARNT if is_fresh else ())):
            if (self.path / name).is_dir():
                shutil.rmtree(self.path / name)
            (self.path / name).unlink(missing_ok=True)
        graph, here = plan.graph.resolve(), self.path.resolve()
        # Relative, so that the two can move together. Windows has no path between drives.
        path = Path(os.path.relpath(graph, here)) if graph.drive == here.drive else graph
        encoders = [{**_fields(x), "columns": [*map(_fields, x.columns)]} for x in plan.encoders]
        self._write_json(_ENCODERS, {"encoders": encoders}, None)
        manifest = {name: value for name, value in _fields(plan).items() if name != "encoders"}
        manifest |= {"graph": path.as_posix(), "options": _fields(plan.options)}
        manifest["database"] = plan.database and _fields(plan.database)
        self._write_json(MANIFEST, manifest | {"label": plan.label and plan.label.to_json()})

    def plan(self) -> Plan:
        """Read what ``begin`` wrote. A plan of version 1 has no encoders; see ``first_format``."""
        if not self.exists():
            raise DGLError(f"{self.path} is not a run: it has no {MANIFEST}.")
        with self._reading(MANIFEST) as path:
            stored = json.loads(path.read_bytes())
            if (version := field(stored, "format_version", int)) not in (1, _VERSION):
                raise DGLError(f"its format version is {version}, not 1 or {_VERSION}.")
            del stored["format_version"]
            stored["graph"] = (self.path / field(stored, "graph", str)).resolve()
            stored["options"] = Options(**field(stored, "options", dict))
            if version == 1:
                stored["first_columns"] = stored.pop("columns")
                return Plan(**stored, layer=stored["options"].model)
            stored["label"] = stored["label"] and label_from_json(stored["label"])
            stored["database"] = stored["database"] and Relations(**stored["database"])
            stored["summaries"] = [Summary(*summary) for summary in stored["summaries"]]
        with self._reading(_ENCODERS) as path:
            encoders = field(json.loads(path.read_bytes()), "encoders", list)
            return Plan(**stored, encoders=[Encoder.from_json(encoder) for encoder in encoders])

    def write_tensors(self, name: str, tensors: dict[str, Tensor]) -> None:
        """Store ``WEIGHTS``, ``TREES`` or ``NODES``."""
        with replacing(self.path / name) as file:
            file.write(safetensors.torch.save(tensors, {"format_version": str(_VERSION)}))

    def tensors(self, name: str) -> dict[str, Tensor]:
        """Read what ``write_tensors`` stored."""
        if not self.has(name):
            raise DGLError(f"{self.path} has no {name} yet. Go on with --resume.")
        with self._reading(name) as path:
            return safetensors.torch.load_file(path)

    def write_ids(self, source: Source) -> None:
        """Store the ids and the table's rows of this rank's nodes."""
        (self.path / _IDS).mkdir(exist_ok=True)
        for part in source.own_parts:
            rows = source.rows[source.bounds[part] : source.bounds[part + 1]].numpy()
            table = pa.table({"row": rows, "id": source.stored.node_ids(part=part)})
            with replacing(self.path / _IDS / f"{part}.parquet") as file:
                pa.parquet.write_table(table, file)

    def ids(self) -> pa.Array:
        """Return the ids (N,) of the nodes that the run was trained on, in their table's order."""
        with self._reading(_IDS) as path:
            parts = [pa.parquet.read_table(file) for file in path.glob("*.parquet")]
            return pa.concat_tables(parts).sort_by("row")["id"].combine_chunks()

    def write_settings(self, settings: dict[str, Any]) -> None:
        """Store the setting of each of the link task's baselines."""
        self._write_json(_SETTINGS, {"settings": settings})

    def settings(self) -> dict[str, Any]:
        """Read what ``write_settings`` stored."""
        with self._reading(_SETTINGS) as path:
            return dict(field(json.loads(path.read_bytes()), "settings", dict))

    def write_splits(self, table: pa.Table) -> None:
        """Store the id, the time and the split of a database's targets."""
        with replacing(self.path / _SPLITS) as file:
            pa.parquet.write_table(table, file)

    def splits(self) -> pa.Table:
        """Read what ``write_splits`` stored."""
        with self._reading(_SPLITS) as path:
            return pa.parquet.read_table(path, columns=["id", "time", "split"])

    def places_of(self, source: Source) -> Tensor:
        """With all ranks, return each node's place (N,) in the run's tables, or -1 if it is new."""
        is_own = self.plan().digest == source.digest
        return source.rows if is_own else source.places_among(self.ids())

    def finish(self, metrics: dict[str, Any]) -> None:
        """Store the results. A score that is undefined becomes null."""
        self._write_json(METRICS, _without_nan(metrics))

    def metrics(self) -> dict[str, Any] | None:
        """Read the results, or return ``None`` if the run is unfinished."""
        if not self.has(METRICS):
            return None
        with self._reading(METRICS) as path:
            return dict(json.loads(path.read_bytes()))

    @contextlib.contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        faults = (ValueError, TypeError, KeyError, RecursionError, OSError, DGLError)
        try:
            yield self.path / name
        except (*faults, safetensors.SafetensorError) as error:
            raise DGLError(f"Cannot read {self.path / name}: {error}") from None

    def _write_json(self, name: str, value: dict[str, Any], indent: int | None = 2) -> None:
        with replacing(self.path / name) as file:
            file.write(
                json.dumps({"format_version": _VERSION, **value}, indent=indent).encode() + b"\n"
            )


def _fields(record: Any) -> dict[str, Any]:
    return {entry.name: getattr(record, entry.name) for entry in dataclasses.fields(record)}


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nan(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
