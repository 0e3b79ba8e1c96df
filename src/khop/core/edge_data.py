"""Read the forms in which callers give edges."""

import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from khop.errors import DGLError
from khop.runtime.watchers import hides_values
from khop.structure import Relation
from khop.structure.checked import checked_relation
from khop.structure.ids import ID_DTYPES, check_idtype, id_limit, to_integers
from khop.structure.relation import FORMATS


class EdgeData(NamedTuple):
    """Unchecked arrays as ``Relation`` takes them, and the fewest nodes that they call for."""

    layout: str
    first: Tensor
    second: Tensor
    eids: Tensor | None
    num_src: int
    num_dst: int
    tensor_dtype: torch.dtype | None
    """The id type, if the caller gave tensors."""
    is_unread: bool = False
    """Whether a tracer hides the ids, so that they have not told how many nodes there are."""

    def relation(self, num_src: int, num_dst: int, device: torch.device) -> Relation:
        """Check and copy the arrays into a relation with at least the nodes called for."""
        first, second, eids = self.first.to(device), self.second.to(device), self.eids
        if self.layout != "coo":
            missing = (num_src if self.layout == "csr" else num_dst) + 1 - len(first)
            first = torch.cat([first, first[-1:].expand(missing)])
        eids = None if eids is None else eids.to(device)
        is_coo = self.layout == "coo"
        in_range = is_coo and not self.is_unread
        built = checked_relation(self.layout, first, second, eids, num_src, num_dst, True, in_range)
        built.ids_omitted = not is_coo and eids is None
        return built


def read_edges(data: Any, convert: bool = False) -> EdgeData:
    """Read edges in any of these forms. With ``convert``, tensors may be of any dtypes.

    - ``(sources, destinations)``, or a list of ``(source, destination)`` pairs
    - ``("coo", (sources, destinations))``
    - ``("csr", (indptr, indices, edge ids))`` or the same with "csc"; the ids may be empty
    - a SciPy sparse matrix, or a NetworkX graph
    """
    if isinstance(data, tuple) and len(data) == 2:
        layout, arrays = data if isinstance(data[0], str) else ("coo", data)
        return _from_arrays(layout, _of_one_dtype(arrays) if convert else arrays)
    if isinstance(data, list):
        if not all(hasattr(pair, "__len__") and len(pair) == 2 for pair in data):
            raise DGLError(
                "A list of edges must hold (source, destination) pairs; "
                "give all sources and all destinations as a tuple."
            )
        ends = ([u for u, _ in data], [v for _, v in data])
        return _from_arrays("coo", ends)
    # An object can only come from one of these packages if that has been imported.
    sparse, networkx = sys.modules.get("scipy.sparse"), sys.modules.get("networkx")
    if sparse is not None and sparse.issparse(data):
        matrix = data.tocoo()
        edges = _from_arrays("coo", (matrix.row, matrix.col))
        return edges._replace(num_src=int(data.shape[0]), num_dst=int(data.shape[1]))
    if networkx is not None and isinstance(data, networkx.Graph):
        rank = {node: index for index, node in enumerate(sorted(data))}
        edges = read_edges([(rank[u], rank[v]) for u, v in data.to_directed().edges()])
        return edges._replace(num_src=len(rank), num_dst=len(rank))
    raise DGLError(f"Edges must be a tuple (sources, destinations), not {type(data).__name__}.")


def read_counted_edges(data: Any, *counts: Any, convert: bool = False) -> EdgeData:
    """Do as ``read_edges``. Given all ``counts`` of nodes, a tracer need not show the ids."""
    is_pair = isinstance(data, tuple) and len(data) == 2
    if not (hides_values() and is_pair and all(isinstance(ends, Tensor) for ends in data)):
        return read_edges(data, convert)
    if any(count is None for count in counts):
        raise DGLError("A graph that is built in a traced program needs its numbers of nodes.")
    src, dst = to_integers(data[0], "sources"), to_integers(data[1], "destinations")
    return EdgeData("coo", src, dst, None, 0, 0, src.dtype, is_unread=True)


def _of_one_dtype(arrays: Any) -> Any:
    dtypes = {array.dtype for array in arrays if isinstance(array, Tensor)}
    if len(dtypes) < 2 and not any(dtype.is_floating_point for dtype in dtypes):
        return arrays
    return [_whole_numbers(array) if isinstance(array, Tensor) else array for array in arrays]


def _whole_numbers(values: Tensor) -> Tensor:
    ids = values.long()
    if len(wrong := values[ids != values]):
        raise DGLError(f"The edges hold {wrong[0].item()}, which cannot be an id.")
    return ids


def _from_arrays(layout: str, arrays: Any) -> EdgeData:
    if layout not in FORMATS or len(arrays) != (2 if layout == "coo" else 3):
        raise DGLError(
            f"Expected ('coo', (sources, destinations)), or 'csr' or 'csc' with "
            f"(indptr, indices, edge ids); got {layout!r} with {len(arrays)} arrays."
        )
    tensors = [array for array in arrays if isinstance(array, Tensor) and array.numel()]
    tensors = tensors or [a for a in arrays if isinstance(a, Tensor) and a.dtype in ID_DTYPES]
    dtype = tensors[0].dtype if tensors else None
    if any((array.dtype, array.device) != (dtype, tensors[0].device) for array in tensors):
        kinds = [f"{array.dtype} on {array.device}" for array in tensors]
        raise DGLError(f"The tensors of a relation must share dtype and device, but are {kinds}.")
    if tensors and not tensors[0].is_cpu:
        names = (
            ("sources", "destinations") if layout == "coo" else ("indptr", "indices", "edge ids")
        )
        arrays = [ids.to(tensors[0].device) for ids in map(to_integers, arrays, names)]
    if layout == "coo":
        if not isinstance(arrays[0], Tensor) and dtype == torch.int32:
            dtype = None  # As in DGL, the sources decide the id type.
        src, dst = to_integers(arrays[0], "sources"), to_integers(arrays[1], "destinations")
        limits = (id_limit(src, "sources"), id_limit(dst, "destinations"))
        return EdgeData(layout, src, dst, None, *limits, dtype)
    indptr, indices, eids = map(to_integers, arrays, ("indptr", "indices", "edge ids"))
    if not len(indptr):
        raise DGLError('"indptr" is empty, but must at least hold 0.')
    rows, columns = len(indptr) - 1, id_limit(indices, "indices")
    limits = (rows, columns) if layout == "csr" else (columns, rows)
    return EdgeData(layout, indptr, indices, eids if len(eids) else None, *limits, dtype)


def common_placement(
    edges: Iterable[EdgeData], idtype: torch.dtype | None, device: Any
) -> tuple[torch.dtype, torch.device]:
    """Return the id type and the device: those asked for, or else those of the given tensors."""
    given = [data for data in edges if data.tensor_dtype is not None]
    if idtype is None:
        dtypes = {data.tensor_dtype for data in given} or {torch.int64}
        if len(dtypes) > 1:
            raise DGLError(f"The relations' ids differ in dtype, {dtypes}; pass idtype.")
        idtype = dtypes.pop()
    check_idtype(idtype)
    assert idtype is not None
    if device is not None:
        return idtype, torch.empty(0, device=device).device
    devices = {data.first.device for data in given} or {torch.device("cpu")}
    if len(devices) > 1:
        raise DGLError(f"The relations are on different devices, {devices}; pass device.")
    return idtype, devices.pop()
