"""Number a layer's nodes from 0, with its seeds first."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from khop.graphbolt.arrays import expand_indptr
from khop.graphbolt.errors import CheckError
from khop.graphbolt.matrix import CheckedArrays
from khop.graphbolt.names import etype_str_to_tuple
from khop.graphbolt.records import Ready
from khop.sampling.numbering import appended, number_after
from khop.structure import as_ids
from khop.structure.ids import cast, id_limit, index_dtype

_NTYPE, _ETYPE = "_N", "_N:_E:_N"


def unique_and_compact(nodes: Any) -> tuple[Any, Any]:
    """Number the ids in a list of vectors (K,) by first appearance; or in a dict of such lists.

    Returns the distinct ids (U,), and the list with each id replaced by its number.

    Example:
        >>> khop.graphbolt.unique_and_compact([torch.tensor([7, 3]), torch.tensor([3, 9])])
        (tensor([7, 3, 9]), [tensor([0, 1]), tensor([1, 2])])
    """
    if not isinstance(nodes, Mapping):
        return numbered(None, nodes, True)
    results = {ntype: numbered(None, vectors, True) for ntype, vectors in nodes.items()}
    return {k: result[0] for k, result in results.items()}, {k: r[1] for k, r in results.items()}


def numbered(
    seeds: Tensor | None, vectors: Sequence[Tensor], deduplicate: bool, bound: int | None = None
) -> tuple[Tensor, list[Tensor]]:
    """Return ``seeds`` (R,) followed by the ids in ``vectors``, and where each of those stands.

    ``bound`` is a number above the ids in ``vectors``, if one is known.
    """
    vectors = [as_ids(ids, "nodes", None) for ids in vectors]
    if seeds is None and not vectors:
        raise CheckError("There must be at least one vector of nodes.")
    seeds = vectors[0][:0] if seeds is None else as_ids(seeds, "seeds", None)
    if bound is None and any(ids.dtype == torch.int64 for ids in vectors):
        seeds = seeds.long()
    if deduplicate:
        unknown = [seeds, *vectors] if bound is None else [seeds]
        bound = max(bound or 0, *(id_limit(ids, "nodes") for ids in unknown))
        return number_after(seeds, vectors, bound)
    return appended(seeds, vectors)


def unique_and_compact_csc_formats(
    csc_formats: Any, unique_dst_nodes: Any, async_op: bool = False
) -> Any:
    """Number the rows of a ``CSCFormatBase`` after its columns ``unique_dst_nodes`` (R,).

    With types, the matrices are a dict by relation and the nodes a dict by node type.

    Returns:
        The columns followed by the other distinct rows (S,), and the matrix in those numbers. With
        ``async_op``, an object whose ``wait()`` gives the two.
    """
    result = _compact(csc_formats, unique_dst_nodes, True)
    return Ready(result) if async_op else result


def compact_csc_format(csc_formats: Any, dst_nodes: Any, dst_timestamps: Any = None) -> Any:
    """Do as ``unique_and_compact_csc_formats``, but give each edge a row of its own.

    With ``dst_timestamps`` (R,), a third result (S,) gives each row the time of its column.
    """
    result = _compact(csc_formats, dst_nodes, False)
    if dst_timestamps is None:
        return result
    return *result, _inherited(csc_formats, dst_timestamps)


def _inherited(matrices: Any, values: Any) -> Any:
    """Return the columns' ``values`` (R,), and then for each edge that of its column."""
    if not isinstance(matrices, Mapping):
        return _inherited({_ETYPE: matrices}, {_NTYPE: values})[_NTYPE]
    parts = {ntype: [own] for ntype, own in values.items()}
    for etype, matrix in matrices.items():
        src, _, dst = etype_str_to_tuple(etype)
        if dst in values:
            parts.setdefault(src, []).append(
                expand_indptr(matrix._checked().indptr, node_ids=values[dst])
            )
    return {ntype: torch.cat(vectors) for ntype, vectors in parts.items()}


def _compact(matrices: Any, seeds: Any, deduplicate: bool) -> tuple[Any, Any]:
    if isinstance(matrices, Mapping) != isinstance(seeds, Mapping):
        raise CheckError("The matrices and their columns' nodes must both be dicts, or neither.")
    if not isinstance(matrices, Mapping):
        rows, matrices = _compact({_ETYPE: matrices}, {_NTYPE: seeds}, deduplicate)
        return rows[_NTYPE], matrices[_ETYPE]
    checked = {etype: matrix._checked() for etype, matrix in matrices.items()}
    leaving: dict[str, list[str]] = {}
    for etype, edges in checked.items():
        src, _, dst = etype_str_to_tuple(etype)
        if edges.indptr.shape[0] - 1 != (count := len(seeds.get(dst, ()))):
            raise CheckError(f"{etype!r} has {len(edges.indptr) - 1} columns for {count} nodes.")
        leaving.setdefault(src, []).append(etype)
    rows, compacted = dict(seeds), dict(matrices)
    for ntype, etypes in leaving.items():
        parts = [checked[etype] for etype in etypes]
        first = seeds.get(ntype, parts[0].indices.new_empty(0, dtype=torch.int32))
        if any(part.dtypes[1] == torch.int64 for part in parts):
            first = first.long()
        vectors, bound = [part.indices for part in parts], max(part.bound for part in parts)
        rows[ntype], labels = numbered(first, vectors, deduplicate, bound)
        for etype, part, indices in zip(etypes, parts, labels, strict=True):
            dtype = index_dtype(len(rows[ntype]), len(part.indptr) - 1, len(indices))
            arrays = cast(part.indptr, dtype), cast(indices, dtype)
            compacted[etype] = CheckedArrays(*arrays, len(rows[ntype]), part.dtypes).matrix()
    return rows, compacted
