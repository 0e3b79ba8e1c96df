import itertools

import pytest
import torch

import khop
from khop.dataloading import GraphDataLoader
from sampled import plain


def labelled(count=11):
    data = []
    for label in range(count):
        g = khop.graph(([0], [label]))
        g.ndata["x"] = torch.full((label + 1,), label)
        data.append((g, label))
    return data


@pytest.mark.parametrize("num_workers", [0, 1])
def test_graphs_are_batched_beside_their_labels(num_workers):
    batches = list(GraphDataLoader(labelled(), batch_size=4, num_workers=num_workers))
    assert [len(labels) for _, labels in batches] == [4, 4, 3]
    for graphs, labels in batches:
        assert torch.equal(graphs.batch_num_nodes(), labels + 1)
        assert torch.equal(graphs.ndata["x"], labels.repeat_interleave(labels + 1))


@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "persistent_workers": True}])
def test_a_new_loader_resumes_the_pass(options):
    loader, resumed = (
        GraphDataLoader(labelled(), batch_size=2, shuffle=True, **options) for _ in range(2)
    )
    batches = iter(loader)
    list(itertools.islice(batches, 2))
    resumed.load_state_dict(loader.state_dict())
    assert plain(rest := list(resumed)) == plain(list(batches))
    assert (len(rest), len(list(resumed))) == (4, 6)


def test_ranks_get_equal_shares(as_rank):
    shares = {}
    for epoch, rank in itertools.product(range(2), repeat=2):
        as_rank(rank, 2)
        loader = GraphDataLoader(labelled(), use_ddp=True, batch_size=4, shuffle=True)
        loader.set_epoch(epoch)
        shares[epoch, rank] = [label for _, labels in loader for label in labels.tolist()]
    assert {len(share) for share in shares.values()} == {6}
    assert {*shares[0, 0], *shares[0, 1]} == {*range(11)}
    assert shares[0, 0] != shares[1, 0]


def test_a_stream_starts_over_and_says_so():
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(range(4))

    loader = GraphDataLoader(Stream(), batch_size=2)
    next(iter(loader))
    with pytest.warns(khop.DGLWarning, match="after 1 batches"):
        loader.load_state_dict(loader.state_dict())
    assert [batch.tolist() for batch in loader] == [[0, 1], [2, 3]]
    assert loader.state_dict()["streamed"] == 0
