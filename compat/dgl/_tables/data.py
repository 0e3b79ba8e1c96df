"""The paths of data sets."""

_OLD = "dgl._legacy.data"


def _sets(*stems: str) -> list[str]:
    return [f"khop.data:{stem}Dataset" for stem in stems]


_CITATION = [
    *_sets("CitationGraph", "CiteseerGraph", "CoraGraph", "PubmedGraph"),
    "khop.data:CoraBinary",
    *(f"{_OLD}:load_{name}" for name in ("cora", "citeseer", "pubmed")),
]
_OLD_NAMES = {
    "bitcoinotc": ["BitcoinOTC=khop.data:BitcoinOTCDataset"],
    "gnn_benchmark": [
        f"AmazonCoBuy={_OLD}:amazon_co_buy",
        f"Coauthor={_OLD}:coauthor",
        "CoraFull=khop.data:CoraFullDataset",
    ],
    "gdelt": ["GDELT=khop.data:GDELTDataset"],
    "icews18": ["ICEWS18=khop.data:ICEWS18Dataset"],
    "karate": ["KarateClub=khop.data:KarateClubDataset"],
    "ppi": [f"{_OLD}:LegacyPPIDataset"],
    "qm7b": ["QM7b=khop.data:QM7bDataset"],
    "qm9": ["QM9=khop.data:QM9Dataset"],
    "qm9_edge": ["QM9Edge=khop.data:QM9EdgeDataset"],
    "reddit": [f"{_OLD}:RedditDataset"],
    "sbm": ["SBMMixture=khop.data:SBMMixtureDataset"],
    "tree": ["SST=khop.data:SSTDataset"],
}
_FILES = {
    "actor": _sets("Actor"),
    "adapter": _sets("AsGraphPred", "AsLinkPred", "AsNodePred"),
    "bitcoinotc": _sets("BitcoinOTC"),
    "citation_graph": _CITATION,
    "citegrh": _CITATION,
    "cluster": _sets("CLUSTER"),
    "csv_dataset": _sets("CSV"),
    "dgl_dataset": _sets("DGL", "DGLBuiltin"),
    "fakenews": _sets("FakeNews"),
    "flickr": _sets("Flickr"),
    "fraud": _sets("Fraud", "FraudAmazon", "FraudYelp"),
    "gdelt": _sets("GDELT"),
    "geom_gcn": _sets("Chameleon", "Cornell", "GeomGCN", "Squirrel", "Texas", "Wisconsin"),
    "gindt": _sets("GIN"),
    "gnn_benchmark": [
        *_sets("AmazonCoBuyComputer", "AmazonCoBuyPhoto", "CoauthorCS", "CoauthorPhysics"),
        *_sets("CoraFull", "GNNBenchmark"),
    ],
    "heterophilous_graphs": [
        *_sets("AmazonRatings", "HeterophilousGraph", "Minesweeper", "Questions"),
        *_sets("RomanEmpire", "Tolokers"),
    ],
    "icews18": _sets("ICEWS18"),
    "karate": _sets("KarateClub"),
    "knowledge_graph": [
        *_sets("FB15k", "FB15k237", "KnowledgeGraph", "WN18"),
        f"load_data={_OLD}:load_knowledge_graph",
    ],
    "lrgb": _sets("COCOSuperpixels", "PeptidesFunctional", "PeptidesStructural", "VOCSuperpixels"),
    "minigc": _sets("MiniGC"),
    "movielens": _sets("MovieLens"),
    "pattern": _sets("PATTERN"),
    "ppi": _sets("PPI"),
    "qm7b": _sets("QM7b"),
    "qm9": _sets("QM9"),
    "qm9_edge": _sets("QM9Edge"),
    "rdf": _sets("AIFB", "AM", "BGS", "MUTAG"),
    "sbm": _sets("SBMMixture"),
    "superpixel": _sets("CIFAR10SuperPixel", "MNISTSuperPixel", "SuperPixel"),
    "synthetic": _sets("BA2Motif", "BACommunity", "BAShape", "TreeCycle", "TreeGrid"),
    "tree": _sets("SST"),
    "tu": _sets("LegacyTU", "TU"),
    "utils": [
        "khop.data.utils",
        "_get_dgl_url=khop.data.downloads:repository_url",
        f"{_OLD}:loadtxt",
        f"{_OLD}:makedirs",
        *(f"deprecate_{kind}={_OLD}:deprecate" for kind in ("class", "function", "property")),
    ],
    "wikics": _sets("WikiCS"),
    "yelp": _sets("Yelp"),
    "zinc": _sets("ZINC"),
}

MODULES: dict[str, list[str]] = {
    "dgl.data": [
        "khop.data",
        *(f"{_OLD}:{name}" for name in ("load_data", "loadtxt", "register_data_args")),
        *(entry for entries in _OLD_NAMES.values() for entry in entries),
    ],
    **{
        f"dgl.data.{file}": [
            entry for table in (_FILES, _OLD_NAMES) for entry in table.get(file, ())
        ]
        for file in {**_FILES, **_OLD_NAMES}
    },
}

LEFT_OUT: dict[str, str] = dict.fromkeys(
    ("dgl.data.rdf.RDFGraphDataset", "dgl.data.csv_dataset_base"),
    "khop does not have this class yet; subclass dgl.data.DGLDataset.",
)
