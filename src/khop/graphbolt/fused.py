"""The arrays of a fused graph: all its types in one CSC matrix."""

import threading
from collections.abc import Mapping
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_leaves
from typing_extensions import Self

from khop.dataloading.preparation import versions
from khop.errors import DGLError
from khop.graphbolt.errors import AbsentError, CheckError
from khop.graphbolt.records import describe, moved
from khop.graphbolt.topology import Topology, check_type_names
from khop.storage.pinning import Pin

STRUCTURE = (
    "csc_indptr",
    "indices",
    "node_type_offset",
    "type_per_edge",
    "node_type_to_id",
    "edge_type_to_id",
)
FIELDS = (*STRUCTURE, "node_attributes", "edge_attributes")
_checking = threading.Lock()


class SamplingGraph:
    """What samplers need of a graph. Subclasses also give the ``sample_*`` methods they support."""

    @property
    def num_nodes(self) -> Any:
        """The number of nodes, or a dict of them by type."""
        raise NotImplementedError

    @property
    def num_edges(self) -> Any:
        """The number of edges, or a dict of them by relation."""
        raise NotImplementedError

    def copy_to_shared_memory(self, shared_memory_name: str) -> "SamplingGraph":
        """Return a copy that other processes can open by name."""
        raise NotImplementedError

    def to(self, device: Any) -> "SamplingGraph":
        """Return the graph on ``device``."""
        raise NotImplementedError


class FusedArrays(SamplingGraph):
    """The fields of a ``FusedCSCSamplingGraph``. They are checked when it is next sampled."""

    def __init__(
        self,
        csc_indptr: Tensor,
        indices: Tensor,
        node_type_offset: Tensor | None = None,
        type_per_edge: Tensor | None = None,
        node_type_to_id: dict[str, int] | None = None,
        edge_type_to_id: dict[str, int] | None = None,
        node_attributes: dict[str, Tensor] | None = None,
        edge_attributes: dict[str, Tensor] | None = None,
    ) -> None:
        check_type_names(node_type_to_id, edge_type_to_id, node_type_offset)
        if not all(isinstance(part, Tensor) and part.ndim == 1 for part in (csc_indptr, indices)):
            raise CheckError('"csc_indptr" and "indices" must be one-dimensional tensors.')
        self.csc_indptr, self.indices = csc_indptr, indices
        self.node_type_offset, self.type_per_edge = node_type_offset, type_per_edge
        self.node_type_to_id, self.edge_type_to_id = node_type_to_id, edge_type_to_id
        self.node_attributes = None if node_attributes is None else dict(node_attributes)
        self.edge_attributes = None if edge_attributes is None else dict(edge_attributes)
        self._checked: tuple[Any, list[Any], Topology] | None = None
        for domain, table in (("node", node_attributes), ("edge", edge_attributes)):
            for name, values in (table or {}).items():
                self._check_rows(domain, name, values)

    def _topology(self) -> Topology:
        """Return the checked structure, checking again if a field was replaced or written to."""
        fields = [getattr(self, name) for name in STRUCTURE]
        with _checking:
            if self._checked is None or self._checked[0] != versions(fields):
                # The fields are kept, so that no later object can take over one's identity.
                self._checked = (versions(fields), fields, Topology(self))
            return self._checked[2]

    @property
    def total_num_nodes(self) -> int:
        """The number of nodes of all types."""
        return len(self.csc_indptr) - 1

    @property
    def total_num_edges(self) -> int:
        """The number of edges of all relations."""
        return len(self.indices)

    @property
    def num_nodes(self) -> Any:
        """The number of nodes, or a dict of them by type."""
        if self.node_type_offset is None or self.node_type_to_id is None:
            return self.total_num_nodes
        counts = self.node_type_offset.diff().tolist()
        return {ntype: counts[number] for ntype, number in self.node_type_to_id.items()}

    @property
    def num_edges(self) -> Any:
        """The number of edges, or a dict of them by relation."""
        if self.type_per_edge is None or self.edge_type_to_id is None:
            return self.total_num_edges
        counts = self.type_per_edge.bincount().tolist() if len(self.type_per_edge) else []
        return {key: sum(counts[at : at + 1]) for key, at in self.edge_type_to_id.items()}

    def node_attribute(self, name: str | None) -> Tensor | None:
        """Return the node attribute (N, ...) of this name; for no name, ``None``."""
        return _attribute(self.node_attributes, "Node", name)

    def edge_attribute(self, name: str | None) -> Tensor | None:
        """Return the edge attribute (E, ...) of this name; for no name, ``None``."""
        return _attribute(self.edge_attributes, "Edge", name)

    def add_node_attribute(self, name: str, tensor: Tensor) -> None:
        """Set a node attribute (N, ...)."""
        self._check_rows("node", name, tensor)
        self.node_attributes = {**(self.node_attributes or {}), name: tensor}

    def add_edge_attribute(self, name: str, tensor: Tensor) -> None:
        """Set an edge attribute (E, ...), in the order of ``indices``."""
        self._check_rows("edge", name, tensor)
        self.edge_attributes = {**(self.edge_attributes or {}), name: tensor}

    def _check_rows(self, domain: str, name: str, values: Any) -> None:
        count = self.total_num_nodes if domain == "node" else self.total_num_edges
        if not isinstance(values, Tensor) or values.shape[:1] != (count,):
            found = tuple(values.shape) if isinstance(values, Tensor) else type(values)
            raise DGLError(f"The {domain} attribute {name!r} needs {count} rows, but is {found}.")

    def _fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in FIELDS}

    def to(self, device: Any) -> Self:
        """Return a graph whose tensors are on ``device``, or in "pinned" memory."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), **moved(self._fields(), device))
        if other.indices is self.indices:
            vars(other).update({name: getattr(self, name) for name in STRUCTURE[-2:]})
        else:
            other._checked = None
        return other

    def pin_memory_(self) -> Self:
        """Pin the tensors where they are, so that a GPU samples in place; return self."""
        self._pins = [Pin(x) for x in tree_leaves(self._fields()) if isinstance(x, Tensor)]
        return self

    def __repr__(self) -> str:
        return describe(self, {k: v for k, v in self._fields().items() if v is not None})


def _attribute(table: Mapping[str, Tensor] | None, domain: str, name: str | None) -> Any:
    if name is not None and name not in (table or {}):
        raise AbsentError(
            f"{domain} attribute {name} does not exist. There are {[*(table or ())]}."
        )
    return None if name is None else (table or {})[name]
