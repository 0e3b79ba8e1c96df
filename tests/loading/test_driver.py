import gc
import weakref

from khop import graphbolt as gb
from sampled import random_graph


def test_batches_that_were_handed_out_are_not_kept():
    graph = gb.from_dglgraph(random_graph(), True)
    stages = gb.ItemSampler(gb.ItemSet(40, "seeds"), 1).sample_neighbor(graph, [2])
    seen = []
    for batch in gb.DataLoader(stages, num_workers=1):
        seen.append(weakref.ref(batch))
        if len(seen) == 30:
            gc.collect()
            assert not any(earlier() for earlier in seen[:-3])
    assert len(seen) == 40
