"""The names that ``import khop`` gives at once."""

from khop import batching, convert, function, measures, ops, subgraph, transforms, traversal, utils
from khop.batching import *
from khop.convert import *
from khop.core import EID, ETYPE, NID, NTYPE, DGLGraph
from khop.core.udf import EdgeBatch, NodeBatch
from khop.errors import DGLError, DGLWarning
from khop.measures import *
from khop.rng import seed
from khop.subgraph import *
from khop.transforms import *
from khop.traversal import *
from khop.utils import apply_each

__all__ = [
    "EID",
    "ETYPE",
    "NID",
    "NTYPE",
    "DGLError",
    "DGLGraph",
    "DGLWarning",
    "EdgeBatch",
    "NodeBatch",
    "apply_each",
    "function",
    "ops",
    "seed",
    "utils",
]
for _package in (batching, convert, measures, subgraph, transforms, traversal):
    __all__ += _package.__all__
