"""The folder of a run. ``docs/command-line.md`` gives its format."""

import contextlib
import dataclasses
import json
import os
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
from torch import Tensor

from khop.errors import DGLError
from khop.io.claims import claimed
from khop.io.files import replacing
from khop.partition.layout import field
from khop.training.columns import Column
from khop.training.options import Options

MANIFEST, METRICS, WEIGHTS, PLOT = "run.json", "metrics.json", "weights.safetensors", "curves.png"
_CHECKPOINT, _SCRATCH = "checkpoint", ".khop-scratch"
_VERSION = 1


class RunPlan(NamedTuple):
    """What a run trains: on which graph, known by its ``digest``, how, and from which inputs."""

    graph: Path
    digest: str
    options: Options
    columns: list[Column]


class RunFolder:
    """Reads and writes a run's files, each atomically. A run is finished once it has metrics."""

    def __init__(self, path: Path) -> None:
        self.path, self.checkpoint, self.scratch = path, path / _CHECKPOINT, path / _SCRATCH

    def exists(self) -> bool:
        """Say whether the folder holds a run."""
        return (self.path / MANIFEST).exists()

    def claimed(self) -> contextlib.AbstractContextManager[bool]:
        """Keep other runs out of the folder, for the length of a ``with`` block."""
        if not self.exists():
            self.check_free()
        return claimed(self.path / MANIFEST)

    def check_free(self) -> None:
        """Raise if the folder, which holds no run, has files that one would replace."""
        if self.path.exists() and not self.path.is_dir():
            raise DGLError(f"{self.path} is a file, but a run needs a folder.")
        for name in (METRICS, WEIGHTS, PLOT, _CHECKPOINT):
            if (self.path / name).exists():
                raise DGLError(f"{self.path / name} is not from a run. Choose another --out.")

    def begin(self, plan: RunPlan, is_fresh: bool) -> None:
        """Mark the run as unfinished, and if ``is_fresh`` drop all that it has learnt."""
        for name in (METRICS, PLOT, WEIGHTS) if is_fresh else (METRICS, PLOT):
            (self.path / name).unlink(missing_ok=True)
        if is_fresh and self.checkpoint.exists():
            shutil.rmtree(self.checkpoint)
        graph, here = plan.graph.resolve(), self.path.resolve()
        # Relative, so that the two can move together. Windows has no path between drives.
        path = Path(os.path.relpath(graph, here)) if graph.drive == here.drive else graph
        manifest = {
            "format_version": _VERSION,
            "graph": path.as_posix(),
            "digest": plan.digest,
            "options": dataclasses.asdict(plan.options),
            "columns": [column._asdict() for column in plan.columns],
        }
        self._write_json(MANIFEST, manifest)

    def plan(self) -> RunPlan:
        """Read what ``begin`` wrote."""
        if not self.exists():
            raise DGLError(f"{self.path} is not a run: it has no {MANIFEST}.")
        try:
            manifest = json.loads((self.path / MANIFEST).read_bytes())
            if (version := field(manifest, "format_version", int)) != _VERSION:
                raise DGLError(f"its format version is {version}, not {_VERSION}.")
            return RunPlan(
                (self.path / field(manifest, "graph", str)).resolve(),
                field(manifest, "digest", str),
                Options(**field(manifest, "options", dict)),
                [Column(**column) for column in field(manifest, "columns", list)],
            )
        except (ValueError, TypeError, RecursionError, DGLError) as error:
            raise DGLError(f"Cannot read {self.path / MANIFEST}: {error}") from None

    def write_weights(self, weights: dict[str, Tensor]) -> None:
        """Store the weights of the best epoch so far."""
        with replacing(self.path / WEIGHTS) as file:
            file.write(safetensors.torch.save(weights, {"format_version": str(_VERSION)}))

    def weights(self) -> dict[str, Tensor]:
        """Read what ``write_weights`` stored."""
        if not (self.path / WEIGHTS).exists():
            raise DGLError(f"{self.path} has not finished an epoch. Go on with --resume.")
        try:
            return safetensors.torch.load_file(self.path / WEIGHTS)
        except safetensors.SafetensorError as error:
            raise DGLError(f"Cannot read {self.path / WEIGHTS}: {error}") from None

    def finish(self, metrics: dict[str, Any]) -> None:
        """Store the results."""
        self._write_json(METRICS, {"format_version": _VERSION, **metrics})

    def metrics(self) -> dict[str, Any] | None:
        """Read the results, or return ``None`` if the run is unfinished."""
        try:
            return dict(json.loads((self.path / METRICS).read_bytes()))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError, RecursionError) as error:
            raise DGLError(f"Cannot read {self.path / METRICS}: {error}") from None

    def _write_json(self, name: str, value: dict[str, Any]) -> None:
        with replacing(self.path / name) as file:
            file.write(json.dumps(value, indent=2).encode() + b"\n")
