"""What is learnt: a label of nodes, a label of edges, or links. Nothing else tells them apart."""

from khop.training.tasks.base import Task, Wanted
from khop.training.tasks.edges import EdgeTask
from khop.training.tasks.links import LinkTask
from khop.training.tasks.nodes import NodeTask

TASKS: dict[str, type[Task]] = {"node": NodeTask, "edge": EdgeTask, "link": LinkTask}

__all__ = ["TASKS", "Task", "Wanted"]
