"""The block sampler for layer-neighbour sampling."""

from collections.abc import Sequence

from khop import rng
from khop.core import contents
from khop.dataloading.base import HopSampler
from khop.dataloading.kinds import Device, Fanout, FeatureNames
from khop.errors import DGLError
from khop.loading.specs import current_spec
from khop.sampling import arguments
from khop.sampling.arguments import as_integer
from khop.sampling.request import Hop, Variates
from khop.sampling.source import SampledGraph


class LaborSampler(HopSampler):
    """LABOR (Balin and Catalyurek, 2023): ``NeighborSampler``'s variance from far fewer nodes.

    With ``prob`` or importance sampling, blocks have the edge feature "edge_weights" (E,), by
    which messages must be multiplied before their mean is taken.

    Args:
        fanouts: As in ``NeighborSampler``, but each is the average number of edges.
        edge_dir: As in ``NeighborSampler``, like ``prob`` and the last four.
        importance_sampling: Rounds of fitting the chances to the batch; negative, to convergence.
        layer_dependency: Give a node the same random number in all layers.
        batch_dependency: The number of batches over which all random numbers are redrawn, a few
            at a time, so that caches hit more often. With 0 they are never redrawn.

    Example:
        >>> g = khop.graph(([1, 2, 3], [0, 0, 1]))
        >>> khop.dataloading.LaborSampler([2, 2]).sample(g, [0])[0]
        tensor([0, 1, 2, 3])
    """

    thread_safe = True

    def __init__(
        self,
        fanouts: Sequence[Fanout],
        edge_dir: str = "in",
        prob: str | None = None,
        importance_sampling: int = 0,
        layer_dependency: bool = False,
        batch_dependency: int = 1,
        prefetch_node_feats: FeatureNames = None,
        prefetch_labels: FeatureNames = None,
        prefetch_edge_feats: FeatureNames = None,
        output_device: Device = None,
    ) -> None:
        super().__init__(prefetch_node_feats, prefetch_labels, prefetch_edge_feats, output_device)
        arguments.is_outgoing(edge_dir)
        self.fanouts, self.edge_dir, self.prob = fanouts, edge_dir, prob
        self.importance_sampling = as_integer(importance_sampling, "importance_sampling")
        self.layer_dependency = layer_dependency
        self.batch_dependency = max(as_integer(batch_dependency, "batch_dependency"), 0)
        self._seed: int | None = None
        # Outside a loader, the sampler has to keep a key and count the batches itself.
        self._root: int | None = None
        self._step = 0

    def set_seed(self, random_seed: int | None = None) -> None:
        """Derive the random numbers from ``random_seed``, so that ranks can share them.

        Without an argument, move on by one batch, as each call outside a loader does.
        """
        if random_seed is None:
            self._step += 1
        else:
            self._seed = rng.derive_key(0, as_integer(random_seed, "random_seed"))
            self._step = 0

    def _next_variates(self) -> Variates:
        if self._seed is None and self.batch_dependency == 1:
            return Variates(rng.next_key())
        if (spec := current_spec.get()) is not None:
            root, step = spec.run_key, spec.step
        else:
            if self._root is None:
                self._root = rng.next_key()
            root, step, self._step = self._root, self._step, self._step + 1
        return Variates.at_step(
            root if self._seed is None else self._seed, step, self.batch_dependency
        )

    def _check_cooperation(self) -> None:
        super()._check_cooperation()
        if self.importance_sampling:
            raise DGLError(
                '"importance_sampling" fits to a whole batch, so ranks cannot cooperate.'
            )

    def _hops(self, g: SampledGraph) -> list[Hop]:
        arguments.check_weight(g, self.prob, "prob")
        variates = self._next_variates()
        return [
            Hop(
                arguments.fanouts_of(contents(g).schema, fanout, "fanouts"),
                outgoing=arguments.is_outgoing(self.edge_dir),
                weight=self.prob,
                variates=variates.derive(0 if self.layer_dependency else depth),
                rounds=self.importance_sampling,
            )
            for depth, fanout in enumerate(list(self.fanouts)[::-1])
        ]
