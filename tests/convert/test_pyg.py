import pytest
import torch

import khop
from watched import need_torchscript

need_torchscript()  # PyTorch Geometric cannot be imported without it.
pyg = pytest.importorskip("torch_geometric.data")


def plain():
    index = torch.tensor([[0, 2, 1], [1, 1, 1]])
    return pyg.Data(torch.randn(3, 2), index, torch.randn(3, 4), y=torch.tensor([7]))


def typed():
    data = pyg.HeteroData(name="shop")
    data["user"].x, data["item"].num_nodes = torch.randn(2, 3), 5
    data["user", "buys", "item"].edge_index = torch.tensor([[0, 1, 1], [3, 0, 2]])
    data["user", "buys", "item"].price = torch.randn(3)
    return data


def test_data_shares_tensors():
    data = plain()
    g = khop.from_pyg(data)
    assert g.ndata["x"] is data.x
    assert g.edata["edge_attr"] is data.edge_attr
    back = khop.to_pyg(g)
    assert back.validate()
    assert all(back[key] is data[key] for key in ("x", "edge_attr", "y"))
    assert torch.equal(back.edge_index, data.edge_index)


def test_hetero_data_shares_tensors():
    data = typed()
    g = khop.from_pyg(data)
    assert g.num_nodes("item") == 5
    assert g.edata["price"] is data["buys"].price
    back = khop.to_pyg(g)
    assert back["user"].x is data["user"].x
    assert back.name == "shop"
    assert torch.equal(back["buys"].edge_index, data["buys"].edge_index)


@pytest.mark.parametrize("make", [plain, typed])
def test_batches(make):
    batch = pyg.Batch.from_data_list([make(), make()])
    g = khop.from_pyg(batch)
    assert g.batch_num_edges().tolist() == [3, 3]
    assert torch.equal(khop.unbatch(g)[1].edges()[1], make().edge_stores[0].edge_index[1])
    found = sorted(store.batch.tolist() for store in khop.to_pyg(g).node_stores)
    assert found == sorted(store.batch.tolist() for store in batch.node_stores)


def test_bad_input():
    with pytest.raises(khop.DGLError, match="9"):
        khop.from_pyg(pyg.Data(torch.ones(2, 1), torch.tensor([[0], [9]])))
    g = khop.graph(([0], [1]))
    g.ndata["h"], g.edata["h"] = torch.ones(2), torch.ones(1)
    with pytest.raises(khop.DGLError, match="'h'"):
        khop.to_pyg(g)
