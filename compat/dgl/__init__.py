"""DGL's names for khop's objects. The tables in ``dgl._tables`` say what stands where."""

import sys as _sys

from dgl import _aliases
from dgl._legacy import methods as _methods
from dgl._legacy import pickles as _pickles
from dgl._legacy import private as _private

__version__ = "2.4.0+khop"

_aliases.install(_sys.modules[__name__])
_pickles.install()
_methods.install()
_private.install()
