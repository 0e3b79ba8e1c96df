import re

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from khop import DGLError, DGLWarning, data

META = (
    "dataset_name: shop\nnode_data:\n- file_name: nodes.csv\nedge_data:\n- file_name: edges.csv\n"
)
NODES = "node_id,Age,ok\n10,1.5,True\n9,2.5,False\n2,3.5,True\n"
EDGES = "src_id,dst_id\n10,9\n2,10\n"


@pytest.fixture
def load(tmp_path):
    def write_and_load(nodes=NODES, edges=EDGES, meta=META, graphs="", **options):
        files = {"nodes.csv": nodes, "edges.csv": edges, "meta.yaml": meta, "graphs.csv": graphs}
        for name, text in files.items():
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return data.CSVDataset(tmp_path, force_reload=True, verbose=False, **options)

    return write_and_load


def pairs(g):
    return torch.stack(g.edges(), 1).tolist()


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", ", "),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\n\n"),
        lambda text: "Export of May\n" + text,
        lambda text: text.replace("_id", "_ID"),
    ],
)
def test_files_as_people_save_them(saved, load):
    (g,) = load(saved(NODES), saved(EDGES))
    assert pairs(g) == [[2, 1], [0, 2]]
    assert {name: values.tolist() for name, values in g.ndata.items()} == {
        "Age": [3.5, 2.5, 1.5],
        "ok": [True, False, True],
    }


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"edges": EDGES + "\n9,11\n"}, "edges.csv, row 5, column 'dst_id': '11' is not a known"),
        ({"nodes": NODES + "9,1,True\n"}, "nodes.csv, row 5, column 'node_id': '9' is repeated"),
        ({"nodes": NODES + "4,1.x,True\n"}, "nodes.csv, row 5, column 'age': '1.x' is not"),
        ({"nodes": NODES + ",1,True\n"}, "nodes.csv, row 5, column 'node_id': the id is missing"),
        ({"nodes": NODES + "4,1\n"}, "nodes.csv, row 5: expected 3 cells"),
        ({"nodes": NODES + '4,1,"True\n5,1,True\n'}, "nodes.csv, row 5: a quote opens a cell"),
        ({"edges": EDGES + '9,"2\n9,2\n9,2"\n'}, "edges.csv, row 4: a quote opens a cell"),
        ({"nodes": "node_id" + ",x" * 30_000}, "nodes.csv, row 1: there are more columns"),
        ({"nodes": 'node_id,v\n1,"1,2"\n2,"1,2,3"\n'}, "nodes.csv, row 3, column 'v': '1,2,3'"),
        ({"nodes": 'node_id,v\n1,"[1,2]"\n2,"[1,x]"\n'}, "nodes.csv, row 3, column 'v': 'x'"),
        ({"nodes": "node_id;v\n1;0,5\n2;1.250,5\n"}, "row 2, column 'v': '0,5' may be a number"),
        ({"nodes": "node_id\nKöln\n".encode("cp1252")}, "Save it as UTF-8"),
        ({"edges": "from,to\n10,9\n"}, "edges.csv: there is no column 'src_id'"),
        ({"meta": META.replace("edges.csv", "links.csv")}, "links.csv: there is no such file"),
        ({"meta": META + "  file_name: more.csv\n"}, "meta.yaml: line 6 repeats 'file_name'"),
        ({"meta": META + "  etype: [a, b, c]\n"}, "joins types other than ['_V']"),
        ({"meta": META + "version: 2.0.0\n"}, '"version" must be 1.0.0'),
        ({"meta": META.replace("dataset_name: shop", "")}, 'lacks "dataset_name"'),
        ({"ndata_parser": {"user": dict}}, "There is a parser for {'user'}"),
        ({"ndata_parser": lambda frame: {"x": [1]}}, "nodes.csv has 3 rows, but 'x'"),
    ],
)
def test_errors_say_where(files, message, load):
    with pytest.raises(DGLError, match=re.escape(message)) as error:
        load(**files)
    assert not re.search("=(True|False)", str(error.value))


def test_gaps_as_databases_write_them(load):
    (g,) = load("node_id,x\n2,\\N\n9,NULL\n10,4\n")
    assert g.ndata["x"].nan_to_num(-1).tolist() == [-1, -1, 4]


def test_a_decimal_comma_that_dgl_takes_for_a_vector_warns(load):
    with pytest.warns(DGLWarning, match="'0,5' may be a number or a vector"):
        (g,) = load("node_id;v\n1;0,5\n", "src_id;dst_id\n1;1\n", META + "separator: ;\n")
    assert g.ndata["v"].tolist() == [[0, 5]]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(st.permutations(["7", "007", "7.0", "NA", str(2**53), str(2**53 + 1)]), st.integers(1, 6))
def test_ids_that_differ_stay_distinct(load, ids, count):
    ids = ids[:count]
    nodes = "node_id,row\n" + "".join(f"{name},{row}\n" for row, name in enumerate(ids))
    (g,) = load(nodes, "src_id,dst_id\n" + "".join(f"{name},{ids[0]}\n" for name in ids))
    assert g.ndata["row"][torch.stack(g.edges(), 1)].tolist() == [[row, 0] for row in range(count)]


def test_several_graphs_keep_the_order_of_their_table_even_without_edges(load):
    dataset = load(
        "graph_id,node_id\nb,1\na,1\na,2\n",
        "graph_id,src_id,dst_id\na,2,1\n",
        META + "graph_data:\n  file_name: graphs.csv\n",
        "graph_id,label\nb,5\na,6\n",
    )
    found = [(g.num_nodes(), pairs(g), label.tolist()) for g, label in dataset[torch.arange(2)]]
    assert found == [(1, [], [5]), (2, [[1, 0]], [6])]


def test_a_parser_gets_a_data_frame_and_its_result_is_not_cached(load, tmp_path):
    nodes = "node_id,Town,n\n10,Ulm,1\n9,Bonn,2\n2,Jena,3\n"
    dataset = load(nodes, ndata_parser=lambda frame: {"x": frame["Town"].str.len() * frame["n"]})
    assert dataset[0].ndata["x"].tolist() == [12, 8, 3]
    assert not (tmp_path / "shop").exists()


def test_a_changed_file_replaces_the_cache_and_a_deleted_one_does_not(load, tmp_path):
    load()
    (tmp_path / "edges.csv").write_text(EDGES + "9,9\n")
    assert data.CSVDataset(tmp_path)[0].num_edges() == 3
    assert len(list((tmp_path / "shop").glob("*.bin"))) == 1
    (tmp_path / "nodes.csv").unlink()
    assert data.CSVDataset(tmp_path)[0].num_edges() == 3
    (tmp_path / "meta.yaml").write_text(META + "  src_id_field: from\n")
    with pytest.raises(DGLError, match="nodes.csv: there is no such file"):
        data.CSVDataset(tmp_path)
