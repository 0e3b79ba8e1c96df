"""Documents as a graph with edges to their words."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from khop.convert import heterograph
from khop.core import NID, DGLGraph, contents
from khop.errors import DGLError
from khop.structure import Relation, as_ids, check_range
from khop.structure.lookup import incident_edges

_COUNT, _WORD_ID = "count", "word_id"
_MOST_COUNT = 1e12


class Corpus(NamedTuple):
    """Edges in the order of their documents, to the words that occur, which are numbered anew.

    Attributes:
        counts: How often (E,) each edge's word occurs, in float32.
        words: The place (V,) in the vocabulary of each word that occurs.
    """

    relation: Relation
    counts: Tensor
    words: Tensor


def read_corpus(g: DGLGraph, num_words: int, device: torch.device) -> Corpus:
    """Return the checked contents of a graph from documents to words."""
    word_type = _types_of(g)[2]
    if g.device != device:
        raise DGLError(f"The graph is on {g.device}, but the model is on {device}.")
    indptr, words, eids = contents(g).relations[0].csr()
    if (ids := g.nodes[word_type].data.get(_WORD_ID)) is not None:
        words = as_ids(ids, _WORD_ID, None)[words]
        check_range(words, num_words, _WORD_ID)
    elif g.num_nodes(word_type) != num_words:
        raise DGLError(
            f"The model has {num_words} words, but the graph has {g.num_nodes(word_type)} nodes of "
            f'type {word_type!r}. Set num_nodes_dict, or give those nodes a "{_WORD_ID}".'
        )
    counts = _counts_of(g)
    present, places = words.unique(return_inverse=True)
    relation = Relation.from_csr(indptr, places, None, len(present))
    return Corpus(relation, (counts if eids is None else counts[eids]).contiguous(), present.long())


def doc_subgraph(g: DGLGraph, doc_ids: Any) -> DGLGraph:
    """Return the documents ``doc_ids`` (B,), in that order, with only the words that they hold.

    The cost follows their edges, not the size of ``g``. Documents get their ids in ``g`` as
    ``NID``, and words their place in the vocabulary as "word_id". Of the features, only the edges'
    "count" is kept.

    Example:
        >>> g = khop.heterograph({("doc", "has", "word"): ([0, 1, 1], [4, 9, 2])})
        >>> khop.models.doc_subgraph(g, [1]).nodes["word"].data["word_id"]
        tensor([2, 9])
    """
    doc_type, _, word_type = types = _types_of(g)
    docs = as_ids(doc_ids, "doc_ids", g.num_nodes(doc_type)).to(g.device)
    edges = incident_edges(contents(g).relations[0], docs, outgoing=True)
    words, places = edges.indices.long().unique(return_inverse=True)
    sizes = {doc_type: len(docs), word_type: len(words)}
    part = heterograph({types: (edges.rows().long(), places)}, sizes).astype(g.idtype)
    ids = g.nodes[word_type].data.get(_WORD_ID)
    part.nodes[word_type].data[_WORD_ID] = words if ids is None else ids[words]
    part.nodes[doc_type].data[NID] = docs.to(g.idtype, copy=True)
    if _COUNT in g.edata:
        part.edata[_COUNT] = g.edata[_COUNT][edges.edge_ids()]
    return part


def _types_of(g: DGLGraph) -> tuple[str, str, str]:
    if not isinstance(g, DGLGraph):
        raise DGLError(f"A corpus is a graph from documents to words, not a {type(g).__name__}.")
    (doc_type, name, word_type), *others = g.canonical_etypes
    if others or doc_type == word_type:
        raise DGLError(
            "A corpus has one relation, from documents to words, but this graph has "
            f"{g.canonical_etypes}."
        )
    return doc_type, name, word_type


def _counts_of(g: DGLGraph) -> Tensor:
    if _COUNT not in g.edata:
        return torch.ones(g.num_edges(), dtype=torch.float32, device=g.device)
    counts = g.edata[_COUNT].detach().float()
    if counts.shape[1:] not in ((), (1,)) or not ((counts >= 0) & (counts <= _MOST_COUNT)).all():
        raise DGLError(f'"{_COUNT}" must be one number from 0 to {_MOST_COUNT:g} for each edge.')
    return counts.flatten()
