"""The graph class, its frames and views, and message passing."""

from khop.core.frame import Frame
from khop.core.graph import DGLBlock, DGLGraph, assemble
from khop.core.interface import contents, derive
from khop.core.names import EID, ETYPE, NID, NTYPE

__all__ = [
    "EID",
    "ETYPE",
    "NID",
    "NTYPE",
    "DGLBlock",
    "DGLGraph",
    "Frame",
    "assemble",
    "contents",
    "derive",
]
