"""A part's edges by range of nodes, also where edge ids pass 2**31."""

import tempfile

import pytest
import torch

import khop
from khop.distributed.local_edges import LocalEdges, PickedBy
from khop.partition import incident, pieces
from khop.partition.folder import Folder, FolderWriter, PartEdges
from khop.partition.layout import Entity, Layout
from khop.sampling.request import Request
from khop.structure import Relation
from partitioned import plain_graph, write_parts

FIRST = 2**32 + 5


def edges_of(folder, part):
    with tempfile.TemporaryFile() as scratch:
        found = list(incident.incident_edges(folder, part, True, scratch, lambda _: None))
    for start, stop, entering, leaving in found:
        ends = torch.cat([entering[1], leaving[0]])
        assert ((start <= ends) & (ends < stop)).all()
    return [sorted(torch.cat([x[side] for x in found], 1).T.tolist()) for side in (2, 3)]


@pytest.mark.parametrize("hops", [1, 2])
def test_each_edge_comes_once_at_each_of_its_ends(tmp_path, monkeypatch, hops):
    twin = write_parts(plain_graph(), "g", 3, tmp_path, num_hops=hops)[1]
    for module in (pieces, incident):
        monkeypatch.setattr(module, "PIECE_ITEMS", 40)
    folder, edges = Folder(tmp_path / "g.json"), sorted(torch.stack(twin.edges("all"), 1).tolist())
    for part in range(3):
        own = range(*folder.layout.nodes[0].bounds[part : part + 2])
        assert edges_of(folder, part) == [[x for x in edges if x[end] in own] for end in (1, 0)]


def test_a_part_that_follows_four_billion_edges_keeps_its_ids(tmp_path):
    """The first part is left off the disk, as on a host that does not serve it."""
    entities = (Entity((0, 2, 4), {}),), (Entity((0, FIRST, FIRST + 3), {}),)
    layout = Layout("g", "none", 1, khop.graph(([], []))._contents.schema, *entities)
    owned = Relation.from_csc(torch.tensor([0, 1, 3]), torch.tensor([3, 0, 2]), None, 4)
    with FolderWriter(tmp_path, layout) as writer:
        writer.write_edges(1, 0, PartEdges(owned, torch.tensor([[2], [1], [FIRST - 1]])))
        writer.commit()
    folder = Folder(tmp_path / "g.json")
    assert edges_of(folder, 1) == [
        [[0, 3, FIRST + 1], [2, 3, FIRST + 2], [3, 2, FIRST]],
        [[2, 1, FIRST - 1], [2, 3, FIRST + 2], [3, 2, FIRST]],
    ]
    request = Request(0, torch.tensor([3, 2]), -1, 0, excluded=torch.tensor([FIRST + 1]))
    for outgoing, wanted in (False, [FIRST + 2, FIRST]), (True, [FIRST, FIRST - 1, FIRST + 2]):
        picks = LocalEdges(folder, 1, 0).pick(request._replace(outgoing=outgoing), PickedBy())
        assert picks.edge_ids().tolist() == wanted
    part = khop.distributed.load_partition(tmp_path / "g.json", 1)[0]
    assert sorted(part.edata[khop.EID].tolist()) == [*range(FIRST - 1, FIRST + 3)]
