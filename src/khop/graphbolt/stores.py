"""Features by (domain, type, name)."""

import copy
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from typing_extensions import Self

from khop.graphbolt.data_files import read_array
from khop.graphbolt.errors import AbsentError, CheckError
from khop.graphbolt.features import DiskBasedFeature, Feature, TorchBasedFeature
from khop.graphbolt.records import describe


class FeatureKey(NamedTuple):
    """Where a feature belongs: "node" or "edge", the type or ``None``, and its own name."""

    domain: str
    type: str | None
    name: str


class FeatureStore:
    """Features by ``FeatureKey``. Subclasses give item access and ``keys``, or just ``read``."""

    def __getitem__(self, feature_key: Any) -> Feature:
        raise NotImplementedError

    def __setitem__(self, feature_key: Any, feature: Feature) -> None:
        raise NotImplementedError

    def __contains__(self, feature_key: Any) -> bool:
        raise NotImplementedError

    def keys(self) -> list[Any]:
        """Return the key of each feature."""
        raise NotImplementedError

    def read(
        self, domain: str, type_name: str | None, feature_name: str, ids: Tensor | None = None
    ) -> Tensor:
        """Return a feature's rows ``ids`` (K,) as (K, ...), or else all its rows."""
        return self[domain, type_name, feature_name].read(ids)

    def size(self, domain: str, type_name: str | None, feature_name: str) -> torch.Size:
        """Return the shape of one row of a feature."""
        return self[domain, type_name, feature_name].size()

    def count(self, domain: str, type_name: str | None, feature_name: str) -> int:
        """Return a feature's number of rows."""
        return self[domain, type_name, feature_name].count()

    def metadata(self, domain: str, type_name: str | None, feature_name: str) -> dict[str, Any]:
        """Return what else is known about a feature."""
        return self[domain, type_name, feature_name].metadata()

    def update(
        self,
        domain: str,
        type_name: str | None,
        feature_name: str,
        value: Tensor,
        ids: Tensor | None = None,
    ) -> None:
        """Set a feature's rows ``ids`` (K,) to ``value`` (K, ...), or else replace it whole."""
        self[domain, type_name, feature_name].update(value, ids)


class BasicFeatureStore(FeatureStore):
    """A dict of features by (domain, type, name).

    Example:
        >>> gb = khop.graphbolt
        >>> store = gb.BasicFeatureStore({("node", None, "x"): gb.TorchBasedFeature(torch.eye(3))})
        >>> store.size("node", None, "x")
        torch.Size([3])
    """

    thread_safe = True

    def __init__(self, features: dict[Any, Any]) -> None:
        self._features = features

    @property
    def _parts(self) -> Iterable[Feature]:
        return self._features.values()

    def __getitem__(self, feature_key: Any) -> Feature:
        if feature_key not in self._features:
            raise AbsentError(f"There is no feature {feature_key}; there are {self.keys()}.")
        return self._features[feature_key]

    def __setitem__(self, feature_key: Any, feature: Feature) -> None:
        self._features[feature_key] = feature

    def __contains__(self, feature_key: Any) -> bool:
        return feature_key in self._features

    def __len__(self) -> int:
        return len(self._features)

    def keys(self) -> list[Any]:
        """Return the key of each feature."""
        return list(self._features)

    def to(self, device: Any) -> Self:
        """Return a store whose features in memory are on ``device``, or in "pinned" memory."""
        other = copy.copy(self)
        other._features = {key: feature.to(device) for key, feature in self._features.items()}
        return other

    def pin_memory_(self) -> Self:
        """Pin the features that are in memory, and return self."""
        for feature in self._features.values():
            feature.pin_memory_()
        return self

    def is_pinned(self) -> bool:
        """Say whether every feature is in pinned memory."""
        return all(feature.is_pinned() for feature in self._features.values())

    def __repr__(self) -> str:
        return describe(self, {"features": self._features})


class OnDiskFeatureData:
    """A feature's entry in ``metadata.yaml``. Further keywords become the feature's metadata."""

    def __init__(
        self,
        /,
        *,
        domain: str,
        name: str,
        format: str,
        path: str,
        type: str | None = None,
        in_memory: bool = True,
        **extra_fields: Any,
    ) -> None:
        self.domain, self.type, self.name = domain, type, name
        self.format, self.path, self.in_memory = format, path, in_memory
        self.extra_fields = {**(extra_fields.pop("extra_fields", None) or {}), **extra_fields}


class TorchBasedFeatureStore(BasicFeatureStore):
    """The features (N, D, ...) in the files that a list of ``OnDiskFeatureData`` names."""

    thread_safe = True

    def __init__(self, feat_data: Iterable[OnDiskFeatureData]) -> None:
        super().__init__({})
        for entry in feat_data:
            key = (entry.domain, entry.type, entry.name)
            if key in self:
                raise CheckError(f"The feature {key} is listed twice.")
            if entry.in_memory:
                table = read_array(entry.path, entry.format)
                self[key] = TorchBasedFeature(table, entry.extra_fields)
            elif entry.format == "numpy":
                self[key] = DiskBasedFeature(entry.path, entry.extra_fields)
            else:
                raise CheckError(
                    f"Pytorch tensor can only be loaded in memory, so {key} needs "
                    '"in_memory: true" or the format "numpy".'
                )
