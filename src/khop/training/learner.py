"""A network in training, with the embeddings of its graph's nodes."""

from collections.abc import Mapping

import torch
from torch import Tensor

from khop import rng
from khop.distributed import DistEmbedding
from khop.errors import DGLError
from khop.training import first_format
from khop.training.run_folder import EMBEDDINGS, WEIGHTS, RunFolder
from khop.training.task import PIECE_ROWS, Model, Task
from khop.training.tasks import GraphTask

_INITIAL_SPREAD = 0.1
_STREAM = 3


def load_weights(task: Task, network: Model, weights: Mapping[str, Tensor]) -> None:
    """Give ``network`` a run's stored ``weights``, other than the embeddings."""
    own = {name: value for name, value in weights.items() if name != EMBEDDINGS}
    try:
        network.load_state_dict(first_format.network_state(task.plan.encoders[0], own))
    except (KeyError, RuntimeError) as error:
        raise DGLError(f"The weights do not fit the run's options: {error}") from None


class Learner:
    """A task's network, which all ranks build together."""

    def __init__(self, task: Task) -> None:
        self.task, self.options = task, task.plan.options
        torch.manual_seed(self.options.seed)
        self.network = task.new_network()
        task.calibrate(self.network)

    def start_from(self, run: RunFolder) -> None:
        """With all ranks, take the weights of an earlier run."""
        load_weights(self.task, self.network, run.tensors(WEIGHTS))

    def weights(self) -> dict[str, Tensor]:
        """Return all that was learnt."""
        return {name: value.cpu() for name, value in self.network.state_dict().items()}

    def keep(self, weights: Mapping[str, Tensor]) -> None:
        """End training, with what ``weights`` once returned."""
        load_weights(self.task, self.network, weights)


class EmbeddingLearner(Learner):
    """Also learns ``embeddings`` (N, hidden), which it stores in the order of the table."""

    task: GraphTask
    embeddings: DistEmbedding

    def __init__(self, task: GraphTask) -> None:
        super().__init__(task)
        source, width = task.source, self.options.hidden
        table = DistEmbedding(source.num_nodes, width, part_policy=source.shared.ndata.policy)
        key = rng.derive_key(0, self.options.seed, _STREAM)
        for nodes in source.own_nodes(PIECE_ROWS):
            draws = rng.random_uniform(key, source.rows[nodes, None], torch.arange(width))
            table.weight[nodes] = (2 * draws.float() - 1) * _INITIAL_SPREAD
        source.shared.barrier()
        self.embeddings, task.view.learnt = table, lambda nodes: table(nodes, task.device)

    def start_from(self, run: RunFolder) -> None:
        """With all ranks, take the weights of an earlier run, and the rows of its nodes."""
        super().start_from(run)
        source, rows = self.task.source, run.tensors(WEIGHTS)[EMBEDDINGS]
        places = run.places_of(source)
        for nodes in source.own_nodes(PIECE_ROWS):
            known = nodes[places[nodes] >= 0]
            self.embeddings.weight[known] = rows[places[known]]
        source.shared.barrier()

    def weights(self) -> dict[str, Tensor]:
        """Return all that was learnt."""
        rows = self.embeddings.weight[self.task.source.in_table_order]
        return super().weights() | {EMBEDDINGS: rows}

    def keep(self, weights: Mapping[str, Tensor]) -> None:
        """End training, with what ``weights`` once returned."""
        super().keep(weights)
        self.task.view.use_embeddings(weights[EMBEDDINGS], self.task.source.rows)


def new_learner(task: Task) -> Learner:
    """With all ranks, return the learner that a task's options ask for."""
    has_embeddings = isinstance(task, GraphTask) and task.plan.options.embeddings
    return EmbeddingLearner(task) if has_embeddings else Learner(task)  # type: ignore[arg-type]
