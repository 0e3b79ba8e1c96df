import pytest
import torch

from khop.autograd.dealing import collect_rows, deal_rows

ORDER = torch.tensor([4, 0, 6, 2, 5, 1, 3])
IDS = [ORDER[:1].view(1, 1), ORDER[1:].view(2, 3)]


@pytest.mark.parametrize("row", [(), (0,), (2, 3)])
def test_rows_go_out_and_come_back(row):
    table = torch.randn(7, *row)
    parts = deal_rows(table, IDS)
    torch.testing.assert_close(list(parts), [table[ids] for ids in IDS])
    assert torch.equal(collect_rows(parts, IDS), table)


def test_derivatives():
    def scaled(table):
        first, second = deal_rows(table, IDS)
        return collect_rows([first.mul_(2), second.sin()], IDS)

    table = torch.randn(7, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(scaled, table, check_batched_grad=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(scaled, table)
