"""The tasks on a graph: a label of nodes, one of edges, or links. Nothing else tells them apart."""

from khop.training.tasks.base import GraphTask
from khop.training.tasks.edges import EdgeTask
from khop.training.tasks.links import LinkTask
from khop.training.tasks.nodes import NodeTask

TASKS: dict[str, type[GraphTask]] = {"node": NodeTask, "edge": EdgeTask, "link": LinkTask}

__all__ = ["TASKS", "GraphTask"]
