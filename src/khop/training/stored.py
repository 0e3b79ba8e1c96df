"""The models of a stored run, for a task on any graph."""

import warnings
from collections.abc import Mapping

import torch
from torch import Tensor

from khop.errors import DGLError, DGLWarning
from khop.training.learner import load_weights
from khop.training.run_folder import WEIGHTS, RunFolder
from khop.training.task import Model, Task


def check_usable(run: RunFolder) -> None:
    """Raise unless a run has a model, and warn if that is not its last."""
    if run.metrics() is None:
        if not run.has(WEIGHTS):
            raise DGLError(f"{run.path} has not finished an epoch. Go on with --resume.")
        warnings.warn(f"{run.path} is unfinished; its best epoch so far is used.", DGLWarning, 1)


class StoredModels:
    """Loads them, with the network's ``weights`` if those have been read already.

    Attributes:
        used: The models that have a weight.
        blend: What answers for the run.
    """

    def __init__(
        self, task: Task, run: RunFolder, weights: Mapping[str, Tensor] | None = None
    ) -> None:
        layer, self._network = task.plan.layer, None
        shares = (run.metrics() or {}).get("weights") or {layer: 1.0}
        models = {x: task.baseline(run, x) for x in task.plan.baselines if shares.get(x)}
        if layer:
            with torch.random.fork_rng([]):
                self._network = models[layer] = task.new_network()
            load_weights(task, self._network, weights or run.tensors(WEIGHTS))
        self.used = [model for name, model in models.items() if shares.get(name)]
        self.blend = task.blend(models, shares)

    def needed_network(self) -> Model:
        """Return the network, which the run must have."""
        if self._network is None:
            raise DGLError("This run has no network, and so no embeddings.")
        return self._network
