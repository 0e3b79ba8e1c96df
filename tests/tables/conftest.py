import itertools
import types
import warnings

import pytest

from khop import DGLWarning
from khop.tables import EdgeTable, NodeTable, import_tables
from khop.tables.kinds import read_kinds


@pytest.fixture
def read(tmp_path):
    """Import text, a path or a frame; give the edges by id, and columns as lists.

    A warning is a failure unless the test expects it.
    """
    counter = itertools.count()

    def stored_as(name, table):
        if not isinstance(table, str | bytes):
            return table
        (tmp_path / name).write_bytes(table.encode() if isinstance(table, str) else table)
        return tmp_path / name

    def listed(data, categories):
        columns = {}
        for name, values in data.items():
            columns[name] = [None if x != x else x for x in values.tolist()]
            if name in categories:
                columns[name] = [None if x < 0 else categories[name][x] for x in columns[name]]
        return columns

    def read(edges, nodes=None, name="edges.csv", **options):
        edge_table = EdgeTable(stored_as(name, edges), **options)
        node_tables = [] if nodes is None else [NodeTable(stored_as("nodes.csv", nodes))]
        stored = import_tables(tmp_path / f"graph{next(counter)}", edge_table, node_tables)
        g, kinds = stored.graph(), read_kinds(stored._folder)
        ends = zip(g.edges(), g.canonical_etypes[0][::2], strict=True)
        ids = [stored.node_ids(ntype).take(codes.numpy()).to_pylist() for codes, ntype in ends]
        edge_names, node_names = (
            {key: lookup(key).to_pylist() for key, kind in own[0].items() if kind == "category"}
            for own, lookup in (
                (kinds.edges, stored.edge_categories),
                (kinds.nodes, stored.node_categories),
            )
        )
        return types.SimpleNamespace(
            edges=list(zip(*ids, strict=True)),
            columns=listed(g.edata, edge_names),
            nodes=listed(g.ndata, node_names),
            stored=stored,
        )

    with warnings.catch_warnings():
        warnings.simplefilter("error", DGLWarning)
        yield read
