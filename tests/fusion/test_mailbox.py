import pytest
import torch

import khop
from khop.fusion import mailbox

REDUCERS = [
    lambda m: m.max(1)[0],
    lambda m: torch.min(m, dim=1).values,
    lambda m: torch.max(m, -2, True)[0].squeeze(1),
    lambda m: m.max(dim=1, keepdim=True).indices.squeeze(1) * m[:, 0],
    lambda m: m.min(1).indices * m.mean(1),
    lambda m: m.max(2)[0].sum(1),
    lambda m: torch.max(m, -m).sum(1),
    lambda m: m.mul_(2).max(1)[0] + m.max(1)[0] + m.max(),
    lambda m: torch.cat([m, m], 1).sum(1),
]


@pytest.mark.parametrize("reduce", REDUCERS)
@pytest.mark.parametrize("fewest", [1, 1 << 30])
def test_reducers_get_what_pytorch_would_give(case, monkeypatch, reduce, fewest):
    monkeypatch.setattr(mailbox, "FEWEST_VALUES", fewest)
    kinds = set()

    def reducer(nodes):
        kinds.add(type(nodes.mailbox["m"]))
        return {"y": reduce(nodes.mailbox["m"])}

    def derivatives():
        g = case.graph()
        # Parallel edges make ties.
        g.update_all(khop.function.copy_u("h", "m"), reducer)
        return case.derivatives(g.ndata["y"])

    with khop.fusion.set_enabled(False):
        expected = derivatives()
    torch.testing.assert_close(derivatives(), expected)
    assert (mailbox.Mail in kinds) == (fewest == 1)


@pytest.mark.parametrize("name", ["max", "min"])
def test_infinities_and_nan(name):
    values = torch.tensor([-torch.inf, torch.inf, torch.nan, 0.0])
    messages = values[torch.randint(4, (2000, 3, 4))]
    mail = mailbox.wrapper_for(None)(messages)
    assert type(mail) is mailbox.Mail
    results = [getattr(x, name)(1) for x in (mail, messages)]
    torch.testing.assert_close(*results, equal_nan=True)
    assert type(results[0]) is type(results[1])


def test_a_mailbox_that_is_returned_becomes_ordinary():
    g = khop.graph((torch.arange(3000), torch.arange(3000) // 2))
    g.ndata["h"] = h = torch.randn(3000, 8)
    g.update_all(khop.function.copy_u("h", "m"), lambda nodes: {"y": nodes.mailbox["m"]})
    assert type(g.ndata["y"]) is torch.Tensor
    assert torch.equal(g.ndata["y"][:1500], h.view(1500, 2, 8))
