"""How to build each project's models. A recipe yields (name, model, function of it to a loss)."""

import contextlib
import functools
import json
from types import SimpleNamespace

import numpy as np
import torch
import torch.nn.functional as F

import dgl

from .inputs import connected, floats, ids, molecules, typed


def matgl(checkout, random):
    from matgl import models
    from matgl.apps.pes import Potential
    from matgl.ext.pymatgen import Structure2Graph
    from pymatgen.core import Lattice, Structure

    elements, graphs, lattices = ("Li", "O"), [], []
    for size in (3.6, 4.1):
        places = np.array([[0, 0, 0], [0.5, 0.5, 0.5], [0.5, 0, 0.2]]) + random.rand(3, 3) / 20
        crystal = Structure(Lattice.cubic(size), ["Li", "O", "Li"], places)
        g, lattice, _ = Structure2Graph(elements, 4.0).get_graph(crystal)
        graphs.append(g)
        lattices.append(lattice)

    def loss(potential):
        outputs = potential(dgl.batch(graphs), torch.cat(lattices), torch.zeros(2, 2))
        energies, forces, stresses = outputs[:3]
        return (energies - 1).square().mean() + forces.square().mean() + stresses.abs().mean()

    common = {"element_types": elements, "cutoff": 4.0}
    whole = {**common, "is_intensive": False, "units": 16, "nblocks": 2}
    for name, model in {
        "M3GNet": models.M3GNet(**whole, threebody_cutoff=3.0),
        "CHGNet": models.CHGNet(**common, num_blocks=2),
        "CHGNet, graph norm": models.CHGNet(**common, num_blocks=2, normalization="graph"),
        "TensorNet": models.TensorNet(**whole),
        "SO3Net": models.SO3Net(**whole, dim_node_embedding=16, lmax=2),
        "MEGNet": models.MEGNet(**common, nblocks=2),
    }.items():
        yield name, Potential(model), loss


def openhgnn(checkout, random):
    from openhgnn.models import build_model

    counts = {"author": 9, "paper": 14, "subject": 4}
    g = typed(random, counts, [("paper", "pa", "author", "ap"), ("paper", "ps", "subject", "sp")])
    features = {ntype: floats(random, count, 8) for ntype, count in counts.items()}
    labels = ids(random, 3, 14)
    paths = {
        other: [g.to_canonical_etype(name) for name in (f"p{other}", f"{other}p")] for other in "as"
    }
    settings = {
        **dict.fromkeys(("dropout", "feats_drop_rate", "edge_drop"), 0.0),
        **dict.fromkeys(("norm", "bias", "batchnorm", "residual", "identity"), True),
        **dict.fromkeys(("in_dim", "hidden_dim", "edge_dim", "attn_dim"), 8),
        **dict.fromkeys(("num_heads", "num_layers", "num_channels", "n_bases", "k_layer"), 2),
        **dict.fromkeys(("alpha", "beta", "slope"), 0.1),
        "category": "paper",
        "out_node_type": ["paper"],
        "meta_paths_dict": paths,
        "out_dim": 3,
        "comp_fn": "sub",
        "norm_emd_flag": True,
    }

    def loss(model):
        return F.cross_entropy(model(g.clone(), dict(features))["paper"], labels)

    names = "RGCN RGAT HAN HPN HGT SimpleHGN HetSANN ieHGCN CompGCN GTN fastGTN MHNF"
    for name in names.split():
        args = SimpleNamespace(**{**settings, **({"num_heads": [2]} if name == "HAN" else {})})
        yield name, build_model(name).build_model_from_args(args, g), loss


def _zinc_settings(path, graphs, **changes):
    degrees = dgl.batch(graphs).in_degrees().float()
    scales = {"lin": degrees.mean(), "log": degrees.log1p().mean(), "exp": degrees.exp().mean()}
    data = {"num_atom_type": 28, "num_bond_type": 4, "avg_d": scales, "device": "cpu"}
    return {**json.loads(path.read_text())["net_params"], **data, "L": 3, **changes}


def _size_norms(g):
    sizes = g.batch_num_nodes()
    return sizes.float().rsqrt().repeat_interleave(sizes)[:, None]


def benchmarking_gnns(checkout, random):
    from nets.molecules_graph_regression.load_net import gnn_model

    graphs, targets = molecules(random), floats(random, 4, 1)

    def loss(model):
        g = dgl.batch(graphs)
        return model.loss(model(g, g.ndata["feat"], g.edata["feat"]), targets)

    for name in ("GCN", "GraphSage", "GAT", "GIN", "MoNet", "GatedGCN"):
        path = checkout / f"configs/molecules_graph_regression_{name}_ZINC_100k.json"
        yield name, gnn_model(name, _zinc_settings(path, graphs)), loss


def gnn_lspe(checkout, random):
    from data.molecules import init_positional_encoding, make_full_graph
    from nets.ZINC_graph_regression.load_net import gnn_model

    graphs, targets = molecules(random), floats(random, 4, 1)

    def loss(g, model):
        scores, _ = model(g, g.ndata["feat"], g.ndata["pos_enc"], g.edata["feat"], _size_norms(g))
        return model.loss(scores, targets)

    for name in ("GatedGCN", "PNA", "SAN", "GraphiT"):
        variant = "LSPE_withLapEigLoss" if name == "GatedGCN" else "LSPE"
        settings = _zinc_settings(checkout / f"configs/{name}_ZINC_{variant}.json", graphs)
        own = [init_positional_encoding(g, settings["pos_enc_dim"], "rand_walk") for g in graphs]
        if settings.get("full_graph"):
            walks = (settings["p_steps"], settings["gamma"]) if name == "GraphiT" else None
            own = [make_full_graph(g, walks) for g in own]
        yield name, gnn_model(name, settings), functools.partial(loss, dgl.batch(own))


def pna(checkout, random):
    from nets.molecules_graph_regression.pna_net import PNANet

    graphs, targets = molecules(random), floats(random, 4, 1)
    path = checkout / "realworld_benchmark/configs/molecules_graph_regression_pna_ZINC.json"

    def loss(model):
        g = dgl.batch(graphs)
        return model.loss(model(g, g.ndata["feat"], g.edata["feat"], _size_norms(g), None), targets)

    settings = _zinc_settings(path, graphs, out_dim=75)
    yield "PNA", PNANet(settings), loss
    yield "PNA, bonds and GRU", PNANet({**settings, **_PNA_BONDS}), loss


_PNA_BONDS = {"edge_feat": True, "edge_dim": 8, "gru": True}


def graphmae(checkout, random):
    from graphmae.models.edcoder import PreModel

    g, x = connected(random, 40).add_self_loop(), floats(random, 40, 8)
    for kind in ("gat", "dotgat", "gin", "gcn"):
        model = PreModel(
            8, 16, 2, 2, 1, "prelu", 0.0, 0.0, 0.2, False, "layernorm", 0.5, kind, kind
        )
        yield kind, model, lambda model: model(g, x)[0]


def grail(checkout, random):
    from model.dgl.graph_classifier import GraphClassifier

    graphs = [connected(random, nodes) for nodes in (6, 9, 7, 8)]
    relations = ids(random, 5, 4)
    for g, relation in zip(graphs, relations, strict=True):
        g.ndata["feat"] = floats(random, g.num_nodes(), 6)
        g.ndata["id"] = F.pad(torch.tensor([1, 2]), (0, g.num_nodes() - 2))
        g.edata["type"] = ids(random, 5, g.num_edges())
        g.edata["label"] = relation.repeat(g.num_edges())

    def loss(model):
        scores = model((dgl.batch(graphs), relations))[:, 0]
        return F.margin_ranking_loss(scores[:2], scores[2:], torch.ones(2), margin=10)

    for aggregator in ("sum", "mlp", "gru"):
        settings = SimpleNamespace(
            **dict.fromkeys(("emb_dim", "attn_rel_emb_dim", "rel_emb_dim"), 8),
            num_rels=5,
            aug_num_rels=5,
            num_bases=4,
            num_gcn_layers=3,
            inp_dim=6,
            max_label_value=2,
            dropout=0,
            edge_dropout=0,
            has_attn=True,
            add_ht_emb=True,
            gnn_agg_type=aggregator,
            device="cpu",
        )
        yield aggregator, GraphClassifier(settings, {}), loss


def txgnn(checkout, random):
    from txgnn.model import HeteroRGCN

    counts = {"disease": 12, "drug": 9, "gene/protein": 15}
    uses = ("contraindication", "indication", "off-label use")
    relations = [
        *(("drug", use, "disease", f"rev_{use}") for use in uses),
        ("gene/protein", "disease_protein", "disease", "rev_disease_protein"),
        ("disease", "disease_disease", "disease", "rev_disease_disease"),
    ]
    g, negatives = typed(random, counts, relations), typed(random, counts, relations)
    g.ndata["inp"] = {ntype: floats(random, count, 8) for ntype, count in counts.items()}

    def loss(model):
        true, false = (torch.cat(list(scores.values())) for scores in model(g, negatives)[:2])
        return F.softplus(-true).mean() + F.softplus(false).mean()

    for name, attention, prototypes in (("prototypes", False, True), ("attention", True, False)):
        similarity = 3, "all_nodes_profile", None, "rarity", 0, "bit", 0, "random", None, 0.7
        yield name, HeteroRGCN(g, 8, 8, 8, attention, prototypes, *similarity, "cpu"), loss


def heterophilous_graphs(checkout, random):
    from model import Model

    g, x, labels = connected(random, 40), floats(random, 40, 8), ids(random, 3, 40)
    for name in ("GCN", "SAGE", "GAT", "GAT-sep", "GT", "GT-sep"):
        model = Model(name, 2, 8, 16, 3, 1, 4, "LayerNorm", 0.0)
        yield name, model, lambda model: F.cross_entropy(model(g, x), labels)


def rfdiffusion(checkout, random):
    # Its layers mark themselves for NVIDIA's profiler, which a CPU build of PyTorch refuses.
    torch.cuda.nvtx.range = contextlib.nullcontext
    from rfdiffusion.SE3_network import SE3TransformerWrapper
    from rfdiffusion.util_module import make_topk_graph

    places, pairs = floats(random, 1, 12, 3), floats(random, 1, 12, 12, 8)
    scalars, vectors = floats(random, 12, 8, 1), floats(random, 12, 3, 3)

    def loss(model):
        g, edges = make_topk_graph(places, pairs, torch.arange(12)[None], 4, 2)
        return sum(part.square().mean() for part in model(g, scalars, vectors, edges).values())

    yield "SE(3)-Transformer", SE3TransformerWrapper(2, 16, 2, 2, 2, 8, 8, 3, 2, 8), loss


# Each checkout's recipe, and the folders from which the project is imported.
PROJECTS = {
    "matgl": (matgl, "src"),
    "OpenHGNN": (openhgnn, "."),
    "benchmarking-gnns": (benchmarking_gnns, "."),
    "gnn-lspe": (gnn_lspe, "."),
    "grail": (grail, "."),
    "GraphMAE": (graphmae, "."),
    "heterophilous-graphs": (heterophilous_graphs, "."),
    "pna": (pna, "realworld_benchmark", "."),
    "RFdiffusion": (rfdiffusion, ".", "env/SE3Transformer"),
    "TxGNN": (txgnn, "."),
}
