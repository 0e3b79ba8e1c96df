"""Turn a data set's folder into the form that loads quickly, in its subfolder "preprocessed"."""

import contextlib
import json
import os
import warnings
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

import torch
import yaml

from khop.errors import DGLError
from khop.graphbolt import metadata
from khop.graphbolt.arrays import numpy_save_aligned
from khop.graphbolt.data_files import read_array
from khop.graphbolt.errors import AbsentError, GBWarning
from khop.graphbolt.raw_graph import build_graph
from khop.io.claims import draft_of
from khop.io.files import PathLike, replacing
from khop.structure import as_ids
from khop.structure.ids import INT32_MAX

_VERSION = 1
_OUTPUT, _METADATA, _MANIFEST = "preprocessed", "metadata.yaml", "manifest.json"
_GRAPH = "fused_csc_sampling_graph.pt"


def preprocess_ondisk_dataset(
    dataset_dir: PathLike,
    include_original_edge_id: bool = False,
    force_preprocess: bool | None = None,
    auto_cast_to_optimal_dtype: bool = True,
) -> str:
    """Preprocess a folder as ``OnDiskDataset`` does, and return the path of the new metadata."""
    folder = Path(dataset_dir)
    if not folder.exists():
        raise AbsentError(f"Invalid dataset path: {dataset_dir}")
    if not folder.is_dir():
        raise AbsentError(f"The dataset must be a directory. But got {dataset_dir}")
    options = [bool(include_original_edge_id), bool(auto_cast_to_optimal_dtype)]
    output = folder / _OUTPUT

    def is_done() -> bool:
        is_kept = (output / _METADATA).exists() and not force_preprocess
        if is_kept and _is_usable(folder, options, force_preprocess is None):
            print("The dataset is already preprocessed.")
            return True
        return False

    with contextlib.ExitStack() as stack:
        # First without a claim, which a read-only folder cannot give.
        if is_done():
            return str(output / _METADATA)
        with _naming(output):
            # All ranks of a job open a data set at once.
            scratch = stack.enter_context(draft_of(output))
        if is_done():
            return str(output / _METADATA)
        if (output / _METADATA).exists():
            print(
                "The on-disk dataset is re-preprocessing, so the existing preprocessed dataset "
                "has been removed."
            )
        if not (folder / _METADATA).exists():
            raise AbsentError(f"{folder / _METADATA} does not exist.")
        print("Start to preprocess the on-disk dataset.")
        with _naming(output):
            (scratch / "new").mkdir(parents=True)
            _write(folder, scratch / "new", options)
            if os.path.lexists(output):
                output.rename(scratch / "old")
            (scratch / "new").rename(output)
    print("Finish preprocessing the on-disk dataset.")
    return str(output / _METADATA)


@contextlib.contextmanager
def _naming(output: Path) -> Iterator[None]:
    try:
        yield
    except DGLError:
        raise  # That of a missing source is an OSError too.
    except OSError as error:
        raise DGLError(f"Cannot write {output}: {error}") from None


def _is_usable(folder: Path, options: list[bool], must_be_current: bool) -> bool:
    must_be_current = must_be_current and (folder / _METADATA).exists()
    path = folder / _OUTPUT / _MANIFEST
    try:
        manifest = json.loads(path.read_bytes())
        version, sources = manifest["version"], dict(manifest.get("sources", {}))
    except (OSError, ValueError, LookupError, TypeError):
        # Written by DGL, or by hand.
        return not must_be_current
    if not must_be_current and version != _VERSION:
        raise DGLError(f"{path} has the version {version!r}, but this khop reads {_VERSION}.")
    return not must_be_current or manifest == _manifest(folder, list(sources), options)


def _manifest(folder: Path, sources: list[str], options: list[bool]) -> dict[str, Any]:
    def stamp(path: Path) -> list[int] | None:
        return [path.stat().st_size, path.stat().st_mtime_ns] if path.is_file() else None

    stamps = {name: stamp(folder / name) for name in sources}
    return {"version": _VERSION, "options": options, "sources": stamps}


def _write(folder: Path, fresh: Path, options: list[bool]) -> None:
    with_edge_ids, narrow = options
    described = metadata.checked(
        metadata.read_yaml(folder / _METADATA), metadata.RAW, folder / _METADATA
    )
    section = described.pop("graph")
    features, columns = described.get("feature_data") or [], metadata.set_columns(described)
    entries = [*section["edges"], *(section.get("feature_data") or ()), *features, *columns]
    for entry in entries:
        if (folder / entry["path"]).resolve().is_relative_to((folder / _OUTPUT).resolve()):
            raise DGLError(f'Move {entry["path"]} out of "{_OUTPUT}", which is replaced whole.')
    # Before reading, so that a file that changes meanwhile counts as changed.
    manifest = _manifest(folder, [_METADATA, *(entry["path"] for entry in entries)], options)

    graph = build_graph(folder, section, with_edge_ids, narrow)
    with replacing(fresh / _GRAPH) as file:
        torch.save(graph, file)
    seed_kind = "int32" if graph.indices.dtype == torch.int32 else "as it is"
    del graph
    written: dict[tuple[str, str], PurePath] = {}
    for entry in features:
        _convert(folder, fresh, entry, "table", written)
    for entry in columns:
        kind = seed_kind if entry.get("name") == "seeds" else "as it is"
        _convert(folder, fresh, entry, kind, written)
    if not with_edge_ids and any(entry["domain"] == "edge" for entry in features):
        message = (
            "Edge feature is stored, but edge IDs are not saved. Sampled edges can find their "
            "features only with include_original_edge_id=True."
        )
        warnings.warn(message, GBWarning, stacklevel=4)

    described["include_original_edge_id"] = with_edge_ids
    described["graph_topology"] = {"type": "FusedCSCSamplingGraph", "path": f"{_OUTPUT}/{_GRAPH}"}
    for name, text in ((_MANIFEST, json.dumps(manifest)), (_METADATA, yaml.safe_dump(described))):
        with replacing(fresh / name) as file:
            file.write(text.encode())


def _convert(
    folder: Path, fresh: Path, entry: dict[str, Any], kind: str, written: dict[Any, PurePath]
) -> None:
    """Store an entry's array as a ``.npy`` file, and point the entry at that."""
    source, key = folder / entry["path"], (entry["path"], kind)
    if key not in written:
        values = read_array(source, entry["format"], in_memory=False)
        if not values.ndim:
            raise DGLError(f"{source} must hold rows, not a single number.")
        if kind == "table" and values.ndim == 1:
            values = values[:, None]
        elif kind == "int32":
            values = as_ids(values.flatten(), str(source), INT32_MAX).int().view(values.shape)
        name = PurePath(entry["path"]).with_suffix(".npy")
        # Nothing is ever written outside the new folder, or twice.
        while name.anchor or ".." in name.parts or (fresh / name).exists():
            name = PurePath(f"{len(written)}-{name.name}")
        try:
            numpy_save_aligned(fresh / name, values.numpy())
        except TypeError:
            raise DGLError(f"{source} holds {values.dtype}, which a .npy file cannot.") from None
        written[key] = name
    entry.update(format="numpy", path=(_OUTPUT / written[key]).as_posix())
