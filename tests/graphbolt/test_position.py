import itertools
import json

import pytest

import khop
from khop import graphbolt as gb
from loading import recorded


@pytest.fixture(scope="module")
def pipelines():
    def behind_a_map():
        items = gb.ItemSampler(gb.ItemSet(40, "seeds"), 16, shuffle=True)
        graph = gb.from_dglgraph(recorded.plain_graph(), True)
        return gb.DataLoader(items.map(lambda batch: batch).sample_neighbor(graph, [3]))

    return {**recorded.pipelines(), "behind a map": behind_a_map}


@pytest.mark.parametrize("done", [0, 1, 3, 5])
@pytest.mark.parametrize("name", ["plain", "labor dependent", "links typed", "behind a map"])
def test_a_new_loader_goes_on_as_an_unbroken_one(pipelines, name, done):
    def three_epochs(loader):
        return itertools.chain.from_iterable(itertools.repeat(loader, 3))

    khop.seed(7)
    unbroken = list(three_epochs(pipelines[name]()))
    khop.seed(7)
    loader = pipelines[name]()
    assert len(list(itertools.islice(three_epochs(loader), done))) == done
    state = json.loads(json.dumps(loader.state_dict()))
    khop.seed(8)
    resumed = pipelines[name]()
    resumed.num_workers = 2
    resumed.load_state_dict(state)
    rest = itertools.islice(three_epochs(resumed), len(unbroken) - done)
    assert recorded.digest(rest) == recorded.digest(unbroken[done:])


def test_the_state_of_version_1_resumes(pipelines):
    saved = json.loads((recorded.FILES / "pipeline.json").read_text())
    loader = pipelines["labor dependent"]()
    loader.load_state_dict(saved["state"])
    assert recorded.digest([*loader, *loader]) == saved["rest"]


def test_the_state_of_another_loader_is_refused(pipelines):
    loader = pipelines["plain"]()
    next(iter(loader))
    with pytest.raises(khop.DGLError, match="num_ids|stages"):
        pipelines["typed"]().load_state_dict(loader.state_dict())
    with pytest.raises(khop.DGLError, match="lacks"):
        loader.load_state_dict(recorded.classic()["plain"]().state_dict())
