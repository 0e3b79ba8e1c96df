"""A network in training, with the embeddings of its graph's nodes."""

from collections.abc import Mapping

import torch
from torch import Tensor

from khop import rng
from khop.distributed import DistEmbedding
from khop.errors import DGLError
from khop.training import first_format
from khop.training.columns import shuffled_sample
from khop.training.network import Network
from khop.training.run_folder import EMBEDDINGS
from khop.training.tasks import Task

_PIECE_ROWS = 1 << 13
_INITIAL_SPREAD = 0.1
_STREAM = 3


def load_weights(task: Task, network: Network, weights: Mapping[str, Tensor]) -> None:
    """Give ``network`` a run's stored ``weights``, other than the embeddings."""
    own = {name: value for name, value in weights.items() if name != EMBEDDINGS}
    try:
        network.load_state_dict(first_format.network_state(task.plan.encoders[0], own))
    except (KeyError, RuntimeError) as error:
        raise DGLError(f"The weights do not fit the run's options: {error}") from None


class Learner:
    """All ranks build it together.

    Attributes:
        embeddings: A trained row for each node, if the options ask for one.
    """

    def __init__(self, task: Task) -> None:
        self.task, self.options, view = task, task.plan.options, task.view
        torch.manual_seed(self.options.seed)
        self.network = task.new_network()
        if task.plan.is_rich:
            self.network.mixer.calibrate(view.read(shuffled_sample(task.source.rows)).numbers)
        task.calibrate(self.network)
        self.embeddings = self._new_embeddings() if self.options.embeddings else None
        if (table := self.embeddings) is not None:
            view.learnt = lambda nodes: table(nodes, view.device)

    def start_from(self, weights: Mapping[str, Tensor], places: Tensor) -> None:
        """With all ranks, take the weights of a run in which the nodes had ``places`` (N,), or -1."""
        load_weights(self.task, self.network, weights)
        if self.embeddings is not None:
            for nodes in self.task.source.own_nodes(_PIECE_ROWS):
                known = nodes[places[nodes] >= 0]
                self.embeddings.weight[known] = weights[EMBEDDINGS][places[known]]
            self.task.source.shared.barrier()

    def weights(self) -> dict[str, Tensor]:
        """Return all that was learnt. Embeddings (N, hidden) are in the order of the table."""
        weights = {name: value.cpu() for name, value in self.network.state_dict().items()}
        if self.embeddings is not None:
            weights[EMBEDDINGS] = self.embeddings.weight[self.task.source.in_table_order]
        return weights

    def _new_embeddings(self) -> DistEmbedding:
        source, width = self.task.source, self.options.hidden
        table = DistEmbedding(source.num_nodes, width, part_policy=source.shared.ndata.policy)
        key = rng.derive_key(0, self.options.seed, _STREAM)
        for nodes in source.own_nodes(_PIECE_ROWS):
            draws = rng.random_uniform(key, source.rows[nodes, None], torch.arange(width))
            table.weight[nodes] = (2 * draws.float() - 1) * _INITIAL_SPREAD
        source.shared.barrier()
        return table
