import functools
import threading

import pytest
import torch

import khop
from khop import dataloading as dl
from khop import graphbolt as gb
from khop.loading.safety import runs_on_threads
from sampled import plain, random_graph


class Unchanged(dl.NeighborSampler):
    description = "two layers"

    def __init__(self):
        super().__init__([2, 3])

    def describe(self):
        return self.description


class Replacing(Unchanged):
    def sample_blocks(self, g, seed_nodes, exclude_eids=None):
        self.thread = threading.current_thread()
        return super().sample_blocks(g, seed_nodes, exclude_eids)


class Declared(Replacing):
    thread_safe = True


class ReplacingAgain(Declared):
    def sample(self, *args):
        return super().sample(*args)


class Declining(Unchanged):
    thread_safe = False


class WithProperty(Unchanged):
    fanouts = property(lambda self: [int(torch.randint(1, 4, ()))], lambda self, value: None)


class WithFunction(Unchanged):
    def __init__(self):
        super().__init__()
        self.assign_lazy_features = lambda result: result


class Wrapped(Unchanged):
    sample_blocks = functools.partialmethod(Replacing.sample_blocks)


@pytest.mark.parametrize(
    "kind",
    [
        Unchanged,
        Replacing,
        Declared,
        ReplacingAgain,
        Declining,
        WithProperty,
        WithFunction,
        Wrapped,
    ],
)
def test_which_subclasses_keep_the_threads(kind):
    assert runs_on_threads(kind()) == (kind in (Unchanged, Declared))
    assert runs_on_threads(dl.as_edge_prediction_sampler(kind())) == (kind in (Unchanged, Declared))


def test_a_declared_sampler_runs_ahead_and_gives_the_same_batches():
    g, found, by_instance = random_graph(), [], Replacing()
    by_instance.thread_safe = True
    for sampler in (Replacing(), Declared(), by_instance):
        khop.seed(1)
        loader = dl.DataLoader(g, g.nodes(), sampler, batch_size=16, use_prefetch_thread=True)
        found.append(plain(list(loader)))
        assert (sampler.thread is threading.main_thread()) == (len(found) == 1)
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize("is_declared", [False, True])
def test_stages_of_graphbolt(is_declared):
    class Stage(gb.NeighborSampler):
        def __init__(self, datapipe, graph):
            super().__init__(datapipe, graph, [2])

    def note(batch):
        batch.labels = threading.current_thread() is threading.main_thread()
        return batch

    note.thread_safe = is_declared
    stage = Stage(gb.ItemSampler(gb.ItemSet(9, "seeds"), 3), gb.from_dglgraph(random_graph(), True))
    assert runs_on_threads(stage)
    batches = gb.DataLoader(stage.transform(note), num_workers=1)
    assert [batch.labels for batch in batches] == [not is_declared] * 3
