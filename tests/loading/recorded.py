"""Loaders whose batches, for a fixed seed, must stay those of the first release.

All of ``files`` but ``pipeline.json`` is what this program wrote when it ran on that release:

    python -m loading.recorded FOLDER
"""

import datetime
import hashlib
import itertools
import json
import pathlib
import pickle
import sys
import tempfile

import torch
import torch.distributed as dist

import khop
from distributed.launching import exit_codes, started
from khop import dataloading as dl
from khop import graphbolt as gb
from khop.rng import random_bits

FILES = pathlib.Path(__file__).with_name("files")
SIZES = {"user": 50, "item": 20, "shop": 3}
BUYS, SOLD = ("user", "buys", "item"), ("item", "sold", "user")


def ids_below(bound, count, key):
    # Not PyTorch's generator, whose numbers may change with its version.
    return random_bits(key, torch.arange(count)) % bound


def plain_graph(idtype=torch.int64):
    u, v = ids_below(80, 400, 1), ids_below(80, 400, 2)
    g = khop.graph((torch.cat([u, v]), torch.cat([v, u])), num_nodes=83).astype(idtype)
    g.ndata["x"], g.edata["w"] = torch.arange(83.0)[:, None], ids_below(4, 800, 3).float()
    return g


def typed_graph(idtype=torch.int64):
    users, items = ids_below(50, 200, 4), ids_below(20, 200, 5)
    edges = {
        BUYS: (users, items),
        SOLD: (items, users),
        ("user", "knows", "user"): (users, ids_below(50, 200, 6)),
        ("user", "visits", "shop"): (users[:30], items[:30] % 3),
    }
    g = khop.heterograph(edges, SIZES).astype(idtype)
    for etype in g.canonical_etypes:
        g.edges[etype].data["w"] = ids_below(4, g.num_edges(etype), 7).float()
    return g


def listed(value):
    """Return all that a batch holds, dtypes included, as nested lists."""
    if isinstance(value, khop.DGLGraph):
        edges = [[value.edges(etype=e), dict(value.edges[e].data)] for e in value.canonical_etypes]
        sides = [(value.srcnodes, value.srctypes), (value.dstnodes, value.dsttypes)]
        return listed([edges, [dict(nodes[t].data) for nodes, types in sides for t in types]])
    if isinstance(value, gb.MiniBatch):
        names = "seeds labels indexes compacted_seeds input_nodes node_features sampled_subgraphs"
        return listed([getattr(value, name) for name in [*names.split(), "blocks"]])
    if isinstance(value, gb.SampledSubgraph):
        nodes = [value.original_row_node_ids, value.original_column_node_ids]
        return listed([value.sampled_csc, value.original_edge_ids, *nodes])
    if isinstance(value, gb.CSCFormatBase):
        return listed([value.indptr, value.indices])
    if isinstance(value, dict):
        return [[key, listed(value[key])] for key in sorted(value)]
    if isinstance(value, torch.Tensor):
        exact = (value * 64).add(0.37).floor() if value.is_floating_point() else value
        return [str(value.dtype), exact.tolist()]
    return [listed(part) for part in value] if isinstance(value, list | tuple) else value


def digest(batches):
    return hashlib.sha256(repr(listed(list(batches))).encode()).hexdigest()[:12]


def two_epochs(make):
    khop.seed(7)
    loader = make()
    return digest([*loader, *loader])


def loader_of(g, ids, sampler, **options):
    return dl.DataLoader(g, ids, sampler, batch_size=16, shuffle=True, **options)


def with_links(sampler, g):
    negatives, reverses = dl.negative_sampler.Uniform(2), torch.arange(800).roll(400)
    if g.is_homogeneous:
        return dl.as_edge_prediction_sampler(sampler, "reverse_id", reverses, None, negatives)
    return dl.as_edge_prediction_sampler(sampler, "reverse_types", None, {BUYS: SOLD}, negatives)


def classic(rank=0, **options):
    """Return, by name, functions that make loaders of ``khop.dataloading``."""
    g, narrow, typed = plain_graph(), plain_graph(torch.int32), typed_graph()
    ids = ids_below(83, 40 - 9 * rank, 8 + rank)
    by_type = {"user": ids % 50, "item": ids[:9] % 20}
    near = dl.NeighborSampler([3, 4], prefetch_node_feats=["x"])
    cases = {
        "plain": (g, ids, near),
        "int32": (narrow, ids.int(), near),
        "replace out": (g, ids, dl.NeighborSampler([2, 12], "out", replace=True)),
        "weighted": (g, ids, dl.NeighborSampler([3, 4], prob="w")),
        "all edges": (g, ids, dl.MultiLayerFullNeighborSampler(2)),
        "typed": (typed, by_type, dl.NeighborSampler([2, 3])),
        "labor": (g, ids, dl.LaborSampler([3, 4])),
        "labor dependent": (g, ids, dl.LaborSampler([3, 3], "in", None, 0, True, 4)),
        "labor typed weighted": (typed, by_type, dl.LaborSampler([2, 3], prob="w")),
        "links": (g, ids * 9, with_links(near, g)),
        "links labor": (g, ids * 9, with_links(dl.LaborSampler([3, 3]), g)),
        "links typed": (typed, {BUYS: ids}, with_links(dl.NeighborSampler([2, 3]), typed)),
    }
    if not options.get("cooperative"):
        cases["labor fitted"] = (g, ids, dl.LaborSampler([3, 4], importance_sampling=2))
        cases["shadow"] = (g, ids.unique(), dl.ShaDowKHopSampler([2, 2]))
        cases["saint"] = (g, ids, dl.SAINTSampler("walk", (5, 3)))
    return {name: lambda case=case: loader_of(*case, **options) for name, case in cases.items()}


class OwnGraph(gb.FusedCSCSamplingGraph):
    def sample_neighbors(self, seeds, fanouts, *args, **kwargs):
        return super().sample_neighbors(seeds, fanouts + 1, *args, **kwargs)


def pipelines(rank=0, **options):
    """Return, by name, functions that make loaders of ``khop.graphbolt``."""
    graph = gb.from_dglgraph(plain_graph(), True, True)
    narrow = gb.from_dglgraph(plain_graph(torch.int32), True)
    typed, narrow_typed = (gb.from_dglgraph(typed_graph(t)) for t in (torch.int64, torch.int32))
    own = OwnGraph(graph.csc_indptr, graph.indices)
    store = gb.BasicFeatureStore({("node", None, "x"): gb.TorchBasedFeature(torch.eye(83)[:, :5])})
    ids = ids_below(83, 40 - 9 * rank, 8 + rank)
    pairs = torch.stack(plain_graph().find_edges(ids * 9), 1)
    bought = {"user:buys:item": torch.stack(typed_graph().find_edges(ids, BUYS), 1)}
    by_type, each = {"user": ids % 50, "item": ids[:9] % 20}, torch.tensor([2, 0, 3, -1])

    def items(seeds):
        if not isinstance(seeds, dict):
            return gb.ItemSampler(gb.ItemSet(seeds, "seeds"), 16, shuffle=True)
        sets = gb.HeteroItemSet({key: gb.ItemSet(own, "seeds") for key, own in seeds.items()})
        return gb.ItemSampler(sets, 16, shuffle=True)

    def near(seeds, on=graph, fanouts=(3, 4), **more):
        return items(seeds).sample_neighbor(on, fanouts, **more, **options)

    def layered(seeds, on=graph, **more):
        return items(seeds).sample_layer_neighbor(on, [3, 4], **more, **options)

    def links(seeds, on, *reverses):
        stages = items(seeds).sample_uniform_negative(on, 2).sample_neighbor(on, [3, 4], **options)
        return stages.exclude_seed_edges(True, *reverses)

    cases = {
        "plain": lambda: near(ids).fetch_feature(store, ["x"], **options).copy_to("cpu"),
        "int32": lambda: near(ids.int(), narrow),
        "int32 graph": lambda: near(ids, narrow),
        "int32 seeds": lambda: near(ids.int()),
        "repeats": lambda: near(ids, deduplicate=False, replace=True),
        "weighted": lambda: near(ids, prob_name="w"),
        "own graph": lambda: near(ids, own),
        "typed": lambda: near(by_type, typed),
        "typed int32": lambda: near({"shop": ids.int() % 3}, narrow_typed),
        "typed by relation": lambda: near(by_type, typed, [each, each], prob_name="w"),
        "typed repeats": lambda: near(by_type, typed, [each, 2], deduplicate=False),
        "labor": lambda: layered(ids),
        "labor dependent": lambda: layered(ids, layer_dependency=True, batch_dependency=4),
        "labor typed weighted": lambda: layered(by_type, typed, prob_name="w", replace=True),
        "links": lambda: links(pairs, graph),
        "links typed": lambda: links(bought, typed, {"user:buys:item": "item:sold:user"}),
    }
    if not options:
        cases["in subgraph"] = lambda: items(by_type).sample_in_subgraph(typed)
    return {name: lambda make=make: gb.DataLoader(make()) for name, make in cases.items()}


def write_parts(folder):
    khop.seed(3)
    khop.distributed.partition_graph(plain_graph(), "plain", 2, folder, part_method="random")
    return pathlib.Path(folder) / "plain.json"


def on_parts(config, **options):
    """Return, by name, functions that make loaders of ``khop.distributed``."""
    g, cluster = khop.distributed.DistGraph("plain", part_config=config), khop.distributed
    ids, near = ids_below(83, 40, 8), dl.NeighborSampler([3, 4], prob="w")
    common = {"batch_size": 16, "shuffle": True, **options}
    links = {"exclude": "self", "negative_sampler": dl.negative_sampler.Uniform(2)}
    cases = {
        "nodes": lambda: cluster.DistNodeDataLoader(g, ids, near, **common),
        "labor": lambda: cluster.DistNodeDataLoader(g, ids, dl.LaborSampler([3, 4]), **common),
        "edges": lambda: cluster.DistEdgeDataLoader(g, ids * 9, near, **links, **common),
    }
    if not options:
        cases["collated"] = lambda: cluster.DistDataLoader(
            ids, 16, True, lambda seeds: cluster.sample_neighbors(g, seeds, 3)
        )
    return cases


def digests(**groups):
    return {
        f"{group}: {name}": two_epochs(make)
        for group, cases in groups.items()
        for name, make in cases.items()
    }


def alone(config):
    return digests(dataloading=classic(), graphbolt=pipelines(), parts=on_parts(config))


def as_rank(rank, config, folder):
    """Write the digests of one of two cooperating ranks."""
    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=300))
    found = digests(
        dataloading=classic(rank, cooperative=True),
        graphbolt=pipelines(rank, cooperative=True),
        parts=on_parts(config, cooperative=True),
        shared_out={"plain": classic(use_ddp=True)["plain"]},
    )
    (folder / f"rank{rank}.json").write_text(json.dumps(found, indent=0) + "\n")
    dist.barrier()


def resumable(config):
    loaders, parts = classic(), on_parts(config)
    chosen = {name: loaders[name] for name in ("plain", "labor dependent", "links typed")}
    return {**chosen, "parts": parts["nodes"], "collated": lambda: _without_draws(parts)}


def _without_draws(parts):
    loader = parts["collated"]()
    loader.collate_fn = None
    return loader


def saved_position(make):
    """Return a position in the second epoch, and the digest of that epoch's rest and a third."""
    khop.seed(7)
    loader = make()
    list(loader)
    batches = iter(loader)
    next(batches)
    return {"state": loader.state_dict(), "rest": digest(itertools.chain(list(batches), loader))}


def pickled_batch():
    khop.seed(7)
    return next(iter(pipelines()["links"]()))


def record(folder):
    with tempfile.TemporaryDirectory() as parts:
        config = write_parts(parts)
        positions = {name: saved_position(make) for name, make in resumable(config).items()}
        for name, found in (("alone", alone(config)), ("positions", positions)):
            (folder / f"{name}.json").write_text(json.dumps(found, indent=0) + "\n")
        (folder / "minibatch.pkl").write_bytes(pickle.dumps(pickled_batch()))
        with started(2, as_rank, config, folder, KHOP_SHARE_PARTS="0") as ranks:
            assert exit_codes(ranks) == [0, 0]


if __name__ == "__main__":
    record(pathlib.Path(sys.argv[1]))
