"""The entries of GraphBolt's preprocessed ``metadata.yaml`` as objects. khop reads it as dicts."""

import enum
from dataclasses import dataclass
from typing import Any

from khop.graphbolt import OnDiskFeatureData
from khop.graphbolt.errors import CheckError
from khop.graphbolt.metadata import SETS

__all__ = [
    "OnDiskFeatureDataDomain",
    "OnDiskFeatureDataFormat",
    "OnDiskGraphTopology",
    "OnDiskGraphTopologyType",
    "OnDiskMetaData",
    "OnDiskTVTSet",
    "OnDiskTVTSetData",
    "OnDiskTaskData",
]


class _Choice(str, enum.Enum):
    @staticmethod
    def _generate_next_value_(name: str, *_: Any) -> str:
        return name.lower()

    @classmethod
    def _missing_(cls, value: object) -> None:
        raise CheckError(f"{cls.__name__} is one of {[x.value for x in cls]}, not {value!r}.")


class OnDiskFeatureDataFormat(_Choice):
    """How an array is stored."""

    NUMPY = enum.auto()
    TORCH = enum.auto()


class OnDiskFeatureDataDomain(_Choice):
    """What a feature has a row for."""

    NODE = enum.auto()
    EDGE = enum.auto()
    GRAPH = enum.auto()


class OnDiskGraphTopologyType(_Choice):
    """The class of a stored graph."""

    FUSED_CSC_SAMPLING = "FusedCSCSamplingGraph"


def _record(kind: type, entry: Any) -> Any:
    return kind(**entry) if isinstance(entry, dict) else entry


def _records(kind: type, entries: Any) -> list[Any]:
    return [_record(kind, entry) for entry in entries or ()]


@dataclass(kw_only=True)
class OnDiskTVTSetData:
    """One array of a training, validation or test set."""

    name: str | None = None
    format: str
    in_memory: bool = True
    path: str

    def __post_init__(self) -> None:
        self.format = OnDiskFeatureDataFormat(self.format)


@dataclass(kw_only=True)
class OnDiskTVTSet:
    """The arrays of a set for one node type or relation."""

    type: str | None = None
    data: list[OnDiskTVTSetData]

    def __post_init__(self) -> None:
        self.data = _records(OnDiskTVTSetData, self.data)


@dataclass(kw_only=True)
class OnDiskGraphTopology:
    """The file of the graph."""

    type: str
    path: str
    in_memory: bool = True

    def __post_init__(self) -> None:
        self.type = OnDiskGraphTopologyType(self.type)


@dataclass(init=False)
class OnDiskTaskData:
    """The three sets of a task. Further keywords, such as its name, are its ``extra_fields``."""

    train_set: list[OnDiskTVTSet]
    validation_set: list[OnDiskTVTSet]
    test_set: list[OnDiskTVTSet]
    extra_fields: dict[str, Any]

    def __init__(self, /, *, extra_fields: dict[str, Any] | None = None, **entry: Any) -> None:
        for name in SETS:
            setattr(self, name, _records(OnDiskTVTSet, entry.pop(name, None)))
        self.extra_fields = {**(extra_fields or {}), **entry}


@dataclass(init=False)
class OnDiskMetaData:
    """A whole file, as in ``OnDiskMetaData(**dataset.yaml_data)``; other keys are left out."""

    dataset_name: str | None
    graph_topology: OnDiskGraphTopology | None
    feature_data: list[OnDiskFeatureData]
    tasks: list[OnDiskTaskData]

    def __init__(self, /, **entries: Any) -> None:
        self.dataset_name = entries.get("dataset_name")
        self.graph_topology = _record(OnDiskGraphTopology, entries.get("graph_topology"))
        self.feature_data = _records(OnDiskFeatureData, entries.get("feature_data"))
        self.tasks = _records(OnDiskTaskData, entries.get("tasks"))
