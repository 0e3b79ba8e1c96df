"""A small graph with features of every kind, and message functions run on it both ways."""

import torch

import khop
import khop.function as fn

NODES, EDGES, WIDTH, KINDS = 11, 43, 6, 4


class Case:
    """The last node has no out-edge, the first no in-edge, and the last kind no edge."""

    def __init__(self, dtype=torch.float64, device="cpu", shape="graph"):
        random = torch.Generator().manual_seed(0)

        def leaf(*size):
            values = torch.randn(size, generator=random, dtype=torch.float64)
            return values.to(device, dtype).requires_grad_()

        src = torch.randint(0, NODES - 1, (EDGES,), generator=random)
        dst = torch.randint(1, NODES - 3 * (shape == "block"), (EDGES,), generator=random)
        self.ends, self.shape = (src.to(device), dst.to(device)), shape
        self.kinds = torch.randint(0, KINDS - 1, (EDGES,), generator=random).to(device)
        self.h, self.n = leaf(NODES, WIDTH), leaf(NODES, 1)
        self.e, self.w = leaf(EDGES, WIDTH), leaf(EDGES, 1)
        self.table, self.matrices = leaf(KINDS, WIDTH), leaf(KINDS, WIDTH, WIDTH)
        self.weight, self.bias = leaf(WIDTH, 3 * WIDTH), leaf(WIDTH)
        self.leaves = [self.h, self.n, self.e, self.w, self.table, self.matrices]
        self.leaves += [self.weight, self.bias]

    @property
    def square(self):
        return self.weight[:, :WIDTH]

    def graph(self):
        """Return a new graph, with copies of the features that a function may edit in place."""
        if self.shape == "block":
            g = khop.create_block(self.ends, num_src_nodes=NODES, num_dst_nodes=NODES - 3)
        elif self.shape == "typed":
            pairs = {("a", "r", "b"): self.ends, ("b", "other", "b"): self.ends}
            g = khop.heterograph(pairs, {"a": NODES, "b": NODES})["r"]
        else:
            g = khop.graph(self.ends, num_nodes=NODES)
        count = g.num_dst_nodes()
        g.dstdata.update(h=self.h[:count].flip(1), n=self.n[:count] * 2)
        g.srcdata.update(h=self.h.clone(), n=self.n.clone())
        g.edata.update(e=self.e.clone(), w=self.w.clone(), kind=self.kinds.clone())
        return g

    def run(self, message, reducer="sum", g=None):
        """Return what ``reducer`` makes of ``message(edges)``; "edges" stores it instead."""
        g = self.graph() if g is None else g
        torch.manual_seed(1)

        def send(edges):
            return {"m": message(edges)}

        if reducer == "edges":
            g.apply_edges(send)
            return g.edata["m"]
        if reducer == "mailbox":
            g.update_all(send, lambda nodes: {"y": nodes.mailbox["m"].tanh().sum(1)})
        else:
            g.update_all(send, getattr(fn, reducer)("m", "y"))
        return g.dstdata["y"]

    def derivatives(self, result):
        """Return the result with the first and second derivatives of a function of it."""
        found = [result]
        for _ in range(2):
            loss = sum(values.sin().sum() for values in found[-len(self.leaves) :])
            if loss.requires_grad:
                options = {"create_graph": True, "materialize_grads": True}
                found += torch.autograd.grad(loss, self.leaves, **options)
        return found

    def check(self, message, reducer="sum", **tolerances):
        """Compare fused with unfused, and return the report's outcome."""
        with khop.fusion.set_enabled(False):
            expected = self.derivatives(self.run(message, reducer))
        with khop.fusion.report() as seen:
            result = self.run(message, reducer)
        assert type(result) is torch.Tensor
        torch.testing.assert_close(self.derivatives(result), expected, **tolerances)
        return seen.outcomes[-1]
