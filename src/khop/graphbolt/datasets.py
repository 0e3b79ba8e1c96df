"""Data sets: a graph, its features, and tasks with their item sets."""

import dataclasses
import warnings
from pathlib import Path
from typing import Any

import torch
from typing_extensions import Self

from khop.errors import DGLError
from khop.graphbolt import metadata
from khop.graphbolt.data_files import read_array
from khop.graphbolt.errors import AbsentError, CheckError, GBWarning, KindError
from khop.graphbolt.fusing import load_graph
from khop.graphbolt.items import HeteroItemSet, ItemSet
from khop.graphbolt.preprocess import preprocess_ondisk_dataset
from khop.graphbolt.records import per_type
from khop.graphbolt.stores import OnDiskFeatureData, TorchBasedFeatureStore
from khop.io.claims import draft_of
from khop.io.files import PathLike

_BUILTIN = (
    "cora",
    "igb-hom-medium",
    "igb-hom-small",
    "igb-hom-tiny",
    "ogb-lsc-mag240m",
    "ogbl-citation2",
    "ogbn-arxiv",
    "ogbn-mag",
    "ogbn-papers100M",
    "ogbn-products",
)
# DGL keeps its largest data sets on another server.
_LARGE = ("igb-hom-medium-seeds", "ogb-lsc-mag240m-seeds", "ogbn-papers100M-seeds")
_LARGE_SERVER = "https://dgl-data.s3-accelerate.amazonaws.com"


class Task:
    """Something to learn on a data set.

    Attributes:
        metadata: A dict with its name, and such facts as "num_classes".
        train_set: An ``ItemSet``, a ``HeteroItemSet`` or ``None``, like the next two.
    """

    metadata: dict[str, Any]
    train_set: Any
    validation_set: Any
    test_set: Any


@dataclasses.dataclass
class OnDiskTask(Task):
    """A ``Task`` that holds its four fields."""

    metadata: dict[str, Any]
    train_set: Any
    validation_set: Any
    test_set: Any


class Dataset:
    """The base of data sets.

    Attributes:
        graph: A ``SamplingGraph``.
        feature: A ``FeatureStore``.
        all_nodes_set: An item set of all the nodes, as "seeds".
    """

    tasks: list[Task]
    graph: Any
    feature: Any
    dataset_name: str | None
    all_nodes_set: Any


def all_nodes_of(graph: Any) -> Any:
    """Return the item set of a fused graph's nodes."""
    dtype = graph.indices.dtype
    items = per_type(lambda n: ItemSet(torch.tensor(n, dtype=dtype), "seeds"), graph.num_nodes)
    return HeteroItemSet(items) if isinstance(items, dict) else items


class OnDiskDataset(Dataset):
    """The data set that a folder's ``metadata.yaml`` describes. Call ``load()`` before using it.

    Args:
        include_original_edge_id: Let sampled edges report their row in the edge files. Edge
            features need this.
        force_preprocess: Whether to redo the subfolder "preprocessed" if it exists. By default
            it is redone if an option, or the size or time of a source file, has changed.
        auto_cast_to_optimal_dtype: Store the graph and the seeds as int32 where they fit.

    Attributes:
        yaml_data: The preprocessed metadata. Changes to it count in the next ``load()``.
    """

    def __init__(
        self,
        path: PathLike,
        include_original_edge_id: bool = False,
        force_preprocess: bool | None = None,
        auto_cast_to_optimal_dtype: bool = True,
    ) -> None:
        options = (include_original_edge_id, force_preprocess, auto_cast_to_optimal_dtype)
        self._folder = Path(path).absolute()
        self._metadata_path = preprocess_ondisk_dataset(path, *options)
        self.yaml_data = metadata.read_yaml(self._metadata_path)

    def __getattr__(self, name: str) -> Any:
        if name in Dataset.__annotations__:
            raise CheckError(f"Call load() on the data set before using its {name}.")
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def load(self, tasks: str | list[str] | None = None) -> Self:
        """Read the graph, the features and the tasks, or only those named; and return self."""
        wanted = [tasks] if isinstance(tasks, str) else tasks
        if not isinstance(wanted, list | tuple | None):
            raise KindError(f'"tasks" must be a name or a list of names, not {tasks!r}.')
        described = metadata.checked(self.yaml_data, metadata.PREPROCESSED, self._metadata_path)
        features, topology = described.get("feature_data") or [], described.get("graph_topology")
        for entry in (*features, *metadata.set_columns(described), *filter(None, [topology])):
            entry["path"] = str(self._folder / entry["path"])
            entry["in_memory"] = entry.get("in_memory") is not False
        listed = described.get("tasks") or []
        if absent := {name for name in wanted or () if name not in [t.get("name") for t in listed]}:
            message = f"Below tasks are not found in YAML: {absent}. Skipped."
            warnings.warn(message, GBWarning, stacklevel=2)
        self.dataset_name = described.get("dataset_name")
        self.graph = topology and load_graph(topology["path"], topology["in_memory"])
        self.all_nodes_set = topology and all_nodes_of(self.graph)
        self.feature = TorchBasedFeatureStore(OnDiskFeatureData(**entry) for entry in features)
        self.tasks = [_task(t) for t in listed if wanted is None or t.get("name") in wanted]
        return self


def _task(entry: dict[str, Any]) -> Task:
    sets = [_item_set(entry.pop(name, None) or []) for name in metadata.SETS]
    return OnDiskTask(entry, *sets)


def _item_set(parts: list[dict[str, Any]]) -> Any:
    types = [part.get("type") for part in parts]
    if len(set(types)) < len(types) or (None in types and len(types) > 1):
        raise CheckError(
            "Only one TVT set is allowed if type is not specified. "
            f"Otherwise each needs a type of its own, but they have {types}."
        )
    sets: dict[Any, ItemSet] = {
        kind: ItemSet(
            tuple(read_array(c["path"], c["format"], c["in_memory"]) for c in part["data"]),
            tuple(column.get("name") for column in part["data"]),
        )
        for kind, part in zip(types, parts, strict=True)
    }
    return HeteroItemSet(sets) if sets and None not in sets else sets.get(None)


class BuiltinDataset(OnDiskDataset):
    """One of the data sets that DGL publishes, in ``root/<name>-seeds``; downloaded if absent."""

    def __init__(self, name: str, root: PathLike = "datasets") -> None:
        name = name.removesuffix("-seeds")
        folder = Path(root, f"{name}-seeds")
        if not folder.exists():
            if name not in _BUILTIN:
                raise AbsentError(f"There is neither {folder} nor a data set {name!r}: {_BUILTIN}.")
            _download(folder)
        super().__init__(folder, force_preprocess=False)


def _download(folder: Path) -> None:
    from khop.data.archives import extract_archive
    from khop.data.downloads import download, repository_url

    address = f"dataset/graphbolt/{folder.name}.zip"
    url = (
        repository_url(address, _LARGE_SERVER) if folder.name in _LARGE else repository_url(address)
    )
    with draft_of(folder) as scratch:
        if folder.exists():  # Another rank was quicker.
            return
        extract_archive(download(url, scratch / "archive.zip"), scratch / "files")
        unpacked = scratch / "files" / folder.name
        if not unpacked.is_dir():
            raise DGLError(f"{url} does not hold a folder {folder.name!r}.")
        unpacked.rename(folder)
