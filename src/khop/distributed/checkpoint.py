"""Save all that training needs to go on, in one step, and load it on any number of ranks."""

import contextlib
import functools
import hashlib
import itertools
import json
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping, MutableMapping
from pathlib import Path
from typing import Any

from khop.distributed.bundles import Packed, pack, read_bundle, sync_folder, write_bundle
from khop.distributed.context import current_job
from khop.distributed.job import Job
from khop.distributed.saved_state import Saveable, get_generators, saveable, set_generators
from khop.distributed.tensor import DistTensor
from khop.errors import DGLError
from khop.io.claims import NoRoomError, claimed, writing
from khop.io.files import PathLike, replacing

FORMAT_VERSION = 1
_MANIFEST = "checkpoint.json"
_DATA = re.compile(r"data-[0-9a-f]{16}")
_GENERATORS = "$generators"
_SAVE, _LOAD = "save_checkpoint()", "load_checkpoint()"


def save_checkpoint(folder: PathLike, state: Mapping[str, Any]) -> None:
    """Replace the checkpoint in ``folder``. If this is cut short, the earlier one stays whole.

    All ranks call it together, with a folder that they all see. It also works in one process,
    with no graph open. Each rank's global random generators are saved too.

    Args:
        state: By name: modules, optimisers, schedulers, khop's loaders and anything else with
            ``state_dict`` and ``load_state_dict``; a ``DistTensor``, an embedding or its
            optimiser; tensors; or numbers, text and arrays in lists, tuples and dicts.

    Example:
        >>> folder, model = getfixture("tmp_path"), torch.nn.Linear(2, 2)
        >>> khop.distributed.save_checkpoint(folder, {"model": model, "epoch": 3})
        >>> state = {"model": torch.nn.Linear(2, 2), "epoch": 0}
        >>> khop.distributed.load_checkpoint(folder, state), state["epoch"]
        (True, 3)
    """
    job, root = current_job(), Path(folder)
    objects = _objects(job, _SAVE, dict(state) if isinstance(state, Mapping) else state, False)
    # One at a time, since some objects run collectives, which a rank that failed would miss.
    packed = {
        name: job.together(_SAVE, functools.partial(_packed, name, objects[name]))
        for name in objects
    }
    packed[_GENERATORS] = pack(get_generators(), _GENERATORS)
    digests = {name: _digest(entry.outline) for name, entry in packed.items()}
    data_name, first_digests = job.all_gather(_SAVE, [f"data-{secrets.token_hex(8)}", digests])[0]
    own = {
        name: packed[name]
        for name in packed
        if not job.rank or digests[name] != first_digests[name]
    }
    data = root / data_name
    manifest = {
        "format_version": FORMAT_VERSION,
        "data": data_name,
        "ranks": job.size,
        "entries": {name: [*map(_describe, objects[name].spread)] for name in objects},
    }
    with contextlib.ExitStack() as stack:
        try:
            job.together(_SAVE, lambda: None if job.rank else _begin(root, data, stack))
            job.together(_SAVE, lambda: _write_own(job, data, own, objects))
        except BaseException:
            if not job.rank:
                shutil.rmtree(data, ignore_errors=True)
            raise
        job.together(_SAVE, lambda: None if job.rank else _commit(root, manifest))


def load_checkpoint(folder: PathLike, state: MutableMapping[str, Any]) -> bool:
    """Restore ``state`` from ``folder``, and say whether there was a checkpoint to restore.

    All ranks call it together. Objects and tensors are filled in place, and plain values are
    replaced in ``state``, which may name fewer entries than were saved. On another number of
    ranks, all get rank 0's values, loaders go back to the start of their epoch, and the random
    generators are left alone.
    """
    job, root = current_job(), Path(folder)
    manifest = job.together(_LOAD, lambda: _read_manifest(root))
    for rank, seen in enumerate(job.all_gather(_LOAD, manifest and manifest["data"])):
        if seen != (manifest and manifest["data"]):
            raise DGLError(f"Ranks {job.rank} and {rank} see different checkpoints in {root}.")
    if manifest is None:
        return False
    data, is_resized = root / manifest["data"], manifest["ranks"] != job.size
    objects = _objects(job, _LOAD, state, is_resized)

    def read() -> dict[str, Any]:
        for name, item in objects.items():
            _check_fit(root, name, item, manifest["entries"])
        names = {*objects, _GENERATORS}
        own = read_bundle(data / f"rank{job.rank}", names) if job.rank and not is_resized else {}
        return read_bundle(data / "rank0", names - own.keys()) | own

    values = job.together(_LOAD, read)

    def restore(name: str) -> None:
        with _naming(f"Cannot load {name!r} from {root}"):
            objects[name].set(values.pop(name))
            for place, tensor in enumerate(objects[name].spread):
                prefix = f"rows{list(manifest['entries']).index(name)}.{place}"
                _read_rows(data, prefix, tensor, manifest["entries"][name][place]["piece_rows"])

    for name in objects:
        job.together(_LOAD, functools.partial(restore, name))
    if not is_resized:
        with _naming(f"Cannot load the random generators from {root}"):
            set_generators(values[_GENERATORS])
    return True


def _objects(job: Job, step: str, state: Any, is_resized: bool) -> dict[str, Saveable]:
    def describe() -> dict[str, Saveable]:
        if not isinstance(state, MutableMapping) or not all(
            isinstance(name, str) and name != _GENERATORS for name in state
        ):
            raise DGLError(f'"state" must be a dict by name, not {state!r:.200}.')
        return {name: saveable(state, name, is_resized) for name in sorted(state)}

    objects = job.together(step, describe)
    job.all_gather(f"{step} of {list(objects)}")
    return objects


def _packed(name: str, item: Saveable) -> Packed:
    return pack(item.get(), name)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _describe(tensor: DistTensor) -> dict[str, Any]:
    """Say what a spread tensor is. Its ids mean nothing in another partition."""
    layout = tensor.part_policy.partition_book._layout
    return {
        "policy": tensor.part_policy.policy_str,
        "shape": list(tensor.shape),
        "dtype": str(tensor.dtype),
        "partition": _digest([entity.bounds for entity in (*layout.nodes, *layout.edges)])[:16],
        "piece_rows": tensor._feature.shards.piece_rows(),
    }


def _pieces(tensor: DistTensor, step: int) -> Iterator[tuple[int, Any]]:
    """Yield the first id and a view of the rows (K, ...) of each piece that this rank owns."""
    shards = tensor._feature.shards
    for part, table in shards.owned().items():
        if len(table):
            yield from zip(itertools.count(shards.bounds[part], step), table.split(step))


@contextlib.contextmanager
def _naming(action: str) -> Iterator[None]:
    try:
        yield
    except NoRoomError:
        raise
    except Exception as error:
        raise DGLError(f"{action}: {error}") from error


def _begin(root: Path, data: Path, stack: contextlib.ExitStack) -> None:
    with _naming(f"Cannot write a checkpoint to {root}"), writing(root):
        stack.enter_context(claimed(root / _MANIFEST))
        current = _read_manifest(root)
        data.mkdir(parents=True)
        _remove_others(root, data.name, current and current["data"])


def _write_own(
    job: Job, data: Path, entries: Mapping[str, Packed], objects: Mapping[str, Saveable]
) -> None:
    if not data.is_dir():
        raise DGLError(f"All ranks must share {data.parent}, but rank {job.rank} sees another.")
    with _naming(f"Cannot write a checkpoint to {data.parent}"), writing(data.parent):
        write_bundle(data / f"rank{job.rank}", entries)
        for number, item in enumerate(objects.values()):
            for place, tensor in enumerate(item.spread):
                for first, rows in _pieces(tensor, tensor._feature.shards.piece_rows()):
                    piece = data / f"rows{number}.{place}.{first}"
                    write_bundle(piece, {"rows": pack(rows, "rows")})


def _commit(root: Path, manifest: Mapping[str, Any]) -> None:
    with _naming(f"Cannot write a checkpoint to {root}"):
        sync_folder(root / manifest["data"])
        with replacing(root / _MANIFEST) as file:
            file.write(json.dumps(manifest, indent=1).encode())
        sync_folder(root)
        _remove_others(root, manifest["data"])


def _remove_others(root: Path, *kept: str | None) -> None:
    for path in root.iterdir():
        if _DATA.fullmatch(path.name) and path.name not in kept:
            shutil.rmtree(path, ignore_errors=True)


def _read_manifest(root: Path) -> Any:
    path = root / _MANIFEST
    with _naming(f"Cannot read {path}"):
        try:
            manifest = json.loads(path.read_bytes())
        except FileNotFoundError:
            return None
        version = manifest.get("format_version") if isinstance(manifest, dict) else None
        if version != FORMAT_VERSION:
            raise DGLError(f"its format version is {version!r}, not {FORMAT_VERSION}.")
        entries = manifest.get("entries")
        if not (
            _DATA.fullmatch(str(manifest.get("data")))
            and isinstance(manifest.get("ranks"), int)
            and isinstance(entries, dict)
            and all(isinstance(tensors, list) for tensors in entries.values())
            and all(isinstance(one, dict) for tensors in entries.values() for one in tensors)
        ):
            raise DGLError("it is damaged.")
        return manifest


def _check_fit(root: Path, name: str, item: Saveable, entries: Mapping[str, Any]) -> None:
    if name not in entries:
        raise DGLError(f"The checkpoint in {root} has no {name!r}, only {list(entries)}.")
    saved, wanted = (
        [{key: value for key, value in one.items() if key != "piece_rows"} for one in tensors]
        for tensors in (entries[name], map(_describe, item.spread))
    )
    if saved != wanted:
        raise DGLError(f"The checkpoint in {root} holds {name!r} as {saved}, not as {wanted}.")


def _read_rows(data: Path, prefix: str, tensor: DistTensor, step: int) -> None:
    feature = tensor._feature
    feature.unshare()
    for first, rows in _pieces(tensor, step):
        saved = read_bundle(data / f"{prefix}.{first}", ["rows"]).get("rows")
        rows.copy_(feature.shards.checked_rows(saved, len(rows)))
    feature.shards.changed()
