"""Turn node and edge tables, or a whole database, into a memory-mapped graph folder."""

from khop.tables.database import import_database
from khop.tables.graph_folder import GraphFolder
from khop.tables.importing import import_tables
from khop.tables.partitioning import PartitionSummary, partition_folder
from khop.tables.proposing import Proposal, propose_schema
from khop.tables.spec import EdgeTable, NodeTable

__all__ = [
    "EdgeTable",
    "GraphFolder",
    "NodeTable",
    "PartitionSummary",
    "Proposal",
    "import_database",
    "import_tables",
    "partition_folder",
    "propose_schema",
]
