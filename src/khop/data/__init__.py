"""Data sets: base classes, loaders of public data, generated graphs and splits."""

from khop.data import utils
from khop.data.adapters import AsGraphPredDataset, AsLinkPredDataset, AsNodePredDataset
from khop.data.benchmarks import CLUSTERDataset, PATTERNDataset, ZINCDataset
from khop.data.bitcoin import BitcoinOTCDataset
from khop.data.communities import CoraBinary, SBMMixtureDataset
from khop.data.csv_dataset import CSVDataset
from khop.data.dataset import DGLBuiltinDataset, DGLDataset
from khop.data.events import GDELTDataset, ICEWS18Dataset
from khop.data.fake_news import FakeNewsDataset
from khop.data.fraud import FraudAmazonDataset, FraudDataset, FraudYelpDataset
from khop.data.geom_gcn import (
    ActorDataset,
    ChameleonDataset,
    CornellDataset,
    GeomGCNDataset,
    SquirrelDataset,
    TexasDataset,
    WisconsinDataset,
)
from khop.data.gin import GINDataset
from khop.data.graphsaint import FlickrDataset, YelpDataset
from khop.data.knowledge import FB15k237Dataset, FB15kDataset, KnowledgeGraphDataset, WN18Dataset
from khop.data.long_range import (
    COCOSuperpixelsDataset,
    PeptidesFunctionalDataset,
    PeptidesStructuralDataset,
    VOCSuperpixelsDataset,
)
from khop.data.motifs import (
    BA2MotifDataset,
    BACommunityDataset,
    BAShapeDataset,
    TreeCycleDataset,
    TreeGridDataset,
)
from khop.data.movielens import MovieLensDataset
from khop.data.npz import (
    AmazonCoBuyComputerDataset,
    AmazonCoBuyPhotoDataset,
    AmazonRatingsDataset,
    CoauthorCSDataset,
    CoauthorPhysicsDataset,
    CoraFullDataset,
    GNNBenchmarkDataset,
    HeterophilousGraphDataset,
    MinesweeperDataset,
    QuestionsDataset,
    RedditDataset,
    RomanEmpireDataset,
    TolokersDataset,
)
from khop.data.planetoid import (
    CitationGraphDataset,
    CiteseerGraphDataset,
    CoraGraphDataset,
    PubmedGraphDataset,
)
from khop.data.ppi import PPIDataset
from khop.data.quantum import QM7bDataset, QM9Dataset, QM9EdgeDataset
from khop.data.rdf import AIFBDataset, AMDataset, BGSDataset, MUTAGDataset, RDFDataset
from khop.data.sentiment import SSTDataset
from khop.data.shapes import KarateClubDataset, MiniGCDataset
from khop.data.superpixels import (
    CIFAR10SuperPixelDataset,
    MNISTSuperPixelDataset,
    SuperPixelDataset,
)
from khop.data.tu import LegacyTUDataset, TUDataset
from khop.data.utils import *
from khop.data.wikics import WikiCSDataset

__all__ = [
    "AIFBDataset",
    "AMDataset",
    "ActorDataset",
    "AmazonCoBuyComputerDataset",
    "AmazonCoBuyPhotoDataset",
    "AmazonRatingsDataset",
    "AsGraphPredDataset",
    "AsLinkPredDataset",
    "AsNodePredDataset",
    "BA2MotifDataset",
    "BACommunityDataset",
    "BAShapeDataset",
    "BGSDataset",
    "BitcoinOTCDataset",
    "CIFAR10SuperPixelDataset",
    "CLUSTERDataset",
    "COCOSuperpixelsDataset",
    "CSVDataset",
    "ChameleonDataset",
    "CitationGraphDataset",
    "CiteseerGraphDataset",
    "CoauthorCSDataset",
    "CoauthorPhysicsDataset",
    "CoraBinary",
    "CoraFullDataset",
    "CoraGraphDataset",
    "CornellDataset",
    "DGLBuiltinDataset",
    "DGLDataset",
    "FB15k237Dataset",
    "FB15kDataset",
    "FakeNewsDataset",
    "FlickrDataset",
    "FraudAmazonDataset",
    "FraudDataset",
    "FraudYelpDataset",
    "GDELTDataset",
    "GINDataset",
    "GNNBenchmarkDataset",
    "GeomGCNDataset",
    "HeterophilousGraphDataset",
    "ICEWS18Dataset",
    "KarateClubDataset",
    "KnowledgeGraphDataset",
    "LegacyTUDataset",
    "MNISTSuperPixelDataset",
    "MUTAGDataset",
    "MinesweeperDataset",
    "MiniGCDataset",
    "MovieLensDataset",
    "PATTERNDataset",
    "PPIDataset",
    "PeptidesFunctionalDataset",
    "PeptidesStructuralDataset",
    "PubmedGraphDataset",
    "QM7bDataset",
    "QM9Dataset",
    "QM9EdgeDataset",
    "QuestionsDataset",
    "RDFDataset",
    "RedditDataset",
    "RomanEmpireDataset",
    "SBMMixtureDataset",
    "SSTDataset",
    "SquirrelDataset",
    "SuperPixelDataset",
    "TUDataset",
    "TexasDataset",
    "TolokersDataset",
    "TreeCycleDataset",
    "TreeGridDataset",
    "VOCSuperpixelsDataset",
    "WN18Dataset",
    "WikiCSDataset",
    "WisconsinDataset",
    "YelpDataset",
    "ZINCDataset",
    "utils",
]
__all__ += utils.__all__
