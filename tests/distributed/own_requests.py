"""A service of a program's own, and what must hold for it on every rank."""

import numpy as np
import pytest
import torch

import dgl
from partitioned import assert_same

rpc = dgl.distributed.rpc


class Echo(rpc.Request):
    def __init__(self, value):
        self.value = value

    def __getstate__(self):
        return self.value

    def __setstate__(self, state):
        self.value = state

    def process_request(self, server_state):
        if self.value == "fail":
            raise KeyError("as asked")
        part = server_state.partition_book.partid
        return self.value and Echoed(self.value, part, server_state.graph.num_nodes())


class Echoed(rpc.Response):
    def __init__(self, value, part, size):
        self.value, self.part, self.size = value, part, size


class Unknown(rpc.Request):
    pass


rpc.register_service(77, Echo, Echoed)


def check_requests(g):
    plain = {("a", 1): [None, 2.5, ("dict",)], 3: "x"}
    servers = range(rpc.get_num_server())
    for server in servers:
        rpc.send_request(server, Echo((plain, torch.eye(2), np.arange(3), np.int64(4))))
        rpc.send_request(server, Echo(None))
    for server in servers:
        answer = rpc.recv_response()
        assert (type(answer), answer.part, answer.service_id) == (Echoed, server, 77)
        assert answer.size >= g.get_partition_book().metadata()[server]["num_nodes"]
        assert (answer.value[0], answer.value[3]) == (plain, 4)
        assert_same(answer.value[1:3], (torch.eye(2), np.arange(3)))
    assert rpc.recv_response(timeout=1) is None
    for call, message in (
        (rpc.recv_response, "No response is due"),
        (lambda: rpc.send_request(0, Echo(print)), "cannot be sent"),
        (lambda: rpc.send_request(0, Unknown()), "register_service"),
        (lambda: rpc.send_request(len(servers), Echo(1)), "target"),
    ):
        with pytest.raises(dgl.DGLError, match=message):
            call()


def on_two_ranks(rank, config):
    g = dgl.distributed.DistGraph("typed", part_config=config)
    check_requests(g)
    with pytest.raises(dgl.DGLError, match="as asked"):
        rpc.send_request(1 - rank, Echo("fail"))
    g.barrier()
