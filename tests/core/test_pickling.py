import copy
import io
import pathlib
import pickle
from multiprocessing.reduction import ForkingPickler

import pytest
import torch

import khop
from khop.core.graph import restore_graph


class Molecule(khop.DGLGraph):
    def __init__(self, name):
        super().__init__(([0], [1]))
        self.name = name


def typed_graph():
    edges = {("a", "r", "b"): ([1, 0], [0, 2]), ("b", "s", "b"): ([2], [1])}
    g = khop.heterograph(edges, {"a": 2, "b": 3, "empty": 0}, torch.int32)
    g.nodes["a"].data["x"], g.edges["s"].data["w"] = torch.eye(2), torch.tensor([0.5])
    g.set_batch_num_nodes({"a": [1, 1], "b": [2, 1], "empty": [0, 0]})
    g.set_batch_num_edges({"r": [1, 1], "s": [0, 1]})
    g.note = "kept"
    return g


def assert_is_typed_graph(g):
    assert (g.ntypes, g.etypes, g.idtype) == (["a", "b", "empty"], ["r", "s"], torch.int32)
    assert [ends.tolist() for ends in g.find_edges([0, 1], "r")] == [[1, 0], [0, 2]]
    assert (g.ndata["x"]["a"].tolist(), g.edges["s"].data["w"].item()) == ([[1, 0], [0, 1]], 0.5)
    assert (g.batch_num_nodes("b").tolist(), g.batch_num_edges("s").tolist()) == ([2, 1], [0, 1])
    assert g.note == "kept"


@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
def test_a_graph_in_any_single_format_round_trips(layout):
    g = pickle.loads(pickle.dumps(typed_graph().formats(layout)))
    assert g.formats() == {"created": [layout], "not created": []}
    assert_is_typed_graph(g)


def test_format_1_still_opens_without_running_foreign_code():
    path = pathlib.Path(__file__).parent / "files" / "graph_v1.pt"
    assert_is_typed_graph(torch.load(path, weights_only=True))


def test_one_format_is_stored_but_all_travel_between_processes():
    g = typed_graph()
    g.create_formats_()
    assert copy.deepcopy(g).formats()["created"] == ["coo"]
    assert pickle.loads(ForkingPickler.dumps(g)).formats()["not created"] == []


def test_subclasses_and_blocks_keep_their_kind():
    molecule = pickle.loads(pickle.dumps(Molecule("water")))
    assert (type(molecule), molecule.name, molecule.num_edges()) == (Molecule, "water", 1)
    file = io.BytesIO()
    torch.save(khop.create_block(([0, 2], [0, 0])), file)
    block = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    assert repr(block) == "Block(num_src_nodes=3, num_dst_nodes=1, num_edges=2)"


@pytest.mark.parametrize(
    ("damage", "message"),
    [({"version": 2}, "upgrade khop"), ({"num_nodes": [1, 3, 0]}, "below 1")],
)
def test_a_newer_or_damaged_pickle_is_refused(damage, message):
    state = typed_graph().__reduce__()[1][0]
    with pytest.raises(khop.DGLError, match=message):
        restore_graph({**state, **damage})


def saved(value):
    torch.save(value, file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("dump", [pickle.dumps, saved])
def test_a_member_of_a_batch_is_pickled_without_the_others(dump):
    g = khop.rand_graph(20, 40)
    g.ndata["x"], g.edata["w"] = torch.randn(20, 32), torch.randn(40, 4)
    whole = khop.batch([g] * 200)
    for member in (khop.unbatch(whole)[7], khop.slice_batch(whole, 7)):
        assert len(dump(member)) < 1.1 * len(dump(g))
        assert len(dump(member.adj())) < 1.1 * len(dump(g.adj()))
        assert torch.equal(pickle.loads(pickle.dumps(member)).ndata["x"], g.ndata["x"])
        assert copy.deepcopy(member).edata["w"].untyped_storage().nbytes() == 40 * 4 * 4


def test_only_a_view_of_shared_memory_takes_its_base_to_another_process():
    g, shared, private = khop.graph(([0], [1])), torch.zeros(9).share_memory_(), torch.zeros(9)
    g.ndata["shared"], g.ndata["private"] = shared[:2], private[:2]
    pickle.loads(ForkingPickler.dumps(g)).ndata["shared"].fill_(1)
    assert shared.sum() == 2 and not private.is_shared()
