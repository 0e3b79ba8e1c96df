"""Run users' message functions without storing a tensor of edges by features.

``edges.src["h"]`` gives a tensor that stands for rows of the nodes' table and is not computed yet.
PyTorch's functions on it go to ``rules``, which rewrite its form or turn it into one of khop's
operators. Any other function gets the computed values.
"""

from khop.fusion.reports import Outcome, Report, report
from khop.fusion.setting import is_enabled, set_enabled

__all__ = ["Outcome", "Report", "is_enabled", "report", "set_enabled"]
