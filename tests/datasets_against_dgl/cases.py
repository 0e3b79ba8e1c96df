"""The data sets that are compared with DGL's: how to lay out their files and how to load them."""

import hashlib
import shutil
import zipfile
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from . import raw_collections, raw_files

_SERVER = "https://data.dgl.ai/dataset"
_TU = "https://www.chrsmrrs.com/graphkerneldatasets/{}.zip"
_YANDEX = "https://github.com/yandex-research/heterophilous-graphs/raw/main/data/{}.npz"
_SNAP = "https://snap.stanford.edu/data/soc-sign-bitcoinotc.csv.gz"


class Case(NamedTuple):
    call: str
    """An expression over the names of ``dgl.data``, in which ``root`` is the download folder."""
    folder: str = ""
    fill: Callable | None = None
    """A function of the folder, and of the folder of real data."""
    real: bool = False
    renumbered: bool = False
    """The node order depends on how NumPy sorts ties, and so on its version and the processor."""
    cached: bool = True
    facts: str = ""
    """Attributes to compare besides the usual ones."""

    def prepare(self, root, real_data=None):
        (root / self.folder).mkdir(parents=True, exist_ok=True)
        if self.fill:
            self.fill(root / self.folder, real_data)


def _folder(name, url):
    return f"{name}_{hashlib.sha1(url.format(name).encode()).hexdigest()[:8]}"


def _made(call, write, name, url=_SERVER + "/{}.zip", folder=None, **options):
    def fill(path, _):
        write(path, np.random.RandomState(len(name)), name)

    return Case(call, folder or _folder(name, url), fill, **options)


def _real(call, folder, source, rename=("", ""), **options):
    def fill(path, real_data):
        origin = real_data / source
        if origin.is_dir():
            shutil.copytree(origin, path, dirs_exist_ok=True, copy_function=shutil.copyfile)
            for part in (path, *path.rglob("*")):
                part.chmod(0o700)
        elif origin.suffix == ".zip":
            with zipfile.ZipFile(origin) as archive:
                archive.extractall(path)
        elif origin.suffix == ".tgz":
            shutil.unpack_archive(origin, path, filter="data")
        else:
            np.savetxt(path / "bitcoinotc.csv", np.loadtxt(origin, str), "%s")
        for file in list(path.iterdir()):
            file.rename(path / file.name.replace(*rename))

    return Case(call, folder, fill, real=True, **options)


def _on_real_files():
    cora = "cora_v2_d697a464", "cora", ("cora", "cora_v2")
    yield _real("CoraGraphDataset()", *cora)
    yield _real("CoraGraphDataset(reverse_edge=False)", *cora)
    yield _real("CoraGraphDataset(reorder=True)", *cora, renumbered=True)
    yield _real("CiteseerGraphDataset()", "citeseer_d6836239", "citeseer")
    for name in ("MUTAG", "PROTEINS", "ENZYMES"):
        for kind in ("TUDataset", "LegacyTUDataset"):
            yield _real(f"{kind}({name!r})", _folder(name, _TU), f"tu/{name}.zip")
    for arguments in ("'MUTAG', False", "'MUTAG', True, True", "'PROTEINS', False"):
        yield _real(f"GINDataset({arguments})", "GINDataset", "gin")
    yield _real("FB15k237Dataset()", "FB15k-237_40695531", "FB15k-237/FB15k-237.tgz")
    yield _real("knowledge_graph.KnowledgeGraphDataset('wn18rr')", "wn18rr_bb3148c4", "wn18rr")
    yield _real("AIFBDataset()", "aifb-hetero_82d021d8", "aifb")
    yield _real(
        "BitcoinOTCDataset()", "bitcoinotc_cc542b2e", "bitcoinotc/soc-sign-bitcoinotc.csv.gz"
    )
    yield _real("TolokersDataset()", "tolokers_911b7b2c", "tolokers")
    for name, source in (("actor", "film"), ("texas", "texas"), ("wisconsin", "wisconsin")):
        folder = _folder(name, _SERVER + "/{}.zip")
        yield _real(f"{name.title()}Dataset()", folder, f"geom_gcn/{source}", (source, name))


def _on_generated_files():
    yield _made("PubmedGraphDataset()", raw_files.planetoid, "pubmed")
    yield _made("citegrh.load_citeseer(reverse_edge=False)", raw_files.planetoid, "citeseer")
    for stem, name in (
        ("CoraFull", "cora_full"),
        ("CoauthorCS", "coauthor_cs"),
        ("CoauthorPhysics", "coauthor_physics"),
        ("AmazonCoBuyComputer", "amazon_co_buy_computer"),
        ("AmazonCoBuyPhoto", "amazon_co_buy_photo"),
    ):
        yield _made(f"{stem}Dataset()", raw_files.benchmark, name, renumbered=True)
    for name in ("roman_empire", "amazon_ratings", "minesweeper", "questions"):
        call = f"{name.title().replace('_', '')}Dataset()"
        yield _made(call, raw_files.heterophilous, name, _YANDEX)
    for loops, name in enumerate(("reddit", "reddit_self_loop")):
        yield _made(f"RedditDataset({bool(loops)})", raw_files.reddit, name, renumbered=True)
    yelp = raw_files.fraud, "yelp", f"{_SERVER}/FraudYelp.zip"
    yield _made("FraudYelpDataset()", *yelp)
    yield _made("FraudDataset('yelp', None, 3, 0.45, 0.25)", *yelp)
    yield _made("FraudAmazonDataset()", raw_files.fraud, "amazon", f"{_SERVER}/FraudAmazon.zip")
    for call in ("PPIDataset()", "PPIDataset('valid')", "LegacyPPIDataset('test')"):
        yield _made(call, raw_files.ppi, "ppi")
    for call, name in (("WN18Dataset()", "wn18"), ("FB15kDataset(False)", "FB15k")):
        yield _made(call, raw_files.knowledge, name, _SERVER + "/{}.tgz")
    yield _made("BitcoinOTC()", raw_files.bitcoin, "bitcoinotc", _SNAP)
    for name in ("LABELLED", "PLAIN", "REGRESSION"):
        yield _made(f"TUDataset({name!r})", raw_files.tu, name, _TU)
        yield _made(f"LegacyTUDataset({name!r}, False, 3, 5)", raw_files.tu, name, _TU)
    for arguments in ("False", "True", "False, True"):
        yield _made(f"GINDataset('TOY', {arguments})", raw_files.gin, "TOY", folder="GINDataset")
    for stem, reverse in (("AIFB", False), ("MUTAG", True), ("BGS", True), ("AM", True)):
        name, url = f"{stem.lower()}-hetero", _SERVER + "/rdf/{}.zip"
        yield _made(f"{stem}Dataset(insert_reverse={reverse})", raw_files.rdf, name, url)
    for name in ("single", "typed"):
        yield _made(f"CSVDataset(root + '/{name}')", raw_files.csv_files, name, folder=name)
    yield _made("AsNodePredDataset(PubmedGraphDataset())", raw_files.planetoid, "pubmed")
    yield _made("AsNodePredDataset(FraudYelpDataset(), [0.5, 0.3, 0.2], 'review')", *yelp)
    for call, name in (
        ("ogb.DglNodePropPredDataset('ogbn-arxiv', root)", "ogbn_arxiv"),
        ("ogb.DglNodePropPredDataset('ogbn-mag', root)", "ogbn_mag"),
        ("ogb.DglLinkPropPredDataset('ogbl-collab', root)", "ogbl_collab"),
        ("ogb.DglGraphPropPredDataset('ogbg-molhiv', root)", "ogbg_molhiv"),
    ):
        yield _made(call, raw_files.ogb, name, folder=name)
        if name != "ogbn_mag":
            adapter = f"As{call[7:].partition('Prop')[0]}PredDataset({call})"
            yield _made(adapter, raw_files.ogb, name, folder=name)


def _dropbox(key, file):
    return f"\n{' ' * 12}https://www.dropbox.com/s/{key}/{file}?dl=1\n{' ' * 12}"


def _of_one_graph():
    for name in ("chameleon", "cornell", "squirrel"):
        yield _made(f"{name.title()}Dataset()", raw_files.geom_gcn, name)
    yield _made("FlickrDataset()", raw_files.graphsaint, "flickr")
    yield _made("FlickrDataset(reorder=True)", raw_files.graphsaint, "flickr", renumbered=True)
    yield _made("YelpDataset()", raw_files.graphsaint, "yelp")
    yield _made("WikiCSDataset()", raw_files.wikics, "wiki_cs", renumbered=True)
    for name, rest in (
        ("ml-100k", "0.2"),
        ("ml-1m", "0.2, 0.1"),
        ("ml-10m", "0.3, 0.3, random_state=5"),
    ):
        yield _made(f"MovieLensDataset({name!r}, {rest})", raw_files.movielens, name, folder=name)


def _of_many_graphs():
    raw, plain = raw_collections, {"cached": False}
    for call, name, archive in (
        ("ZINCDataset()", "zinc", "ZINC12k"),
        ("ZINCDataset('valid')", "zinc", "ZINC12k"),
        ("PATTERNDataset('test')", "pattern", "SBM_PATTERN"),
        ("CLUSTERDataset()", "cluster", "SBM_CLUSTER"),
    ):
        url, facts = f"{_SERVER}/{archive}.zip", "num_atom_types num_bond_types"
        yield _made(call, raw.graph_files, name, url, facts=facts, **plain)
    for call, name in (("GDELT('Valid')", "GDELT"), ("ICEWS18()", "ICEWS18")):
        url, facts = (
            f"{_SERVER}/{name.lower()}.zip",
            "is_temporal" + " start_time" * (name == "GDELT"),
        )
        yield _made(call, raw_files.events, name, url, facts=facts, **plain)
    for name, kind, code in (("gossipcop", "bert", "GOS"), ("politifact", "profile", "POL")):
        call, url = f"FakeNewsDataset({name!r}, {kind!r})", f"{_SERVER}/FakeNews{code}.zip"
        facts = "feature train_mask val_mask test_mask num_graphs"
        yield _made(call, raw.news, name, url, facts=facts, **plain)
    # These lie beside their folder, but DGL downloads them anew unless that exists.
    url = "http://deepchem.io.s3-website-us-west-1.amazonaws.com/datasets/qm7b.mat"
    yield _made("QM7b()", _beside(raw.qm7b), "qm7b", url, facts="label")
    url = f"{_SERVER}/BA-2motif.pkl"
    yield _made("BA2MotifDataset()", _beside(raw.motifs), "BA-2motifs", url)
    for call in ("QM9(['gap', 'mu'])", "QM9(['U0'], 0.9)", "QM9Edge()", "QM9Edge(['C', 'mu'])"):
        yield _made(call, raw.qm9, "qm9", folder=".", **plain)
    for call in ("SST()", "SSTDataset('dev')"):
        yield _made(call, raw.treebank, "sst", facts="vocab vocab_size")
    yield _made("CoraBinary()", raw.cora_binary, "cora_binary", **plain)
    images = raw.superpixels, "Superpixel", _dropbox("y2qwa77a0fxem47", "superpixels.zip")
    yield _made("MNISTSuperPixelDataset()", *images)
    yield _made("CIFAR10SuperPixelDataset(None, 'test', True)", *images)
    for stem, name, key, table in (
        ("Functional", "Peptides-func", "ol2v01usvaxbsr8", "multi_class"),
        ("Structural", "Peptides-struc", "464u3303eu2u4zp", "structure"),
    ):
        files = raw.peptides, name, _dropbox(key, f"peptide_{table}_dataset.csv.gz")
        yield _made(f"Peptides{stem}Dataset(smiles2graph=chain_molecule)", *files, **plain)
    for call, name, key, archive in (
        (
            "VOCSuperpixelsDataset()",
            "PascalVOC-SP",
            "8x722ai272wqwl4",
            "voc_superpixels_edge_wt_region_boundary",
        ),
        (
            "COCOSuperpixelsDataset(None, 'val', 'edge_wt_coord_feat', 10)",
            "COCO-SP",
            "zftoyln1pkcshcg",
            "coco_superpixels_edge_wt_coord_feat",
        ),
    ):
        yield _made(call, raw.segments, name, _dropbox(key, f"{archive}.zip"))


def _beside(write):
    return lambda folder, *rest: write(folder.parent, *rest)


def _without_files():
    yield Case("KarateClubDataset()", cached=False)
    yield Case("MiniGCDataset(21, 8, 20, seed=4)")
    yield Case("AsGraphPredDataset(MiniGCDataset(16, 8, 12, seed=None), [0.5, 0.25, 0.25])")
    for call in (
        "BAShapeDataset(30, 3, 6, 0.1, seed=1)",
        "BACommunityDataset(30, 3, 6, 0.1, 0, seed=2)",
        "TreeCycleDataset(4, 6, 6, 0.1, seed=3)",
        "TreeGridDataset(4, 5, 3, 0.1, seed=4)",
    ):
        yield Case(call, renumbered=True)


_GROUPS = (_on_real_files, _on_generated_files, _of_one_graph, _of_many_graphs, _without_files)
CASES = {case.call: case for group in _GROUPS for case in group()}
